"""The clusters and pods that the speed benchmarks share, as manifests. The same sizes always give the same objects."""

import random
from collections import Counter, defaultdict

from benchmarks import realism
from tests.support import manifests
from tests.support.engine import low, policy_document
from tests.support.manifests import HOST, ZONE, apart_from, spread

ZONES = 3
PODS_PER_NODE = 30
REPLICAS = 50
_RULES = ("none", "anti", "zone", "spread", "soft spread")
_ONLY_RULE = {"basic": "none", "spread": "spread", "anti": "anti"}
WORKLOADS = (*_ONLY_RULE, "mixed")


def nodes(count, cpu="32", memory="256Gi"):
    return [manifests.node(f"n{number}", cpu, memory, zone=f"z{number % ZONES}") for number in range(count)]


def application(name, workload="mixed"):
    """The arguments of `manifests.pod` that its replicas share. In `mixed`, the name decides the size and the rule."""
    chance = random.Random(name)
    rule = {
        "none": {},
        "anti": {"affinity": apart_from(name)},
        "zone": {"nodeSelector": {ZONE: f"z{chance.randrange(ZONES)}"}},
        "spread": {"topologySpreadConstraints": [spread(name)]},
        "soft spread": {"topologySpreadConstraints": [spread(name, HOST, "ScheduleAnyway")]},
    }[_ONLY_RULE.get(workload) or chance.choice(_RULES)]
    size = (chance.randrange(50, 900), chance.randrange(64, 4096)) if workload == "mixed" else (100, 500)
    common = {"labels": {"app": name}, "terminationGracePeriodSeconds": 0}
    return {"cpu": f"{size[0]}m", "memory": f"{size[1]}Mi", **common, **rule}


def pending(workload, count, classes=300, *, prefix="new", owned=False, **spec):
    """Pods of interleaved applications, after the ReplicaSets that own them if they are `owned`."""
    names = [f"{prefix}{number}" for number in range(classes if workload == "mixed" else 1)]
    applications = {name: application(name, workload) | spec for name in names}
    order = [names[number % len(names)] for number in range(count)]
    random.Random(0).shuffle(order)
    owners = {name: _replica_set(name, applications[name], size) for name, size in Counter(order).items() if owned}
    pods = (
        manifests.pod(f"{name}-{number}", owner=owners.get(name), **applications[name])
        for number, name in enumerate(order)
    )
    yield from owners.values()
    yield from pods


def replica_sets(node_count, realistic=False, part=0):
    """Ten parts have the same applications between them as a cluster of ten times the size."""
    count = max(1, node_count * PODS_PER_NODE // REPLICAS)
    names = (f"app{number}" for number in range(part * count, (part + 1) * count))
    made = [_replica_set(name, application(name), REPLICAS) for name in names]
    for each in made if realistic else ():
        realism.add_to_template(each["spec"]["template"], each["metadata"]["name"])
    return made


def running(node_count, owners, realistic=False, only=None):
    """Ready pods of `replica_sets`, thrown at random. One node in ten is crowded, and one in ten nearly empty.

    `only` picks some of them by name.
    """
    hosts = [number for number in range(node_count) for _ in range({0: 55, 1: 5}.get(number % 10, PODS_PER_NODE))]
    random.Random(0).shuffle(hosts)
    applications = [application(owner["metadata"]["name"]) for owner in owners]
    for number, host in enumerate(hosts):
        owner, shared = owners[number % len(owners)], applications[number % len(owners)]
        name = f"{owner['metadata']['name']}-{number}"
        if only is None or name in only:
            pod = manifests.pod(name, on=f"n{host}", owner=owner, **shared)
            yield realism.add_to_pod(pod, number) if realistic else pod


def _replica_set(name, shared, replicas):
    counts = dict.fromkeys(("replicas", "readyReplicas", "availableReplicas"), replicas)
    return manifests.replica_set(name, replicas, **shared) | {"status": {"observedGeneration": 1, **counts}}


def balancing_policy(evictions):
    strategies = low({"cpu": 20}, {"cpu": 60}), "RemovePodsViolatingTopologySpreadConstraint"
    settings = {"autoscalers": {"warmUp": "0s"}}  # the nodes have only just been made
    return policy_document(*strategies, evictor={"nodeFit": True}, trimtab=settings, maxNoOfPodsToEvictTotal=evictions)


def broken_rules(pods, cpu_per_node):
    """What the placement of these bound manifests breaks, worked out without the engine."""
    cpu, sharing, zones, broken = Counter(), Counter(), defaultdict(Counter), set()
    for pod in pods:
        spec, app = pod["spec"], pod["metadata"].get("labels", {}).get("app")
        host = spec["nodeName"]
        zone = f"z{int(host[1:]) % ZONES}"
        cpu[host] += int(spec["containers"][0]["resources"]["requests"]["cpu"].removesuffix("m"))
        sharing[app, host] += "affinity" in spec
        if spec.get("nodeSelector", {}).get(ZONE, zone) != zone:
            broken.add("a node selector")
        if any(each["whenUnsatisfiable"] == "DoNotSchedule" for each in spec.get("topologySpreadConstraints", ())):
            zones[app][zone] += 1
    if max(cpu.values()) > 1000 * cpu_per_node:
        broken.add("a node's capacity")
    if max(sharing.values()) > 1:
        broken.add("anti-affinity")
    if any(max(each.values()) - min(each[f"z{zone}"] for zone in range(ZONES)) > 1 for each in zones.values()):
        broken.add("a spread constraint")
    return sorted(broken)
