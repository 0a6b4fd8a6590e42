"""Which pods may have a copy running beside them, and the marks that a surge leaves on the two."""

from zlib import crc32

from trimtab.objects.argo import Rollout
from trimtab.objects.groups import group_of
from trimtab.objects.owner import Owner
from trimtab.objects.pod import Pod
from trimtab.objects.workloads import Deployment, ReplicaSet, Service, is_zero
from trimtab.placement.volumes.shared import single_node_volume
from trimtab.state.cluster import ClusterState
from trimtab.state.pod_counts import PodCounts
from trimtab.workloads.owners import HASH_LABELS, owner_of, top_owner

SURGE = "trimtab.io/surge"
"""On a workload or its pods: `false` opts out."""
COPY = "trimtab.io/surge-copy"
"""The label of a copy that its ReplicaSet does not have yet. Its value names who made it."""
COPY_OF, COPY_FOR, COPY_UNTIL = "trimtab.io/surge-of", "trimtab.io/surge-replica-set", "trimtab.io/surge-until"
"""On a copy: the old pod's name, its ReplicaSet's, and the Unix time at which its maker has given up."""
FORMER_COST = "trimtab.io/former-deletion-cost"
"""On the old pod: the deletion cost that it had, or nothing."""
TIMER_FROM = "trimtab.io/surge-from"
"""On a copy's timer: the old pod's node."""
DELETION_COST, LOWEST_COST = "controller.kubernetes.io/pod-deletion-cost", str(-(2**31) + 1)
DRAIN_MAKER = "trimtab-drain"

SurgeOwner = Deployment | Rollout


def maker_of(namespace: str, history: str) -> str:
    """A label's value for the processes that share this history. Releases of the chart differ only in its namespace."""
    return f"{history[:54]}-{crc32(f'{namespace}/{history}'.encode()):08x}"


def is_copy(pod: Pod) -> bool:
    """Anyone can put the label in a template, so a pod that a ReplicaSet or the like controls is never one."""
    return COPY in pod.labels and (pod.controller is None or pod.controller.kind in HASH_LABELS.values())


def timer_name(copy_name: str) -> str:
    """Whatever a pod is called, this names nobody else's Job."""
    return "trimtab-surge-" + copy_name[-49:].lstrip(".-")


def adopter_of(state: ClusterState, copy: Pod, old: Pod | None) -> ReplicaSet | None:
    """A Ready copy that serves in place of a lost pod goes to its ReplicaSet, and is not deleted.

    That may be the old pod, or another whose eviction a budget allowed because of the copy. The two pods that are
    given may be newer than the state.
    """
    owner = state.get(ReplicaSet, f"{copy.namespace}/{copy.annotations.get(COPY_FOR)}")
    if not (copy.ready and owner) or owner.terminating:
        return None
    others = [pod for pod in replicas(state, owner) if pod.name != copy.annotations.get(COPY_OF) and not pod.synthetic]
    if old and old.ready and not old.terminating:  # the copy must not push out an older pod that is merely unready
        kept = 1 + sum(pod.ready or pod.created_at < copy.created_at for pod in others)
    else:
        kept = sum(pod.ready for pod in others)
    return owner if kept < owner.spec.replicas else None


def has_surplus(state: ClusterState, pod: Pod) -> bool:
    """Whether its ReplicaSet is about to delete a pod."""
    if not isinstance(owner := owner_of(state, pod), ReplicaSet):
        return False
    return sum(not each.synthetic for each in replicas(state, owner)) > owner.spec.replicas


def drain_surging(state: ClusterState, pod: Pod) -> str | None:
    """The words for a drain's surge of this pod or of another of its ReplicaSet."""
    counts = state.index(PodCounts)
    for _, copy in counts.beside(counts.labelled(COPY, DRAIN_MAKER)):
        if copy.labels.get(COPY) != DRAIN_MAKER or copy.namespace != pod.namespace:
            continue
        same = pod.controller and pod.controller.name == copy.annotations.get(COPY_FOR)
        if same and is_copy(copy) and not copy.terminating:
            return f"a drain is moving a pod of its ReplicaSet, with the copy {copy.key}"
    return None


