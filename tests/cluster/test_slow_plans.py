"""The first moves of a slow plan begin while the rest is still being made."""

import asyncio
import gc
import threading
from dataclasses import replace
from weakref import WeakSet

import pytest

from tests.support.descheduling import (
    BY_TAINTS,
    evicted,
    history_configmap,
    stored_history,
    taint_n1_under,
    write_policy,
)
from tests.support.engine import HELD, PREDICTED
from tests.support.waiting import until
from trimtab.controllers import heap
from trimtab.controllers.descheduling import handover
from trimtab.controllers.descheduling import loop as loop_module
from trimtab.controllers.descheduling.holds import HoldPolicy
from trimtab.errors import TrimtabError
from trimtab.rebalance.planner import plan_evictions


class Stall:
    """Holds the planning thread once it has accepted so many moves."""

    def __init__(self):
        self.after, self.error, self.reached, self.may_end = 1, None, threading.Event(), threading.Event()

    def plan(self, *args, on_accepted):
        accepted = []

        def stalling(evictions):
            on_accepted(evictions)
            accepted.extend(evictions)
            if len(accepted) == self.after:
                self.reached.set()
                self.may_end.wait(60)
                if self.error:
                    raise self.error

        return plan_evictions(*args, on_accepted=stalling)


@pytest.fixture
def stall(cluster, monkeypatch):
    taint_n1_under(cluster, "a", "b", "c", replicas=1)
    monkeypatch.setattr(loop_module, "plan_evictions", (stall := Stall()).plan)
    monkeypatch.setattr(handover, "FIRST_SECONDS", 0.01)
    yield stall
    stall.may_end.set()


async def test_a_move_is_saved_and_made_before_the_plan_ends_and_the_rest_follow(cluster, proxy, start_loop, stall):
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS), mode=PREDICTED)
    cycle = asyncio.create_task(loop.run_once())

    assert await until(lambda: evicted(cluster)) == ["a-0"]
    assert [move.pod for move in stored_history(cluster).moves] == ["default/a-0"]
    stall.may_end.set()
    await cycle

    assert evicted(cluster) == ["a-0", "b-0", "c-0"]
    assert proxy.count("POST", "/eviction") == len(stored_history(cluster).moves) == 3


async def test_a_plan_that_fails_drops_its_waiting_moves_and_the_next_cycle_goes_on(cluster, proxy, start_loop, stall):
    stall.after, stall.error, saved = 2, TrimtabError("a plugin failed"), proxy.hold("POST", "/configmaps")
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS), mode=PREDICTED)
    cycle = asyncio.create_task(loop.run_once())
    await until(lambda: proxy.count("POST", "/configmaps"))

    stall.may_end.set()
    await until(lambda: loop._executor._queue.stopped_by)
    saved.set()

    with pytest.raises(TrimtabError, match="a plugin failed"):
        await cycle
    assert (evicted(cluster), cache.state.holds) == ([], {})
    assert not any(each.synthetic for each in cache.state.pods.values())
    stall.error = None
    await loop.run_once()
    assert evicted(cluster) == ["a-0", "b-0", "c-0"]


async def test_what_stops_the_first_moves_stops_the_later_ones_too(cluster, proxy, start_loop, stall):
    proxy.refuse("POST", "/configmaps", 422)
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS), mode=PREDICTED)
    cycle = asyncio.create_task(loop.run_once())
    await until(lambda: loop._executor._queue.stopped_by)

    stall.may_end.set()

    with pytest.raises(TrimtabError, match="422"):
        await cycle
    assert evicted(cluster) == []


async def test_the_hot_streaks_are_kept_until_the_plan_has_new_ones(cluster, start_loop, stall):
    cluster.create(history_configmap(**{"history.json": '{"version": 2, "hotStreaks": {"p/n1": 2}}'}))
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS), mode=PREDICTED)
    cycle = asyncio.create_task(loop.run_once())

    await until(lambda: evicted(cluster))
    assert stored_history(cluster).hot_streaks == {"p/n1": 2}
    stall.may_end.set()
    await cycle

    assert stored_history(cluster).hot_streaks == {}


@pytest.mark.parametrize(
    ("change", "strategies"),
    [
        ({"surge": True}, {}),
        ({"steer": "binding"}, {}),
        ({"classic": True}, {}),
        ({"own_schedulers": HELD.own_schedulers}, {}),
        ({}, {"HighNodeUtilization": {"thresholds": {"cpu": 20}}}),
    ],
)
async def test_the_other_modes_wait_for_the_whole_plan(cluster, proxy, start_loop, stall, change, strategies):
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS | strategies), mode=replace(PREDICTED, **change))
    cycle = asyncio.create_task(loop.run_once())
    await until(stall.reached.is_set)

    await asyncio.sleep(0.3)

    assert [url for method, url in proxy.requests if method != "GET"] == []
    cycle.cancel()
    await asyncio.wait([cycle])


async def test_a_plan_that_is_made_again_without_holds_is_waited_for_too(cluster, start_loop, stall, monkeypatch):
    stall.after = 0

    async def no_hold(*_):
        stall.after = 1
        return "injected"

    monkeypatch.setattr(HoldPolicy, "trouble", no_hold)
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS), mode=replace(PREDICTED, steer="binding"))
    cycle = asyncio.create_task(loop.run_once())
    await until(stall.reached.is_set)

    await asyncio.sleep(0.3)

    assert evicted(cluster) == []
    stall.may_end.set()
    await cycle
    assert evicted(cluster) == ["a-0", "b-0", "c-0"]


async def test_the_heap_can_be_frozen_after_each_plan(cluster, start_loop, monkeypatch):
    """Or a collection would take longer after each, for as long as one plan follows straight on another."""
    taint_n1_under(cluster, "a")
    freezes = []
    monkeypatch.setattr(heap, "_LONGEST_COLLECTION", -1)
    monkeypatch.setattr(heap, "_temporary", WeakSet())
    monkeypatch.setattr(gc, "freeze", lambda: freezes.append(len(heap._temporary)))
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS), mode=PREDICTED)

    await loop.run_once()

    assert freezes == [0]
