"""Per-node results that depend on each node's own resources, redone only where those changed."""

from collections.abc import Callable, Hashable
from operator import attrgetter, methodcaller
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import DTypeLike, NDArray

from trimtab.state.arrays import Rows
from trimtab.state.memo import Memo
from trimtab.state.resources import ResourceTable

K = TypeVar("K", bound=Hashable)
_MOST_ROWS_SINGLY = 6

Which = int | Rows | slice
Formula = Callable[[Which], Any]
"""Gives a number for one row, or an array for several."""


class Arithmetic(NamedTuple):
    """Lets one formula serve a single row and many rows, each at its own best speed."""

    column: Callable[[NDArray[Any]], Any]
    """Prepares an array to be indexed."""
    constant: Callable[[float], Any]
    real: Callable[[Any], Any]
    """Turns an integer into a float, which is quicker than to mix the two."""
    integer: Callable[[Any], Any]
    smaller: Callable[[Any, Any], Any]
    larger: Callable[[Any, Any], Any]
    floor: Callable[[Any], Any]
    """For what is not negative."""


_SINGLY = Arithmetic(
    column=attrgetter("data"),  # which gives Python's own numbers
    constant=lambda a: a,
    real=float,
    integer=int,
    smaller=lambda a, b: a if a < b else b,
    larger=lambda a, b: a if a > b else b,
    floor=int,
)
_TOGETHER = Arithmetic(
    column=lambda array: array,
    constant=np.array,
    real=methodcaller("astype", np.float64),
    integer=methodcaller("astype", np.intp),
    smaller=np.minimum,
    larger=np.maximum,
    floor=np.floor,
)


class _Entry:
    __slots__ = ("nbytes", "singly", "together", "values", "version")

    def __init__(self, together: Formula, values: NDArray[Any], version: int) -> None:
        self.together, self.values, self.version, self.nbytes = together, values, version, values.nbytes
        self.singly: Formula | None = None


class RowCache(Generic[K]):
    """A formula may keep the table's arrays: it is dropped when they are replaced."""

    def __init__(
        self,
        resources: ResourceTable,
        formula_for: Callable[[K, Arithmetic], Formula],
        dtype: DTypeLike,
        limit: int = 1024,
    ) -> None:
        self._resources, self._formula_for, self._dtype = resources, formula_for, dtype
        self._entry = Memo(self._first_entry, lambda: resources.generation, limit)

    def __call__(self, key: K) -> NDArray[Any]:
        entry, version = self._entry(key), self._resources.version
        if entry.version == version:
            return entry.values
        rows, values = self._resources.changed_since(entry.version), entry.values
        if rows is None:
            values[:] = entry.together(slice(None))
        elif len(rows) > _MOST_ROWS_SINGLY:
            values[rows] = entry.together(rows)
        else:
            singly = entry.singly = entry.singly or self._formula_for(key, _SINGLY)
            for row in set(rows.tolist()):
                values[row] = singly(row)
        entry.version = version
        return values

    def _first_entry(self, key: K) -> _Entry:
        formula = self._formula_for(key, _TOGETHER)
        values: NDArray[Any] = np.empty(self._resources.size, self._dtype)
        values[:] = formula(slice(None))
        return _Entry(formula, values, self._resources.version)
