import asyncio
import math

from aiohttp import web

from tests.support.cluster import rule
from tests.support.devices import device_class, devices, template
from tests.support.faults import serving
from tests.support.gangs import GPU, gang, gpu_nodes, group, job, member
from tests.support.manifests import node, pod
from tests.support.scheduling import (
    condition,
    node_of,
    nomination,
    priority_classes,
    refusal_of,
    scheduling,
    terminating,
)
from tests.support.storage import bound, claim, storage_class, using
from tests.support.waiting import until
from trimtab.controllers.scheduling import binder
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient
from trimtab.placement.framework import registry
from trimtab.placement.framework.plugin_errors import guarded
from trimtab.placement.plugin import Plugin
from trimtab.placement.pod_group import BELOW_MINIMUM

ONE_GPU = {GPU: 1}
VERSIONS = {"coscheduling": "scheduling.x-k8s.io/v1alpha1", "volcano": "scheduling.volcano.sh/v1beta1"}


def define(cluster, form):
    """As in their projects, only that of scheduler-plugins has a status subresource."""
    api_group, name = VERSIONS[form].split("/")
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": name, "served": True, "storage": True, "schema": schema}
    version |= {"subresources": {"status": {}}} if form == "coscheduling" else {}
    names = {"kind": "PodGroup", "plural": "podgroups"}
    spec = {"group": api_group, "scope": "Namespaced", "names": names, "versions": [version]}
    header = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    cluster.create({**header, "metadata": {"name": f"podgroups.{api_group}"}, "spec": spec})
    path = cluster.path("PodGroup", "default", api_version=VERSIONS[form])
    return lambda name: cluster.call("GET", f"{path}/{name}").get("status", {})


def placed(cluster):
    return sorted(name for name, node in cluster.placements().items() if node)


async def test_two_gangs_that_compete_never_both_hold_a_part_and_their_statuses_follow(cluster, api):
    status_of_a, status_of_b = define(cluster, "coscheduling"), define(cluster, "volcano")
    (group_a, *a), (group_b, *b) = (
        gang("a", 3, 3, "coscheduling", extra=ONE_GPU),
        gang("b", 3, 3, "volcano", extra=ONE_GPU),
    )
    cluster.create(*gpu_nodes(4), group_b)
    async with scheduling(api) as running:
        attempts = []
        running.loop.listen_to_gangs(attempts.append)
        cluster.create(a[0], b[0], a[1], b[1], a[2])
        assert "does not exist" in await refusal_of(cluster, "a-2", "WaitingForGang")
        assert "its minimum is 3" in await refusal_of(cluster, "b-1", "WaitingForGang")
        assert placed(cluster) == []
        cluster.create(group_a)
        await until(lambda: status_of_a("a").get("phase") == "Scheduling")
        cluster.create(b[2])
        assert (await refusal_of(cluster, "b-0")).endswith("there is room for 1.")
        await until(lambda: [c["reason"] for c in status_of_b("b").get("conditions", [])] == ["NotEnoughResources"])
        cluster.create(pod("small", extra=ONE_GPU))
        assert "reserved for gang default/b" in await refusal_of(cluster, "small")
        assert placed(cluster) == ["a-0", "a-1", "a-2"]
        for n in range(3):
            cluster.patch("Pod", f"a-{n}", {"status": {"phase": "Succeeded"}})
        await until(lambda: status_of_a("a") == {"phase": "Finished", "succeeded": 3})
        await until(lambda: status_of_b("b")["phase"] == "Running")
        await node_of(cluster, "small")
    assert [each["type"] for each in status_of_b("b")["conditions"]] == ["Scheduled"]
    assert [(each.group.name, each.bound) for each in attempts if each.bound] == [("a", 3), ("b", 3)]
    assert {each.result for each in attempts} == {"waiting", "unschedulable", "scheduled"}
    assert running.tries("b-0")[-1].result == "scheduled"


async def test_a_member_whose_binding_fails_keeps_its_room_and_is_tried_again(cluster, proxy, proxied_api):
    proxy.refuse("POST", "g-1/binding", 403, times=math.inf)
    cluster.create(*gpu_nodes(2), *gang("g", 2, extra=ONE_GPU))
    async with scheduling(proxied_api) as running:
        await until(lambda: proxy.count("POST", "g-1/binding") > 1)
        cluster.create(pod("rival", extra=ONE_GPU))
        await refusal_of(cluster, "rival")
        proxy.faults.clear()
        await until(lambda: running.tries("g-1"))
    assert (placed(cluster), [each.result for each in running.tries("g-1")]) == (["g-0", "g-1"], ["scheduled"])


async def test_that_room_is_given_up_after_the_groups_time_out(cluster, proxy, proxied_api):
    define(cluster, "coscheduling")
    proxy.refuse("POST", "g-1/binding", 403, times=math.inf)
    members = [member(f"g-{n}", "g", form="coscheduling", extra=ONE_GPU) for n in range(2)]
    cluster.create(*gpu_nodes(2), *group("coscheduling", "g", 2, scheduleTimeoutSeconds=1), *members)
    cluster.create(pod("rival", extra=ONE_GPU))
    async with scheduling(proxied_api, podInitialBackoffSeconds=1) as running:
        await node_of(cluster, "rival")
    failure = running.tries("g-1")[0]
    assert (failure.result, "Binding rejected" in failure.decision.message) == ("error", True)
    assert failure.decision.message.endswith("default/g is left under its minimum of 2")
    assert placed(cluster) == ["g-0", "rival"]


