"""What each node offers, and what its pods have asked for."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from trimtab.objects.quantity import Amounts
from trimtab.objects.requests import Requests
from trimtab.state.arrays import Ints, Rows, grown
from trimtab.state.memo import Memo

K = TypeVar("K", bound=Hashable)
_JOURNAL_LENGTH = 8192
_MOST_ROWS_SINGLY = 3

Which = int | Rows | slice
Formula = Callable[[Which], Any]
"""Gives a number for one row, and an array for several."""


class _ByResource(dict[str, Ints]):
    size = 0

    def __missing__(self, resource: str) -> Ints:
        return self.setdefault(resource, np.zeros(self.size, np.int64))

    def grow(self, size: int) -> None:
        self.size = size
        self.update({resource: grown(amounts, size) for resource, amounts in self.items()})


class ResourceTable:
    def __init__(self) -> None:
        self.allocatable = _ByResource()
        self.requested = _ByResource()
        self.nominal = _ByResource()
        """CPU and memory as scoring counts them: see `Requests.nominal`."""
        self.clock = 0
        """The number of changes so far."""
        self._journal = np.zeros(_JOURNAL_LENGTH, np.intp)

    @property
    def size(self) -> int:
        return self.allocatable.size

    def grow(self, size: int) -> None:
        for table in (self.allocatable, self.requested, self.nominal):
            table.grow(size)

    def copy(self) -> "ResourceTable":
        twin = ResourceTable()
        twin.allocatable.update(self.allocatable)
        twin.requested.update(self.requested)
        twin.nominal.update(self.nominal)
        twin.grow(self.size)  # which copies each array
        return twin

    def offer(self, row: int, allocatable: Amounts) -> None:
        for resource in self.allocatable.keys() | allocatable.keys():
            self.allocatable[resource][row] = allocatable.get(resource, 0)
        self._record(row)

    def take(self, row: int, requests: Requests, sign: int) -> None:
        requested, nominal = self.requested, self.nominal
        for resource, amount in requests.amounts:
            requested[resource][row] += sign * amount
        cpu, memory = requests.nominal_when_bound
        nominal["cpu"][row] += sign * cpu
        nominal["memory"][row] += sign * memory
        self._record(row)

    def _record(self, row: int) -> None:
        self._journal[self.clock % _JOURNAL_LENGTH] = row
        self.clock += 1

    def changed_since(self, clock: int) -> Sequence[Which]:
        """The rows to work out again, perhaps with repeats: singly, together or all of them, as is quickest."""
        start, count = clock % _JOURNAL_LENGTH, self.clock - clock
        if count == 1:
            return (self._journal.item(start),)
        if count > self.size // 3 or start + count > _JOURNAL_LENGTH:
            return (slice(None),)
        rows = self._journal[start : start + count]
        return rows.tolist() if count <= _MOST_ROWS_SINGLY else (rows,)


class _Entry:
    __slots__ = ("clock", "formula", "nbytes", "values")

    def __init__(self, formula: Formula, values: NDArray[Any], clock: int) -> None:
        self.formula, self.values, self.clock, self.nbytes = formula, values, clock, values.nbytes


class RowCache(Generic[K]):
    """Per-node results that depend on a key and on each node's own resources, redone only where those changed.

    A formula may keep the table's arrays: it is dropped when they are replaced.
    """

    def __init__(self, resources: ResourceTable, formula_for: Callable[[K], Formula], dtype: type) -> None:
        self._resources, self._formula_for, self._dtype = resources, formula_for, dtype
        self._entry = Memo(self._first_entry, lambda: resources.allocatable.size)

    def _first_entry(self, key: K) -> _Entry:
        formula = self._formula_for(key)
        values: NDArray[Any] = np.empty(self._resources.size, self._dtype)
        values[:] = formula(slice(None))
        return _Entry(formula, values, self._resources.clock)

    def __call__(self, key: K) -> NDArray[Any]:
        entry, clock = self._entry(key), self._resources.clock
        if entry.clock != clock:
            for rows in self._resources.changed_since(entry.clock):
                entry.values[rows] = entry.formula(rows)
            entry.clock = clock
        return entry.values
