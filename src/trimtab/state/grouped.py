"""Entries by group, in a table that is quick to copy."""

from typing import Generic, TypeVar

GroupT = TypeVar("GroupT")
KeyT = TypeVar("KeyT")
ValueT = TypeVar("ValueT")


class Grouped(dict[GroupT, dict[KeyT, ValueT]], Generic[GroupT, KeyT, ValueT]):
    """Write through `put` alone. A copy shares each group's entries until either side writes to that group."""

    __slots__ = ("_own",)

    def __init__(self) -> None:
        self._own: set[GroupT] | None = None
        """The groups that no copy shares. None for all."""

    def put(self, group: GroupT, key: KeyT, value: ValueT | None) -> None:
        """None removes the entry. No empty group is kept."""
        entries, own = self.get(group), self._own
        if entries is None:
            if value is not None:
                self[group] = {key: value}
            return
        if own is not None and group not in own:
            entries = self[group] = entries.copy()
            own.add(group)
        if value is not None:
            entries[key] = value
        elif entries.pop(key, None) is not None and not entries:
            del self[group]
            if own is not None:
                own.remove(group)

    def copy(self) -> "Grouped[GroupT, KeyT, ValueT]":
        clone = Grouped[GroupT, KeyT, ValueT]()
        clone.update(self)
        self._own, clone._own = set(), set()
        return clone
