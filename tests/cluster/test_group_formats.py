from tests.cluster.test_gangs import ONE_GPU, define, placed
from tests.support.gangs import GPU, gpu_nodes, group, kueue_group, lws_group, member
from tests.support.scheduling import node_of, refusal_of, scheduling
from tests.support.waiting import until


async def test_in_volcanos_place_an_empty_group_is_admitted_and_warned_of_once(cluster, api):
    status_of = define(cluster, "volcano")
    (done,) = group("volcano", "done", 1)
    path = cluster.path("PodGroup", "default", api_version=done["apiVersion"])
    cluster.call("POST", path, done | {"status": {"phase": "Completed"}})
    cluster.create(*gpu_nodes(1), *group("volcano", "g", 1, queue="team"))

    def warnings():
        return [each for each in cluster.list("Event", "default") if each["reason"] == "FieldNotHonoured"]

    async with scheduling(api, {"schedulerName": "volcano"}):
        await until(lambda: status_of("g") == {"phase": "Inqueue"})
        cluster.create(member("p", "g", form="volcano", schedulerName="volcano"))
        await until(lambda: status_of("g")["phase"] == "Running" and warnings())
    (event,) = warnings()
    assert (event["type"], event["regarding"]["name"], event.get("series")) == ("Warning", "g", None)
    assert event["note"].startswith("spec.queue is not honoured")
    assert status_of("done") == {"phase": "Completed"}


async def test_beside_volcano_an_empty_group_is_left_to_it(cluster, api):
    status_of = define(cluster, "volcano")
    cluster.create(*gpu_nodes(1), *group("volcano", "empty", 1))
    async with scheduling(api):
        cluster.create(*group("volcano", "own", 1), member("p", "own", form="volcano"))
        await until(lambda: status_of("own").get("phase") == "Running")
    assert status_of("empty") == {}


async def test_a_kueue_group_starts_on_its_pinned_nodes_once_the_last_gate_is_lifted(cluster, api):
    gates = [{"name": "kueue.x-k8s.io/topology"}]
    cluster.create(*gpu_nodes(2), *kueue_group("k", 2, schedulingGates=gates, extra=ONE_GPU))

    def ungate(name, node):
        spec = {"schedulingGates": None, "nodeSelector": {"kubernetes.io/hostname": node}}
        cluster.call("PATCH", f"/api/v1/namespaces/default/pods/{name}", {"spec": spec}, "application/merge-patch+json")

    async with scheduling(api):
        ungate("k-0", "n1")
        await refusal_of(cluster, "k-0", "WaitingForGang")
        assert placed(cluster) == []
        ungate("k-1", "n0")
        assert [await node_of(cluster, name) for name in ("k-0", "k-1")] == ["n1", "n0"]


async def test_a_leader_whose_workers_are_not_made_yet_starts_alone_after_its_wait(cluster, api, monkeypatch):
    monkeypatch.setattr("trimtab.placement.group_formats.operators._NEXT_OWNER_SECONDS", 3.0)
    cluster.create(*gpu_nodes(1))
    async with scheduling(api):
        cluster.create(*lws_group("l", 0, 2, made=1))
        assert "may make more pods" in await refusal_of(cluster, "l-0-0", "WaitingForGang")
        assert await node_of(cluster, "l-0-0") == "n0"


def test_a_group_that_has_long_been_too_large_runs_in_waves(cluster):
    since = {"lastTransitionTime": "2020-01-01T00:00:00Z"}
    status = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", **since}]}
    cluster.create(*gpu_nodes(2), *kueue_group("k", 4, schedulerName="trimtab", status=status, extra={GPU: 1}))
    process = cluster.start_trimtab("scheduler", "--secure-port=0")

    def running():
        return [name for name, host in cluster.placements().items() if host]

    for _ in range(2):
        process.wait_until(lambda: len(running()) == 2, 20)
        for name in running():
            cluster.delete("Pod", name)
    assert cluster.placements() == {}
