"""What the tests of measured load share."""

import contextlib

import aiohttp
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from tests.support import manifests
from trimtab.config.metrics import PrometheusAccess, PrometheusServer
from trimtab.objects.usage import Metric
from trimtab.usage import UsageReader

GIB = 2**30


def node(name, *addresses, cpu="10", allocatable_cpu=None):
    made = manifests.node(name, cpu)
    made["status"]["addresses"] = [{"type": "InternalIP", "address": address} for address in addresses]
    made["status"]["allocatable"] = {**made["status"]["capacity"], "cpu": allocatable_cpu or cpu}
    return manifests.decode(made)


NODES = [node("n1", "10.0.0.1"), node("n2", "10.0.0.2"), node("n3", "10.0.0.3")]


def series(name, *values, suffix=""):
    """One line for each of n1, n2 and so on."""
    return "".join(f'{name}{{instance="n{number}"}} {value} {suffix}\n' for number, value in enumerate(values, 1))


def metric(query="load", **settings):
    return Metric(name="MetricResource", source="Prometheus", query=query, **settings)


async def read_with(reader, wanted=None, nodes=NODES):
    wanted = wanted or metric()
    return (await reader.read([wanted], nodes))[wanted]


async def read(url, query="load", *, nodes=NODES, access=None, **settings):
    async with UsageReader(PrometheusServer(url=url, access=access or PrometheusAccess()), None) as reader:
        return await read_with(reader, metric(query, **settings), nodes)


@contextlib.asynccontextmanager
async def serving(handler, ssl=None):
    """The URL of a loopback server."""
    server = RawTestServer(handler)
    await server.start_server(ssl=ssl)
    try:
        yield str(server.make_url("")).rstrip("/")
    finally:
        await server.close()


class Gateway:
    """A proxy before a real Prometheus, which demands the headers in `required` and can alter the answer."""

    def __init__(self, prometheus, required=None, prefix="", added=None):
        self.target, self.required, self.prefix, self.added = prometheus.url, required or {}, prefix, added or {}
        self.requests = []

    async def handle(self, request):
        self.requests.append(request)
        if any(request.headers.get(name) != value for name, value in self.required.items()):
            return web.Response(status=401, text=f"rejected {request.headers.get('Authorization')}")
        if request.path != f"{self.prefix}/api/v1/query":
            return web.Response(status=404)
        form = {**request.query, **await request.post()}
        async with aiohttp.request("POST", f"{self.target}/api/v1/query", data=form) as response:
            return web.json_response({**await response.json(), **self.added}, status=response.status)
