import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import state_of
from tests.support.manifests import node
from trimtab.objects.selectors import LabelSelector, Requirement, Selector, compile_selector, parse_selector
from trimtab.state.matching import SelectorIndex

seeded = settings(derandomize=True, deadline=None)
keys, values = st.sampled_from(["a", "in", "example.com/b"]), st.sampled_from(["1", "10", "x", "v1.2-rc"])
label_sets = st.dictionaries(keys, values | st.just(""))
requirements = st.one_of(
    st.builds(Requirement, keys, st.sampled_from(["In", "NotIn"]), st.lists(values, min_size=1, max_size=3).map(tuple)),
    st.builds(Requirement, keys, st.sampled_from(["Exists", "DoesNotExist"]), st.just(())),
    st.builds(Requirement, keys, st.sampled_from(["Gt", "Lt"]), st.just(("5",))),
)
selectors = st.lists(requirements, max_size=3).map(lambda each: Selector() & Selector(tuple(each)))
FORMS = {
    "In": "{} in ({})",
    "NotIn": "{} notin ({})",
    "Exists": "{}",
    "DoesNotExist": "!{}",
    "Gt": "{}>{}",
    "Lt": "{}<{}",
}


@pytest.mark.parametrize(
    ("text", "matches"),
    [
        ("", True),
        ("pool=a", True),
        ("pool == a, size>9", True),
        ("pool!=a", False),
        ("absent!=a", True),
        ("absent notin (a,b),pool in (b, a)", True),
        ("blank=", True),
        ("absent=", False),
        ("pool<9", False),
        ("!blank", False),
    ],
)
def test_selectors_in_kubectls_form(text, matches):
    assert parse_selector(text).matches({"pool": "a", "size": "10", "blank": ""}) == matches


@pytest.mark.parametrize("text", ["=a", "pool=a,", "pool in a", "pool in (a", "pool=a b", "pool: a", "!pool=a"])
def test_what_is_not_a_selector_is_named(text):
    with pytest.raises(ValueError, match="is not a label requirement"):
        parse_selector(text)


def test_an_absent_selector_matches_nothing_and_an_empty_one_everything():
    assert [compile_selector(each).matches({}) for each in (None, LabelSelector())] == [False, True]


@seeded
@given(selectors)
def test_a_written_selector_reads_back(selector):
    parts = [FORMS[each.operator].format(each.key, ", ".join(each.values)) for each in selector.requirements]
    assert parse_selector(",".join(reversed(parts))) == selector


@seeded
@given(selectors, selectors, label_sets)
def test_joined_selectors_match_what_both_do(first, second, labels):
    assert (first & second).matches(labels) == (first.matches(labels) and second.matches(labels))


@seeded
@given(selectors, st.lists(label_sets, max_size=5))
def test_node_columns_agree_with_matching_each_node(selector, labels):
    nodes = state_of(node(f"n{number}", labels=each) for number, each in enumerate(labels)).nodes
    assert list(nodes.labelled(selector)[: len(labels)]) == [selector.matches(each) for each in labels]


@seeded
@given(st.sets(selectors, max_size=6), label_sets)
def test_an_index_offers_each_matching_selector_once(filed, labels):
    index = SelectorIndex()
    for selector in filed:
        index.add(selector, selector)
    offered = list(index.candidates(labels))
    assert len(offered) == len(set(offered))
    assert set(offered) >= {selector for selector in filed if selector.matches(labels)}
