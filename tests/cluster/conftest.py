import contextlib
from functools import partial

import pytest

from tests.support.clock import FakeClock
from tests.support.cluster import Cluster
from tests.support.control_plane import ControlPlane
from tests.support.descheduling import open_loop
from tests.support.engine import HELD
from tests.support.faults import FaultyProxy
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient


@pytest.fixture(scope="session")
def control_plane(binaries, tmp_path_factory):
    with ControlPlane(binaries, tmp_path_factory.mktemp("control-plane")) as plane:
        yield plane


@pytest.fixture
def cluster(control_plane, tmp_path):
    """An empty cluster on the shared control plane. Whatever the test starts is stopped after it."""
    control_plane.wipe()
    with Cluster(control_plane, tmp_path) as empty:
        yield empty


@pytest.fixture
def private_cluster(binaries, tmp_path_factory):
    """A function that starts a cluster of the test's own, with extra flags for kube-apiserver."""
    with contextlib.ExitStack() as stack:

        def start(*apiserver_flags):
            folder = tmp_path_factory.mktemp("private-cluster")
            plane = stack.enter_context(ControlPlane(binaries, folder, *apiserver_flags))
            return stack.enter_context(Cluster(plane, folder))

        yield start


@pytest.fixture
async def api(cluster):
    """An administrator's client with no rate limit, whose clock can be put forward."""
    async with ApiClient(load_connection(cluster.kubeconfig), qps=-1, clock=FakeClock()) as client:
        yield client


@pytest.fixture
async def proxy(cluster):
    async with FaultyProxy(cluster) as faulty:
        yield faulty


@pytest.fixture
async def proxied_api(proxy):
    """Like `api`, through `proxy`."""
    async with ApiClient(load_connection(proxy.kubeconfig), qps=-1, clock=FakeClock()) as client:
        yield client


@pytest.fixture
async def start_loop(proxied_api):
    """Gives a descheduling loop and its cache. By default its moves are held, and so wait for no binding."""
    async with contextlib.AsyncExitStack() as stack:
        yield partial(open_loop, stack, proxied_api, mode=HELD)
