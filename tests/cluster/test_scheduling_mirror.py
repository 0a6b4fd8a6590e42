import asyncio
import math
from dataclasses import replace as altered

import pytest
from msgspec.structs import replace

from tests.support.cluster import rule
from tests.support.manifests import manifest, node, pod
from tests.support.scheduling import running
from tests.support.unreadable import unable_to_read
from tests.support.waiting import until
from trimtab.controllers.mirror import ClusterMirror
from trimtab.errors import TrimtabError
from trimtab.kube import watch
from trimtab.kube.client import ApiClient
from trimtab.kube.kubeconfig import load_connection
from trimtab.objects.kinds import KINDS
from trimtab.objects.pod import Pod
from trimtab.objects.workloads import Deployment, Namespace, Service


def labelled(value):
    return {"metadata": {"labels": {"round": value}}}


async def test_it_is_synced_only_when_every_list_is_in(cluster, proxy, proxied_api):
    cluster.create(node("n1"), pod("web", on="n1"), pod("done", on="n1", status={"phase": "Failed"}))
    proxy.refuse("GET", "/namespaces?", 429, headers={"Retry-After": "1"})
    mirror = ClusterMirror(proxied_api, [Namespace], finished_pods=False)
    async with running(mirror.run()):
        await until(lambda: mirror.state.pods and mirror.state.nodes.count)
        assert (mirror.synced.is_set(), mirror.stale_for()) == (False, math.inf)
        await mirror.synced.wait()
        assert mirror.state.get(Namespace, "default") and list(mirror.state.pods) == ["default/web"]
        await until(lambda: mirror.stale_for() == 0)


async def test_when_the_watch_on_pods_dies_silently_the_others_are_replaced(cluster, proxy, proxied_api, monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", (600, 600))
    mirror = ClusterMirror(proxied_api, [Namespace])
    async with running(mirror.run()):
        await until(lambda: mirror.stale_for() == 0)
        proxy.freeze_open_replies()
        cluster.create(manifest("Namespace", "new"))
        await until(lambda: mirror.stale_for() > 0)
        await until(lambda: mirror.state.get(Namespace, "new"), 60)


async def test_a_forbidden_kind_is_unseen_if_optional_and_an_unserved_one_is_empty(cluster, monkeypatch, caplog):
    monkeypatch.setitem(KINDS, "Deployment", altered(KINDS["Deployment"], api_version="example.com/v1"))
    async with ApiClient(load_connection(cluster.kubeconfig_with(rule("list watch", "pods nodes")))) as api:
        mirror = ClusterMirror(api, optional=[Service, Deployment])
        async with running(mirror.run()):
            await asyncio.wait_for(mirror.synced.wait(), 30)
        assert (mirror.state.unseen, caplog.text.count("going on without")) == ({"Service"}, 1)
        with pytest.raises(TrimtabError, match=r"cannot list services: .*403"):
            await ClusterMirror(api, [Service]).run()


async def test_an_assumed_pod_outlives_older_events_until_it_is_forgotten(cluster, api):
    cluster.create(node("n1"), pod("web"))
    mirror, seen = ClusterMirror(api), []
    async with running(mirror.run()):
        await mirror.synced.wait()
        mirror.listen(lambda old, new: seen.append((old.node_name, new.node_name)))
        mirror.assume(mirror.served(Pod, "default/web").on("n1"))
        cluster.patch("Pod", "web", labelled("1"))
        await until(lambda: seen == [("", "")])
        (assumed,) = mirror.state.pods_on(mirror.state.nodes.row_of["n1"])
        mirror.forget(assumed)
        assert (assumed.labels, mirror.state.occupants) == ({"round": "1"}, {})
        assert mirror.state.pods["default/web"] is mirror.served(Pod, "default/web")


async def test_another_assumed_object_stands_until_its_write_is_served(cluster, api):
    cluster.create(manifest("Namespace", "team"))
    mirror = ClusterMirror(api, [Namespace])
    async with running(mirror.run()):
        await mirror.synced.wait()
        assumed = replace(mirror.served(Namespace, "team"))
        mirror.assume(assumed)
        cluster.patch("Namespace", "team", labelled("other"))
        await until(lambda: mirror.served(Namespace, "team").labels.get("round") == "other")
        mirror.written(assumed, cluster.patch("Namespace", "team", labelled("ours"))["metadata"]["resourceVersion"])
        assert mirror.state.get(Namespace, "team") is assumed
        await until(lambda: mirror.state.get(Namespace, "team").labels.get("round") == "ours")


async def test_a_node_is_closed_for_as_long_as_a_pod_on_it_can_not_be_read(cluster, api, monkeypatch):
    monkeypatch.setitem(KINDS, "Pod", unable_to_read("Pod", '"name":"odd"'))
    cluster.create(node("n1"), node("n2"), pod("odd", on="n1"))
    mirror = ClusterMirror(api)
    async with running(mirror.run()):
        await mirror.synced.wait()
        assert [each.name for each in mirror.state.nodes if each.unschedulable] == ["n1"]
        cluster.delete("Pod", "odd")
        await until(lambda: not mirror.state.nodes.unschedulable.any())
