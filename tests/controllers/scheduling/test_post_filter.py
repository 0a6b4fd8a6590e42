"""The cluster changes while a search for victims is paused."""

import asyncio

import pytest

from tests.support.fed_loop import running
from tests.support.manifests import apart_from, decode, node, pod
from trimtab.controllers.scheduling import post_filter
from trimtab.controllers.scheduling.queue import Stage
from trimtab.placement.preemption.victims import VictimSearch


def full_nodes():
    return node("n1"), node("n2"), pod("low", 10, on="n1", priority=1), pod("middle", 10, on="n2", priority=2)


def victims(cluster):
    return [each.name for each in cluster.cache.state.pods.values() if each.terminating]


@pytest.fixture
def after_first_trial(monkeypatch):
    """Every step is a slice. The function that it is given runs in the pause after the first node was tried."""
    monkeypatch.setattr(post_filter, "SLICE_SECONDS", 0.0)
    changes, on = [], VictimSearch.on

    def tried(search, *arguments):
        if changes:
            asyncio.get_running_loop().call_soon(changes.pop())
        return on(search, *arguments)

    monkeypatch.setattr(VictimSearch, "on", tried)
    return changes.append


def remove(cluster, obj):
    cluster.cache._deleted(cluster.cache._informers[type(obj)].objects.pop(obj.key))


async def retry(cluster):
    await cluster.settle()
    for _ in range(2):
        cluster.api.clock.advance(2)
        await cluster.settle()


async def test_a_paused_search_finds_the_same_victim(after_first_trial):
    async with running(*full_nodes()) as cluster:
        after_first_trial(lambda: None)
        urgent = await cluster.create(pod("urgent", 10, priority=9))
        assert (cluster.nomination(urgent), victims(cluster)) == ("n1", ["low"])


async def test_room_that_appears_meanwhile_spares_every_pod(after_first_trial):
    async with running(*full_nodes()) as cluster:
        after_first_trial(lambda: remove(cluster, cluster.cache.state.pods["default/middle"]))
        urgent = await cluster.create(pod("urgent", 10, priority=9))
        assert (cluster.cache.state.pods[urgent.key].node_name, victims(cluster)) == ("n2", [])


async def test_no_pod_is_deleted_for_one_that_went_meanwhile(after_first_trial):
    async with running(*full_nodes()) as cluster:
        after_first_trial(lambda: remove(cluster, cluster.cache.state.pods["default/urgent"]))
        await cluster.create(pod("urgent", 10, priority=9))
        assert victims(cluster) == []


@pytest.mark.parametrize(
    "change", [pod("low", 10, on="n1", priority=99), node("n1", unschedulable=True)], ids=["victim replaced", "cordon"]
)
async def test_no_pod_is_deleted_on_a_node_that_ceased_to_help_meanwhile(after_first_trial, change):
    async with running(*full_nodes()) as cluster:
        after_first_trial(lambda: cluster.put(decode(change)))
        urgent = await cluster.create(pod("urgent", 10, priority=9))
        assert (cluster.nomination(urgent), victims(cluster)) == ("n2", ["middle"])


async def test_a_search_starts_again_when_many_nodes_join_meanwhile(after_first_trial):
    async with running(*full_nodes()) as cluster:
        more = [decode(node(f"small{number}", 1)) for number in range(cluster.cache.state.nodes.size)]
        after_first_trial(lambda: list(map(cluster.put, more)))
        urgent = await cluster.create(pod("urgent", 10, priority=9))
        assert (cluster.nomination(urgent), victims(cluster)) == ("n1", ["low"])


async def test_a_change_that_a_failed_search_missed_wakes_the_pod(after_first_trial):
    guard = {"labels": {"app": "guard"}, "priority": 99}
    pods = pod("guard", 1, on="n1", **guard), pod("low", 9, on="n1", labels={"app": "guard"})
    async with running(node("n1"), *pods) as cluster:
        after_first_trial(lambda: remove(cluster, cluster.cache.state.pods["default/guard"]))
        urgent = await cluster.create(pod("urgent", 10, priority=9, affinity=apart_from("guard")))
        await retry(cluster)
        assert (cluster.nomination(urgent), victims(cluster)) == ("n1", ["low"])


async def test_a_nominee_is_tried_again_when_its_last_victim_goes_and_not_before():
    async with running(node("n1"), pod("a", 5, on="n1"), pod("b", 5, on="n1")) as cluster:
        cluster.api.clock.stop()
        urgent = await cluster.create(pod("urgent", 10, priority=9))
        entry = cluster.loop.queue.get(urgent.key)
        await cluster.delete(cluster.cache.state.pods["default/a"])
        assert (entry.stage, entry.attempts) == (Stage.BACKOFF, 1)
        await cluster.delete(cluster.cache.state.pods["default/b"])
        assert cluster.cache.state.pods[urgent.key].node_name == "n1"


async def test_a_nominee_that_shared_a_spared_victim_preempts_it_at_once():
    async with running(node("n1"), pod("low", 10, on="n1")) as cluster:
        cluster.api.clock.stop()
        answered = asyncio.Event()

        async def slowly(*_):
            return await answered.wait()

        cluster.api.patch.side_effect = slowly
        cluster.api.get.return_value = pod("low", 10, on="n1")
        first = await cluster.create(pod("first", 5, priority=9))
        second = await cluster.create(pod("second", 5, priority=9))
        await cluster.delete(first)
        answered.set()
        await cluster.settle()
        assert (cluster.nomination(second), victims(cluster)) == ("n1", ["low"])
        cluster.api.delete.assert_awaited_once()
