import math

import pytest

from tests.support.engine import with_args
from tests.support.manifests import budget, manifest, node, pod
from tests.support.scheduling import (
    condition,
    node_of,
    nomination,
    notes,
    priority_classes,
    ranked,
    refusal_of,
    scheduling,
    terminating,
)
from tests.support.waiting import until
from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.scheduling import binder

ISCSI = {"targetPortal": "disks.example.com", "iqn": "iqn.2001-04.com.example:disk", "lun": 0}


@pytest.fixture(autouse=True)
def classes(cluster):
    cluster.create(*priority_classes(1, 100, 200))


async def test_five_preemptors_share_one_victim_and_bind_when_it_has_gone(cluster, api):
    cluster.create(node("n1"), node("n2"), pod("victim", 10, on="n1"), ranked("spared", 10, 1, on="n2"))
    names = [f"urgent-{i}" for i in range(5)]
    async with scheduling(api):
        made = cluster.create(*(ranked(name, 2, 100) for name in names))
        await until(lambda: [nomination(cluster, name) for name in names] == 5 * ["n1"] and terminating(cluster))
        mark = condition(cluster, "victim", "DisruptionTarget")
        assert (mark["status"], mark["reason"], terminating(cluster)) == ("True", "PreemptionByScheduler", {"victim"})
        (note,) = await until(lambda: notes(cluster, "Preempted"))
        assert note in [f"Preempted by pod {each['metadata']['uid']} on node n1" for each in made]
        cluster.create(pod("opportunist"))
        cluster.delete("Pod", "victim")
        assert [await node_of(cluster, name) for name in names] == 5 * ["n1"]
    assert (cluster.placements()["opportunist"], terminating(cluster)) == (None, set())


async def test_a_strict_budget_keeps_the_preemptor_pending_until_it_allows_the_victims(cluster, api):
    cluster.create(node("n1"), *(pod(f"db-{i}", 5, on="n1", owner="db") for i in range(2)), budget("db", 1))
    async with scheduling(api, with_args(DefaultPreemption={"strictBudgets": True})):
        cluster.create(ranked("urgent", 10, 100))
        assert "disruption budget default/db" in await refusal_of(cluster, "urgent")
        assert terminating(cluster) == set()
        cluster.patch("PodDisruptionBudget", "db", {"status": {"disruptionsAllowed": 2}})
        await until(lambda: terminating(cluster) == {"db-0", "db-1"})


async def test_a_nomination_is_planned_again_when_its_room_is_taken_and_cleared_when_its_node_goes(cluster, api):
    cluster.create(node("n1"), node("n2"), pod("a", 5, on="n1"), ranked("b", 10, 1, on="n2"))
    async with scheduling(api):
        cluster.create(ranked("urgent", 10, 100))
        await until(lambda: nomination(cluster, "urgent") == "n1")
        cluster.create(ranked("boss", 5, 200))
        assert await node_of(cluster, "boss") == "n1"
        await until(lambda: nomination(cluster, "urgent") == "n2")
        cluster.delete("Node", "n2")
        await until(lambda: nomination(cluster, "urgent") is None)


async def test_a_more_important_preemptor_takes_over_a_nomination(cluster, api):
    cluster.create(node("n1"), pod("victim", 10, on="n1"), ranked("urgent", 10, 100))
    async with scheduling(api):
        await until(lambda: nomination(cluster, "urgent") == "n1")
        cluster.create(ranked("boss", 10, 200))
        await until(lambda: (nomination(cluster, "urgent"), nomination(cluster, "boss")) == (None, "n1"))


