"""The steady demand that a snapshot's readings imply."""

from collections.abc import Iterable

import numpy as np

from trimtab.objects.usage import Metric, Reading, Usage
from trimtab.simulation.demand import PER_UNIT, RESOURCES, Demand, Use
from trimtab.state.cluster import ClusterState
from trimtab.state.load import Load


def reading_of(usage: Usage, resource: str) -> tuple[Metric, Reading] | None:
    """The resource's first reading that has pod samples, or else its first."""
    readings = [(metric, each) for metric, each in usage.items() if metric.resource == resource and each.nodes]
    return max(readings, key=lambda pair: bool(pair[1].pods), default=None)


def steady_demand(state: ClusterState, usage: Usage) -> Demand:
    """A resource that has no reading is left to requests."""
    pods: dict[str, Use] = {}
    nodes: dict[str, Use] = {}
    for resource in RESOURCES:
        if found := reading_of(usage, resource):
            load = Load(state, *found, lag=0, shifts=[])
            for row in np.flatnonzero(state.nodes.present).tolist():
                shares, unexplained = _shares(state, load, row)
                _note(pods, resource, shares.items())
                _note(nodes, resource, [(state.nodes.names[row], unexplained)])
    return Demand(pods, nodes)


def _shares(state: ClusterState, load: Load, row: int) -> tuple[dict[str, float], float]:
    """The pods' loads and the rest, which add up to what the node measured unless it was saturated."""
    shares = {pod.key: float(load.of(pod)) for pod in state.pods_on(row)}
    if not load.usable[row]:
        return shares, 0
    total, explained = float(max(load.measured[row], load.as_source[row])), sum(shares.values())
    if explained > total:
        return {key: share * total / explained for key, share in shares.items()}, 0
    return shares, total - explained


def _note(uses: dict[str, Use], resource: str, amounts: Iterable[tuple[str, float]]) -> None:
    for name, amount in amounts:
        uses[name] = uses.get(name, Use())._replace(**{resource: amount / PER_UNIT[resource]})
