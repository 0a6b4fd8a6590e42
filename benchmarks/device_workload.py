"""The manifests of the device benchmark: pods with a claim each, on nodes of ten devices."""

DRIVER = "gpu.example.com"
_API = {"apiVersion": "resource.k8s.io/v1"}


def device_workload(nodes: int = 500, devices: int = 10, pods: int = 2500, scheduler: str = "default-scheduler"):
    """Returns the cluster's objects and the pods. Claims are among the former, so no controller need run."""
    selectors = [{"cel": {"expression": f'device.driver == "{DRIVER}"'}}]
    cluster = [{**_API, "kind": "DeviceClass", "metadata": {"name": "gpu"}, "spec": {"selectors": selectors}}]
    for number in range(nodes):
        cluster += [_node(f"node-{number}"), _slice(f"node-{number}", devices)]
    cluster += [_claim(f"pod-{number}") for number in range(pods)]
    return cluster, [_pod(f"pod-{number}", scheduler) for number in range(pods)]


def _node(name):
    capacity = {"cpu": "64", "memory": "256Gi", "pods": "110"}
    status = {"capacity": capacity, "allocatable": capacity, "conditions": [{"type": "Ready", "status": "True"}]}
    metadata = {"name": name, "labels": {"kubernetes.io/hostname": name}}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}


def _slice(node, count):
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    devices = [{"name": f"gpu-{number}", "attributes": {"index": {"int": number}}} for number in range(count)]
    spec = {"driver": DRIVER, "nodeName": node, "pool": pool, "devices": devices}
    return {**_API, "kind": "ResourceSlice", "metadata": {"name": node}, "spec": spec}


def _claim(name):
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu"}}]}}
    return {**_API, "kind": "ResourceClaim", "metadata": {"name": name, "namespace": "default"}, "spec": spec}


def _pod(name, scheduler):
    resources = {"requests": {"cpu": "100m", "memory": "128Mi"}, "claims": [{"name": "gpu"}]}
    spec = {
        "schedulerName": scheduler,
        "containers": [{"name": "app", "image": "example.com/app:1", "resources": resources}],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": name}],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name, "namespace": "default"}, "spec": spec}
