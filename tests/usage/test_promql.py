import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.usage.promql import current_selectors


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("instance:node_cpu:ratio", ["instance:node_cpu:ratio"]),
        ('1 - avg BY (instance) (rate(cpu {mode="idle"}[5m:1m]))', ['cpu{mode="idle"}']),
        ("sum(a) without (cpu, mode) / ON(instance) GROUP_LEFT() count(b) by (instance)", ["a", "b"]),
        ("a * on (x) group_left b > bool 1e-3 + Inf * 0x1F", ["a", "b"]),
        ('a{x="}\\"#", y=`\\`} # b{', ['a{x="}\\"#", y=`\\`}']),
        ("a{x='1', # }\n}", ["a{x='1', # }\n}"]),
        ('{"cpu.time", job="x"}', ['{"cpu.time", job="x"}']),
        ('label_replace(a, "node", "$1", "b", "(c)")', ["a"]),
        ("a - b offset 1h - rate(c[5m] offset -5m) - d @ end()", ["a"]),
        ("a / max_over_time((b + c)[1h:] offset 1d)", ["a"]),
        ("(a or b) / c", ["a?", "b?", "c"]),
        ("(a or b) / a", ["a", "b?"]),
        ("a unless on (x) (b or c) and d", ["a", "d"]),
        ("vector(time())", []),
    ],
)
def test_selectors_are_found_as_written(query, expected):
    assert [selector.text + "?" * selector.optional for selector in current_selectors(query)] == expected


@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.lists(st.sampled_from([*"(){}[]\"'`#\\\n @a1é", " by ", " or ", " unless ", " offset "])).map("".join))
def test_any_text_gives_only_distinct_selectors(query):
    texts = [selector.text for selector in current_selectors(query)]
    assert len(set(texts)) == len(texts)
    assert all(text[0] in "a{" for text in texts)
