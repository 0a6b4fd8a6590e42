import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.engine import HELD, NOW, PREDICTED, STEERED, moves, plan_for, policy, reasons, recheck, scheduler_for
from tests.support.hot_nodes import by_requests, one_move
from tests.support.manifests import (
    HOST,
    ZONE,
    apart_from,
    decode,
    manifest,
    node,
    on_nodes,
    pod,
    replica_set,
    spread,
    taint,
)
from tests.support.storage import ephemeral, storage_class
from trimtab.rebalance.history import History
from trimtab.rebalance.landing.window import WindowModel, surely_good, window_size
from trimtab.rebalance.plan import Blocked
from trimtab.rebalance.planner import plan_evictions

ONE_ZONE = {"hot": {"zone": "a"}, "cold": {"zone": "a"}}
GOLD = {"hot": {"labels": {"tier": "gold"}}, "affinity": on_nodes("tier", "gold", weight=100)}


def test_the_old_pod_of_a_replica_set_still_repels_its_replacement_but_that_of_a_stateful_set_does_not():
    apart = {"affinity": apart_from("web", ZONE), **ONE_ZONE}
    assert "would stay Pending" in reasons(plan_for(one_move(**apart), by_requests()))["web-1"]
    stateful = one_move(owner=replica_set("web", kind="StatefulSet"), **apart)
    assert moves(plan_for(stateful, by_requests())) == [("web-1", "n2")]


def test_the_old_pod_leaves_spread_counts_at_once():
    manifests = one_move(topologySpreadConstraints=[spread("web")], **ONE_ZONE)
    assert moves(plan_for([*manifests, node("n3", cpu=1, zone="b")], by_requests())) == [("web-1", "n2")]


def test_a_pod_of_an_unknown_scheduler_stays_until_the_configuration_describes_it():
    manifests = one_move(schedulerName="batch")
    assert "its scheduler, batch, is unknown" in reasons(plan_for(manifests, by_requests()))["web-1"]
    [eviction] = plan_for(manifests, by_requests(), profiles=[{"schedulerName": "batch"}]).evictions
    assert eviction.landing.certainty == "predicted"


def test_a_pod_whose_template_names_its_node_stays():
    manifests = one_move(owner=replica_set("web", nodeName="n1"))
    assert reasons(plan_for(manifests, by_requests()))["web-1"] == "its template names its node"


def test_a_pod_whose_volumes_cannot_be_read_stays():
    manifests = one_move(volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}])
    plan = plan_for(manifests, by_requests(), unseen=["PersistentVolumeClaim", "PersistentVolume"])
    assert [(skip.pod.name, skip.cause) for skip in plan.skipped if skip.pod.owners] == [("web-1", "landing unknown")]


def test_a_tie_with_a_bad_node_is_not_a_sure_landing():
    rule = policy("RemoveDuplicates", nodeSelector=f"{HOST} in (n1,n2)")
    manifests = [node("n1"), node("n2"), node("n3"), pod("a", on="n1", owner="web"), pod("b", on="n1", owner="web")]
    [eviction] = plan_for(manifests[:2] + manifests[3:], rule, PREDICTED).evictions
    assert (eviction.landing.node, eviction.landing.confidence) == ("n2", 1.0)
    assert moves(plan_for(manifests, rule, PREDICTED)) == []


def test_steering_is_refused_when_the_pod_tolerates_every_taint():
    plan = plan_for(one_move(tolerations=[{"operator": "Exists"}], **GOLD), by_requests(), STEERED)
    assert "taints would not change that" in reasons(plan)["web-1"]


def test_steering_keeps_to_its_cap():
    rivals = [node(f"gold-{number}", cpu=3, labels={"tier": "gold"}) for number in range(3)]
    manifests = [*one_move(**GOLD), *rivals]
    assert "takes 4 taints" in reasons(plan_for(manifests, by_requests(steering={"maxTaints": 3}), STEERED))["web-1"]
    assert moves(plan_for(manifests, by_requests(steering={"maxTaints": 4}), STEERED)) == [("web-1", "n2")]


def test_one_good_node_among_hundreds_is_outside_most_windows():
    small = [node(f"small-{number}", cpu=3) for number in range(298)]
    plan = plan_for([*one_move(), *small], by_requests(), PREDICTED)
    assert "confidence 0.48" in reasons(plan)["web-1"]
    assert moves(plan_for([*one_move(), *small], by_requests(moves={"minConfidence": 0.4}), PREDICTED))
    everything = [{"percentageOfNodesToScore": 100}]
    assert moves(plan_for([*one_move(), *small], by_requests(), PREDICTED, profiles=everything)) == [("web-1", "n2")]


@pytest.mark.parametrize(
    ("nodes", "percentage", "size"), [(40, 0, 100), (300, 0, 144), (5000, 0, 500), (10000, 0, 500), (1000, 30, 300)]
)
def test_the_window_is_as_large_as_kube_schedulers(nodes, percentage, size):
    assert window_size(nodes, percentage) == size


NODES = st.lists(st.tuples(st.booleans(), st.booleans(), st.integers(0, 5)), min_size=1, max_size=14)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(NODES.filter(lambda nodes: any(feasible for feasible, _, _ in nodes)), st.integers(1, 15))
def test_confidence_is_the_share_of_starts_that_good_nodes_win_and_tainting_the_bad_nodes_wins_all_that_can_be(
    nodes, width
):
    feasible, good, totals = map(np.array, zip(*nodes, strict=True))
    order = np.arange(len(nodes))
    windows = [[row for row in np.roll(order, -start) if feasible[row]][:width] for start in order]
    won = [all(good[row] for row in rows if totals[row] == totals[rows].max()) for rows in windows]
    model = WindowModel(order, feasible, totals, good, width)
    assert model.confidence == pytest.approx(np.mean(won))
    totals[model.nodes_to_taint(1.0)] -= 300
    winnable = np.mean([good[rows].any() for rows in windows])
    assert WindowModel(order, feasible, totals, good, width).confidence == pytest.approx(winnable)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(NODES.filter(lambda nodes: any(feasible for feasible, _, _ in nodes)), st.integers(1, 15), st.randoms())
