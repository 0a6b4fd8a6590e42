"""A cycle in this process, with faults injected between it and the real API server."""

import asyncio
import json
import threading

import pytest

from tests.support.descheduling import (
    BY_TAINTS,
    add_workload,
    evicted,
    history_configmap,
    stored_history,
    taint_n1_under,
    write_policy,
)
from tests.support.manifests import node, pod
from tests.support.waiting import until
from trimtab.controllers.descheduling import driver
from trimtab.controllers.descheduling.background import IN_PROGRESS, REQUEST_ONLY
from trimtab.controllers.descheduling.loop import STUCK_SECONDS
from trimtab.controllers.descheduling.store import MoveStore
from trimtab.errors import TrimtabError
from trimtab.rebalance.history import Backoff, History, Move, Phase
from trimtab.rebalance.plan import Purpose


def a_move(pod, uid, **fields):
    known = {
        "strategy": "s",
        "purpose": Purpose.REPAIR,
        "source": "n1",
        "certainty": "held",
        "at": 0,
        "waiting_since": 0,
    }
    known["phase"] = Phase.PLANNED
    return Move(pod=pod, uid=uid, workload="ReplicaSet default/web", **known | fields)


async def test_many_evictions_share_a_few_writes_of_the_history(cluster, proxy, start_loop):
    taint_n1_under(cluster, *(f"app{number}" for number in range(20)), replicas=1)
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS))

    await loop.run_once()

    writes = [url for method, url in proxy.requests if method != "GET" and "/events" not in url]
    assert writes[0].endswith("/configmaps")
    assert sum("/configmaps" in url for url in writes) < 7
    assert len(evicted(cluster)) == len(stored_history(cluster).moves) == len(cache.state.holds) == 20


async def test_a_refused_eviction_leaves_no_trace_but_its_event(cluster, proxy, start_loop):
    taint_n1_under(cluster, "web", replicas=1)
    proxy.refuse("POST", "/eviction", 403)
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS, evictionFailureEventNotification=True))

    with pytest.raises(TrimtabError, match="1 of 1 evictions failed"):
        await loop.run_once()

    assert not cache.state.holds
    assert not cache.state.pods["default/web-0"].terminating
    assert stored_history(cluster).moves == ()
    [event] = await until(lambda: cluster.list("Event", "default"))
    assert (event["reason"], event["type"]) == ("EvictionFailed", "Warning")


async def test_an_eviction_whose_reply_is_lost_counts_as_made(cluster, proxy, start_loop):
    taint_n1_under(cluster, "web")
    proxy.drop_reply("POST", "/eviction")
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS))

    with pytest.raises(TrimtabError):
        await loop.run_once()
    await loop.run_once()

    assert proxy.count("POST", "/eviction") == len(stored_history(cluster).moves) == len(cache.state.holds) == 1


async def test_an_unanswered_eviction_that_never_arrived_does_not_take_the_replacement_of_another(
    cluster, proxy, start_loop
):
    taint_n1_under(cluster, "web")
    proxy.refuse("POST", "/eviction", 500)
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS, {"moves": {"oneReplicaAtATime": False}}))
    with pytest.raises(TrimtabError, match="1 of 2 evictions failed"):
        await loop.run_once()
    [gone] = evicted(cluster)

    cluster.create(pod("web-new", "100m", on="n2", owner=cluster.get("ReplicaSet", "web")))
    await until(lambda: "default/web-new" in cache.state.pods)
    proxy.refuse("POST", "/eviction", 429)
    await loop.run_once()

    landed = {move.pod: move.replacement for move in stored_history(cluster).moves if move.replacement}
    assert landed == {f"default/{gone}": "default/web-new"}


async def test_when_one_pod_of_a_node_that_was_to_be_emptied_stays_the_rest_do(cluster, proxy, start_loop):
    cluster.create(node("n1"), node("n2"))
    for name in ("a", "b"):
        add_workload(cluster, name, ["n1", "n2", "n2", "n2"], cpu="500m")
    proxy.refuse("POST", "/eviction", 429)
    loop, _ = await start_loop(write_policy(cluster.folder, {"HighNodeUtilization": {"thresholds": {"cpu": 20}}}))

    await loop.run_once()
    assert (proxy.count("POST", "/eviction"), evicted(cluster)) == (1, [])

    await loop.run_once()
    assert evicted(cluster) == ["a-0", "b-0"]


