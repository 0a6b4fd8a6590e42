"""The array types of the engine. Each has one entry per node row unless said otherwise."""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Ints = NDArray[np.int64]
Floats = NDArray[np.float64]
Rows = NDArray[np.intp]
"""Row numbers, ascending."""

Array = TypeVar("Array", bound=NDArray[Any])


def grown(array: Array, size: int) -> Array:
    """A copy with zeros added at the end."""
    return np.concatenate([array, np.zeros(size - len(array), array.dtype)])  # type: ignore[return-value]


def at(array: Array, rows: Rows) -> Array:
    """`array[rows]`, for reading only: rows with no gap between them need no copy."""
    if span := span_of(rows):
        return array[span]  # type: ignore[return-value]
    return array.take(rows, mode="clip")  # type: ignore[return-value]  # the mode that checks least


def span_of(rows: Rows) -> slice | None:
    """The rows as a slice, if there are some and they have no gap."""
    if len(rows) and (end := rows.item(-1) + 1) - len(rows) == (start := rows.item(0)):
        return slice(start, end)
    return None


class Grouping:
    """Rows sorted into numbered groups, such as zones. Rows with code 0 are in none. It never changes."""

    __slots__ = ("codes", "count", "grouped", "is_one_each", "nbytes", "used")

    def __init__(self, codes: Rows, count: int) -> None:
        self.codes, self.count, self.nbytes = codes, count, codes.nbytes
        self.grouped: Mask = codes != 0
        sizes = np.bincount(codes)[1:]
        self.used: Rows = np.flatnonzero(sizes) + 1
        """The groups that have a row."""
        self.is_one_each = bool(sizes.max(initial=0) <= 1)
        """Whether no two rows share a group, as with host names."""


class Tally:
    """A count per row. Most are of one workload and touch few rows, so only a large one keeps arrays."""

    __slots__ = ("_dense", "_sums", "rows")
    _DENSE_FROM = 96
    _ROWS_PER_COUNT = 64
    """Keeps the arrays' size in proportion to what is counted, however many nodes there are."""
    _MOST_GROUPINGS = 4

    def __init__(self) -> None:
        self.rows: dict[int, int] = {}
        self._dense: Ints | None = None
        self._sums: tuple[tuple[Grouping, Ints], ...] = ()

    def __bool__(self) -> bool:
        return bool(self.rows)

    def add(self, row: int, amount: int) -> None:
        count = self.rows.get(row, 0) + amount
        if count:
            self.rows[row] = count
        else:
            self.rows.pop(row, None)
        if self._dense is None:
            return
        if row >= len(self._dense) or not self.rows:
            self._dense, self._sums = None, ()
            return
        self._dense[row] = count
        for grouping, sums in self._sums:
            if code := grouping.codes.item(row):
                sums[code] += amount

    def add_all(self, counts: dict[int, int]) -> None:
        """None of the counts may be 0."""
        if not self.rows:
            self.rows, self._dense, self._sums = counts.copy(), None, ()
            return
        for row, count in counts.items():
            self.add(row, count)

    def array(self, size: int) -> Ints:
        """Read it at once and don't write to it: it may be the tally's own."""
        if self._dense is not None and len(self._dense) == size:
            return self._dense
        dense = np.zeros(size, np.int64)
        rows, counts = self._sparse()
        dense[rows] = counts
        self._dense, self._sums = dense if self._is_large(size) else None, ()
        return dense

    def mask(self, size: int) -> Mask:
        """The rows with a count."""
        if self._is_large(size):
            return self.array(size).astype(bool)
        mask = np.zeros(size, bool)
        mask[np.fromiter(self.rows, np.intp, len(self.rows))] = True
        return mask

    def sums(self, grouping: Grouping) -> Ints:
        """By group, with 0 for code 0. Read it as you would `array`."""
        for known, sums in self._sums:
            if known is grouping:
                return sums
        rows, counts = self._sparse()
        sums = np.zeros(grouping.count, np.int64)
        np.add.at(sums, grouping.codes[rows], counts)
        sums[0] = 0
        if self._is_large(size := len(grouping.codes)):
            self.array(size)  # sums are kept up to date along with it
            self._sums = ((grouping, sums), *self._sums[: self._MOST_GROUPINGS - 1])
        return sums

    def _sparse(self) -> tuple[Rows, Ints]:
        used = len(self.rows)
        return np.fromiter(self.rows, np.intp, used), np.fromiter(self.rows.values(), np.int64, used)

    def _is_large(self, size: int) -> bool:
        return len(self.rows) >= max(self._DENSE_FROM, size // self._ROWS_PER_COUNT)


class DenseTally(Tally):
    """Always keeps its array. For the few that are read whole after every change."""

    __slots__ = ()

    def _is_large(self, size: int) -> bool:
        return True


def drop_empty(tallies: dict[str, Tally]) -> None:
    for key in [key for key, tally in tallies.items() if not tally]:
        del tallies[key]
