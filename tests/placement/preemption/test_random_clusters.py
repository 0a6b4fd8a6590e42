"""What saves time in preemption changes no answer."""

import random
from itertools import count

import numpy as np
import pytest
from msgspec.structs import replace

from tests.support.engine import scheduler_for
from tests.support.manifests import HOST, READY, ZONE, apart_from, budget, decode, near, node, pod, spread, timestamp
from trimtab.placement.decisions import NO_VICTIM, PRIORITY_SHIFT
from trimtab.placement.plugin import Plugin
from trimtab.placement.preemption.ranks import Ranks, as_leaving, importance, is_leaving

APPS, GPU, NOW = "abcd", "example.com/gpu", 1_000_000.0
seeds = pytest.mark.parametrize("seed", range(12))


class Cluster:
    def __init__(self, seed, nodes=8):
        self.chance, self.numbers = random.Random(seed), count()
        self.names = [f"n{number}" for number in range(nodes)]
        self.scheduler = scheduler_for([*map(self.node, self.names), budget("a", 1)])
        self.state = self.scheduler.state
        for name in self.names * 4:
            self.state.put(self.pod(on=name))

    def node(self, name):
        return node(name, 8, zone=self.chance.choice("xyz"), extra={GPU: "2"})

    def pod(self, on=None):
        choice, app = self.chance.choice, self.chance.choice(APPS)
        rule = choice(
            [{}] * (12 if on else 2)
            + [{"affinity": kind(choice(APPS), choice([HOST, ZONE]))} for kind in (apart_from, near)]
            + [{"topologySpreadConstraints": [spread(app, choice([HOST, ZONE]))]}]
        )
        status = {**READY, "startTime": timestamp(self.chance.randrange(1, 1000))} if on else None
        size = {"cpu": choice([1, 2, 3]), "memory": choice(["1Gi", "3Gi"]), "extra": choice([{}] * 5 + [{GPU: 1}])}
        own = {"on": on, "labels": {"app": app}, "status": status, "priority": choice(range(4) if on else range(2, 6))}
        made = pod(f"p{next(self.numbers)}", **size, **own, **rule)
        if self.chance.random() < 0.1:
            made["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return decode(made)

    def change(self, may_grow=True):
        state, name, dice = self.state, self.chance.choice(self.names), self.chance.random()
        some = self.chance.choice(list(state.pods.values()))
        if dice < 0.3:
            state.put(self.pod(on=name))
        elif dice < 0.5:
            state.remove(some)
        elif dice < 0.6:
            state.put(as_leaving(some))
        elif dice < 0.8:
            state.put(replace(self.pod(), nominated_node_name=name))
        elif dice < 0.9 and (gone := state.nodes.get(name)):
            for each in [*state.pods_on(state.nodes.row_of[name]), gone]:
                state.remove(each)
        elif dice < 0.98 or not may_grow:
            state.put(decode(self.node(name)))
        else:
            for _ in range(min(state.nodes.size, 100)):
                state.put(decode(node(f"small{next(self.numbers)}", "1m")))


def put_back_by_hand(state, row, priority, left):
    victims = []
    for each in sorted(state.pods_on(row), key=importance):
        if each.priority < priority and not is_leaving(each):
            if all(each.requests.get(resource) <= amount for resource, amount in left.items()):
                left = {resource: amount - each.requests.get(resource) for resource, amount in left.items()}
            else:
                victims.append(each)
    total = sum(each.priority + PRIORITY_SHIFT for each in victims)
    return (victims[0].priority, total, victims[0].started_at) if victims else (NO_VICTIM, 0, 0)


@seeds
def test_kept_estimates_follow_every_change(seed):
    cluster = Cluster(seed)
    state, ranks, preemptors = cluster.state, cluster.state.index(Ranks), [cluster.pod() for _ in range(3)]
    for _ in range(60):
        cluster.change()
        preemptor = cluster.chance.choice(preemptors)
        priority, spare = preemptor.priority, cluster.scheduler.framework_of(preemptor).left_beside(preemptor)
        lower = [[each for each in state.pods_on(row) if each.priority < priority] for row in range(state.nodes.size)]
        assert ranks.with_pods_below(priority).tolist() == list(map(bool, lower))
        for resource in spare:
            held = ranks.held_below(priority, resource)
            assert held.tolist() == [sum(each.requests.get(resource) for each in pods) for pods in lower]
            spare[resource] += held
        rows = np.flatnonzero(np.logical_and.reduce([amounts >= 0 for amounts in spare.values()]))
        lefts = ({resource: amounts[row] for resource, amounts in spare.items()} for row in rows)
        expected = [put_back_by_hand(state, row, priority, left) for row, left in zip(rows, lefts, strict=True)]
        assert list(zip(*ranks.estimate(preemptor, spare, rows), strict=True)) == expected


@seeds
def test_a_brief_diagnosis_counts_each_node_as_a_full_one_does(seed):
    cluster = Cluster(seed)
    for _ in range(60):
        cluster.change(may_grow=False)
        framework = cluster.scheduler.framework_of(waiting := cluster.pod())
        brief, full = framework.diagnose(waiting, brief=True), framework.diagnose(waiting)
        assert (brief.counts, brief.plugins) == (full.counts, full.plugins)
        assert (brief.curable.tolist(), brief.feasible.tolist()) == (full.curable.tolist(), full.feasible.tolist())
        assert (framework.choose(waiting) is not None) == full.feasible.any()


@seeds
def test_passing_over_nodes_that_no_filter_depends_on_changes_no_result(seed, monkeypatch):
    cluster = Cluster(seed)
    for _ in range(40):
        cluster.change(may_grow=False)
        result = cluster.scheduler.post_filter(waiting := cluster.pod(), NOW)
        with monkeypatch.context() as patch:
            for plugin in cluster.scheduler.framework_of(waiting).filters:
                patch.setattr(type(plugin), "depends_on_nodes", Plugin.depends_on_nodes)
            assert cluster.scheduler.post_filter(waiting, NOW) == result


@seeds
def test_a_search_outlasts_any_change_between_its_steps(seed):
    cluster = Cluster(seed)
    for _ in range(30):
        for name in cluster.names:
            cluster.state.put(cluster.pod(on=name))
        for _ in cluster.scheduler.post_filter_in_steps(cluster.pod(), NOW):
            cluster.change(may_grow=False)
