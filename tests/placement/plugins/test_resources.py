"""The plugins that share out a node's resources and ports."""

from random import Random

import pytest

from tests.support.engine import message_for, scheduler_for
from tests.support.manifests import node, pod
from tests.support.plugins import curable_nodes, reasons_by_node, weighted_scores
from tests.support.tables import table

GPU = "example.com/gpu"
HALF_FULL = [node("n", extra={GPU: "2", "hugepages-2Mi": "4Mi"}), pod("there", 5, "5Gi", on="n", extra={GPU: 1})]


@table(
    "probe, reason, curable",
    {
        "exactly what is left": (pod("p", 5, "5Gi", extra={GPU: 1}), None, False),
        "a millicore more": (pod("p", "5001m"), "Insufficient cpu", True),
        "a byte more": (pod("p", memory=5 * 2**30 + 1), "Insufficient memory", True),
        "more than the empty node has": (pod("p", 11), "Insufficient cpu", False),
        "a GPU that is taken": (pod("p", extra={GPU: 2}), f"Insufficient {GPU}", True),
        "huge pages of another size": (pod("p", extra={"hugepages-1Gi": "1Gi"}), "Insufficient hugepages-1Gi", False),
        "overhead on top": (pod("p", 5, overhead={"cpu": "1m"}), "Insufficient cpu", True),
    },
)
def test_a_pod_asks_for(probe, reason, curable):
    assert reasons_by_node("NodeResourcesFit", HALF_FULL, probe).get("n") == reason
    assert bool(curable_nodes(HALF_FULL, probe)) == curable


def test_every_shortage_of_a_node_is_counted():
    cluster = [node("n", extra={"pods": "1"}), pod("there", on="n")]
    message = message_for(scheduler_for(cluster), pod("p", 10, "11Gi"))
    assert message == "0/1 nodes are available: 1 Insufficient cpu, 1 Insufficient memory, 1 Too many pods."


def test_a_finished_pod_holds_nothing_and_an_overfull_resource_bars_only_those_who_want_it():
    cluster = [node("n"), pod("done", 10, on="n", status={"phase": "Succeeded"}), pod("fat", None, "11Gi", on="n")]
    assert reasons_by_node("NodeResourcesFit", cluster, pod("p", 10)) == {}


@table(
    "args, rejected",
    {
        "by name": ({"ignoredResources": [GPU]}, False),
        "by group": ({"ignoredResourceGroups": ["example.com"]}, False),
        "not by another group": ({"ignoredResourceGroups": ["example.org"]}, True),
    },
)
def test_an_extended_resource_can_be_ignored(args, rejected):
    assert bool(reasons_by_node("NodeResourcesFit", HALF_FULL, pod("p", extra={GPU: 9}), args)) == rejected


SHAPE = {"shape": [{"utilization": 0, "score": 0}, {"utilization": 50, "score": 10}, {"utilization": 100, "score": 0}]}


@table(
    "strategy, scores",
    {
        "LeastAllocated": ({"type": "LeastAllocated"}, [30, 80]),
        "MostAllocated": ({"type": "MostAllocated"}, [70, 20]),
        "weights": (
            {"type": "MostAllocated", "resources": [{"name": "cpu", "weight": 3}, {"name": "memory"}]},
            [65, 15],
        ),
        "a GPU that the pod does not want": (
            {"type": "MostAllocated", "resources": [{"name": "cpu"}, {"name": GPU}]},
            [60, 10],
        ),
        "a shape": ({"type": "RequestedToCapacityRatio", "requestedToCapacityRatio": SHAPE}, [60, 40]),
    },
)
def test_scoring_strategies(strategy, scores):
    cluster, args = [*HALF_FULL, node("vacant")], {"scoringStrategy": strategy}
    assert weighted_scores("NodeResourcesFit", cluster, pod("p", 1, "3Gi"), args) == scores


@pytest.mark.parametrize("seed", range(3))
def test_a_score_within_a_byte_of_a_whole_percent_is_that_of_integer_division(seed):
    rng, cluster, expected = Random(seed), [], []
    for number in range(10, 70):
        capacity = rng.randrange(2**20, 2 ** rng.randrange(21, 47))
        free = capacity * rng.randrange(1, 99) // 100 + rng.randrange(-1, 2)
        held = pod(f"p{number}", memory=str(capacity - free - 1), on=f"n{number}")
        cluster += [node(f"n{number}", memory=str(capacity)), held]
        expected.append(free * 100 // capacity)
    args = {"scoringStrategy": {"type": "LeastAllocated", "resources": [{"name": "memory"}]}}
    assert weighted_scores("NodeResourcesFit", cluster, pod("p", memory="1"), args) == expected


def test_pod_level_requests_count_in_the_fit_score_only_once_the_pod_is_bound():
    whole = {"cpu": None, "resources": {"requests": {"cpu": "5", "memory": "5Gi"}}}
    cluster = [node("n1"), node("n2"), pod("there", on="n2", **whole)]
    assert weighted_scores("NodeResourcesFit", cluster, pod("p", **whole)) == [98, 48]


@table(
    "probe, scores",
    {
        "a pod that evens a node out": (pod("p", 1, "5Gi"), [100, 80]),
        "one that tilts it further": (pod("p", 5, "1Gi"), [60, 80]),
        "one with no requests is not scored": (pod("p", None), [0, 0]),
    },
)
def test_balanced_allocation(probe, scores):
    cluster = [node("n1"), node("n2"), pod("there", 4, on="n1")]
    assert weighted_scores("NodeResourcesBalancedAllocation", cluster, probe) == scores


def listening(policy=None, **port):
    return [{"name": "app", "ports": [{"containerPort": 80, **port}], **({"restartPolicy": policy} if policy else {})}]


@table(
    "spec, clashes",
    {
        "the same address": ({"containers": listening(hostPort=80, hostIP="192.0.2.1")}, True),
        "every address": ({"containers": listening(hostPort=80)}, True),
        "another address": ({"containers": listening(hostPort=80, hostIP="192.0.2.2")}, False),
        "another protocol": ({"containers": listening(hostPort=80, protocol="UDP")}, False),
        "no host port": ({"containers": listening()}, False),
        "the host's network": ({"containers": listening(), "hostNetwork": True}, True),
        "a sidecar's port": ({"initContainers": listening("Always", hostPort=80)}, True),
        "an init container's port": ({"initContainers": listening(hostPort=80)}, False),
    },
)
def test_a_host_port_in_use_against(spec, clashes):
    cluster = [node("n"), pod("there", on="n", containers=listening(hostPort=80, hostIP="192.0.2.1"))]
    reason = reasons_by_node("NodePorts", cluster, pod("p", **spec)).get("n")
    assert reason == ("node(s) didn't have free ports for the requested pod ports" if clashes else None)
    assert bool(curable_nodes(cluster, pod("p", **spec))) == clashes