def test_a_landing_is_called_sure_without_a_model_only_if_good_nodes_win_every_window(nodes, width, chance):
    feasible, good, totals = map(np.array, zip(*nodes, strict=True))
    order = np.array(chance.sample(range(len(nodes)), len(nodes)))
    if surely_good(order, feasible, totals, good, width):
        assert WindowModel(order, feasible, totals, good, width).confidence == 1


def planned(mode, rule=None, **arguments):
    scheduler, rule = scheduler_for([*one_move(**arguments), node("n3", cpu=3)]), rule or by_requests()
    before = dict(scheduler.state.pods)
    [eviction] = plan_evictions(scheduler, rule, {}, History(), NOW, mode).evictions
    assert scheduler.state.pods == before
    return scheduler.state, lambda avoid=(): recheck(scheduler, rule, eviction, avoid, NOW, mode)


@pytest.mark.parametrize("mode", [HELD, PREDICTED])
@pytest.mark.parametrize(
    "change",
    [
        pod("newcomer", "9", on="n2"),
        node("n2", unschedulable=True),
        node("n2", ready=False),
        pod("web-1", "2", on="n1", owner="web", annotations={"karpenter.sh/do-not-disrupt": "true"}),
        pod("web-1", "2", on="n1"),
    ],
)
def test_the_recheck_drops_a_move_when_the_cluster_has_changed(mode, change):
    state, look = planned(mode)
    assert look().node == "n2"
    state.put(decode(change))
    assert isinstance(look(), Blocked)


@pytest.mark.parametrize("mode", [HELD, PREDICTED])
def test_the_recheck_avoids_a_node_whose_share_of_the_plan_went_wrong(mode):
    _, look = planned(mode)
    assert look(["n3"]).node == "n2"
    assert isinstance(look(["n2"]), Blocked)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ([pod("web-2", "100m", on="n3", owner="web", status={"phase": "Running"})], "workload not steady"),
        ([replica_set("web", 5) | {"status": {"replicas": 2}}], "workload not steady"),
        ([replica_set("web", 1)], "only replica"),
        ([node("n3", ready=False), node("n4", ready=False)], "brake: nodes"),
    ],
)
def test_the_recheck_sees_trouble_that_began_after_the_plan_was_made(changes, cause):
    state, look = planned(HELD)
    for change in changes:
        state.put(decode(change))
    assert look().cause == cause


@pytest.mark.parametrize("end", ["n1", "n2"])
@pytest.mark.parametrize("avoiding", [True, False])
def test_the_recheck_sees_a_node_that_an_autoscaler_has_marked_since(end, avoiding):
    state, look = planned(HELD, by_requests(autoscalers={"avoidLeavingNodes": avoiding}))
    assert look().node == "n2"
    state.put(decode(node(end, taints=[taint("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule")])))
    assert isinstance(look(), Blocked) == avoiding


@pytest.mark.parametrize(
    ("phase", "status_now", "reason"),
    [("Pending", {"phase": "Running"}, "become Running"), ("Running", None, "become Ready")],
)
def test_the_recheck_spares_a_pod_that_has_come_up_since(phase, status_now, reason):
    state, look = planned(HELD, policy(("PodLifeTime", {"states": [phase]})), status={"phase": phase})
    assert look().certainty == "unchecked"
    state.put(decode(pod("web-1", "2", on="n1", owner="web", status=status_now)))
    assert reason in look().reason


def test_an_ephemeral_volume_that_binds_at_once_hides_the_landing_but_stops_no_clean_up():
    def cluster(*, waits):
        return [*one_move(volumes=[ephemeral("scratch", "fast")]), storage_class("fast", waits=waits)]

    assert moves(plan_for(cluster(waits=True), by_requests())) == [("web-1", "n2")]
    assert "before it gets a node" in reasons(plan_for(cluster(waits=False), by_requests()))["web-1"]
    too_old = policy(("PodLifeTime", {"maxPodLifeTimeSeconds": 60}))
    assert moves(plan_for(cluster(waits=False), too_old)) == [("web-1", "")]


@pytest.mark.parametrize(
    ("changes", "cause", "evicted_without_landing"),
    [
        ([node("n1", unschedulable=True), node("n3", cpu=1), pod("newcomer", "9", on="n2")], "no landing", True),
        ([manifest("ResourceQuota", "team", spec={"hard": {"pods": "1"}})], "quota", False),
    ],
)
@pytest.mark.parametrize("anyway", [False, True])
def test_the_recheck_spares_a_ready_pod_whose_clean_up_would_now_leave_nothing_running(
    changes, cause, evicted_without_landing, anyway
):
    too_old = ("PodLifeTime", {"maxPodLifeTimeSeconds": 60})
    state, look = planned(HELD, policy(too_old, trimtab={"moves": {"evictWithoutLanding": anyway}}))
    before = state.everything()
    assert look().node == "n2"
    assert sorted(map(id, state.everything())) == sorted(map(id, before))
    for change in changes:
        state.put(decode(change))
    if anyway and evicted_without_landing:
        assert look().certainty == "unchecked"
    else:
        assert look().cause == cause