def surge_owners(state: ClusterState, pod: Pod) -> tuple[ReplicaSet, SurgeOwner] | None:
    replica_set, workload = owner_of(state, pod), top_owner(state, pod)
    if not isinstance(replica_set, ReplicaSet) or not replica_set.controller or not pod.controller:
        return None
    top = state.get(Rollout, workload.key) if workload.kind == "Rollout" else state.get(Deployment, workload.key)
    if top is None or workload.kind != type(top).__name__:
        return None
    # An owner that was deleted and made again has its name, but not its pods.
    same = pod.controller.uid == replica_set.uid and replica_set.controller.uid == top.uid
    return (replica_set, top) if same or not (top.resource_version and replica_set.resource_version) else None


def hash_label(replica_set: ReplicaSet) -> tuple[str, str] | None:
    """The label without which the ReplicaSet does not claim a pod."""
    labels = (replica_set.spec.selector and replica_set.spec.selector.match_labels) or {}
    return next(((key, labels[key]) for key in HASH_LABELS if key in labels), None)


def why_not_surge(state: ClusterState, pod: Pod) -> str | None:
    if not pod.ready:
        return "it is not Ready"
    if not Owner.of(pod).can_surge or group_of(pod):
        return "only the pods of a Deployment or an Argo Rollout can, and no member of a gang"
    if (owners := surge_owners(state, pod)) is None or (label := hash_label(owners[0])) is None:
        return "its ReplicaSet is not seen to belong to a Deployment or an Argo Rollout"
    replica_set, top = owners
    if any(each.annotations.get(SURGE, "").strip().lower() in ("false", "no", "off", "0") for each in (top, pod)):
        return f"it opts out with {SURGE}"
    if volume := single_node_volume(state, pod):
        return f"{volume} is for one node at a time"
    # Argo points Services at a hash. Such a Service would get the new pod only as it lost the old one.
    if service := next((s for s in state.within(Service, pod.namespace) if _selects_by(s, *label)), None):
        return f"the Service {service.name} selects it by {label[0]}, which a copy lacks until it takes over"
    others = (each for each in replicas(state, replica_set) if each.key != pod.key and not each.synthetic)
    if tied := next((p for p in others if p.annotations.get(DELETION_COST) in (LOWEST_COST, str(-(2**31)))), None):
        return f"the replica {tied.key} has the lowest deletion cost, so it might be deleted instead"
    return _forbidden_by_strategy(top) or rollout_of(replica_set, top) or _missing_replica(state, replica_set)


def rollout_of(replica_set: ReplicaSet, top: SurgeOwner) -> str | None:
    """What their own controller is changing, if that rules out adding a pod to this ReplicaSet."""
    if replica_set.terminating or top.terminating:
        return "its workload is being deleted"
    if isinstance(top, Rollout):
        return None if top.status.phase in ("", "Healthy") else f"its Rollout is {top.status.phase}"
    return "its Deployment is rolling out" if top.status.updated_replicas < top.status.replicas else None


def replicas(state: ClusterState, replica_set: ReplicaSet) -> list[Pod]:
    """Those that it counts. Its status would lag behind the last move."""
    pods = state.controlled_by(replica_set.namespace, replica_set.uid or f"ReplicaSet/{replica_set.name}")
    return [pod for pod in pods if not (pod.terminating or pod.finished)]


def _missing_replica(state: ClusterState, replica_set: ReplicaSet) -> str | None:
    """A ReplicaSet with one pod too many deletes an unready one, whatever the old pod's deletion cost."""
    pods = replicas(state, replica_set)
    if unready := next((pod for pod in pods if not (pod.ready or pod.synthetic)), None):
        return f"the replica {unready.key} is not Ready"
    wanted = replica_set.spec.replicas
    return None if len(pods) == wanted else f"its ReplicaSet has {len(pods)} of {wanted} pods"


def is_complete(state: ClusterState, replica_set: ReplicaSet) -> bool:
    return _missing_replica(state, replica_set) is None


def _forbidden_by_strategy(top: SurgeOwner) -> str | None:
    strategy = top.spec.strategy
    if strategy.type == "Recreate":
        return "its Deployment's strategy is Recreate"
    update = strategy.rolling_update or strategy.canary
    return "its workload's maxSurge is 0" if update and is_zero(update.max_surge) else None


def _selects_by(service: Service, key: str, value: str) -> bool:
    return (service.spec.selector or {}).get(key) == value
