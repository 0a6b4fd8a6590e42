"""A many-to-many relation that events add to and take from."""

from collections.abc import Collection, Hashable
from typing import Generic, TypeVar

K = TypeVar("K", bound=Hashable)
V = TypeVar("V", bound=Hashable)


class Links(Generic[K, V]):
    """A link lasts until it has been taken away as often as it was added."""

    def __init__(self) -> None:
        self._counts: dict[K, dict[V, int]] = {}

    def __getitem__(self, key: K) -> Collection[V]:
        return self._counts.get(key, ())

    def add(self, key: K, value: V, sign: int) -> None:
        counts = self._counts.setdefault(key, {})
        counts[value] = counts.get(value, 0) + sign
        if not counts[value]:
            del counts[value]
            if not counts:
                del self._counts[key]
