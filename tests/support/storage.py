"""Manifests of storage objects, valid both for the real API server and for decoding."""

from tests.support.manifests import manifest, reference_to

DRIVER = "csi.example.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"
NO_PROVISIONER = "kubernetes.io/no-provisioner"


def storage_class(name, provisioner=DRIVER, *, waits=True, allowed=None, annotations=None):
    """`allowed` maps a node label to the values where it can provision."""
    mode = "WaitForFirstConsumer" if waits else "Immediate"
    made = manifest("StorageClass", name, annotations=annotations, provisioner=provisioner, volumeBindingMode=mode)
    if allowed:
        labels = [{"key": key, "values": values} for key, values in allowed.items()]
        made["allowedTopologies"] = [{"matchLabelExpressions": labels}]
    return made


def claim_spec(of=None, size="1Gi", mode="ReadWriteOnce", **spec):
    return {"accessModes": [mode], "resources": {"requests": {"storage": size}}, "storageClassName": of, **spec}


def claim(name, of="", size="1Gi", *, bound_to=None, namespace="default", annotations=None, owner=None, **spec):
    """`of` is its class, and `owner` a pod's manifest."""
    spec, annotations = claim_spec(of, size, **spec), dict(annotations or {})
    if bound_to:
        spec["volumeName"] = bound_to
        annotations["pv.kubernetes.io/bind-completed"] = "yes"
    made = manifest("PersistentVolumeClaim", name, namespace=namespace, annotations=annotations, spec=spec)
    if owner:
        made["metadata"]["ownerReferences"] = [reference_to(owner)]
    return made


def volume(name, of="", size="1Gi", *, at=None, labels=None, source=None, reserved_for=None, phase="Available", **spec):
    """`at` maps a node label to the values that reach it. Its source is a CSI volume unless one is given."""
    source = source or {"csi": {"driver": DRIVER, "volumeHandle": name}}
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": {"storage": size}, "storageClassName": of, **source, **spec}
    if at:
        term = {"matchExpressions": [{"key": key, "operator": "In", "values": values} for key, values in at.items()]}
        spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [term]}}
    if reserved_for:
        spec["claimRef"] = {"namespace": "default", "name": reserved_for}
    return manifest("PersistentVolume", name, labels=labels, spec=spec, status={"phase": phase})


def bound(name, *, mode="ReadWriteOnce", **volume_arguments):
    """A claim and its volume, which is named `pv-NAME`."""
    held = volume(f"pv-{name}", reserved_for=name, phase="Bound", **volume_arguments)
    return [claim(name, bound_to=f"pv-{name}", mode=mode), held]


def using(*claim_names):
    """A pod's `volumes`."""
    return [{"name": f"v{i}", "persistentVolumeClaim": {"claimName": name}} for i, name in enumerate(claim_names)]


def ephemeral(name, of=None, size="1Gi"):
    return {"name": name, "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(of, size)}}}


def csi_node(name, limits, migrated=None):
    """`limits` maps each driver to its attach limit, or to None."""
    drivers = [
        {"name": driver, "nodeID": name, **({} if count is None else {"allocatable": {"count": count}})}
        for driver, count in limits.items()
    ]
    annotations = {"storage.alpha.kubernetes.io/migrated-plugins": migrated} if migrated else None
    return manifest("CSINode", name, annotations=annotations, spec={"drivers": drivers})


def csi_driver(name=DRIVER, *, tracks_capacity=True):
    return manifest("CSIDriver", name, spec={"storageCapacity": tracks_capacity})


def capacity(name, of, size, *, at=None, **more):
    """`at` holds the labels of the nodes that it is for."""
    topology = {} if at is None else {"nodeTopology": {"matchLabels": at}}
    return manifest("CSIStorageCapacity", name, storageClassName=of, capacity=size, **topology, **more)


def attachment(volume_name, node_name, driver=DRIVER):
    spec = {"attacher": driver, "nodeName": node_name, "source": {"persistentVolumeName": volume_name}}
    return manifest("VolumeAttachment", f"{volume_name}-{node_name}", spec=spec)
