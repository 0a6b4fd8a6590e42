"""What each node's CSINode says."""

from collections import defaultdict

import numpy as np

from trimtab.objects.meta import KubeObject
from trimtab.objects.node import Node
from trimtab.objects.storage import CSINode
from trimtab.state.arrays import Ints, Mask, Tally, drop_empty
from trimtab.state.cluster import ClusterState, Index

_NO_LIMIT = np.iinfo(np.int64).max


class NodeDrivers(Index):
    fill_kinds = (CSINode,)

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._installed: defaultdict[str, Tally] = defaultdict(Tally)
        self._limited: defaultdict[str, Tally] = defaultdict(Tally)
        self._limits: defaultdict[str, Tally] = defaultdict(Tally)
        self._migrated: defaultdict[str, Tally] = defaultdict(Tally)

    def installed(self, driver: str) -> Mask:
        return self._installed[driver].array(self.state.nodes.size) > 0

    def migrated(self, plugin: str) -> Mask:
        return self._migrated[plugin].array(self.state.nodes.size) > 0

    def limits(self, driver: str) -> Ints | None:
        """How many of the driver's volumes each node can attach; None if no node has a limit."""
        if not self._limited[driver]:
            return None
        size = self.state.nodes.size
        return np.where(self._limited[driver].array(size), self._limits[driver].array(size), _NO_LIMIT)

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        for csi_node, sign in ((old, -1), (new, +1)):
            if isinstance(csi_node, CSINode) and self.state.nodes.get(csi_node.name):
                self._count(csi_node, self.state.nodes.row_of[csi_node.name], sign)

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        if not (old and new) and (csi_node := self.state.get(CSINode, self.state.nodes.names[row])):
            self._count(csi_node, row, +1 if new else -1)

    def prune(self) -> None:
        for tallies in (self._installed, self._limited, self._limits, self._migrated):
            drop_empty(tallies)

    def _count(self, csi_node: CSINode, row: int, sign: int) -> None:
        for plugin in csi_node.migrated_plugins:
            self._migrated[plugin].add(row, sign)
        for driver in csi_node.spec.drivers or ():
            self._installed[driver.name].add(row, sign)
            if driver.allocatable.count is not None:
                self._limited[driver.name].add(row, sign)
                self._limits[driver.name].add(row, sign * driver.allocatable.count)
