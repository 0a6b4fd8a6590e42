import pytest
from msgspec.structs import replace

from tests.support.engine import NOW, scheduler_config, state_of
from tests.support.manifests import decode, node, pod
from trimtab.objects.usage import Metric, Reading
from trimtab.placement.plugins.load_aware import LoadTarget
from trimtab.placement.scheduler import Scheduler
from trimtab.state.load import Loads

CPU = Metric(name="cpu", source="Prometheus", query="node_cpu", pod_query="pod_cpu")
LAG = 300


def measure(state, at=NOW, pods=None, **nodes):
    by_key = {f"default/{name}": cores for name, cores in (pods or {}).items()}
    state.index(Loads).measure({CPU: Reading(taken_at=at, nodes=nodes, pods=by_key)}, LAG)
    return state.index(Loads).by_metric[CPU]


def levels(state, load, name):
    row = state.nodes.row_of[name]
    return int(load.as_source[row]), int(load.as_destination[row])


def test_an_arrival_counts_until_the_measurements_have_had_time_to_show_it():
    state = state_of([node("n1")])
    load = measure(state, n1=0.1)
    state.put(decode(pod("new", "3", on="n1")))
    assert levels(state, load, "n1") == (4000, 4000)
    assert levels(state, measure(state, NOW + 10, n1=0.1), "n1") == (1000, 4000)
    assert levels(state, measure(state, NOW + 20, n1=0.6), "n1") == (6000, 6000)
    assert levels(state, measure(state, NOW + 20 + LAG, n1=0.1), "n1") == (1000, 1000)


def test_a_departure_lowers_a_source_but_frees_no_room_until_it_is_measured_and_a_fork_knows_it():
    state = state_of([node("n1"), pod("old", on="n1")])
    measure(state, pods={"old": 3}, n1=0.9)
    state.remove(state.pods["default/old"])
    fork = state.fork().build()
    assert levels(fork, measure(fork, NOW + 10, n1=0.9), "n1") == (6000, 9000)


def test_a_trial_leaves_no_load_behind():
    state = state_of([node("n1"), pod("old", on="n1")])
    load = measure(state, pods={"old": 3}, n1=0.5)
    with state.trial():
        state.put(state.pods["default/old"].stopping())
        assert levels(state, load, "n1") == (2000, 5000)
    assert levels(state, load, "n1") == (5000, 5000)


@pytest.mark.parametrize("pods_go", [False, True])
def test_a_node_that_a_trial_removed_has_its_load_again(pods_go):
    state = state_of([node("n1"), node("n2"), pod("old", on="n1")])
    load = measure(state, pods={"old": 3}, n1=0.5, n2=0.2)
    before = load.usable.tolist()
    with state.trial():
        with state.trial() as keep:
            for each in [*state.nodes, *(state.pods.values() if pods_go else ())]:
                state.remove(each)
            keep()
        state.put(decode(node("new")))
        assert not load.usable.any()
    assert load.usable.tolist() == before
    assert (levels(state, load, "n1"), levels(state, load, "n2")) == ((5000, 5000), (2000, 2000))


def test_a_young_pod_counts_as_its_settled_replicas_do():
    state = state_of([node("n1"), node("n2"), pod("old", on="n1", owner="web")])
    young = replace(decode(pod("young", on="n2", owner="web")), started_at=NOW - 20)
    state.put(young)
    load = measure(state, pods={"old": 4, "young": 0.2}, n1=0.4, n2=0.02)
    assert (load.of(young), levels(state, load, "n2")) == (4000, (200, 4000))


def test_a_saturated_node_carries_what_its_pods_add_up_to():
    state = state_of([node("n1"), pod("a", on="n1"), pod("b", on="n1")])
    assert levels(state, measure(state, pods={"a": 6, "b": 6}, n1=1.0), "n1") == (12000, 12000)
    state.remove(state.pods["default/a"])
    assert levels(state, measure(state, NOW + 10, pods={"b": 6}, n1=0.6), "n1") == (6000, 6000)