async def test_a_victim_that_waits_for_its_volume_is_queued_again_and_the_preemptor_is_woken(cluster, api):
    spec = {"accessModes": ["ReadWriteOnce"], "storageClassName": "slow", "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create(
        node("n1"),
        manifest("StorageClass", "slow", provisioner="example.com/slow", volumeBindingMode="WaitForFirstConsumer"),
        manifest("PersistentVolumeClaim", "data", spec=spec),
        pod("waiting", 10, volumes=[{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]),
    )
    async with scheduling(api):
        await until(lambda: cluster.get("PersistentVolumeClaim", "data")["metadata"].get("annotations"))
        cluster.create(ranked("urgent", 10, 100))
        assert await node_of(cluster, "urgent") == "n1"
        assert "Insufficient cpu" in await refusal_of(cluster, "waiting")
    assert cluster.placements() == {"urgent": "n1", "waiting": None}


async def test_a_victim_that_could_not_be_deleted_is_tried_again(cluster, proxy, proxied_api):
    cluster.create(node("n1"), pod("victim", 10, on="n1"), ranked("urgent", 10, 100))
    cluster.start_kubelets()
    proxy.refuse("DELETE", "/pods/victim", 403)
    async with scheduling(proxied_api):
        assert await node_of(cluster, "urgent") == "n1"
    assert proxy.count("DELETE", "/pods/victim") == 2


async def test_a_victim_that_is_spared_after_it_was_marked_is_no_disruption_target(cluster, proxy, proxied_api):
    cluster.create(node("n1"), pod("victim", 10, on="n1"), ranked("urgent", 10, 100))
    marking = proxy.hold("PATCH", "/pods/victim/status")
    async with scheduling(proxied_api) as run:
        await until(lambda: proxy.count("PATCH", "/pods/victim/status"))
        cluster.delete("Pod", "urgent")
        await until(lambda: "default/urgent" not in run.cache.state.pods)
        marking.set()
        await until(lambda: is_unmarked(cluster, "victim"))
    assert (terminating(cluster), proxy.count("DELETE", "/pods/victim")) == (set(), 0)


@pytest.mark.parametrize("volumes", [[], [{"name": "data", "iscsi": ISCSI}]], ids=["plain", "with a task of its own"])
async def test_of_two_victims_the_one_whose_binding_is_still_queued_is_not_deleted(
    cluster, proxy, proxied_api, monkeypatch, volumes
):
    monkeypatch.setattr(binder, "MOST_IN_FLIGHT", 1)
    cluster.create(node("n1"), pod("a-sent", 5, volumes=volumes))
    answer = proxy.hold("POST", "/binding")
    async with scheduling(proxied_api) as run:
        await until(lambda: proxy.count("POST", "/binding"))
        cluster.create(pod("b-queued", 5))
        await until(lambda: len(run.cache.state.pods_on(0)) == 2)
        cluster.create(ranked("urgent", 10, 100))
        await until(lambda: nomination(cluster, "urgent"))
        assert terminating(cluster) == set()
        answer.set()
        assert await until(lambda: terminating(cluster)) == {"a-sent"}
    assert proxy.count("POST", "/b-queued/binding") == 0


async def test_a_victim_that_may_not_be_deleted_is_no_disruption_target(cluster, proxy, proxied_api):
    cluster.create(node("n1"), pod("victim", 10, on="n1"), ranked("urgent", 10, 100))
    proxy.refuse("DELETE", "/pods/victim", 403, times=math.inf)
    async with scheduling(proxied_api):
        await until(lambda: is_unmarked(cluster, "victim"))
    assert is_unmarked(cluster, "victim")


def is_unmarked(cluster, name):
    return (condition(cluster, name, "DisruptionTarget") or {}).get("status") == "False"


async def test_no_pod_is_preempted_on_a_stale_view(cluster, api, monkeypatch):
    cluster.create(node("n1"), pod("victim", 10, on="n1"), ranked("urgent", 10, 100))
    monkeypatch.setattr(ClusterCache, "stale_for", lambda _: math.inf)
    async with scheduling(api):
        assert "put off" in await refusal_of(cluster, "urgent")
        assert terminating(cluster) == set()
        monkeypatch.undo()
        await until(lambda: terminating(cluster) == {"victim"})


async def test_preemption_begins_by_itself_once_the_autoscaler_has_had_its_time(cluster, api):
    cluster.create(node("n1"), pod("victim", 10, on="n1"))
    async with scheduling(api, with_args(DefaultPreemption={"waitForAutoscaler": "2s"})) as run:
        cluster.create(ranked("urgent", 10, 100))
        await until(lambda: terminating(cluster) == {"victim"})
        assert "waiting up to 2s for an autoscaler" in run.tries("urgent")[0].decision.message
