"""Whether a replacement would be made at all, and as the old pod was."""

from trimtab.objects.pod import Pod
from trimtab.objects.workloads import PriorityClass
from trimtab.state.cluster import ClusterState

_BUILT_IN = "system-node-critical"


def lost_priority_class(state: ClusterState, pod: Pod) -> str | None:
    """Every cluster has the built-in classes, so a list that lacks them is not the whole list."""
    name = pod.spec.priority_class_name
    if not name or name.startswith("system-") or state.get(PriorityClass, name):
        return None
    if not state.get(PriorityClass, _BUILT_IN):
        return None
    return f"its PriorityClass, {name}, is gone, so the API server would refuse its replacement"
