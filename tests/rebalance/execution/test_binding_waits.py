"""How many predicted moves are under way at once. The test plays kube-scheduler."""

import numpy as np
import pytest

from tests.support.drivers import Simulated
from tests.support.engine import PREDICTED
from tests.support.hot_nodes import by_requests, replica
from tests.support.manifests import HOST, node, pod, spread
from trimtab.rebalance.landing.window import fewest_leaders
from trimtab.rebalance.plan import Prerequisite


async def cooling(free_nodes=20, cpu="4", last_after=(), **spec):
    """Ten pods, each of its own workload, are to leave the node `hot`."""
    harness = Simulated(by_requests(autoscalers={"warmUp": "0s"}), PREDICTED)
    nodes = [node("hot", "400", "400Gi"), *(node(f"n{number}", "100", "100Gi") for number in range(free_nodes))]
    pods = [each for number in range(10) for each in replica(f"app{number}", cpu, "hot", memory="4Gi", **spec)]
    await harness.open([*nodes, pod("fixed", "250", on="hot"), *pods])
    plan = harness.plan()
    assert [each.landing.certainty for each in plan.evictions] == ["predicted"] * 10
    plan.evictions[5:] = [each._replace(after=last_after) for each in plan.evictions[5:]]
    await harness.start(plan)
    return harness


async def under_way(harness, strays=()):
    """The sizes of the rounds in which the plan is carried out, if all replacements of a round are bound together."""
    sizes, done = [], 0
    while unbound := harness.sent[done:]:
        for number, each in enumerate(unbound, done):
            on = "hot" if number in strays else each.landing.node
            await harness.create(pod(f"{each.pod.name}-new", "4", "4Gi", on=on, owner=each.pod.controller.name))
        sizes.append(len(unbound))
        done += len(unbound)
        await harness.settle(within=0)
    return sizes


async def test_each_landing_that_is_kept_lets_one_more_move_be_under_way():
    assert await under_way(await cooling()) == [1, 2, 4, 3]


async def test_after_a_miss_they_go_one_at_a_time():
    assert await under_way(await cooling(), strays=[1]) == [1, 2, *[1] * 7]


async def test_no_more_are_under_way_than_there_are_nodes_with_a_clear_lead():
    assert await under_way(await cooling(free_nodes=2)) == [1, 2, 2, 2, 2, 1]


@pytest.mark.parametrize(
    "spec",
    [{"cpu": "11"}, {"labels": {"app": "all"}, "topologySpreadConstraints": [spread("all", HOST, "ScheduleAnyway")]}],
    ids=["large", "counted together"],
)
async def test_pods_that_could_change_each_others_landing_go_one_at_a_time(spec):
    assert await under_way(await cooling(**spec)) == [1] * 10


async def test_a_first_replacement_that_is_pending_is_awaited_for_two_seconds():
    harness = await cooling()
    await harness.create(pod("app0-new", "4", owner="app0"))
    await harness.settle(1.9, within=0)
    assert len(harness.sent) == 1
    await harness.settle(0.2, within=0)
    assert len(harness.sent) == 10


async def test_a_first_replacement_that_is_not_created_is_awaited_for_half_a_second():
    harness = await cooling()
    await harness.settle(0.4, within=0)
    assert len(harness.sent) == 1
    await harness.settle(0.2, within=0)
    assert len(harness.sent) == 10


async def test_a_move_that_could_not_overlap_waits_two_seconds_even_then():
    harness = await cooling(cpu="11")
    await harness.settle(1.9, within=0)
    assert len(harness.sent) == 1
    await harness.settle(0.2, within=0)
    assert len(harness.sent) == 10


async def test_replacements_that_queue_behind_each_other_do_not_end_the_waits():
    harness, unbound = await cooling(), []
    for number in range(10):
        evicted = harness.sent[number]
        await harness.settle(1.5 if number else 0, within=0)
        unbound.append(len(harness.sent) - number)
        await harness.create(pod(f"new-{number}", "4", "4Gi", on=evicted.landing.node, owner=evicted.pod.name))
        await harness.settle(within=0)
    assert unbound == [1, 2, 3, 4, 5, 5, 4, 3, 2, 1]


async def test_the_waits_begin_again_once_a_late_replacement_is_bound():
    harness = await cooling(last_after=(Prerequisite("default/app0", "ready"),))
    await harness.settle(0.6, within=0)
    assert len(harness.sent) == 5
    await harness.create(pod("app0-new", "4", "4Gi", on=harness.sent[0].landing.node, owner="app0"))
    await harness.settle(1.9, within=0)
    assert len(harness.sent) == 7


@pytest.mark.parametrize("seed", range(20))
def test_the_fewest_leaders_are_those_of_the_poorest_window(seed):
    draw = np.random.default_rng(seed)
    totals, good, width = draw.integers(0, 100, 30), draw.random(30) < 0.9, int(draw.integers(1, 40))
    totals[~good] //= 3
    found = fewest_leaders(np.arange(30), np.ones(30, bool), totals, good, width, 20)
    leaders = good & (totals >= totals[~good].max(initial=-100) + 20)
    assert found == min(np.roll(leaders, -start)[:width].sum() for start in range(30))
