from msgspec.structs import replace

from tests.support.engine import scheduler_for
from tests.support.manifests import decode, node, pod
from trimtab.placement.cycle import plan_pending
from trimtab.placement.decisions import Binding, Pending
from trimtab.placement.framework.runtime import Framework


def summary(decisions):
    return [(each.pod.name, getattr(each, "node", None)) for each in decisions]


def held(scheduler, manifest, on):
    scheduler.state.hold(replace(decode(manifest), nominated_node_name=on))


def test_pending_pods_are_planned_by_priority_each_on_top_of_the_last():
    scheduler = scheduler_for([node("n1"), pod("a", 6), pod("b", 6, priority=1), pod("c", 4)])
    assert summary(plan_pending(scheduler, 0)) == [("b", "n1"), ("a", None), ("c", "n1")]


def test_finished_terminating_and_foreign_pods_are_not_planned():
    scheduler = scheduler_for([node("n1"), pod("done", status={"phase": "Failed"}), pod("theirs", schedulerName="x")])
    scheduler.state.put(decode(pod("going")).stopping())
    assert plan_pending(scheduler, 0) == []


def test_a_plan_in_a_trial_and_a_message_leave_the_state_as_it_was():
    scheduler = scheduler_for([node("n1"), pod("low", 9, on="n1"), pod("high", 5, priority=9), pod("small")])
    before = dict(scheduler.state.pods)
    assert scheduler.message_for(before["default/high"]) == "0/1 nodes are available: 1 Insufficient cpu."
    with scheduler.state.trial():
        assert summary(plan_pending(scheduler, 0)) == [("high", "n1"), ("small", None)]
    assert (scheduler.state.pods, scheduler.state.promised) == (before, {})


def test_equal_pods_that_fit_nowhere_are_diagnosed_once(monkeypatch):
    diagnosed, diagnose = [], Framework.diagnose
    monkeypatch.setattr(
        Framework, "diagnose", lambda self, pod, **how: diagnosed.append(pod) or diagnose(self, pod, **how)
    )
    decisions = plan_pending(scheduler_for([node("n1"), *(pod(f"p{i}", 50) for i in range(100))]), 0)
    assert (len(diagnosed), len({each.pod.key for each in decisions})) == (1, 100)


def test_a_gated_pod_stays_pending_unless_the_plugin_is_off():
    manifests = [node("n1"), pod("a", schedulingGates=[{"name": "quota"}])]
    assert [each.reason for each in plan_pending(scheduler_for(manifests), 0)] == ["SchedulingGated"]
    off = {"plugins": {"multiPoint": {"disabled": [{"name": "SchedulingGates"}]}}}
    assert summary(plan_pending(scheduler_for(manifests, off), 0)) == [("a", "n1")]


def test_a_cluster_with_no_nodes_says_just_that():
    assert [each.message for each in plan_pending(scheduler_for([pod("a")]), 0)] == [
        "no nodes available to schedule pods"
    ]


def test_a_hold_is_used_by_the_next_pod_of_its_owner_alone():
    scheduler = scheduler_for([node("n1", 4), node("n2", 50), pod("web-1", 4, owner="web"), pod("web-2", owner="web")])
    held(scheduler, pod("web-next", 4, owner="web"), "n1")
    first, second = plan_pending(scheduler, 0)
    assert [(each.node, each.used_hold) for each in (first, second)] == [("n1", True), ("n2", False)]


def test_a_hold_keeps_out_its_equals_yields_to_higher_priority_and_is_filtered_again():
    scheduler = scheduler_for([node("n1")])
    held(scheduler, pod("web-next", 10, owner="web"), "n1")
    assert isinstance(scheduler.decide(decode(pod("equal")), 0), Pending)
    assert isinstance(scheduler.decide(decode(pod("higher", priority=1)), 0), Binding)
    scheduler.state.put(decode(node("n2")))
    binding = scheduler.decide(decode(pod("web-1", 10, owner="web")), 0)
    assert (binding.node, binding.hold.name, binding.used_hold, scheduler.state.holds) == ("n2", "web-next", False, {})
