"""Volumes that several pods use, but only one node at a time can.

No scheduler keeps such pods together. A replacement that lands apart from the others is bound, and never starts.
"""

from collections.abc import Iterator
from typing import NamedTuple

from trimtab.objects.migration import migrated_handle, migration_of
from trimtab.objects.pod import Pod
from trimtab.objects.pod_volumes import Volume
from trimtab.objects.storage import PersistentVolume, PersistentVolumeClaim
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.links import Links

_CLAIM = "claim"
_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})
_Name = tuple[str, str]
"""A claim's key or a disk's own name, after its kind."""


class SharedVolume(NamedTuple):
    """A volume that holds a pod to the nodes of its other users."""

    reason: str
    nodes: frozenset[str]
    """Where the others are."""


class VolumeUsers(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.keys: Links[_Name, str] = Links()

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if pod.spec.volumes:
            for name, _ in _volumes(pod):
                self.keys.add(name, pod.key, sign)


def shared_volumes_of(state: ClusterState, pod: Pod) -> list[SharedVolume]:
    """A terminating user counts, since its own replacement will want the volume."""
    shared = []
    for name, words in _volumes(pod):
        if not _is_for_many_nodes(state, name) and (others := _other_users(state, pod, name)):
            first = min(others, key=lambda other: other.key)
            reason = f"it shares {words} with {first.key} on {first.node_name}, and only one node may be able to use it"
            shared.append(SharedVolume(reason, frozenset(other.node_name for other in others)))
    return shared


def single_node_volume(state: ClusterState, pod: Pod) -> str | None:
    """The words for a volume that a second pod could not use from another node."""
    return next((words for name, words in _volumes(pod) if not _is_for_many_nodes(state, name)), None)


def _other_users(state: ClusterState, pod: Pod, name: _Name) -> list[Pod]:
    """None if the volume is seen to work on two nodes, as network shares do whatever their access mode."""
    others, working_on = [], set()
    for key in state.index(VolumeUsers).keys[name]:
        user = state.pods[key]
        if user.ready:
            working_on.add(user.node_name)
            if len(working_on) > 1:
                return []
        if key != pod.key:
            others.append(user)
    return others


def _is_for_many_nodes(state: ClusterState, name: _Name) -> bool:
    """Attaching goes by the volume's modes, which may be more than its claim asked for."""
    kind, key = name
    if kind != _CLAIM or (claim := state.get(PersistentVolumeClaim, key)) is None:
        return False
    volume = state.get(PersistentVolume, claim.spec.volume_name)
    return not _MANY_NODES.isdisjoint((*claim.spec.access_modes, *(volume.spec.access_modes if volume else ())))


def _volumes(pod: Pod) -> Iterator[tuple[_Name, str]]:
    """Those that a replacement would use again, each with the words for it."""
    for volume in pod.spec.volumes:
        if source := volume.persistent_volume_claim:
            yield (_CLAIM, f"{pod.namespace}/{source.claim_name}"), f"the claim {source.claim_name}"
        elif name := _inline_disk(volume):
            yield name, f"the disk of its volume {volume.name}"


def _inline_disk(volume: Volume) -> _Name | None:
    """Leaves out the read-only disks that many nodes can attach, and inline CSI volumes, which are a pod's own."""
    if (disk := volume.gce_persistent_disk or volume.iscsi or volume.rbd) and disk.read_only:
        return None
    if migration := migration_of(volume):
        return migration.source, migrated_handle(volume, migration)
    if disk := volume.iscsi:
        return "iscsi", disk.iqn
    if disk := volume.rbd:
        return "rbd", f"{disk.pool}/{disk.image}"
    return ("vsphere", volume.vsphere_volume.volume_path) if volume.vsphere_volume else None
