"""The in-tree disk drivers whose work CSI drivers have taken over."""

from typing import NamedTuple

from trimtab.objects.affinity import ZONE
from trimtab.objects.pod_volumes import Disk, DiskSources
from trimtab.objects.selectors import Requirement, Selector
from trimtab.objects.storage import PersistentVolume, Topology

REGION = "topology.kubernetes.io/region"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
BETA_REGION = "failure-domain.beta.kubernetes.io/region"


class Migration(NamedTuple):
    source: str
    """The field of `DiskSources`."""
    plugin: str
    driver: str
    zone_key: str = ""
    """The CSI driver's own zone label, if a volume's zone is translated to it."""


_MIGRATIONS = (
    Migration("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"),
    Migration("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    Migration("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"),
    Migration("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone"),
    Migration("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {migration.plugin: migration.driver for migration in _MIGRATIONS}


def driver_of(provisioner: str) -> str:
    return _DRIVERS.get(provisioner, provisioner)


def migration_of(sources: DiskSources) -> Migration | None:
    return next((migration for migration in _MIGRATIONS if getattr(sources, migration.source)), None)


def migrated_handle(sources: DiskSources, migration: Migration) -> str:
    disk: Disk = getattr(sources, migration.source)
    # EBS volumes are written both as vol-1 and as aws://zone/vol-1.
    return disk.pd_name or disk.disk_uri or disk.volume_id.rpartition("/")[2]


def migrated_topology(volume: PersistentVolume, zone_key: str) -> Topology:
    """The volume's topology for a node that has migrated its driver."""
    used = {requirement.key for term in volume.topology for requirement in term.requirements}
    zone = next((key for keys in (used, volume.labels) for key in (ZONE, BETA_ZONE) if key in keys), ZONE)
    renamed = {zone: zone_key, BETA_REGION: REGION} if zone == BETA_ZONE else {zone: zone_key}
    added = []
    if zone not in used and zone in volume.labels:
        added.append(Requirement(zone_key, "In", tuple(volume.labels[zone].split("__"))))

    def translated(requirement: Requirement) -> Requirement:
        return Requirement(renamed.get(requirement.key, requirement.key), requirement.operator, requirement.values)

    return tuple(Selector((*map(translated, term.requirements), *added)) for term in volume.topology)
