import os

import pytest
import uvloop

from tests.support.binaries import Unavailable, find_programs
from tests.support.prometheus import Prometheus


def pytest_asyncio_loop_factories():
    """The loop of the long-running commands. The others use asyncio's, and their tests run the command."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture(scope="session")
def binaries():
    """The folder of etcd, the Kubernetes programs, prometheus and helm."""
    try:
        return find_programs()
    except Unavailable as error:
        reason = f"NOT TESTED AGAINST REAL PROGRAMS: {error}. TRIMTAB_TEST_BIN may name a folder that has them."
    if os.environ.get("CI", "").lower() == "true":
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)


@pytest.fixture(scope="session")
def shared_prometheus(binaries, tmp_path_factory):
    """One server for all tests, because a new one takes five seconds to begin scraping."""
    with Prometheus(binaries, tmp_path_factory.mktemp("prometheus")) as server:
        yield server


@pytest.fixture
def prometheus(shared_prometheus):
    """A real Prometheus with no current series. Range queries still see those of earlier tests."""
    shared_prometheus.expose("")
    return shared_prometheus
