"""What each node offers, and what its pods have asked for."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from trimtab.objects.quantity import Amounts
from trimtab.objects.requests import Requests
from trimtab.state.arrays import Floats, Ints, Rows, grown

_JOURNAL_LENGTH = 8192
_USUAL = ("cpu", "memory", "pods")


class _ByResource(dict[str, Ints]):
    size = 0

    def __init__(self) -> None:
        self.unread: dict[str, dict[int, int]] = {}
        """By row, the amounts that have no array until one is asked for. A pod can name any number of resources."""

    def __missing__(self, resource: str) -> Ints:
        amounts = self[resource] = np.zeros(self.size, np.int64)
        for row, amount in self.unread.pop(resource, {}).items():
            amounts[row] = min(amount, 2**62)
        return amounts

    def add_unread(self, resource: str, row: int, amount: int) -> None:
        by_row = self.unread.setdefault(resource, {})
        if total := by_row.pop(row, 0) + amount:
            by_row[row] = total
        elif not by_row:
            del self.unread[resource]

    def grow(self, size: int) -> None:
        self.size = size
        self.update({resource: grown(amounts, size) for resource, amounts in self.items()})


class NodeCapacity(NamedTuple):
    """What nodes offer of one resource, as scores divide by it. NumPy divides floats five times as fast as integers,
    and a whole percentage comes out the same up to 90 TB."""

    amounts: Floats
    """1 where there is none."""
    offered: Floats | None
    """1 or 0. None while every node has some, which spares formulas several steps."""


class ResourceTable:
    def __init__(self) -> None:
        self.allocatable = _ByResource()
        self.requested = _ByResource()
        self.nominal = _ByResource()
        """CPU and memory as scoring counts them: see `Requests.nominal`."""
        self.version = 0
        """Rises with each change."""
        self.generation = 0
        """Rises whenever formulas over these arrays must be made anew."""
        self._journal = np.zeros(_JOURNAL_LENGTH, np.intp)
        self._node_rows: set[int] = set()
        self._capacities: dict[str, NodeCapacity] = {}

    @property
    def size(self) -> int:
        return self.allocatable.size

    def grow(self, size: int) -> None:
        for table in (self.allocatable, self.requested, self.nominal):
            table.grow(size)
        self._drop_formulas()

    def prune(self) -> None:
        """A pod or node can name any resource, and an array of zeros is made again when it is read."""
        for table in (self.allocatable, self.requested):
            for resource in [resource for resource, amounts in table.items() if not amounts.any()]:
                del table[resource]
        self._drop_formulas()

    def _drop_formulas(self) -> None:
        self._capacities.clear()
        self.generation += 1

    def capacity(self, resource: str) -> NodeCapacity:
        if resource not in self._capacities:
            amounts = self.allocatable[resource]
            everywhere = np.count_nonzero(amounts) == len(self._node_rows)
            offered = None if everywhere else (amounts > 0).astype(np.float64)
            self._capacities[resource] = NodeCapacity(np.maximum(amounts, 1.0), offered)
        return self._capacities[resource]

    def copy(self) -> "ResourceTable":
        clone = ResourceTable()
        clone.allocatable.update(self.allocatable)
        clone.requested.update(self.requested)
        clone.requested.unread = {resource: rows.copy() for resource, rows in self.requested.unread.items()}
        clone.nominal.update(self.nominal)
        clone._node_rows = self._node_rows.copy()
        clone.grow(self.size)  # which copies each array
        return clone

    def offer(self, row: int, allocatable: Amounts | None) -> None:
        """None for a row that has no node."""
        (self._node_rows.discard if allocatable is None else self._node_rows.add)(row)
        amounts = allocatable or {}
        for resource in self.allocatable.keys() | amounts.keys():
            self.allocatable[resource][row] = amounts.get(resource, 0)
        for resource, capacity in list(self._capacities.items()):
            capacity.amounts[row] = max(amount := amounts.get(resource, 0), 1)
            if capacity.offered is not None:
                capacity.offered[row] = amount > 0
            elif not amount and allocatable is not None:
                self._drop_formulas()
        self._record(row)

    def take(self, row: int, requests: Requests, sign: int) -> None:
        requested, nominal = self.requested, self.nominal
        for resource, amount in requests.amounts:
            if resource in requested or resource in self.allocatable:
                requested[resource][row] += sign * amount
            else:
                requested.add_unread(resource, row, sign * amount)
        cpu, memory = requests.nominal_when_bound
        nominal["cpu"][row] += sign * cpu
        nominal["memory"][row] += sign * memory
        self._record(row)

    def take_all(self, taken: list[tuple[int, Requests]]) -> None:
        """As `take` for each row and requests. A reader must then take every row as changed."""
        rows, packed = [], []
        for row, requests in taken:
            if usual := _packed(requests):
                rows.append(row)
                packed.append(usual)
            else:
                self.take(row, requests, +1)
        if rows:
            arrays = [*(self.requested[name] for name in _USUAL), self.nominal["cpu"], self.nominal["memory"]]
            places, columns = np.array(rows), np.frombuffer(b"".join(packed), np.int64).reshape(len(rows), -1).T
            for array, amounts in zip(arrays, columns, strict=True):
                np.add.at(array, places, amounts)
        self.version += _JOURNAL_LENGTH + 1

    def _record(self, row: int) -> None:
        self._journal[self.version % _JOURNAL_LENGTH] = row
        self.version += 1

    def changed_since(self, version: int) -> Rows | None:
        """In no order, and perhaps with repeats. None if it is quicker to take every row as changed."""
        start, count = version % _JOURNAL_LENGTH, self.version - version
        if count > self.allocatable.size // 3 + 1 or start + count > _JOURNAL_LENGTH:
            return None
        return self._journal[start : start + count]


@lru_cache(maxsize=4096)
def _packed(requests: Requests) -> bytes:
    """The usual amounts and then the nominal ones. Empty if it has any other."""
    if any(name not in _USUAL for name, _ in requests.amounts):
        return b""
    return np.array([*map(requests.get, _USUAL), *requests.nominal_when_bound], np.int64).tobytes()
