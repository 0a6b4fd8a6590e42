import asyncio
import contextlib
import shutil
import socket
import ssl
import time

import pytest

from tests.support.certificates import Authority
from tests.support.clock import FakeClock
from tests.support.processes import free_port
from tests.support.scraping import Endpoint
from trimtab.controllers.monitoring import server
from trimtab.controllers.monitoring.access import MOST_CACHED, ExpiringCache
from trimtab.controllers.monitoring.certificate import ServerTls
from trimtab.controllers.monitoring.monitor import Monitor
from trimtab.controllers.monitoring.server import serving
from trimtab.controllers.options import ServingOptions
from trimtab.errors import InputError, TrimtabError
from trimtab.kube.auth.connection import Connection
from trimtab.kube.auth.kubeconfig import load_connection


@contextlib.asynccontextmanager
async def served(reviewer: Connection | None = None, **flags):
    """The monitor, and a function that asks its server from another thread."""
    endpoint = Endpoint()
    options = ServingOptions(**{"secure_port": endpoint.port, "bind_address": "127.0.0.1", **flags})
    monitor = Monitor(options)
    async with serving(options, monitor.health, monitor.registry, reviewer):
        yield monitor, lambda *args, **more: asyncio.to_thread(endpoint.get, *args, **more)


def authority_in(folder):
    folder.mkdir()
    return Authority(folder)


async def test_it_is_live_from_the_start_and_ready_once_synced():
    async with served() as (monitor, get):
        assert await get("/livez") == await get("/healthz") == (200, "ok")
        assert await get("/readyz") == (
            500,
            "[+]ping ok\n[+]event-loop ok\n[-]informer-sync failed\nreadyz check failed\n",
        )
        assert await get("/readyz?exclude=informer-sync") == (200, "ok")

        monitor.follow_view(lambda: True, lambda: 7.0)

        assert await get("/readyz?verbose") == (
            200,
            "[+]ping ok\n[+]event-loop ok\n[+]informer-sync ok\nreadyz check passed\n",
        )
        assert "\ntrimtab_view_stale_seconds 7.0\n" in (await get("/metrics"))[1]
        assert (await get("/debug/pprof"))[0] == 404
        assert (await get("/livez", method="POST"))[0] == 405


async def test_a_busy_main_loop_is_live_and_a_stuck_one_is_not(monkeypatch):
    monkeypatch.setattr(server, "STUCK_SECONDS", 1.0)
    endpoint = Endpoint()
    options = ServingOptions(secure_port=endpoint.port, bind_address="127.0.0.1")
    monitor = Monitor(options)
    async with serving(options, monitor.health, monitor.registry, None):
        assert endpoint.get("/livez") == (200, "ok")  # which blocks the main loop
        time.sleep(1.6)
        assert endpoint.get("/livez") == (500, "[+]ping ok\n[-]event-loop failed\nlivez check failed\n")
        await asyncio.sleep(0.01)
        assert endpoint.get("/livez") == (200, "ok")


async def test_metrics_can_be_turned_off_one_by_one_or_all():
    async with served(disabled_metrics=("a_total",)) as (monitor, get):
        monitor.registry.counter("a_total", "A.")
        monitor.registry.histogram("b", "B.", [0.5, 1, 10]).observe(1)
        lines = (await get("/metrics"))[1].splitlines()
    assert [line for line in lines if line.startswith(("a_", "b_"))] == [
        *('b_bucket{le="0.5"} 0.0', 'b_bucket{le="1"} 1.0', 'b_bucket{le="10"} 1.0', 'b_bucket{le="+Inf"} 1.0'),
        *("b_count 1.0", "b_sum 1.0"),
    ]
    async with served(disable_metrics=True) as (_, get):
        assert [(await get(path))[0] for path in ("/metrics", "/healthz")] == [404, 200]


