"""Room that is kept for a pod counts the same whether it is summed or the pod is tried on its node."""

from msgspec.structs import replace

from tests.support.engine import feasible_nodes, scheduler_for
from tests.support.gangs import decide, gpu_nodes, single, workers
from tests.support.manifests import decode, node, pod
from trimtab.placement.framework.runtime import Framework
from trimtab.placement.plugins.inter_pod_affinity import InterPodAffinity


def waiting_for(name, manifest):
    return replace(decode(manifest), nominated_node_name=name)


def test_a_hold_that_only_takes_room_needs_no_trial(monkeypatch):
    scheduler, probe = scheduler_for([node("n1"), node("n2")]), decode(pod("probe", 5))
    scheduler.state.hold(waiting_for("n1", pod("large", 6)))
    scheduler.state.hold(waiting_for("n2", pod("small", 5)))
    monkeypatch.delattr(Framework, "respects_promises")
    assert scheduler.framework_of(probe).feasible(probe).nonzero()[0].tolist() == [scheduler.state.nodes.row_of["n2"]]


def test_a_pod_that_is_both_held_and_nominated_counts_once():
    scheduler = scheduler_for([node("n1")])
    scheduler.state.put(waiting_for("n1", pod("big", 4)))
    scheduler.state.hold(waiting_for("n1", pod("big", 4)))
    assert feasible_nodes(scheduler, pod("probe", 6)) == {"n1"}
    assert feasible_nodes(scheduler, pod("probe", 7)) == set()


def test_a_plugin_is_asked_about_the_pod_as_it_will_be_on_its_node(monkeypatch):
    scheduler, seen = scheduler_for([node("n1")]), []
    scheduler.state.hold(waiting_for("n1", pod("held")))
    monkeypatch.setattr(InterPodAffinity, "depends_on", lambda _, pod, other: seen.append(other.node_name))
    feasible_nodes(scheduler, pod("probe"))
    assert seen == ["n1"]


def test_a_hold_and_a_gangs_reservation_on_one_node_add_up():
    scheduler, _ = decide([*gpu_nodes(1, 8), single("busy", 5, on="n0"), *workers("big", 2, gpus=2, age=60)])
    scheduler.state.remove(scheduler.state.pods["default/busy"])
    assert feasible_nodes(scheduler, single("probe", 4)) == {"n0"}
    scheduler.state.hold(waiting_for("n0", single("held", 1)))
    assert feasible_nodes(scheduler, single("probe", 4)) == set()
