"""However many objects have come and gone, a running scheduler holds no more than it did after the first few."""

import gc
from itertools import product

import pytest

from tests.support import devices, storage
from tests.support.fed_loop import running
from tests.support.gangs import gang
from tests.support.manifests import HOST, apart_from, budget, decode, node, on_nodes, pod, replica_set, spread, taint
from tests.support.reachable import reachable_from
from trimtab.objects import pod as pod_module
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.state import turnover

ROUNDS = 4


def workload(name, number):
    rules = {"affinity": apart_from(name), "topologySpreadConstraints": [spread(name, HOST)]}
    tolerations = [{"key": name, "operator": "Exists"}]
    return [
        replica_set(name),
        budget(name, 1),
        pod(f"{name}-plain", f"{number + 100}m", owner=name, tolerations=tolerations),
        pod(f"{name}-spread", f"{number + 200}m", owner=name, **rules),
    ]


def namespace(name, _):
    return [replica_set("web", namespace=name), pod(name, owner="web", namespace=name, affinity=apart_from("web"))]


def new_node(name, _):
    own = {f"example.com/{name}": "1"}
    tolerations = [{"key": name, "operator": "Exists"}]
    return [
        node(name, labels=own, extra=own, taints=[taint(name)]),
        pod(name, extra=own, affinity=on_nodes(*own, "1"), tolerations=tolerations),
    ]


def pod_that_fits_nowhere(name, _):
    return [pod(name, extra={f"example.com/{name}": 1}, priority=10)]


def volume(name, _):
    return [
        storage.storage_class(name, name),
        storage.csi_driver(name),
        storage.csi_node("a", {name: 4}),
        storage.capacity(name, name, "10Gi"),
        storage.claim(name, name),
        pod(name, volumes=storage.using(name)),
    ]


def device(name, _):
    return [
        devices.device_class(),
        devices.devices(name, devices.device(name), nodeName="a"),
        devices.claim(name),
        devices.user(name, name),
    ]


def whole_gang(name, _):
    return gang(name, 2, form="coscheduling")


def waiting_gang(name, _):
    return gang(name, 3, cpu=8)


async def come_and_go(cluster, manifests):
    cluster.api.clock.advance(60)
    for obj in reversed([await cluster.create(each) for each in manifests]):
        await cluster.delete(obj)
    cluster.api.clock.advance(60)
    await cluster.settle()


KINDS = [workload, namespace, new_node, pod_that_fits_nowhere, volume, whole_gang, waiting_gang]


# To allocate a device for real needs a server that answers.
@pytest.mark.parametrize(("objects", "dry_run"), [*product(KINDS, [False, True]), (device, True)])
async def test_nothing_is_kept_of_objects_that_have_gone(objects, dry_run, monkeypatch):
    monkeypatch.setattr(turnover, "FEWEST_DEPARTURES", 2 * len(objects("any", 0)))
    held = []
    async with running(node("a"), node("b"), pod("resident", on="a"), dry_run=dry_run) as cluster:
        cluster.api.clock.stop()  # or the queue would note each namespace whose decision happens to be slow
        for number in range(3 * ROUNDS):
            await come_and_go(cluster, objects(f"x{number}", number))
            if (number + 1) % ROUNDS == 0:
                cluster.api.reset_mock()
                cluster.loop._handle.events.reset_mock()
                gc.collect()
                held.append(reachable_from(cluster.loop, cluster.cache))
    assert held[2] - held[1] == {}


async def test_a_node_that_is_only_relabelled_leaves_no_keys_behind(monkeypatch):
    monkeypatch.setattr(turnover, "FEWEST_DEPARTURES", 5)
    async with running(node("a")) as cluster:
        for number in range(10):
            await cluster.create(node("a", labels={f"key{number}": ""}))
        assert cluster.cache.state.nodes.label_keys == set(cluster.cache.state.get(Node, "a").labels)


async def test_replicas_go_on_sharing_their_owners_while_those_of_past_workloads_are_forgotten(monkeypatch):
    monkeypatch.setattr(turnover, "FEWEST_DEPARTURES", 5)
    async with running(node("a"), pod("web-1", owner="web", on="a")) as cluster:
        for number in range(10):
            await come_and_go(cluster, [pod("job", owner=f"job{number}", on="a")])
        assert pod_module._shared_owners.cache_info().currsize == 1
        assert decode(pod("web-2", owner="web")).owners is cluster.cache.state.get(Pod, "default/web-1").owners


async def test_caches_outlast_departures_that_are_few_for_the_size_of_the_cluster(monkeypatch):
    monkeypatch.setattr(turnover, "FEWEST_DEPARTURES", 1)
    listed = [decode(pod(f"p{number}", "1m", on="a")) for number in range(100)]
    async with running(node("a"), listed=listed) as cluster:
        for each in listed[:5]:
            await cluster.delete(each)
        assert cluster.cache.state.prunings == 0
