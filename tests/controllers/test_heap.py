import gc
import weakref

import pytest

from trimtab.controllers import heap


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture(autouse=True)
def every_collection_is_too_long(monkeypatch):
    monkeypatch.setattr(heap, "_LONGEST_COLLECTION", -1)
    gc.collect()
    yield
    gc.unfreeze()


def is_frozen(obj):
    return not any(each is obj for each in gc.get_objects())


def test_what_survives_a_long_collection_is_frozen_and_garbage_is_not():
    kept, dropped = Cycle(), weakref.ref(Cycle())
    heap.collect_and_freeze()
    assert is_frozen(kept)
    assert dropped() is None


def test_nothing_is_frozen_until_a_temporary_object_has_been_freed():
    kept, fork = Cycle(), Cycle()
    heap.mark_temporary(fork)
    heap.collect_and_freeze()
    assert not is_frozen(kept)
    fork = weakref.ref(fork)
    gc.collect()
    heap.collect_and_freeze()
    assert fork() is None
    assert is_frozen(kept)
