"""Whether two predicted moves can be under way together, without one changing where the other lands."""

from collections.abc import Iterator

from trimtab.objects.pod import Pod
from trimtab.objects.selectors import LabelSelector, compile_selector
from trimtab.state.arrays import Mask, at
from trimtab.state.cluster import ClusterState

CLEAR_LEAD = 20
"""In points of the total score. A small pod that comes or goes changes a node's resource scores by less."""
_SMALL_SHARE = 0.1


def is_small(state: ClusterState, pod: Pod, nodes: Mask) -> bool:
    """It asks for at most a tenth of each resource of each of the nodes."""
    allocatable, rows = state.resources.allocatable, nodes.nonzero()[0]
    return all(amount <= _SMALL_SHARE * at(allocatable[name], rows).min() for name, amount in pod.requests.amounts)


def are_related(first: Pod, second: Pod) -> bool:
    """One pod can then make a whole zone better or worse for the other."""
    return first.controller == second.controller or _selects(first, second) or _selects(second, first)


def _selects(pod: Pod, other: Pod) -> bool:
    return any(compile_selector(each).matches(other.labels) for each in _selectors(pod))


def _selectors(pod: Pod) -> Iterator[LabelSelector | None]:
    for terms in (pod.spec.affinity.pod_affinity, pod.spec.affinity.pod_anti_affinity):
        yield from (each.label_selector for each in terms.required)
        yield from (each.pod_affinity_term.label_selector for each in terms.preferred)
    yield from (each.label_selector for each in pod.spec.topology_spread_constraints)
