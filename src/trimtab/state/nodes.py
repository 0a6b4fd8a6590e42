"""Nodes as rows, and their properties as columns."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import numpy as np

from trimtab.objects.affinity import NodeSelector, NodeSelectorTerm, Taint
from trimtab.objects.node import Node
from trimtab.objects.selectors import Requirement, Selector
from trimtab.state.arrays import Grouping, Ints, Mask, Rows, Tally, grown
from trimtab.state.node_sets import NodeSet, RowNames

V = TypeVar("V", bound=Hashable)
_MOST_COLUMNS = 512
_MOST_CELLS = 2**23


class Column(Generic[V]):
    """One property of every node, as a code per row. Code 0 is for a node without it, and for an empty row."""

    def __init__(self, read: Callable[[Node], V | None], nodes: list[Node | None]) -> None:
        self._read = read
        self.values: list[V | None] = [None]
        self._code_of: dict[V | None, int] = {None: 0}
        self.codes: Rows = np.array([self._encode(node) for node in nodes], np.intp)
        self._grouping: Grouping | None = None

    def _encode(self, node: Node | None) -> int:
        value = None if node is None else self._read(node)
        code = self._code_of.setdefault(value, len(self.values))
        if code == len(self.values):
            self.values.append(value)
        return code

    def code_of(self, value: V) -> int | None:
        return self._code_of.get(value)

    def update(self, row: int, node: Node | None) -> None:
        if (code := self._encode(node)) != self.codes[row]:
            self.codes[row], self._grouping = code, None

    @property
    def grouping(self) -> Grouping:
        if self._grouping is None:
            self._grouping = Grouping(self.codes.copy(), len(self.values))
        return self._grouping

    def near(self, tally: Tally) -> Mask:
        """The nodes that share their value with one that the tally counts."""
        if self.grouping.is_one_each:
            return tally.mask(len(self.codes)) & self.grouping.grouped
        return (tally.sums(self.grouping) > 0).take(self.codes, mode="clip")

    def where(self, test: Callable[[V | None], bool]) -> Mask:
        """Calls `test` once for each distinct value, not once for each node."""
        return np.array([test(value) for value in self.values], bool)[self.codes]

    def map(self, measure: Callable[[V | None], int]) -> Ints:
        return np.array([measure(value) for value in self.values], np.int64)[self.codes]

    def among(self, values: Iterable[V]) -> Mask:
        wanted = np.zeros(len(self.values), bool)
        wanted[[self._code_of[value] for value in values if value in self._code_of]] = True
        return wanted[self.codes]

    def sums(self, counts: Ints) -> Ints:
        """`counts` added up for each code."""
        return np.bincount(self.codes, counts, len(self.values)).astype(np.int64)

    def domain_sums(self, counts: Ints) -> Ints:
        """For each node, `counts` added up over the nodes that share its value; 0 where it has none."""
        sums = self.sums(counts)
        sums[0] = 0
        return sums[self.codes]


class NodeTable:
    """A row may be empty, or belong to a node that pods name but that is not (or no longer) in the cluster."""

    def __init__(self) -> None:
        self.row_of: dict[str, int] = {}
        self.names: list[str] = []
        self.objects: list[Node | None] = []
        self.present: Mask = np.zeros(0, bool)
        self.count = 0
        self.version = 0
        """Changes whenever any node does, but not on a heartbeat. Also on `prune`, which so empties the caches."""
        self.label_keys: set[str] = set()
        """Those that some node has, or has had since the last `prune`."""
        self._free: list[int] = []
        self._columns: dict[Hashable, Column[Any]] = {}
        self._row_names: RowNames | None = None

    def copy(self) -> "NodeTable":
        clone = NodeTable()
        clone.row_of, clone.names, clone.objects = self.row_of.copy(), self.names.copy(), self.objects.copy()
        clone.present, clone.count, clone._free = self.present.copy(), self.count, self._free.copy()
        clone.label_keys = self.label_keys.copy()
        return clone

    @property
    def size(self) -> int:
        """The length of every per-node array."""
        return len(self.names)

    def __iter__(self) -> Iterator[Node]:
        return (node for node in self.objects if node is not None)

    def __getitem__(self, row: int) -> Node:
        node = self.objects[row]
        if node is None:
            raise KeyError(row)
        return node

    def get(self, name: str) -> Node | None:
        row = self.row_of.get(name)
        return None if row is None else self.objects[row]

    def claim_row(self, name: str) -> int:
        if not self._free:
            self._grow(self.size + self.size // 16 + 4)
        row = self.row_of[name] = self._free.pop()
        self.names[row], self._row_names = name, None
        return row

    def free_row(self, row: int) -> None:
        del self.row_of[self.names[row]]
        self.names[row], self._row_names = "", None
        self._free.append(row)

    def _grow(self, size: int) -> None:
        self._free = list(range(size - 1, self.size - 1, -1))
        self.objects += [None] * (size - self.size)
        self.names += [""] * (size - self.size)
        self.present = grown(self.present, size)
        self._columns.clear()
        self.version += 1

    def set(self, row: int, node: Node | None) -> bool:
        """Returns whether anything that matters changed."""
        old, self.objects[row] = self.objects[row], node
        if old and node and not node.differs_from(old):
            return False
        self.present[row] = node is not None
        self.label_keys.update(node.labels if node else ())
        self.count += (node is not None) - (old is not None)
        self.version += 1
        for key, column in list(self._columns.items()):
            column.update(row, node)
            if len(column.values) > 2 * self.size:  # mostly values of nodes long gone
                del self._columns[key]
        return True

    def prune(self) -> None:
        self.label_keys = {key for node in self for key in node.labels}
        self._columns.clear()
        self.version += 1

    def column(self, key: Hashable, read: Callable[[Node], V | None]) -> Column[V]:
        """Built on first use, and from then on kept up to date."""
        column = self._columns.get(key)
        if column is None:
            if len(self._columns) >= _MOST_COLUMNS or len(self._columns) * self.size > _MOST_CELLS:
                self._columns.clear()
            column = self._columns[key] = Column(read, self.objects)
        return column

    def label(self, key: str) -> Column[str]:
        if key not in self.label_keys:  # pods can name any number of these, which would push the useful columns out
            return self.column("no label", lambda node: None)
        return self.column(("label", key), lambda node: node.labels.get(key))

    def flag(self, key: str, test: Callable[[Node], bool]) -> Mask:
        return np.asarray(self.column(key, lambda node: test(node) or None).codes != 0)

    @property
    def taints(self) -> Column[tuple[Taint, ...]]:
        return self.column("taints", lambda node: node.taints or None)

    @property
    def unschedulable(self) -> Mask:
        return self.flag("unschedulable", lambda node: node.unschedulable)

    @property
    def ready(self) -> Mask:
        return self.flag("ready", lambda node: node.ready)

    @property
    def row_names(self) -> RowNames:
        if self._row_names is None:
            self._row_names = RowNames(tuple(self.names), self.row_of.copy())
        return self._row_names

    def named(self, names: Iterable[str]) -> Mask:
        if isinstance(names, NodeSet) and names.row_names.names == self.row_names.names:
            return names.mask & self.present
        mask = np.zeros(self.size, bool)
        mask[[self.row_of[name] for name in names if name in self.row_of]] = True
        return mask & self.present

    def labelled(self, selector: Selector) -> Mask:
        mask = self.present.copy()
        for requirement in selector.requirements:
            mask &= _satisfying(self.label(requirement.key), requirement)
        return mask

    def in_term(self, term: NodeSelectorTerm) -> Mask:
        """A term with no requirement matches no node."""
        if not term.match_expressions and not term.match_fields:
            return np.zeros(self.size, bool)
        mask = self.labelled(Selector(term.match_expressions))
        for requirement in term.match_fields:  # the API allows only metadata.name, with In or NotIn
            mask &= self.named(requirement.values) == (requirement.operator == "In")
        return mask

    def selected(self, selector: NodeSelector) -> Mask:
        mask = np.zeros(self.size, bool)
        for term in selector.node_selector_terms:
            mask |= self.in_term(term)
        return mask


def _satisfying(column: Column[str], requirement: Requirement) -> Mask:
    match requirement.operator:
        case "In":
            return column.among(requirement.values)
        case "NotIn":
            return ~column.among(requirement.values)
        case "Exists" | "DoesNotExist":
            return np.asarray((column.codes != 0) == (requirement.operator == "Exists"))
    return column.where(requirement.accepts)
