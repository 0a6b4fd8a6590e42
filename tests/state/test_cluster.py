import random

import numpy as np
import pytest

from tests.support.engine import feasible_nodes, scheduler_for, state_of
from tests.support.manifests import apart_from, decode, node, pod
from trimtab.objects.groups import GROUP_LABEL
from trimtab.state.memo import Memo
from trimtab.state.node_sets import NodeSet


def requested_cpu(state, name):
    return state.resources.requested["cpu"][state.nodes.row_of[name]]


def test_a_pod_that_is_seen_before_its_node_counts_once_the_node_comes():
    state = state_of([pod("early", 3, on="late")])
    assert state.nodes.count == 0
    state.put(decode(node("late")))
    assert (state.nodes.count, requested_cpu(state, "late")) == (1, 3000)


@pytest.mark.parametrize("seed", range(10))
def test_pods_that_are_put_together_leave_the_same_state_as_one_by_one(seed):
    draw = random.Random(seed)

    def any_pod():
        labels = draw.choice([{}, {}, {GROUP_LABEL: "gang"}])
        status = {"phase": draw.choice(["Running", "Running", "Succeeded"])}
        place = {"on": draw.choice(["n1", "n2", "late", None]), "owner": draw.choice(["web", "db", None])}
        made = pod(f"p{draw.randrange(40)}", draw.choice([1, "250m", None]), labels=labels, status=status, **place)
        made["spec"]["overhead"] = draw.choice([{}, {"example.com/unoffered": "1"}])
        return decode(made)

    def contents(state):
        tables, names = state.resources, ("cpu", "memory", "pods", "example.com/unoffered")
        amounts = [table[name].tolist() for table in (tables.requested, tables.nominal) for name in names]
        members = {group: list(state.members_of(group)) for group in state.groups()}
        return state.pods, state.occupants, [*map(list, state.replica_groups())], members, amounts

    pods, together, singly = [any_pod() for _ in range(60)], *(state_of([node("n1"), node("n2")]) for _ in "ab")
    version = together.resources.version
    together.put_pods(pods)
    for each in pods:
        singly.put(each)
    assert contents(together) == contents(singly)
    assert together.resources.changed_since(version) is None


def test_a_trial_is_rolled_back_when_it_raises():
    state = state_of([node("n1")])
    with pytest.raises(LookupError), state.trial():
        state.put(decode(pod("p", 3, on="n1")))
        raise LookupError
    assert (state.pods, requested_cpu(state, "n1")) == ({}, 0)


def test_a_kept_trial_goes_with_the_one_around_it():
    state = state_of([node("n1")])
    with state.trial():
        with state.trial() as keep:
            state.put(decode(pod("p", 3, on="n1")))
            keep()
        assert requested_cpu(state, "n1") == 3000
    assert requested_cpu(state, "n1") == 0


def test_a_fork_does_not_see_later_changes():
    state = state_of([node("n1"), pod("p", 3, on="n1")])
    fork = state.fork()
    state.remove(state.pods["default/p"])
    assert (requested_cpu(fork.build(), "n1"), requested_cpu(state, "n1")) == (3000, 0)


def test_cached_room_is_right_after_more_changes_than_are_journalled():
    scheduler = scheduler_for([node(f"n{number}") for number in range(30)])
    passing, probe = decode(pod("passing", on="n1")), pod("probe", 6)
    assert len(feasible_nodes(scheduler, probe)) == 30
    scheduler.state.put(decode(pod("big", 6, on="n0")))
    for _ in range(4096):
        scheduler.state.put(passing)
        scheduler.state.remove(passing)
    assert feasible_nodes(scheduler, probe) == {f"n{number}" for number in range(1, 30)}


def test_counts_of_a_workload_on_hundreds_of_nodes_follow_its_pods_and_new_nodes():
    names = [f"n{number}" for number in range(200)]
    scheduler = scheduler_for([*map(node, names), *(pod(name, on=name, owner="web") for name in names)])
    probe, state = pod("probe", affinity=apart_from("web")), scheduler.state
    assert feasible_nodes(scheduler, probe) == set()
    state.remove(state.pods["default/n7"])
    assert feasible_nodes(scheduler, probe) == {"n7"}
    for number in range(40):
        state.put(decode(node(f"new{number}")))
        state.put(decode(pod(f"new{number}", on=f"new{number}", owner="web")))
    assert feasible_nodes(scheduler, probe) == {"n7"}


def test_a_memo_forgets_its_oldest_key_and_all_keys_of_an_old_version():
    computed, version = [], [0]
    memo = Memo(computed.append, lambda: version[0], limit=2)
    for key in "abacab":
        memo(key)
    version[0] += 1
    memo("b")
    assert computed == list("abcbb")


def test_a_memo_of_large_arrays_forgets_long_before_its_count_is_reached():
    computed = []
    memo = Memo(lambda key: computed.append(key) or np.empty(12 * 2**20, np.int8), lambda: 0)
    for key in "abcca":
        memo(key)
    assert computed == list("abca")


def test_a_fork_and_its_origin_change_apart():
    state = state_of([node("n1"), pod("a", on="n1", owner="web")])
    fork = state.fork()
    state.put(decode(pod("b", on="n1", owner="web")))
    state.put(decode(node("n2")))
    state.fork().build().remove(state.pods["default/a"])
    clone = fork.build()
    row = clone.nodes.row_of["n1"]
    assert [each.name for each in (*clone.pods_on(row), *clone.replicas_of(state.pods["default/a"]))] == ["a", "a"]
    assert (clone.nodes.count, clone.resources.requested["cpu"][row]) == (1, 1000)
    assert state.resources.requested["cpu"][row] == 2000


def test_a_set_of_nodes_keeps_its_names_when_their_rows_are_reused():
    state = state_of([node(f"n{number}") for number in range(11)])
    nodes = state.nodes
    chosen = NodeSet(nodes.row_names, nodes.named(["n1", "n9"]))
    assert list(np.flatnonzero(nodes.named(chosen))) == [1, 9]
    state.remove(nodes.get("n1"))
    state.put(decode(node("other")))
    assert chosen == {"n1", "n9"}
    assert [name for name in ("n0", "n1", "n9", "other") if name in chosen] == ["n1", "n9"]
    assert list(np.flatnonzero(nodes.named(chosen))) == [9]


def test_a_node_that_lacks_a_resource_is_told_apart_whenever_it_comes():
    state = state_of([node("n1"), node("n2")])
    table, before = state.resources, state.resources.generation
    assert table.capacity("memory").offered is None
    state.remove(state.nodes.get("n2"))
    assert (table.capacity("memory").offered, table.generation) == (None, before)

    state.put(decode(node("n2", memory="0")))

    rows = [state.nodes.row_of[name] for name in ("n1", "n2")]
    assert table.generation > before
    assert table.capacity("memory").offered[rows].tolist() == [1, 0]