async def test_a_partly_bound_gang_is_evicted_after_a_time_out_that_outlasts_a_restart(cluster, proxy, proxied_api):
    define(cluster, "coscheduling")
    proxy.refuse("POST", "g-1/binding", 403, times=math.inf)
    members = [member(f"g-{n}", "g", form="coscheduling", extra=ONE_GPU, owner=job("g")) for n in range(2)]
    cluster.create(*gpu_nodes(2), *group("coscheduling", "g", 2, scheduleTimeoutSeconds=1), *members)
    async with scheduling(proxied_api):
        mark = await until(lambda: condition(cluster, "g-0", BELOW_MINIMUM))
    assert (mark["message"].endswith("evicted whole once that has lasted 10m."), terminating(cluster)) == (True, set())
    proxied_api.clock.advance(600)
    async with scheduling(proxied_api):
        await until(lambda: terminating(cluster) == {"g-0"})
    assert condition(cluster, "g-0", "DisruptionTarget")["reason"] == "GangBelowMinimum"


async def test_no_member_is_bound_while_the_minimum_waits_for_a_claim_or_a_volume(cluster, api):
    own_device = {"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "one"}]}
    cluster.create(node("n"), device_class(), devices("n", 1), template("one"))
    cluster.create(storage_class("slow"), claim("data", "slow"))
    cluster.create(member("device", "g", 3, **own_device), member("volume", "g", 3, volumes=using("data")))
    cluster.create(member("plain", "g", 3))
    async with scheduling(api) as running:
        assert "its minimum is 3" in await refusal_of(cluster, "plain", "WaitingForGang")
        cluster.delete("Pod", "device")
        cluster.create(member("other-volume", "g", 3, volumes=using("data")))
        await until(lambda: running.cache.state.pods["default/volume"].node_name)
        cluster.create(member("late", "g", 3), pod("single"))
        await node_of(cluster, "single")
        assert (running.cache.state.pods["default/late"].node_name, placed(cluster)) == ("n", ["single"])
        cluster.delete("Pod", "volume")
        cluster.delete("Pod", "other-volume")
        await refusal_of(cluster, "late", "WaitingForGang")
        assert placed(cluster) == ["single"]


async def test_a_plugin_that_fails_on_a_pod_or_a_member_holds_up_no_other_and_takes_no_room(cluster, api, monkeypatch):
    def objections(self, pod):
        return 1 / 0 if pod.name in ("odd", "g-1") else ()

    odd = type("Odd", (Plugin,), {"name": "NodeName", "objections": objections})
    monkeypatch.setitem(registry.BUILT_IN, odd.name, guarded(odd))
    cluster.create(*gpu_nodes(2), *gang("g", 2, extra=ONE_GPU), pod("odd"), *gang("sound", 2, extra=ONE_GPU))
    async with scheduling(api):
        for name in ("odd", "g-0", "g-1"):
            assert "failed in objections: ZeroDivisionError" in await refusal_of(cluster, name, "SchedulerError")
        await until(lambda: placed(cluster) == ["sound-0", "sound-1"])


async def test_a_gang_preempts_as_a_whole_with_no_right_to_write_its_status(cluster, caplog):
    define(cluster, "coscheduling")
    victims = [pod(f"low-{n}", on=f"n{n}", extra=ONE_GPU) for n in range(2)]
    urgent = gang("g", 2, form="coscheduling", extra=ONE_GPU, priorityClassName="rank-100")
    cluster.create(*priority_classes(100), *gpu_nodes(2), *victims, *urgent)
    kubeconfig = cluster.kubeconfig_with(rule("list watch", "*", "*"), rule("*", "*"), rule("*", "*", "events.k8s.io"))
    async with ApiClient(load_connection(kubeconfig), qps=-1) as api, scheduling(api) as running:
        await until(
            lambda: len(terminating(cluster)) == 2 and nomination(cluster, "g-0") and nomination(cluster, "g-1")
        )
        cluster.delete("Pod", "low-0")
        await until(lambda: "default/low-0" not in running.cache.state.pods and "status of PodGroup" in caplog.text)
        assert placed(cluster) == []
        cluster.delete("Pod", "low-1")
        await until(lambda: placed(cluster) == ["g-0", "g-1"])
    assert caplog.text.count("cannot update the status of PodGroup") == 1


async def test_an_extender_has_its_say_on_every_member(cluster, api):
    async def avoid_the_first(request):
        return web.json_response({"NodeNames": [name for name in (await request.json())["NodeNames"] if name != "n0"]})

    cluster.create(*gpu_nodes(3), *gang("large", 3, extra=ONE_GPU))
    async with serving(avoid_the_first) as url:
        own = {"urlPrefix": url, "filterVerb": "filter", "nodeCacheCapable": True}
        async with scheduling(api, extenders=[own]):
            assert (await refusal_of(cluster, "large-0")).endswith("there is room for 2.")
            cluster.create(*gang("small", 2, extra=ONE_GPU))
            assert {await node_of(cluster, f"small-{n}") for n in range(2)} == {"n1", "n2"}


async def test_a_stop_lets_the_members_that_are_queued_for_binding_follow_the_others(
    cluster, proxy, proxied_api, monkeypatch
):
    monkeypatch.setattr(binder, "MOST_IN_FLIGHT", 1)
    cluster.create(node("n1"), *bound("data", mode="ReadWriteMany"), *gang("g", 3, volumes=using("data")))
    answer = proxy.hold("POST", "/binding")
    async with scheduling(proxied_api) as running:
        await until(lambda: proxy.count("POST", "/binding"))
        running.task.cancel()
        await asyncio.sleep(0.1)
        answer.set()
        await asyncio.wait([running.task])
    assert len(placed(cluster)) == 3
