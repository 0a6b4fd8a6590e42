"""Keeps apart pods that can't share a disk or a ReadWriteOncePod claim."""

from collections.abc import Iterable, Iterator

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.objects.storage import PersistentVolumeClaim
from trimtab.placement.plugin import NodeChange, Objection, Refusal
from trimtab.placement.volumes.plugin import VolumePlugin
from trimtab.placement.volumes.pod_claims import named_claim_keys, not_found, unreadable
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.links import Links

_CLAIM_IN_USE = (
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod"
)
_DiskName = tuple[str, ...]


def _disks(pod: Pod) -> Iterator[tuple[_DiskName, bool]]:
    """Each name that a disk of the pod goes by, and whether the pod can share it with other readers."""
    for volume in pod.spec.volumes:
        if disk := volume.gce_persistent_disk:
            yield ("gce", disk.pd_name), disk.read_only
        if disk := volume.aws_elastic_block_store:
            yield ("ebs", disk.volume_id), False
        if disk := volume.iscsi:
            yield ("iscsi", disk.iqn), disk.read_only
        if disk := volume.rbd:
            for monitor in disk.monitors:
                yield ("rbd", monitor, disk.pool, disk.image), disk.read_only


class VolumesInUse(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.rows_by_disk: Links[tuple[_DiskName, bool], int] = Links()
        self.rows_by_claim: Links[str, int] = Links()

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if pod.spec.volumes:
            for disk in _disks(pod):
                self.rows_by_disk.add(disk, row, sign)
            for key in named_claim_keys(pod):
                self.rows_by_claim.add(key, row, sign)


class VolumeRestrictions(VolumePlugin):
    name = "VolumeRestrictions"
    reads = (PersistentVolumeClaim,)

    def blind_spot(self, pod: Pod) -> str | None:
        return unreadable(self.state, PersistentVolumeClaim) if pod.spec.volumes and named_claim_keys(pod) else None

    def refusal(self, pod: Pod) -> Refusal | None:
        for key in named_claim_keys(pod):
            if self.state.get(PersistentVolumeClaim, key) is None:
                return Refusal(not_found("persistentvolumeclaim", key))
        return None

    def objections(self, pod: Pod) -> Iterable[Objection]:
        nodes = self.state.nodes
        if rows := self._rows_in_conflict(pod):
            taken = np.zeros(nodes.size, bool)
            taken[rows] = True
            yield Objection("node(s) had no available disk", taken, curable=True)
        if any(map(self._is_taken, named_claim_keys(pod))):
            yield Objection(_CLAIM_IN_USE, nodes.present, curable=True)

    def hint_node_changed(self, pod: Pod, change: NodeChange) -> bool:
        return False

    def _rows_in_conflict(self, pod: Pod) -> list[int]:
        rows: list[int] = []
        for name, shares in _disks(pod):
            users = self.state.index(VolumesInUse).rows_by_disk
            rows += users[name, False] if shares else [*users[name, False], *users[name, True]]
        return rows

    def _is_taken(self, key: str) -> bool:
        claim = self.state.get(PersistentVolumeClaim, key)
        if claim is None or "ReadWriteOncePod" not in claim.spec.access_modes:
            return False
        return any(self.state.nodes.present[row] for row in self.state.index(VolumesInUse).rows_by_claim[key])
