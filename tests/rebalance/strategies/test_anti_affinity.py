import pytest

from tests.rebalance.strategies.support import ago, evicted, nodes, replicas, unpaced
from tests.support.engine import CLASSIC, HELD, moves
from tests.support.manifests import ZONE, apart_from, budget, node
from trimtab.rebalance.plan import Purpose

NAME = "RemovePodsViolatingInterPodAntiAffinity"
APART = apart_from("web")


def test_all_but_the_most_important_of_the_pods_in_conflict_move(mode):
    pods = replicas("web", "n1 n1 n1 n2", affinity=APART, priority=1)
    pods[0]["spec"]["priority"] = 5
    plan = unpaced([*nodes(4), *pods], NAME, mode=mode)
    assert evicted(plan) == ["web-2", "web-3"]
    assert {each.purpose for each in plan.evictions} == {Purpose.REPAIR}


def test_a_conflict_spans_the_topology_domain(mode):
    cluster = [*nodes(2, zone="a"), node("far", zone="b"), *replicas("web", "n1")]
    cluster += replicas("shy", "n2", affinity=apart_from("web", ZONE))
    assert moves(unpaced(cluster, NAME, mode=mode)) == [("shy-1", "far")]


def test_a_preferred_term_is_no_fault(mode):
    cluster = [*nodes(2), *replicas("web", "n1 n1", affinity=apart_from("web", weight=100))]
    assert not unpaced(cluster, NAME, mode=mode).evictions


def test_the_pod_in_most_conflicts_moves_alone():
    cluster = [*nodes(3), *replicas("a", "n1 n1", affinity=apart_from("z"))]
    cluster += replicas("z", "n1", affinity=apart_from("a"))
    assert evicted(unpaced(cluster, NAME)) == ["z-1"]
    assert evicted(unpaced([*cluster, budget("z", 0)], NAME)) == ["a-1", "a-2"]


def test_only_as_many_move_as_there_are_clear_nodes():
    cluster = [*nodes(2), *replicas("web", "n1 n1 n1", affinity=APART)]
    assert moves(unpaced(cluster, NAME)) == [("web-1", "n2")]
    assert len(unpaced(cluster, NAME, mode=CLASSIC).evictions) == 2


def leaving():
    pods = replicas("web", "n1 n1", affinity=APART)
    pods[1]["metadata"]["deletionTimestamp"] = ago(0)
    return pods, {}


def other_party_out_of_scope():
    pods = replicas("shy", "n1", affinity=APART) + replicas("web", "n1")
    return pods, {"labelSelector": {"matchLabels": {"app": "shy"}}}


def selected_namespace():
    return replicas("shy", "n1", affinity=apart_from("web", namespaceSelector={})) + replicas(
        "web", "n1", namespace="b"
    ), {}


def namesake():
    return replicas("web", "n1", affinity=apart_from("web", namespaces=["b"])) + replicas(
        "web", "n1", namespace="b"
    ), {}


def unlabelled_node():
    return replicas("web", "n1 n1", affinity=apart_from("web", "rack")), {}


@pytest.mark.parametrize(
    ("case", "checked", "classic"),
    [
        (leaving, 0, 1),
        (other_party_out_of_scope, 1, 0),
        (selected_namespace, 1, 0),
        (namesake, 1, 0),
        (unlabelled_node, 0, 1),
    ],
)
def test_a_conflict_is_what_the_scheduler_calls_one_but_under_classic_what_upstream_does(case, checked, classic):
    pods, args = case()
    counts = [len(unpaced([*nodes(2), *pods], (NAME, args), mode=mode).evictions) for mode in (HELD, CLASSIC)]
    assert counts == [checked, classic]
