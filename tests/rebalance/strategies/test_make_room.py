from tests.support.engine import CLASSIC, HELD, moves, plan_for, policy
from tests.support.hot_nodes import replica
from tests.support.manifests import decode, node, pod
from trimtab.simulation import SimulatedCluster, Timing

MAKE_ROOM = policy(trimtab={"moves": {"makeRoom": True}})


def scattered(wanted="6", **arguments):
    """Each node has 4 CPU free."""
    manifests = [node("n1"), node("n2"), pod("fixed-1", "3", on="n1"), pod("fixed-2", "6", on="n2")]
    return [*manifests, *replica("a", "2", **arguments), *replica("b", "1"), pod("big", wanted)]


def test_the_fewest_pods_are_moved_to_let_a_pending_pod_run():
    plan = plan_for(scattered(), MAKE_ROOM)
    assert moves(plan) == [("a", "n2")]
    assert plan.evictions[0].why == "it makes room for default/big on n1"
    assert plan.evictions[0].for_pending
    assert sorted(moves(plan_for(scattered("7"), MAKE_ROOM))) == [("a", "n2"), ("b", "n2")]


def test_it_is_off_unless_asked_for():
    assert moves(plan_for(scattered(), policy())) == []
    assert moves(plan_for(scattered(), MAKE_ROOM, CLASSIC)) == []


def test_nothing_moves_unless_the_pod_then_fits_and_every_moved_pod_lands():
    for manifests in (scattered("8"), scattered("7", nodeSelector={"kubernetes.io/hostname": "n1"})):
        plan = plan_for(manifests, MAKE_ROOM)
        assert moves(plan) == []
        assert "make room for default/big" in plan.notes[0]


def test_nothing_moves_for_a_pod_that_fits_already():
    assert moves(plan_for(scattered("4"), MAKE_ROOM)) == []


def test_no_more_is_moved_while_the_room_is_being_cleared():
    cluster = SimulatedCluster(map(decode, scattered()), MAKE_ROOM, HELD, timing=Timing(interval=10, grace=45))
    cluster.run(8)
    assert (cluster.score.evictions, cluster.state.pods["default/big"].node_name, cluster.pending) == (1, "n1", [])


def test_a_surge_of_pending_pods_does_not_stop_it():
    impatient = policy(trimtab={"moves": {"makeRoom": True}, "brakes": {"pendingPods": 0}})
    plan = plan_for(scattered(), impatient)
    assert "balancing has stopped" in plan.notes[0]
    assert moves(plan) == [("a", "n2")]