async def test_nothing_is_evicted_while_a_watch_is_down_or_the_history_cant_be_saved(
    cluster, proxy, start_loop, monkeypatch
):
    taint_n1_under(cluster, "web")
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS))
    proxy.refuse("POST", "/configmaps", 500)
    with pytest.raises(TrimtabError, match="configmaps"):
        await loop.run_once()

    monkeypatch.setattr(driver, "_STALE_SECONDS", 0.1)
    monkeypatch.setattr(driver, "_PATIENCE_SECONDS", 0.1)
    proxy.refuse("GET", "/pods", 503, times=1000)
    proxy.cut_open_replies()
    await until(lambda: cache.stale_for() > 0.1)
    with pytest.raises(TrimtabError, match="a watch is down"):
        await loop.run_once()

    assert proxy.count("POST", "/eviction") == 0

    monkeypatch.setattr(driver, "_PATIENCE_SECONDS", 60)
    proxy.faults.clear()
    await loop.run_once()  # a view that becomes current is waited for
    assert len(evicted(cluster)) == 1


async def test_an_eviction_in_the_background_counts_toward_the_limit_until_it_is_called_off(cluster, proxy, start_loop):
    taint_n1_under(cluster, "a", "b", replicas=1)
    for name in ("a-0", "b-0"):
        cluster.patch("Pod", name, {"metadata": {"annotations": {REQUEST_ONLY: ""}}})
    proxy.refuse("POST", "/eviction", 429, times=9, message="Eviction triggered evacuation of VMI")
    loop, cache = await start_loop(
        write_policy(cluster.folder, BY_TAINTS, maxNoOfPodsToEvictPerNode=1), in_background=True
    )

    await loop.run_once()
    await loop.run_once()
    assert proxy.count("POST", "/eviction") == 1

    [move] = stored_history(cluster).moves
    for value in ("", None):
        made = cluster.patch(
            "Pod", move.pod.removeprefix("default/"), {"metadata": {"annotations": {IN_PROGRESS: value}}}
        )
    await until(lambda: cache.state.pods[move.pod].resource_version == made["metadata"]["resourceVersion"])
    await loop.run_once()
    assert proxy.count("POST", "/eviction") == 2


@pytest.mark.parametrize(("migrates", "calls"), [(True, ["dry", "real"]), (False, ["dry"])])
async def test_a_virtual_machine_is_evicted_only_if_that_migrates_it(cluster, proxy, start_loop, migrates, calls):
    taint_n1_under(cluster)
    machine = {"apiVersion": "kubevirt.io/v1", "kind": "VirtualMachineInstance", "metadata": {"name": "vm"}}
    cluster.create(pod("launcher", on="n1", owner=machine, annotations={REQUEST_ONLY: ""}))
    proxy.refuse("POST", "/eviction", 429, times=2 * migrates, message="Eviction triggered evacuation of VMI")
    loop, _ = await start_loop(write_policy(cluster.folder, BY_TAINTS, {"moves": {"moveOnlyReplica": False}}))

    await loop.run_once()

    assert ["dry" if "dryRun" in url else "real" for _, url in proxy.requests if "/eviction" in url] == calls
    assert evicted(cluster) == []


async def test_a_history_too_large_for_a_configmap_keeps_its_open_moves(cluster, api):
    done = [a_move(f"default/{'p' * 200}{i}", f"u{i}", phase=Phase.READY, at=1 + i) for i in range(5000)]
    history = History(moves=(a_move("default/open", "open"), *done), backoffs={"w": Backoff(until=1, misses=1)})
    store = MoveStore(api, "default", "trimtab-history")

    await store.read()
    await store.write(history)

    stored = stored_history(cluster)
    assert (stored.moves[0].pod, stored.moves[-1], stored.backoffs) == ("default/open", done[-1], history.backoffs)
    assert len(stored.moves) < 5000


async def test_the_history_is_not_written_over_a_change_that_was_not_read(cluster, api):
    cluster.create(history_configmap())
    store = MoveStore(api, "default", "trimtab-history")
    await store.read()
    cluster.patch("ConfigMap", "trimtab-history", {"data": {"paused": "now"}})
    history = History(hot_streaks={"p/n1": 2})

    with pytest.raises(TrimtabError, match="409"):
        await store.write(history)
    await store.read()
    await store.write(history)

    data = cluster.get("ConfigMap", "trimtab-history")["data"]
    assert (store.paused, data["paused"], json.loads(data["history.json"])["hotStreaks"]) == ("now", "now", {"p/n1": 2})


async def test_a_plan_that_does_not_end_fails_liveness(cluster, start_loop, monkeypatch):
    loop, cache = await start_loop(write_policy(cluster.folder, BY_TAINTS))
    begun, may_end, plan_on = threading.Event(), threading.Event(), loop._plan_on
    monkeypatch.setattr(loop, "_plan_on", lambda *args: (begun.set(), may_end.wait(30), plan_on(*args))[-1])
    cycle = asyncio.create_task(loop.run_once())
    await until(begun.is_set)
    assert loop.planner_is_live()
    cache.clock.advance(STUCK_SECONDS)
    assert not loop.planner_is_live()
    may_end.set()
    await until(loop.planner_is_live)
    cycle.cancel()
    await asyncio.wait([cycle])
