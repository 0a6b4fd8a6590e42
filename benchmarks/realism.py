"""What pods carry in production and test manifests lack: an environment, probes, a token and a kubelet's status."""

import random

from tests.support.manifests import timestamp

_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_TOKEN_PATH = "/var/run/secrets/kubernetes.io/serviceaccount"
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
    {"downwardAPI": {"items": [{"path": "namespace", "fieldRef": {"fieldPath": "metadata.namespace"}}]}},
]
_FIRST_START, _STARTED_WITHIN = 1_700_000_000, 30 * 86_400


def add_to_template(template, app):
    """What the replicas of `app` share."""
    metadata, spec = template["metadata"], template["spec"]
    metadata["labels"] |= {"app.kubernetes.io/name": app, "app.kubernetes.io/version": "1.4.2", "team": "payments"}
    metadata["annotations"] = {
        "prometheus.io/scrape": "true",
        "checksum/config": random.Random(app).randbytes(32).hex(),
    }
    spec["serviceAccountName"] = app
    spec["containers"][0] |= {
        "env": [{"name": f"SETTING_{each}", "value": f"{app}.example.com/{each}"} for each in range(10)],
        "ports": [{"name": "http", "containerPort": 8080}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": "http"}},
    }


def add_to_pod(pod, number):
    """No two come out alike: each has its own token volume, times, addresses and container ID."""
    chance, spec = random.Random(number), pod["spec"]
    add_to_template(pod, app := pod["metadata"]["labels"]["app"])
    pod["metadata"]["generateName"] = f"{app}-"
    container, token = spec["containers"][0], f"kube-api-access-{chance.randbytes(3).hex()}"
    mount = {"name": token, "mountPath": _TOKEN_PATH, "readOnly": True}
    container["volumeMounts"], spec["volumes"] = [mount], [{"name": token, "projected": {"sources": _TOKEN_SOURCES}}]
    began = _FIRST_START + chance.randrange(_STARTED_WITHIN)
    address, host = (f"10.{first}.{chance.randrange(256)}.{chance.randrange(256)}" for first in (1, 2))
    running = {
        "name": container["name"],
        "ready": True,
        "started": True,
        "restartCount": 0 if chance.random() < 0.9 else chance.randrange(1, 20),
        "state": {"running": {"startedAt": timestamp(began + 2)}},
        "image": container["image"],
        "imageID": f"example.com/app@sha256:{random.Random(app).randbytes(32).hex()}",
        "containerID": f"containerd://{chance.randbytes(32).hex()}",
        "resources": container["resources"],
        "allocatedResources": container["resources"]["requests"],
        "volumeMounts": [mount | {"recursiveReadOnly": "Disabled"}],
    }
    pod["status"] = {
        "phase": "Running",
        "startTime": timestamp(began),
        "conditions": [
            {"type": each, "status": "True", "lastTransitionTime": timestamp(began + chance.randrange(10))}
            for each in _CONDITIONS
        ],
        "containerStatuses": [running],
        "podIP": address,
        "podIPs": [{"ip": address}],
        "hostIP": host,
        "hostIPs": [{"ip": host}],
    }
    return pod
