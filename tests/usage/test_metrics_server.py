"""metrics-server needs kubelets, so a small server stands in for it."""

import contextlib
from datetime import UTC, datetime, timedelta

import msgspec
import pytest
from aiohttp import web

from tests.usage.support import GIB, NODES, node, read_with, serving
from trimtab.kube.auth.connection import Connection
from trimtab.kube.client import ApiClient
from trimtab.objects.usage import Metric
from trimtab.usage import UsageReader

CPU = Metric(name="cpu", source="KubernetesMetrics")
MEMORY = Metric(name="memory", source="KubernetesMetrics", resource="memory")


def stamp(age):
    return (datetime.now(UTC) - timedelta(seconds=age)).strftime("%Y-%m-%dT%H:%M:%SZ")


def node_item(name, cpu, memory="1Gi", age=0):
    return {"metadata": {"name": name}, "timestamp": stamp(age), "usage": {"cpu": cpu, "memory": memory}}


def pod_item(name, *cpus, age=0):
    containers = [{"name": "app", "usage": {"cpu": cpu, "memory": "1048576Ki"}} for cpu in cpus]
    return {"metadata": {"name": name, "namespace": "shop"}, "timestamp": stamp(age), "containers": containers}


def paged(lists):
    async def handle(request):
        items = lists[request.path.removeprefix("/apis/metrics.k8s.io/v1beta1/")]
        if isinstance(items, int):
            return web.Response(status=items)
        start = int(request.query.get("continue", 0))
        metadata = {"continue": str(start + 2)} if items[start + 2 :] else {}
        return web.json_response({"metadata": metadata, "items": items[start : start + 2]})

    return handle


@contextlib.asynccontextmanager
async def reader_of(lists):
    async with serving(paged(lists)) as url, ApiClient(Connection(url)) as api, UsageReader(None, api) as reader:
        yield reader


async def test_usage_is_a_share_of_allocatable_and_pods_sum_their_containers():
    nodes = [node_item("n1", "4500000000n", "8Gi"), node_item("n2", "9900m"), node_item("n3", "0")]
    async with reader_of({"nodes": nodes, "pods": [pod_item("web", "250000u", "1")]}) as reader:
        usage = await reader.read([CPU, MEMORY], [node(name, allocatable_cpu="9") for name in ("n1", "n2", "n3")])
    assert (usage[CPU].nodes, usage[CPU].pods) == ({"n1": 0.5, "n2": 1, "n3": 0}, {"shop/web": 1.25})
    assert (usage[MEMORY].nodes["n1"], usage[MEMORY].pods) == (0.8, {"shop/web": 2 * GIB})


async def test_stale_missing_and_broken_samples_are_left_out():
    nodes = [node_item("n1", "1", age=600), node_item("n2", "lots")]
    pods = [pod_item("old", "1", age=600), pod_item("empty"), pod_item("half", "1", "-1"), pod_item("good", "1")]
    async with reader_of({"nodes": nodes, "pods": pods}) as reader:
        reading = await read_with(reader, CPU)
    assert (reading.nodes, reading.pods) == ({}, {"shop/good": 1})
    assert "stale" in reading.left_out["n1"]
    assert reading.left_out["n2"] == reading.left_out["n3"] == "metrics-server has no cpu sample for it"


@pytest.mark.parametrize(
    ("lists", "words", "unreachable"),
    [
        ({"nodes": [node_item("n1", "1")], "pods": 403}, "grant `list` on pods", True),
        ({"nodes": [], "pods": []}, "no node", False),
        ({"nodes": [{"usage": 1}], "pods": []}, "malformed", False),
    ],
)
async def test_a_failed_list_is_the_readings_error(lists, words, unreachable):
    async with reader_of(lists) as reader:
        reading = await read_with(reader, CPU)
    assert words in reading.error
    assert (reading.nodes, reading.unreachable) == ({}, unreachable)


async def test_a_spike_is_not_load_until_the_window_is_covered_and_is_then_averaged():
    smooth = Metric(name="cpu", source="KubernetesMetrics", window=60)
    lists, readings = {}, []
    async with reader_of(lists) as reader:
        for age, cores in [(75, "9"), (50, "1"), (25, "1"), (0, "7")]:
            lists.update(nodes=[node_item("n1", cores, age=age)], pods=[pod_item("web", cores, age=age)])
            readings.append(await read_with(reader, smooth, NODES[:1]))
    assert all("do not yet cover the 60s smoothing window" in early.left_out["n1"] for early in readings[:3])
    assert (readings[3].nodes, readings[3].pods) == ({"n1": 0.3}, {"shop/web": 3})


async def test_every_pod_of_a_long_answer_is_read():
    lists = {"nodes": [node_item("n1", "1")], "pods": [pod_item(f"p{n}", f"{n}m") for n in range(6000)]}

    async def unpaged(request):
        return web.Response(body=msgspec.json.encode({"metadata": {}, "items": lists[request.path.split("/")[-1]]}))

    async with serving(unpaged) as url, ApiClient(Connection(url)) as api, UsageReader(None, api) as reader:
        reading = await read_with(reader, CPU)
    assert reading.pods == {f"shop/p{n}": n / 1000 for n in range(6000)}
