import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trimtab.kube import long_list
from trimtab.kube.long_list import ListSplitter

MISLEADING = st.sampled_from(['},{"metadata":', '"items":[{', "]}", "\\", "é"])
ITEMS = st.recursive(
    st.fixed_dictionaries({"metadata": st.fixed_dictionaries({"name": MISLEADING})}),
    lambda inner: st.fixed_dictionaries({"metadata": st.just({}), "items": st.lists(inner, max_size=3)}),
    max_leaves=6,
)


def split(text, chunk_size):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(long_list, "_BATCH_BYTES", 1)
        splitter, data = ListSplitter(), text.encode()
        chunks = (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))
        early = [json.loads(bytes(raw)) for chunk in chunks for raw in splitter.feed(chunk)]
    return early, json.loads(splitter.rest())


@settings(derandomize=True, deadline=None)
@given(st.lists(ITEMS, max_size=8), st.integers(1, 200), st.booleans(), st.sampled_from([(",", ":"), (", ", ": ")]))
def test_every_item_comes_out_once_however_the_list_is_cut(items, chunk_size, items_first, separators):
    parts = [("metadata", {"resourceVersion": "7"}), ("items", items)]
    early, rest = split(json.dumps(dict(parts[::-1] if items_first else parts), separators=separators), chunk_size)
    assert early + rest["items"] == items
    assert rest["metadata"] == {"resourceVersion": "7"}


def test_items_come_out_before_the_list_has_ended():
    items = [{"metadata": {"name": f"p{number}"}} for number in range(100)]
    early, rest = split(json.dumps({"metadata": {}, "items": items}, separators=(",", ":")), 100)
    assert (len(early), len(rest["items"])) == (99, 1)
