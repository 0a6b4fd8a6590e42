"""A bounded cache."""

from collections import OrderedDict
from collections.abc import Callable, Hashable
from types import MethodType
from typing import Generic, TypeVar
from weakref import proxy

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
_MOST_BYTES = 32 * 2**20


class Memo(Generic[K, V]):
    """Remembers `compute(key)` for the keys used last, and forgets them all when `version()` changes.

    Values that tell their `nbytes`, as arrays do, are bounded in bytes as well as in number. A method's object
    must outlive the memo: it is held weakly, so that both are freed without the garbage collector.
    """

    def __init__(self, compute: Callable[[K], V], version: Callable[[], object], limit: int = 1024) -> None:
        if isinstance(compute, MethodType):
            compute = MethodType(compute.__func__, proxy(compute.__self__))
        self._compute, self._version, self._limit = compute, version, limit
        self._seen: object = None
        self._values: OrderedDict[K, V] = OrderedDict()
        self._bytes = 0

    def __call__(self, key: K) -> V:
        values, version = self._values, self._version()
        if version != self._seen:
            values.clear()
            self._seen, self._bytes = version, 0
        try:
            values.move_to_end(key)
        except KeyError:
            return self._add(key)
        return values[key]

    def _add(self, key: K) -> V:
        value = self._values[key] = self._compute(key)
        self._bytes += getattr(value, "nbytes", 0)
        while len(self._values) > self._limit or self._bytes > _MOST_BYTES:
            self._bytes -= getattr(self._values.popitem(last=False)[1], "nbytes", 0)
        return value
