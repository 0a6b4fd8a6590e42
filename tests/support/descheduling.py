"""Small clusters and policies for the tests of `descheduler` and `run`."""

import asyncio
import json

from tests.support.cluster import rule
from tests.support.manifests import node, on_nodes, pod, replica_set, taint
from trimtab.config.scheduler import default_scheduler_config
from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.descheduling.loop import DeschedulingLoop, DeschedulingOptions
from trimtab.controllers.descheduling.observer import Observer
from trimtab.controllers.descheduling.policy_file import PolicyFile
from trimtab.controllers.descheduling.readings import Readings
from trimtab.kube.events import EventRecorder
from trimtab.rebalance.history import decode_history
from trimtab.rebalance.landing.steering import STEERING_TAINT

BY_REQUESTS = {"LowNodeUtilization": {"thresholds": {"cpu": 20}, "targetThresholds": {"cpu": 50}}}
BY_TAINTS = {"RemovePodsViolatingNodeTaints": {}}
CHART_ROLE = (
    rule("get watch list", "nodes namespaces persistentvolumeclaims"),
    rule("get watch list delete", "pods"),
    rule("create", "pods/eviction"),
    rule("create update", "events", "events.k8s.io"),
    rule("get watch list", "priorityclasses", "scheduling.k8s.io"),
    rule("get watch list", "poddisruptionbudgets", "policy"),
)
"""What the upstream descheduler's chart grants."""


def write_policy(folder, strategies, trimtab=None, **top):
    plugins = {}
    for name in strategies:
        point = "balance" if name.endswith("Utilization") else "deschedule"
        plugins.setdefault(point, {"enabled": []})["enabled"].append(name)
    config = [{"name": name, "args": args} for name, args in strategies.items()]
    profile = {"name": "p", "plugins": plugins, "pluginConfig": config}
    policy = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": [profile], **top}
    draft = folder / "policy.new"
    settings = {"autoscalers": {"warmUp": "0s"}, **(trimtab or {})}
    settings["moves"] = {"moveOnlyReplica": True, **settings.get("moves", {})}  # most of these workloads have one
    draft.write_text(json.dumps(policy | {"trimtab": settings}))
    return draft.replace(folder / "policy.json")


def add_workload(cluster, name, hosts, cpu="3", **spec):
    """A ReplicaSet with the Ready pods NAME-0, NAME-1 and so on."""
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), len(hosts))
    owner = cluster.create(
        replica_set(name, len(hosts), cpu=cpu, **spec) | {"status": {"observedGeneration": 1, **counts}}
    )
    cluster.create_all(pod(f"{name}-{i}", cpu, on=host, owner=owner, **spec) for i, host in enumerate(hosts))


def crowd_n1(cluster, **spec):
    """n1 is at 60% and n2 is empty, so BY_REQUESTS moves one pod."""
    cluster.create(node("n1"), node("n2"))
    add_workload(cluster, "web", ["n1", "n1"], **spec)


def crowd_n1_with_pods_that_prefer_it(cluster):
    crowd_n1(cluster, affinity=on_nodes("kubernetes.io/hostname", "n1", weight=100))


def taint_n1_under(cluster, *workloads, replicas=2):
    """BY_TAINTS wants every pod off n1."""
    cluster.create(node("n1", taints=[taint("drain")]), node("n2", cpu="100"))
    for name in workloads:
        add_workload(cluster, name, ["n1"] * replicas, cpu="100m")


def deschedule(cluster, policy, *flags, status=0):
    """The log of a one-shot run."""
    process = start_descheduler(cluster, policy, *flags)
    assert process.wait(90) == status, process.log()
    assert "Traceback" not in process.log()
    return process.log()


def start_descheduler(cluster, policy, *flags):
    return cluster.start_trimtab("descheduler", f"--policy-config-file={policy}", "--secure-port=0", *flags)


async def open_loop(stack, api, policy, mode, *, kinds=(), in_background=False):
    """A descheduling loop in the test's own process, and its synced cache. They last as long as `stack`."""
    cache, policy_file = ClusterCache(api, optional=kinds), PolicyFile(str(policy))
    stack.callback(asyncio.create_task(cache.run()).cancel)
    await cache.synced.wait()
    events = await stack.enter_async_context(EventRecorder(api, "test"))
    readings = await stack.enter_async_context(Readings(api, cache.state, policy_file))
    options = DeschedulingOptions(policy_file, mode, 0, "", "trimtab-history", in_background)
    config = default_scheduler_config("default-scheduler")
    return DeschedulingLoop(api, cache, events, readings, config, options, cache.state.release, Observer()), cache


def evicted(cluster):
    """With no kubelets, an evicted pod stays terminating."""
    return sorted(each["metadata"]["name"] for each in cluster.list("Pod") if "deletionTimestamp" in each["metadata"])


def steered_nodes(cluster):
    taints = {each["metadata"]["name"]: each["spec"].get("taints", []) for each in cluster.list("Node")}
    return [name for name, held in taints.items() if any(each["key"] == STEERING_TAINT.key for each in held)]


def stored_history(cluster):
    return decode_history(cluster.get("ConfigMap", "trimtab-history")["data"]["history.json"])


def history_configmap(**data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "trimtab-history"}, "data": data}
