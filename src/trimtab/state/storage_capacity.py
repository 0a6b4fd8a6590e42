"""What of each class can be provisioned on each node."""

from collections import Counter, defaultdict
from typing import NamedTuple

import numpy as np

from trimtab.objects.meta import KubeObject
from trimtab.objects.node import Node
from trimtab.objects.storage import CSIStorageCapacity, PersistentVolumeClaim
from trimtab.state.arrays import Ints, grown
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.nodes import NodeTable
from trimtab.state.topologies import TopologyIndex, nodes_in


class Offers(NamedTuple):
    """By node, in bytes."""

    largest_volume: Ints
    room: Ints
    """For several volumes together."""


class _ClassCapacity:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._reports: dict[str, CSIStorageCapacity] = {}
        self._topologies = TopologyIndex()
        self._reserved: Counter[str] = Counter()
        self._reserved_from: dict[str, str] = {}
        self._offers = Offers(np.zeros(0, np.int64), np.zeros(0, np.int64))
        self.stale: set[int] = set()

    @property
    def is_empty(self) -> bool:
        return not (self._reports or self._reserved_from)

    def add(self, report: CSIStorageCapacity) -> None:
        self._reports[report.key] = report
        self._topologies.add(report.key, report.topology)
        self._touch(report)

    def remove(self, report: CSIStorageCapacity) -> None:
        del self._reports[report.key]
        self._topologies.remove(report.key)
        self._touch(report)

    def reserve(self, claim: PersistentVolumeClaim) -> None:
        if keys := self._reached_from(self._nodes.get(claim.selected_node or "")):
            key = self._reserved_from[claim.key] = max(sorted(keys), key=self._offer)
            self._reserved[key] += claim.spec.size
            self._touch(self._reports[key])

    def unreserve(self, claim: PersistentVolumeClaim) -> None:
        if key := self._reserved_from.pop(claim.key, None):
            self._reserved[key] -= claim.spec.size
            if not self._reserved[key]:
                del self._reserved[key]
            if report := self._reports.get(key):
                self._touch(report)

    def _touch(self, report: CSIStorageCapacity) -> None:
        self.stale.update(np.flatnonzero(nodes_in(self._nodes, report.topology)).tolist())

    def _reached_from(self, node: Node | None) -> set[str]:
        return self._topologies.reached_from(node.labels) if node else set()

    def _offer(self, key: str) -> tuple[int, int]:
        """One report's share of `Offers`. Until something is reserved, its largest size holds whatever its total."""
        report, reserved = self._reports[key], self._reserved[key]
        room = max(report.total - reserved, 0)
        return min(report.largest_volume, room) if reserved else report.largest_volume, room

    def offers(self) -> Offers:
        """Drivers report by node or by zone, so this goes through the stale nodes or the reports: the fewer."""
        if len(self._offers.room) != self._nodes.size:
            self._offers = Offers(*(grown(array, self._nodes.size) for array in self._offers))
        if len(self.stale) > len(self._reports):
            for array in self._offers:
                array[:] = 0
            for key, report in self._reports.items():
                reached = nodes_in(self._nodes, report.topology)
                for array, amount in zip(self._offers, self._offer(key), strict=True):
                    np.maximum(array, amount, out=array, where=reached)
        else:
            for row in self.stale:
                found = [self._offer(key) for key in self._reached_from(self._nodes.objects[row])]
                self._offers.largest_volume[row] = max((largest for largest, _ in found), default=0)
                self._offers.room[row] = max((room for _, room in found), default=0)
        self.stale.clear()
        return self._offers


class StorageCapacity(Index):
    """No driver will report the volumes of a plan's own claims, so those are taken off the reports here."""

    fill_kinds = (CSIStorageCapacity, PersistentVolumeClaim)

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._classes: defaultdict[str, _ClassCapacity] = defaultdict(lambda: _ClassCapacity(state.nodes))

    def offers(self, class_name: str) -> Offers:
        return self._classes[class_name].offers()

    def prune(self) -> None:
        for name in [name for name, capacity in self._classes.items() if capacity.is_empty]:
            del self._classes[name]

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        if isinstance(old, CSIStorageCapacity):
            self._classes[old.storage_class_name].remove(old)
        elif isinstance(old, PersistentVolumeClaim) and old.synthetic:
            self._classes[old.class_name].unreserve(old)
        if isinstance(new, CSIStorageCapacity):
            self._classes[new.storage_class_name].add(new)
        elif isinstance(new, PersistentVolumeClaim) and new.synthetic:
            self._classes[new.class_name].reserve(new)

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.labels == new.labels):
            for capacity in self._classes.values():
                capacity.stale.add(row)
