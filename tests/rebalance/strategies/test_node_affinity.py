import pytest

from tests.rebalance.strategies.support import (
    evicted,
    moves_per_cycle,
    nodes,
    pods_by_node,
    replicas,
    simulated,
    unpaced,
)
from tests.support.engine import CLASSIC, HELD, PREDICTED, STEERED, moves, policy, reasons
from tests.support.manifests import HOST, node, on_nodes, pod
from trimtab.rebalance.plan import Purpose

NAME = "RemovePodsViolatingNodeAffinity"
REQUIRED, PREFERRED = (f"{kind}DuringSchedulingIgnoredDuringExecution" for kind in ("required", "preferred"))
SPOT = {"pool": "spot"}
LIKES_SPOT = on_nodes("pool", "spot", weight=50)


def strategy(*types):
    return NAME, {"nodeAffinityType": list(types)}


@pytest.mark.parametrize(
    ("types", "expected"),
    [
        ([REQUIRED], {"needs-1": Purpose.REPAIR}),
        ([PREFERRED], {"likes-1": Purpose.BALANCE}),
        ([PREFERRED, REQUIRED], {"needs-1": Purpose.REPAIR, "likes-1": Purpose.BALANCE}),
    ],
)
def test_the_affinity_type_picks_the_pods(mode, types, expected):
    cluster = [node("n1"), node("spot", labels=SPOT), *replicas("selects", "n1", nodeSelector=SPOT)]
    cluster += replicas("needs", "n1 spot", affinity=on_nodes("pool", "spot"))
    cluster += replicas("likes", "n1 spot", affinity=LIKES_SPOT)
    plan = unpaced(cluster, strategy(*types), mode=mode)
    assert {each.pod.name: each.purpose for each in plan.evictions} == expected


def test_a_pod_whose_required_nodes_are_full_stays(mode):
    cluster = [node("n1"), node("spot", 1, labels=SPOT), *replicas("web", "n1", 2, affinity=on_nodes("pool", "spot"))]
    plan = unpaced(cluster, strategy(REQUIRED), mode=mode)
    assert not plan.evictions
    assert "web-1" in reasons(plan)


def full_spot_node():
    spot = [node("spot", labels=SPOT), pod("filler", 9, on="spot")]
    return [*nodes(2), *spot, *replicas("web", "n1 spot", affinity=LIKES_SPOT)]


@pytest.mark.parametrize("mode", [HELD, STEERED, PREDICTED])
def test_a_pod_stays_while_the_nodes_that_it_prefers_are_full_and_moves_once_when_one_has_room(mode):
    cluster = simulated(full_spot_node(), policy(strategy(PREFERRED)), mode)
    assert reasons(cluster.cycle()) == {"web-1": "no node that it prefers has room for it"}
    cluster.evict(cluster.state.pods["default/filler"])
    cluster.advance(60)
    assert moves_per_cycle(cluster, 3) == [1, 0, 0]
    assert pods_by_node(cluster) == {"spot": 2}


def test_classic_evicts_a_pod_although_the_nodes_that_it_prefers_are_full():
    assert evicted(unpaced(full_spot_node(), strategy(PREFERRED), mode=CLASSIC)) == ["web-1"]


def test_a_pod_goes_straight_to_the_best_node_that_has_room():
    ranks = {"n2": 98, "n3": 99, "n4": 100}
    terms = [on_nodes(HOST, name, weight=weight)["nodeAffinity"][PREFERRED][0] for name, weight in ranks.items()]
    cluster = [*nodes(4), pod("full", 10, on="n4"), pod("busy", 8, "9Gi", on="n3")]
    cluster += replicas("web", "n1", affinity={"nodeAffinity": {PREFERRED: terms}})
    assert moves(unpaced(cluster, strategy(PREFERRED))) == [("web-1", "n3")]


def test_no_other_strategy_moves_a_pod_off_the_nodes_that_it_prefers():
    cluster = [node("n1"), node("spot", labels=SPOT), *replicas("web", "spot spot", affinity=LIKES_SPOT)]
    assert len(unpaced(cluster, "RemoveDuplicates", strategy(REQUIRED)).evictions) == 1
    assert not unpaced(cluster, "RemoveDuplicates", strategy(PREFERRED)).evictions
