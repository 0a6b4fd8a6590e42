"""Keeps garbage collections short, since each holds the GIL and so the event loop, and gives free memory back."""

import asyncio
import ctypes
import gc
import itertools
import time
from weakref import WeakSet

_OBJECTS_PER_COLLECTION = 10_000
"""At Python's default, a plan sets off several full collections, each of which walks its whole fork."""
_OLDER_THRESHOLDS = (1, 50)
"""A collection of the middle generation then walks 20,000 objects, and full ones are no more frequent."""
_LONGEST_COLLECTION = 0.02
_REVIEW_SECONDS, _REVIEWS_PER_TRIM = 5.0, 60

_C_LIBRARY = ctypes.CDLL(None)
_temporary: WeakSet[object] = WeakSet()


def settle() -> None:
    """Frozen objects are still freed when they are dropped, but no collection walks them again."""
    gc.freeze()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.enable()


def mark_temporary(obj: object) -> None:
    """Nothing is frozen while it exists, since frozen objects that refer to each other are not freed."""
    _temporary.add(obj)


async def keep_collections_short() -> None:
    """Until cancelled. As workloads come and go, new objects take the place of those that were frozen at the start."""
    gc.set_threshold(_OBJECTS_PER_COLLECTION, *_OLDER_THRESHOLDS)
    for review in itertools.count(1):
        await asyncio.sleep(_REVIEW_SECONDS)
        if _temporary:
            continue
        collect()
        if review % _REVIEWS_PER_TRIM == 0:
            await asyncio.to_thread(trim)


def collect() -> None:
    """Call it once a temporary object is dropped, too: where one follows another, no review finds none."""
    if _timed_collection() > _LONGEST_COLLECTION and not _temporary:
        gc.freeze()  # for good: a few cycles, such as a failing request's, cost less than to walk it all again


def trim() -> None:
    """glibc keeps freed pages that lie between used ones, and large buffers that come and go leave ever more."""
    if malloc_trim := getattr(_C_LIBRARY, "malloc_trim", None):
        malloc_trim(0)


def _timed_collection() -> float:
    """To count the objects instead would take a list of them, which breaks a tuple that another thread is building."""
    began = time.thread_time()
    gc.collect()
    return time.thread_time() - began
