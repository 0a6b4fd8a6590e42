"""The largest volume of each class that can be provisioned on each node."""

from collections import defaultdict

import numpy as np

from trimtab.objects.meta import KubeObject
from trimtab.objects.node import Node
from trimtab.objects.storage import CSIStorageCapacity
from trimtab.state.arrays import Ints, grown
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.nodes import NodeTable
from trimtab.state.topologies import TopologyIndex, nodes_in


class _ClassCapacity:
    def __init__(self, nodes: NodeTable) -> None:
        self._nodes = nodes
        self._reports: dict[str, CSIStorageCapacity] = {}
        self._topologies = TopologyIndex()
        self._largest: Ints = np.zeros(0, np.int64)
        self.stale: set[int] = set()

    def add(self, report: CSIStorageCapacity) -> None:
        self._reports[report.key] = report
        self._topologies.add(report.key, report.topology)
        self._touch(report)

    def remove(self, report: CSIStorageCapacity) -> None:
        del self._reports[report.key]
        self._topologies.remove(report.key)
        self._touch(report)

    def _touch(self, report: CSIStorageCapacity) -> None:
        self.stale.update(np.flatnonzero(nodes_in(self._nodes, report.topology)).tolist())

    def largest(self) -> Ints:
        """Drivers report by node or by zone, so this goes through the stale nodes or the reports: the fewer."""
        if len(self._largest) != self._nodes.size:
            self._largest = grown(self._largest, self._nodes.size)
        if len(self.stale) > len(self._reports):
            self._largest[:] = 0
            for report in self._reports.values():
                offered = nodes_in(self._nodes, report.topology) * report.largest_volume
                self._largest = np.maximum(self._largest, offered)
        else:
            for row in self.stale:
                node = self._nodes.objects[row]
                keys = self._topologies.reached_from(node.labels) if node else ()
                self._largest[row] = max((self._reports[key].largest_volume for key in keys), default=0)
        self.stale.clear()
        return self._largest


class StorageCapacity(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._classes: defaultdict[str, _ClassCapacity] = defaultdict(lambda: _ClassCapacity(state.nodes))

    def fill(self) -> None:
        for report in self.state.all(CSIStorageCapacity):
            self.object_changed(None, report)

    def largest_volume(self, class_name: str) -> Ints:
        return self._classes[class_name].largest()

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        if isinstance(old, CSIStorageCapacity):
            self._classes[old.storage_class_name].remove(old)
        if isinstance(new, CSIStorageCapacity):
            self._classes[new.storage_class_name].add(new)

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        if not (old and new and old.labels == new.labels):
            for capacity in self._classes.values():
                capacity.stale.add(row)
