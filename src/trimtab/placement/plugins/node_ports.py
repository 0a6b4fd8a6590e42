"""Keeps two pods from wanting one host port."""

from collections.abc import Iterable

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import ANY_ADDRESS, PodSpec
from trimtab.placement.plugin import NodeChange, Objection, Plugin
from trimtab.state.arrays import Tally
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.pod_counts import PodCounts


class PortsInUse(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.by_port: dict[tuple[str, int], dict[str, Tally]] = {}

    def fill(self) -> None:
        for pods in self.state.index(PodCounts).classes:
            for address, protocol, port in pods.spec.host_ports:
                self.by_port.setdefault((protocol, port), {}).setdefault(address, Tally()).add_all(pods.rows)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        for address, protocol, port in pod.spec.host_ports:
            by_address = self.by_port.setdefault((protocol, port), {})
            by_address.setdefault(address, Tally()).add(row, sign)
            if not by_address[address]:
                del by_address[address]
            if not by_address:
                del self.by_port[protocol, port]


class NodePorts(Plugin):
    name = "NodePorts"
    pod_events = ("removed",)

    def filters(self, spec: PodSpec) -> bool:
        return bool(spec.host_ports)

    def objections(self, pod: Pod) -> Iterable[Objection]:
        in_use, size = self.state.index(PortsInUse).by_port, self.state.nodes.size
        taken = np.zeros(size, bool)
        for wanted, protocol, port in pod.spec.host_ports:
            by_address = in_use.get((protocol, port), {})
            for address in by_address if wanted == ANY_ADDRESS else (wanted, ANY_ADDRESS):
                if users := by_address.get(address):
                    taken |= users.mask(size)
        return [Objection("node(s) didn't have free ports for the requested pod ports", taken, curable=True)]

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        return bool(pod.spec.host_ports and other.spec.host_ports)

    def hint_node_changed(self, pod: Pod, change: NodeChange) -> bool:
        return False
