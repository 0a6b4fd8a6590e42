"""The CSI volumes that count against each node's attach limits."""

from collections import defaultdict
from typing import NamedTuple

from trimtab.objects.meta import KubeObject
from trimtab.objects.migration import driver_of, migrated_handle, migration_of
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.objects.pod_volumes import DiskSources
from trimtab.objects.storage import CSINode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment
from trimtab.state.arrays import Ints, Tally, drop_empty
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.links import Links

PORTWORX = "kubernetes.io/portworx-volume"
"""The one in-tree driver whose volumes count only on a node that says it has migrated it."""


class Attachable(NamedTuple):
    driver: str
    handle: str


def attachables_of(state: ClusterState, pod: Pod, unmigrated: str | None = None) -> set[Attachable]:
    """Leaves out the volumes of the in-tree driver `unmigrated`, and inline CSI volumes, which are not attached."""
    claims = (claim for key in pod.claim_keys if (claim := state.get(PersistentVolumeClaim, key)))
    found = [_migrated(volume, unmigrated) for volume in pod.spec.volumes]
    found += [_claimed(state, claim, unmigrated) for claim in claims]
    return {each for each in found if each and each.driver}


def _migrated(sources: DiskSources, unmigrated: str | None) -> Attachable | None:
    migration = migration_of(sources)
    if migration is None or migration.plugin == unmigrated:
        return None
    return Attachable(migration.driver, migrated_handle(sources, migration))


def _claimed(state: ClusterState, claim: PersistentVolumeClaim, unmigrated: str | None) -> Attachable | None:
    if volume := state.get(PersistentVolume, claim.spec.volume_name):
        csi = volume.spec.csi
        return Attachable(csi.driver, csi.volume_handle) if csi else _migrated(volume.spec, unmigrated)
    storage_class = state.get(StorageClass, claim.class_name)
    if storage_class is None or storage_class.provisioner == unmigrated:
        return None
    return Attachable(driver_of(storage_class.provisioner), f"claim {claim.key}")


class Attachments(Index):
    """A volume's driver is found through its claim, volume and class. An event marks the nodes whose count may
    have changed, and the next question counts those again."""

    fill_kinds = (PersistentVolumeClaim, VolumeAttachment)

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._rows_by_claim: Links[str, int] = Links()
        self._claims_by_volume: Links[str, str] = Links()
        self._node_names_by_volume: Links[str, str] = Links()
        self._attached_by_node_name: Links[str, tuple[str, str]] = Links()
        self._stale: set[int] = set()
        self._counted: dict[int, tuple[set[Attachable], set[Attachable]]] = {}
        self._counts: defaultdict[str, Tally] = defaultdict(Tally)
        self._rows_by_attachable: Links[Attachable, int] = Links()

    def counts(self, driver: str) -> Ints:
        self._refresh()
        return self._counts[driver].array(self.state.nodes.size)

    def rows_using(self, attachable: Attachable) -> list[int]:
        """The nodes on which a pod already uses it."""
        self._refresh()
        return list(self._rows_by_attachable[attachable])

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if pod.spec.volumes:
            self._stale.add(row)
            for key in pod.claim_keys:
                self._rows_by_claim.add(key, row, sign)

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        if not (old and new):
            self._stale.add(row)

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        for obj, sign in ((old, -1), (new, +1)):
            match obj:
                case PersistentVolumeClaim():
                    self._claims_by_volume.add(obj.spec.volume_name, obj.key, sign)
                    self._stale.update(self._rows_by_claim[obj.key])
                case PersistentVolume():
                    for key in self._claims_by_volume[obj.name]:
                        self._stale.update(self._rows_by_claim[key])
                    for name in self._node_names_by_volume[obj.name]:
                        self._mark(name)
                case VolumeAttachment(spec=spec):
                    volume_name = spec.source.persistent_volume_name
                    self._node_names_by_volume.add(volume_name, spec.node_name, sign)
                    self._attached_by_node_name.add(spec.node_name, (spec.attacher, volume_name), sign)
                    self._mark(spec.node_name)
                case CSINode():
                    self._mark(obj.name)
                case StorageClass():
                    self._stale.update(self.state.occupants)

    def prune(self) -> None:
        drop_empty(self._counts)

    def _mark(self, node_name: str) -> None:
        if (row := self.state.nodes.row_of.get(node_name)) is not None:
            self._stale.add(row)

    def _refresh(self) -> None:
        while self._stale:
            row = self._stale.pop()
            if row in self._counted:
                self._count(row, -1)
                del self._counted[row]
            if node := self.state.nodes.objects[row]:
                self._counted[row] = (self._used_on(row, node), self._attached_to(node))
                self._count(row, +1)

    def _used_on(self, row: int, node: Node) -> set[Attachable]:
        csi_node = self.state.get(CSINode, node.name)
        unmigrated = None if csi_node and PORTWORX in csi_node.migrated_plugins else PORTWORX
        pods = (pod for pod in self.state.pods_on(row) if pod.spec.volumes)
        return {each for pod in pods for each in attachables_of(self.state, pod, unmigrated)}

    def _attached_to(self, node: Node) -> set[Attachable]:
        """A volume stays attached for a while after its pod has gone."""
        return {
            Attachable(attacher, volume.spec.csi.volume_handle)
            for attacher, name in self._attached_by_node_name[node.name]
            if (volume := self.state.get(PersistentVolume, name)) and volume.spec.csi
        }

    def _count(self, row: int, sign: int) -> None:
        used, attached = self._counted[row]
        for each in used:
            self._rows_by_attachable.add(each, row, sign)
        for each in used | attached:
            self._counts[each.driver].add(row, sign)
