import asyncio
import gc
import platform
import weakref
from pathlib import Path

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
    thresholds = gc.get_threshold()
    gc.collect()
    task = asyncio.create_task(heap.keep_collections_short())

    async def let_pass(count=3):
        for _ in range(count):
            await asyncio.sleep(0.01)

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


async def test_a_collection_between_two_temporary_objects_freezes_what_survives(reviews):
    kept, first = Cycle(), Cycle()
    heap.mark_temporary(first)
    heap.collect()
    assert not is_frozen(kept)
    first = weakref.ref(first)
    heap.collect()
    assert (first(), is_frozen(kept)) == (None, True)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no such call")
def test_memory_that_is_freed_between_blocks_in_use_is_given_back():
    def resident_pages():
        return int(Path("/proc/self/statm").read_text().split()[1])

    blocks = [b"x" * (64_000 + number) for number in range(1000)]
    del blocks[::2]
    before = resident_pages()
    heap.trim()
    assert before - resident_pages() > 5000
