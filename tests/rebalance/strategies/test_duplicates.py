from tests.rebalance.strategies.support import (
    evicted,
    moves_per_cycle,
    nodes,
    pods_by_node,
    replicas,
    simulated,
    unpaced,
)
from tests.support.engine import CLASSIC, PREDICTED, low, policy, reasons
from tests.support.manifests import node, pod, taint

NAME = "RemoveDuplicates"


def test_pods_beyond_an_even_share_move(mode):
    plan = unpaced([*nodes(3), *replicas("web", "n1 n1 n1 n1 n2")], NAME, mode=mode)
    assert [each.pod.node_name for each in plan.evictions] == ["n1", "n1"]
    assert plan.evictions[0].why == "n1 has 4 pods of ReplicaSet web, and an even share is 2"


def test_excluded_owner_kinds_stay(mode):
    cluster = [*nodes(2), *replicas("web", "n1 n1")]
    assert not unpaced(cluster, (NAME, {"excludeOwnerKinds": ["ReplicaSet"]}), mode=mode).evictions
    assert len(unpaced(cluster, (NAME, {"excludeOwnerKinds": ["Job"]}), mode=mode).evictions) == 1


def test_pods_with_other_images_are_not_duplicates(mode):
    pods = replicas("web", "n1 n1")
    pods[1]["spec"]["containers"][0]["image"] = "example.com/app:2"
    assert not unpaced([*nodes(2), *pods], NAME, mode=mode).evictions


def test_the_share_counts_only_nodes_that_the_pods_may_use(mode):
    cluster = [*nodes(2), node("db", taints=[taint("db")]), node("db2", taints=[taint("db")])]
    assert not unpaced([*cluster, *replicas("web", "n1 n1 n2 n2")], NAME, mode=mode).evictions


def test_a_cordoned_node_counts_only_under_classic():
    cluster = [node("n1"), node("n2", unschedulable=True), *replicas("web", "n1 n1")]
    plan = unpaced(cluster, NAME)
    assert (plan.evictions, plan.skipped) == ([], [])
    assert len(unpaced(cluster, NAME, mode=CLASSIC).evictions) == 1


def test_the_twin_of_a_protected_pod_moves_but_not_under_classic():
    pods = replicas("web", "n1 n1")
    pods[0]["spec"]["volumes"] = [{"name": "scratch", "emptyDir": {}}]
    assert evicted(unpaced([*nodes(2), *pods], NAME)) == ["web-2"]
    assert not unpaced([*nodes(2), *pods], NAME, mode=CLASSIC).evictions


def test_a_duplicate_stays_if_it_could_only_be_one_elsewhere():
    plan = unpaced([*nodes(3), pod("filler", 10, on="n3"), *replicas("web", "n1 n1 n2")], NAME)
    assert not plan.evictions
    assert "has less than its share" in reasons(plan)["web-1"]


def test_no_other_strategy_makes_a_duplicate():
    cluster = [*nodes(2), pod("filler", 7, on="n1"), *replicas("web", "n1 n2")]
    cool = low({"cpu": 20}, {"cpu": 70})
    assert evicted(unpaced(cluster, cool)) == ["web-1"]
    assert not unpaced(cluster, cool, NAME).evictions


def test_cycles_spread_the_replicas_one_at_a_time_and_then_stop():
    cluster = simulated([*nodes(3), *replicas("web", "n1 n1 n1")], policy(NAME), PREDICTED)
    assert moves_per_cycle(cluster, 4) == [1, 1, 0, 0]
    assert pods_by_node(cluster) == {"n1": 1, "n2": 1, "n3": 1}
