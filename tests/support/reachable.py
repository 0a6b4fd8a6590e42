"""How much an object keeps alive, counted in objects so that the figure is the same on every run."""

import asyncio
import gc
import logging
from collections import Counter
from types import FunctionType, ModuleType
from unittest.mock import NonCallableMock

_SHARED = (type, ModuleType, NonCallableMock, logging.Logger, asyncio.AbstractEventLoop)


def reachable_from(*roots):
    """By the name of each type. Each entry of a dict, list or set also counts, as `entry`."""
    counts, seen, waiting = Counter(), {}, list(roots)
    while waiting:
        each = waiting.pop()
        if id(each) in seen or isinstance(each, (*_SHARED, str, int, float)):
            continue
        seen[id(each)] = each
        counts[type(each).__name__] += 1
        counts["entry"] += len(each) if isinstance(each, dict | list | set) else 0
        waiting += (each.__closure__ or ()) if isinstance(each, FunctionType) else gc.get_referents(each)
    return counts
