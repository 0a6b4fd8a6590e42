import asyncio
import gc
import weakref

import pytest

from trimtab.controllers import heap


class Cycle:
    def __init__(self):
        self.itself = self


@pytest.fixture
async def reviews(monkeypatch):
    """A function that lets some reviews pass. Every collection counts as too long."""
    monkeypatch.setattr(heap, "_LONGEST_COLLECTION", -1)
    monkeypatch.setattr(heap, "_REVIEW_SECONDS", 0)
    monkeypatch.setattr(heap, "_MOST_FREEZES", 20)
    thresholds = gc.get_threshold()
    gc.collect()
    task = asyncio.create_task(heap.keep_collections_short())

    async def let_pass(count=3):
        for _ in range(count):
            await asyncio.sleep(0)

    yield let_pass
    task.cancel()
    gc.unfreeze()
    gc.set_threshold(*thresholds)


def is_frozen(obj):
    return not any(each is obj for each in gc.get_objects())


async def test_what_survives_a_long_collection_is_frozen_and_garbage_is_not(reviews):
    kept, dropped = Cycle(), weakref.ref(Cycle())
    await reviews()
    assert is_frozen(kept)
    assert dropped() is None


async def test_nothing_is_frozen_until_a_temporary_object_has_been_freed(reviews):
    kept, fork = Cycle(), Cycle()
    heap.mark_temporary(fork)
    await reviews()
    assert not is_frozen(kept)
    fork = weakref.ref(fork)
    gc.collect()
    await reviews()
    assert fork() is None
    assert is_frozen(kept)


async def test_a_frozen_cycle_that_is_dropped_is_freed_in_the_end(reviews):
    cycle = Cycle()
    await reviews()
    assert is_frozen(cycle)
    cycle = weakref.ref(cycle)
    await reviews(25)
    assert cycle() is None
