"""Whatever has happened to a state and its caches, it answers as one built afresh from the same objects."""

import random
from collections import Counter
from contextlib import ExitStack

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support import storage
from tests.support.engine import scheduler_config
from tests.support.manifests import budget, decode
from tests.support.random_cluster import APPS, NAMESPACES, RandomCluster
from tests.support.random_storage import CLASSES, TRACKED
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.placement.scheduler import Scheduler
from trimtab.state.budgets import Budgets
from trimtab.state.cluster import ClusterState
from trimtab.state.pod_counts import PodCounts

NODES, CLAIMS, PODS, PROBES = 7, 6, 14, 10
CONFIG = scheduler_config(*RandomCluster(random.Random(0), NODES, CLAIMS).profiles())


class History:
    """Does each step to a state, and to plain dicts that say what the state should hold."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.maker = maker = RandomCluster(self.rng, NODES, CLAIMS)
        # Few enough nodes that the arrays have to grow later.
        manifests = [*map(maker.node, maker.node_names[:3]), *maker.storage.everything()]
        self.objects = {(type(obj), obj.key): obj for obj in map(decode, manifests)}
        self.holds, self.trials, self.left_behind = {}, [], []
        self.scheduler = Scheduler(ClusterState(self.objects.values()), CONFIG)
        self.probes = [decode(maker.pod(f"probe{number}")) for number in range(PROBES)]
        self.probes += [self._stateful_probe(number) for number in range(CLAIMS)]

    @property
    def state(self):
        return self.scheduler.state

    def _stateful_probe(self, number):
        names = dict.fromkeys([f"claim{number}", f"claim{self.rng.randrange(CLAIMS)}"])
        spec = {"containers": [{"name": "app"}], "volumes": storage.using(*names)}
        return decode({"kind": "Pod", "metadata": {"name": f"stateful{number}"}, "spec": spec})

    def _put(self, obj):
        self.objects[type(obj), obj.key] = obj
        self.state.put(obj)

    def _some(self, wanted):
        found = [obj for (kind, _), obj in self.objects.items() if wanted(kind)]
        return self.rng.sample(found, min(1, len(found)))

    def _remove(self, wanted):
        for obj in self._some(wanted):
            self.state.remove(self.objects.pop((type(obj), obj.key)))

    def _node_name(self):
        return self.rng.choice(self.maker.node_names)

    def put_node(self):
        self._put(decode(self.maker.node(self._node_name())))

    def heartbeat(self):
        for node in self._some(lambda kind: kind is Node):
            self._put(replace(node, resource_version=str(self.rng.random())))

    def put_pods(self):
        for number in self.rng.sample(range(PODS), 3):
            self._put(decode(self.maker.pod(f"pod{number}", on=self._node_name())))

    def change_pod(self):
        nominated = {"node_name": "", "nominated_node_name": self._node_name()}
        changes = [{"terminating": True}, {"phase": "Failed"}, {"ready": False}, {"node_name": self._node_name()}]
        for pod in self._some(lambda kind: kind is Pod):
            self._put(replace(pod, **self.rng.choice([*changes, nominated])))

    def put_grouping(self):
        maker, pick = self.maker, self.rng.choice
        made = [maker.namespace(pick(NAMESPACES)), maker.service(pick("st")), maker.workload(pick(APPS))]
        self._put(decode(pick([*made, budget(pick(APPS), pick([0, 1]))])))

    def put_storage(self):
        maker, number, pick = self.maker.storage, self.rng.randrange(CLAIMS), self.rng.choice
        made = [make(number) for make in (maker.claim, maker.bound_volume, maker.free_volume, maker.capacity)]
        made += [maker.csi_node(self._node_name()), maker.storage_class(pick(list(CLASSES))), maker.attachment()]
        made.append(storage.csi_driver(TRACKED, tracks_capacity=maker.chance(0.8)))
        for manifest in self.rng.sample(made, 3):
            self._put(decode(manifest))

    def remove_node(self):
        self._remove(lambda kind: kind is Node)

    def remove_pod(self):
        self._remove(lambda kind: kind is Pod)

    def remove_other(self):
        self._remove(lambda kind: kind not in (Node, Pod))

    def place(self):
        pod = self.rng.choice(self.probes).successor(f"placed{len(self.objects)}", 0.0)
        framework = self.scheduler.framework_for(pod)
        if (row := framework.choose(pod)) is not None:
            for claim in framework.claims(pod, row):
                self._put(claim.after)
            self._put(pod.on(self.state.nodes.names[row]))

    def hold(self):
        pod = replace(decode(self.maker.pod(f"held{self.rng.randrange(3)}")), nominated_node_name=self._node_name())
        self.holds[pod.key] = pod
        self.state.hold(pod)

    def release(self):
        if self.holds:
            self.state.release(self.holds.popitem()[0])

    def begin_trial(self):
        stack = ExitStack()
        self.trials.append((stack, stack.enter_context(self.state.trial()), dict(self.objects), dict(self.holds)))

    def keep_trial(self):
        if self.trials:
            stack, keep, *_ = self.trials.pop()
            keep()
            stack.close()

    def roll_back(self):
        if self.trials:
            stack, _, self.objects, self.holds = self.trials.pop()
            stack.close()

    def fork(self):
        """Goes on with either side. The other must stay as it is."""
        if not self.trials:
            both = [self.scheduler, Scheduler(self.state.fork().build(), CONFIG)]
            self.scheduler, other = self.rng.sample(both, 2)
            self.left_behind.append((other.state, shared_parts(other.state)))

    def prune(self):
        self.state.prune()

    def ask(self):
        """Warms some caches and leaves the others behind."""
        answers(self.scheduler, self.rng.sample(self.probes, 4))

    def check(self):
        assert all(shared_parts(state) == before for state, before in self.left_behind)
        fresh = ClusterState(self.objects.values())
        for hold in self.holds.values():
            fresh.hold(hold)
        assert contents(self.state) == contents(fresh)
        assert classes(self.state) == classes(fresh) == occupants_by_class(fresh)
        assert answers(self.scheduler, self.probes) == answers(Scheduler(fresh, CONFIG), self.probes)


def contents(state):
    """By node name, since two states need not give a node the same row."""
    names, resources = state.nodes.names, state.resources
    tables = {"allocatable": resources.allocatable, "requested": resources.requested, "nominal": resources.nominal}
    return {
        "nodes": ({node.name: node for node in state.nodes}, state.nodes.count, set(state.nodes.row_of)),
        "amounts": {
            (title, resource, names[row]): int(table[resource][row])
            for title, table in tables.items()
            for resource in [*table, *table.unread]
            for row in np.flatnonzero(table[resource])
        },
        "occupants": {names[row]: pods for row, pods in state.occupants.items()},
        "promised": {name: sorted(pod.key for pod in pods.values()) for name, pods in state.promised.items()},
        "replicas": {key: {each.key: each for each in state.replicas_of(pod)} for key, pod in state.pods.items()},
        "budgets": {key: state.index(Budgets).covering(pod) for key, pod in state.pods.items()},
    }


def shared_parts(state):
    """A copy of what a fork shares with its origin."""
    shared = (*state.occupants.values(), *state.promised.values())
    return [list(pods.values()) for pods in shared], [list(pods) for pods in state.replica_groups()], classes(state)


def classes(state):
    return {
        (each.namespace, each.labels, each.spec, each.terminating, state.nodes.names[row]): count
        for each in state.index(PodCounts).classes
        for row, count in each.rows.items()
    }


def occupants_by_class(state):
    pods = (pod for pod in state.pods.values() if pod.node_name and not pod.finished)
    return Counter((pod.namespace, pod.labels, pod.spec, pod.terminating, pod.node_name) for pod in pods)


def answers(scheduler, probes):
    found, nodes = {}, scheduler.state.nodes
    for pod in probes:
        framework = scheduler.framework_for(pod)
        diagnosis, rows = framework.diagnose(pod), np.flatnonzero(framework.feasible(pod))
        assert list(rows) == list(np.flatnonzero(diagnosis.feasible))
        found[pod.key] = diagnosis.message
        for row in np.flatnonzero(nodes.present):
            found[pod.key, nodes.names[row]] = (set(diagnosis.reasons(row)), diagnosis.curable[row])
        for row in rows:
            found[pod.key, nodes.names[row], "claims"] = framework.claims(pod, row)
        for plugin, scores in framework.scores(pod, rows).items() if len(rows) else ():
            for row, score in zip(rows, np.broadcast_to(scores, len(rows)), strict=True):
                found[pod.key, nodes.names[row], plugin] = score
    return found


@pytest.mark.parametrize("seed", range(20))
def test_room_that_is_kept_on_many_nodes_counts_as_if_each_node_were_tried_alone(seed):
    history = History(seed)
    for step in ("put_node", "put_pods", "put_grouping") * 6:
        getattr(history, step)()
    for number in range(PODS):
        held = decode(history.maker.pod(history.rng.choice([f"held{number}", f"pod{number}"])))
        history.state.hold(replace(held, nominated_node_name=history.rng.choice(history.maker.node_names)))
    for pod in history.probes:
        framework = history.scheduler.framework_for(pod)
        assert list(framework.feasible(pod)) == [framework.fits(pod, row) for row in range(history.state.nodes.size)]


STEPS = [name for name, member in vars(History).items() if callable(member) and not name.startswith("_")]


@settings(derandomize=True, deadline=None, max_examples=50, suppress_health_check=list(HealthCheck))
@given(st.integers(0, 2**32), st.lists(st.sampled_from(STEPS), min_size=40, max_size=80))
def test_after_any_history_a_state_answers_as_a_fresh_one(seed, steps):
    history = History(seed)
    history.check()
    for step in steps:
        getattr(history, step)()
    history.check()
    while history.trials:
        history.roll_back()
    history.check()
