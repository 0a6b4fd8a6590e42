"""Builds ahead of time the indexes whose first use would keep pods waiting."""

import asyncio

from trimtab.placement.gangs.forecast import Lifetimes
from trimtab.placement.plugins.node_ports import PortsInUse
from trimtab.placement.plugins.spread_rules import ReplicaLabels
from trimtab.placement.plugins.volume_restrictions import VolumesInUse
from trimtab.placement.preemption.ranks import Ranks
from trimtab.placement.volumes.shared import VolumeUsers
from trimtab.state.affinity_terms import TermHolders
from trimtab.state.attachments import Attachments
from trimtab.state.budgets import Budgets
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.pod_counts import PodCounts

_ALWAYS = (PodCounts, TermHolders, PortsInUse, VolumesInUse, Attachments, Ranks, Budgets, Lifetimes)


async def build_indexes(state: ClusterState, *, moves: bool, preempts: bool) -> None:
    """Those that go through every pod or budget. The watches have a turn after each."""
    kinds: list[type[Index]] = [*_ALWAYS]
    if moves:
        kinds.append(VolumeUsers)
    if ReplicaLabels.is_needed(state):
        kinds.append(ReplicaLabels)
    for kind in kinds:
        state.index(kind)
        await asyncio.sleep(0)
    if preempts:
        state.index(Ranks).make_matrices()
