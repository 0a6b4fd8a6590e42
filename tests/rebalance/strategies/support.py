"""Shorthand for the strategies' tests."""

from collections import Counter
from datetime import UTC, datetime

from tests.support.engine import HELD, NOW, plan_for, policy
from tests.support.manifests import decode, node, pod
from trimtab.simulation import SimulatedCluster

UNPACED = {"moves": {"oneReplicaAtATime": False, "moveOnlyReplica": True}, "marks": {"moveDevicePods": True}}


def nodes(count, **arguments):
    return [node(f"n{number}", **arguments) for number in range(1, count + 1)]


def replicas(app, places, *requests, **arguments):
    """One pod on each node in `places`, which is a string of names."""
    return [pod(f"{app}-{n}", *requests, on=on, owner=app, **arguments) for n, on in enumerate(places.split(), 1)]


def ago(seconds):
    return datetime.fromtimestamp(NOW - seconds, UTC).isoformat()


def aged(manifest, seconds):
    manifest["metadata"]["creationTimestamp"] = ago(seconds)
    return manifest


def unpaced(manifests, *strategies, mode=HELD, **more):
    """A plan in which the strategies alone decide how many replicas go."""
    return plan_for(manifests, policy(*strategies, trimtab=UNPACED, **more), mode)


def evicted(plan):
    return [eviction.pod.name for eviction in plan.evictions]


def simulated(manifests, rules, mode=HELD, **more):
    for manifest in manifests:
        manifest["metadata"].setdefault("uid", f"uid-{manifest['metadata']['name']}")
    return SimulatedCluster(map(decode, manifests), rules, mode, **more)


def pods_by_node(cluster):
    return Counter(each.node_name for each in cluster.state.pods.values())


def moves_per_cycle(cluster, cycles):
    return [len(plan.evictions) for plan in cluster.run(cycles)]
