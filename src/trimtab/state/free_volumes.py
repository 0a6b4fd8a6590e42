"""The PersistentVolumes that a claim could be bound to."""

from collections import Counter
from typing import NamedTuple

import numpy as np

from trimtab.objects.meta import KubeObject
from trimtab.objects.node import Node
from trimtab.objects.selectors import compile_selector
from trimtab.objects.storage import PersistentVolume, PersistentVolumeClaim
from trimtab.state.arrays import Ints, grown
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.nodes import NodeTable
from trimtab.state.topologies import TopologyIndex, nodes_in

_MOST_CLASSES = 64


class Shape(NamedTuple):
    """All that a claim can ask of a volume. Smaller volumes sort first."""

    size: int
    volume_mode: str
    attributes_class: str
    access_modes: tuple[str, ...]
    labels: tuple[tuple[str, str], ...]

    @staticmethod
    def of(volume: PersistentVolume, label_keys: frozenset[str] = frozenset()) -> "Shape":
        spec, labels = volume.spec, sorted(label for label in volume.labels.items() if label[0] in label_keys)
        attributes_class = spec.volume_attributes_class_name or ""
        return Shape(spec.size, spec.volume_mode, attributes_class, spec.access_modes, tuple(labels))

    def can_hold(self, claim: PersistentVolumeClaim) -> bool:
        """What is asked even of a volume that was reserved for the claim."""
        spec = claim.spec
        kind = (spec.volume_mode, spec.volume_attributes_class_name or "")
        return self.size >= spec.size and (self.volume_mode, self.attributes_class) == kind

    def suits(self, claim: PersistentVolumeClaim) -> bool:
        spec = claim.spec
        selected = spec.selector is None or compile_selector(spec.selector).matches(dict(self.labels))
        return selected and self.can_hold(claim) and set(spec.access_modes) <= set(self.access_modes)


class FreeVolumes:
    """The free volumes of one class, counted by shape on each node that reaches them."""

    def __init__(self, nodes: NodeTable, label_keys: frozenset[str]) -> None:
        self._nodes, self._label_keys = nodes, label_keys
        self._shape_of: dict[str, Shape] = {}
        self._totals: Counter[Shape] = Counter()
        self._counts: dict[Shape, Ints] = {}
        self._topologies = TopologyIndex()

    def shapes(self) -> list[Shape]:
        return sorted(self._totals)

    def counts(self, shape: Shape) -> Ints:
        counts = self._counts[shape]
        if len(counts) != self._nodes.size:
            counts = self._counts[shape] = grown(counts, self._nodes.size)
        return counts

    def reached_from(self, node: Node) -> list[tuple[Shape, str]]:
        """Each volume's shape and name, smallest first."""
        return sorted((self._shape_of[name], name) for name in self._topologies.reached_from(node.labels))

    def add(self, volume: PersistentVolume) -> None:
        shape = self._shape_of[volume.name] = Shape.of(volume, self._label_keys)
        self._topologies.add(volume.name, volume.topology)
        self._totals[shape] += 1
        self._counts.setdefault(shape, np.zeros(0, np.int64))
        self.counts(shape)[nodes_in(self._nodes, volume.topology)] += 1

    def remove(self, volume: PersistentVolume) -> None:
        shape = self._shape_of.pop(volume.name)
        self._topologies.remove(volume.name)
        self._totals[shape] -= 1
        self.counts(shape)[nodes_in(self._nodes, volume.topology)] -= 1
        if not self._totals[shape]:
            del self._totals[shape], self._counts[shape]

    def count_node(self, row: int, node: Node, sign: int) -> None:
        for shape, _ in self.reached_from(node):
            self.counts(shape)[row] += sign


class Volumes(Index):
    fill_kinds = (PersistentVolume,)

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._free: dict[tuple[str, frozenset[str]], FreeVolumes] = {}
        self._reserved: dict[str, dict[str, PersistentVolume]] = {}

    def free(self, class_name: str, label_keys: frozenset[str]) -> FreeVolumes:
        """Only the labels that claims select by tell shapes apart, since many volumes carry their node's name."""
        free = self._free.get((class_name, label_keys))
        if free is None:
            if len(self._free) >= _MOST_CLASSES:
                self._free.clear()
            free = self._free[class_name, label_keys] = FreeVolumes(self.state.nodes, label_keys)
            for volume in self.state.all(PersistentVolume):
                if volume.free and volume.class_name == class_name:
                    free.add(volume)
        return free

    def reserved_for(self, claim: PersistentVolumeClaim) -> PersistentVolume | None:
        """The volume whose claimRef names the claim, if it can serve it."""
        for _, volume in sorted(self._reserved.get(claim.key, {}).items()):
            usable = volume.class_name == claim.class_name and not volume.terminating
            if usable and volume.is_reserved_for(claim) and Shape.of(volume).can_hold(claim):
                return volume
        return None

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        if isinstance(old, PersistentVolume):
            if reference := old.spec.claim_ref:
                del self._reserved[reference.key][old.name]
                if not self._reserved[reference.key]:
                    del self._reserved[reference.key]
            for free in self._holding(old):
                free.remove(old)
        if isinstance(new, PersistentVolume):
            if reference := new.spec.claim_ref:
                self._reserved.setdefault(reference.key, {})[new.name] = new
            for free in self._holding(new):
                free.add(new)

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        if old and new and old.labels == new.labels:
            return
        for free in self._free.values():
            for node, sign in ((old, -1), (new, +1)):
                if node:
                    free.count_node(row, node, sign)

    def prune(self) -> None:
        self._free = {key: free for key, free in self._free.items() if free.shapes()}

    def _holding(self, volume: PersistentVolume) -> list[FreeVolumes]:
        return [free for (name, _), free in self._free.items() if volume.free and name == volume.class_name]