async def test_a_rotated_certificate_is_served_once_its_key_is_there_too(tmp_path, caplog):
    old, new = authority_in(tmp_path / "old"), authority_in(tmp_path / "new")
    (certificate, key), (next_certificate, next_key) = old.issue("server"), new.issue("server")
    async with served(tls_cert_file=str(certificate), tls_private_key_file=str(key)) as (_, get):
        shutil.copy(next_certificate, certificate)
        assert await get("/livez", trusting=old.path) == await get("/livez", trusting=old.path) == (200, "ok")
        assert caplog.text.count("still serving the earlier certificate") == 1

        shutil.copy(next_key, key)

        assert await get("/livez", trusting=new.path) == (200, "ok")
        with pytest.raises(ssl.SSLCertVerificationError):
            await get("/livez", trusting=old.path)


async def test_a_self_signed_certificate_in_the_given_folder_outlasts_a_restart(tmp_path):
    async with served(cert_dir=str(tmp_path / "certs")):
        first = shutil.copy(tmp_path / "certs/trimtab.crt", tmp_path)
    async with served(cert_dir=str(tmp_path / "certs")) as (_, get):
        assert await get("/livez", trusting=first) == (200, "ok")
    assert (tmp_path / "certs/trimtab.key").stat().st_mode & 0o777 == 0o600


async def test_without_the_api_server_metrics_stay_closed_and_probes_still_pass(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "none"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    caplog.set_level("DEBUG")
    async with served(load_connection(None, master=f"http://127.0.0.1:{free_port()}")) as (_, get):
        assert (await get("/metrics", "s3cret"))[0] == 500
        assert await get("/livez", "s3cret") == (200, "ok")
        assert (await get("/metrics", "s3cret\x01"))[0] == 400
    assert "cannot review access to /metrics" in caplog.text
    assert "s3cret" not in caplog.text


def test_cipher_suites_go_by_the_names_that_go_uses():
    names = ("TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256", "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256")
    context = ServerTls(ServingOptions(secure_port=0, tls_cipher_suites=names)).context

    chosen = [suite["name"] for suite in context.get_ciphers() if suite["protocol"] == "TLSv1.2"]

    assert chosen == ["ECDHE-RSA-AES128-GCM-SHA256", "ECDHE-ECDSA-CHACHA20-POLY1305"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"bind_address": "here"}, "is not an IP address"),
        ({"tls_cert_file": __file__}, "go together"),
        ({"tls_cert_file": __file__, "tls_private_key_file": __file__}, "not a matching"),
        ({"client_ca_file": __file__}, "holds no PEM certificate"),
        ({"client_ca_file": f"{__file__}.missing"}, "No such file"),
        ({"cert_dir": f"{__file__}/certs"}, "cannot keep a certificate"),
        ({"tls_cipher_suites": ("TLS_A_WITH_B",)}, "names no suite"),
    ],
)
async def test_bad_flags_are_named(flags, words):
    with pytest.raises(InputError, match=words):
        await served(**flags).__aenter__()


async def test_a_port_that_is_taken_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(TrimtabError, match="already in use"):
        await served(secure_port=taken.getsockname()[1]).__aenter__()


def test_remembered_reviews_are_bounded_and_expire():
    cache = ExpiringCache(clock := FakeClock())
    for number in range(MOST_CACHED + 1):
        cache.put(number, "yes", 60)
    assert (cache.get(0), cache.get(1)) == (None, "yes")

    clock.advance(60)

    assert cache.get(1) is None


async def test_a_timer_that_the_event_loop_runs_late_is_counted():
    def counted(bound):
        [lag] = (each for each in monitor.registry.collect() if each.name == "trimtab_event_loop_lag_seconds")
        return next(each.value for each in lag.samples if each.labels.get("le") == bound)

    monitor = Monitor(ServingOptions(secure_port=0))
    measuring = asyncio.create_task(monitor.measure_lag())
    await asyncio.sleep(0)
    time.sleep(0.15)
    while not counted("+Inf"):
        await asyncio.sleep(0)
    measuring.cancel()
    assert counted("0.1") < counted("+Inf")
