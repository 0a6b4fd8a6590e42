"""Which nodes reach a piece of storage, and which storage a node reaches."""

from collections.abc import Mapping

import numpy as np

from trimtab.objects.storage import Topology
from trimtab.state.arrays import Mask
from trimtab.state.matching import SelectorIndex
from trimtab.state.nodes import NodeTable


def nodes_in(nodes: NodeTable, topology: Topology) -> Mask:
    mask = np.zeros(nodes.size, bool)
    for term in topology:
        mask |= nodes.labelled(term)
    return mask


class TopologyIndex:
    """Keys filed by topology, so that a node need not be tried against each local disk of the cluster."""

    def __init__(self) -> None:
        self._topologies: dict[str, Topology] = {}
        self._terms: SelectorIndex[tuple[str, int]] = SelectorIndex()

    def add(self, key: str, topology: Topology) -> None:
        self._topologies[key] = topology
        for position, term in enumerate(topology):
            self._terms.add((key, position), term)

    def remove(self, key: str) -> None:
        for position in range(len(self._topologies.pop(key))):
            self._terms.remove((key, position))

    def reached_from(self, labels: Mapping[str, str]) -> set[str]:
        candidates = self._terms.candidates(labels)
        return {key for key, position in candidates if self._topologies[key][position].matches(labels)}