def test_a_node_that_came_after_the_reading_has_no_load_known():
    state = state_of([node("n1")])
    load = measure(state, n1=0.5)
    state.remove(state.nodes.get("n1"))
    for number in range(9):
        state.put(decode(node(f"new-{number}")))
    assert not load.usable.any()
    assert len(load.as_destination) == state.nodes.size


def burst(state, count):
    scheduler = Scheduler(state, scheduler_config(), {CPU: LoadTarget(70)})
    return [scheduler.decide(decode(pod(f"p{number}", "1", "1Gi")), NOW).node for number in range(count)]


def test_the_idle_node_wins_until_the_pods_just_placed_fill_it():
    state = state_of([node("n1"), node("n2"), node("idle")])
    measure(state, n1=0.9, n2=0.9, idle=0.0)
    placed = burst(state, 12)
    assert placed[:7] == ["idle"] * 7
    assert set(placed) == {"n1", "n2", "idle"}


def test_a_target_that_a_reloaded_policy_adds_is_heeded():
    state, targets = state_of([node("n1"), node("n2"), node("idle"), pod("large", "3", on="idle")]), {}
    measure(state, n1=0.9, n2=0.9, idle=0.0)
    scheduler = Scheduler(state, scheduler_config(), targets)
    assert scheduler.decide(decode(pod("before")), NOW).node != "idle"
    targets[CPU] = LoadTarget(70)
    assert scheduler.decide(decode(pod("after")), NOW).node == "idle"


def test_with_no_fresh_sample_requests_decide():
    state = state_of([node("n1"), node("n2"), node("idle")])
    measure(state)
    assert sorted(burst(state, 3)) == ["idle", "n1", "n2"]


def test_load_alone_never_keeps_a_pod_pending():
    state = state_of([node("n1")])
    measure(state, n1=1.0)
    assert burst(state, 2) == ["n1", "n1"]


@pytest.mark.parametrize(
    "lose", [lambda state: state.remove(state.nodes.get("n2")), lambda state: state.put(decode(node("n2", cpu=0)))]
)
def test_the_sample_of_a_node_that_has_gone_or_offers_nothing_is_not_usable(lose):
    state = state_of([node("n1"), node("n2")])
    load = measure(state, n1=0.1, n2=0.5)
    lose(state)
    assert load.usable.tolist() == state.nodes.named(["n1"]).tolist()


def test_what_changes_while_a_reading_is_shared_out_counts_against_it():
    state = state_of([node("n1"), node("n2"), node("n3"), pod("old", on="n1")])
    loads, earlier = state.index(Loads), measure(state, n1=0.1)
    reading = Reading(taken_at=NOW + 10, nodes={"n1": 0.5, "n2": 0.2, "n3": 0.9}, pods={"default/old": 3})
    with loads.measuring({CPU: reading}, LAG) as attribute:
        state.remove(state.pods["default/old"])
        attribute()
        state.put(decode(pod("new", "1", on="n2")))
        state.remove(state.nodes.get("n3"))
        state.put(decode(node("n4")))
        assert loads.by_metric[CPU] is earlier
    load = loads.by_metric[CPU]
    assert (levels(state, load, "n1"), levels(state, load, "n2")) == ((2000, 5000), (3000, 3000))
    assert not load.usable[state.nodes.row_of["n4"]]
    state.remove(state.pods["default/new"])
    assert levels(state, load, "n2") == (2000, 2000)


def test_a_reading_that_is_interrupted_leaves_the_earlier_one_in_force():
    state = state_of([node("n1")])
    loads, earlier = state.index(Loads), measure(state, n1=0.1)
    with pytest.raises(TimeoutError), loads.measuring({CPU: Reading(taken_at=NOW, nodes={"n1": 1})}, LAG) as attribute:
        attribute()
        raise TimeoutError
    assert loads.by_metric[CPU] is earlier
