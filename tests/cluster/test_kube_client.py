import asyncio
import base64
import dataclasses
import json
import math
import socket
import sys

import pytest
from aiohttp import web

from tests.support.certificates import SERVER_NAME, Authority
from tests.support.cluster import rule
from tests.support.faults import serving
from tests.support.manifests import decode, node, pod
from tests.support.waiting import until
from trimtab.errors import TrimtabError
from trimtab.kube.auth import connection, credentials
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import RETRIES, ApiClient, Lane, path_of
from trimtab.kube.errors import ApiError, RequestError, UnreachableError
from trimtab.kube.events import EventRecorder
from trimtab.kube.lease import Leadership
from trimtab.kube.pods import bind, delete_pod, evict, nominate
from trimtab.objects.kinds import KINDS

NODES, N1 = path_of(KINDS["Node"]), path_of(KINDS["Node"], name="n1")


async def identity(api):
    return (await api.create("/apis/authentication.k8s.io/v1/selfsubjectreviews", {}))["status"]["userInfo"]


def client_for(cluster, user, **settings):
    return ApiClient(load_connection(cluster.plane.write_kubeconfig(cluster.folder / "config", user, **settings)))


async def test_every_verb_reaches_the_server(cluster, api):
    made = await api.create(NODES, node("n1"))
    await api.put(N1, made | {"spec": {"unschedulable": True}})
    await api.patch(N1, {"metadata": {"labels": {"merge": "1"}}})
    await api.patch(N1, [{"op": "add", "path": "/metadata/labels/json", "value": "1"}], "json")
    await api.patch(f"{N1}/status", {"status": {"conditions": [{"type": "Hot", "status": "True"}]}}, "strategic")

    stored = await api.get(N1)
    assert stored["spec"]["unschedulable"]
    assert {"merge", "json"} < set(stored["metadata"]["labels"])
    assert {condition["type"] for condition in stored["status"]["conditions"]} == {"Ready", "Hot"}
    await api.delete(N1)
    assert cluster.list("Node") == []


async def test_a_refusal_has_status_reason_and_causes(api):
    with pytest.raises(ApiError, match="POST /api/v1/nodes with 422") as caught:
        await api.create(NODES, node("Not A Name"))
    assert (caught.value.status, caught.value.reason) == (422, "Invalid")
    assert "metadata.name" in [cause.field for cause in caught.value.causes]
    assert not caught.value.may_have_landed


async def test_version_and_served_kinds_are_discovered(api):
    version = await api.server_version()
    assert (version.major, version.minor) == (1, 34)
    assert await api.serves(KINDS["ReplicaSet"])
    assert not await api.serves(dataclasses.replace(KINDS["Pod"], plural="podgroups"))
    assert not await api.serves(dataclasses.replace(KINDS["Pod"], api_version="example.com/v1"))


async def test_can_i_tells_subresources_apart_even_in_a_dry_run(cluster):
    async with ApiClient(
        load_connection(cluster.kubeconfig_with(rule("create", "pods/eviction"))), dry_run=True
    ) as api:
        assert await api.can_i("create", "pods/eviction")
        assert not await api.can_i("create", "pods")


async def test_a_dry_run_sends_no_write(cluster, proxy):
    target = decode(cluster.create(pod("p")))
    async with ApiClient(load_connection(proxy.kubeconfig), dry_run=True) as api:
        async with Leadership(api, "default", "lease") as lead, EventRecorder(api, "trimtab") as events:
            lead.check()
            events.record(target, "Scheduled", "Binding", "note")
            await bind(api, target, "n1")
            await nominate(api, target, "n1")
            await evict(api, target)
            await delete_pod(api, target)
            await api.patch(N1, [], "json")
        await api.get(NODES)
    assert proxy.requests == [("GET", NODES)]


@pytest.mark.parametrize(
    ("method", "status", "attempts", "may_have_landed"),
    [
        ("GET", 503, 1 + RETRIES, False),
        ("GET", 403, 1, False),
        ("POST", 429, 1 + RETRIES, False),
        ("POST", 500, 1, True),
    ],
)
async def test_retries_suit_the_verb_and_the_status(proxy, proxied_api, method, status, attempts, may_have_landed):
    proxied_api.clock.skip_sleeps()
    proxy.refuse(method, NODES, status, times=math.inf)
    with pytest.raises(ApiError) as caught:
        await proxied_api.request(method, NODES)
    assert (len(proxy.requests), caught.value.may_have_landed) == (attempts, may_have_landed)


async def test_retry_after_sets_the_delay(proxy, proxied_api):
    slept = proxied_api.clock.skip_sleeps()
    proxy.refuse("POST", NODES, 429, headers={"Retry-After": "7"})
    assert (await proxied_api.create(NODES, node("n1")))["metadata"]["uid"]
    assert slept == [7]


async def test_a_server_that_times_out_is_not_asked_again_and_again(proxy, proxied_api, monkeypatch):
    monkeypatch.setattr("trimtab.kube.client.TIMEOUT_SECONDS", 0.3)
    monkeypatch.setattr("trimtab.kube.client.RETRY_SECONDS", 0.2)
    proxy.hang("GET", NODES)
    with pytest.raises(UnreachableError, match="timed out"):
        await proxied_api.get(NODES)


async def test_a_write_whose_reply_is_lost_is_repeated_only_with_a_precondition(cluster, proxy, proxied_api):
    async def fate_of(method, write):
        proxy.requests.clear()
        proxy.drop_reply(method, NODES)
        with pytest.raises(RequestError) as caught:
            await write
        assert caught.value.may_have_landed
        return len(proxy.requests), caught.value.status

    assert await fate_of("POST", proxied_api.create(NODES, node("n1"))) == (1, 0)
    assert await fate_of("PUT", proxied_api.put(N1, node("n1", zone="a"))) == (1, 0)
    read = cluster.get("Node", "n1")
    assert await fate_of("PUT", proxied_api.put(N1, read | {"spec": {"unschedulable": True}})) == (2, 409)
    assert await fate_of("DELETE", proxied_api.delete(N1)) == (1, 0)
    uid = cluster.create(node("n1"))["metadata"]["uid"]
    assert await fate_of("DELETE", proxied_api.delete(N1, {"preconditions": {"uid": uid}})) == (2, 404)


async def test_a_write_guard_is_asked_again_before_a_retry(cluster, proxy, proxied_api):
    def guard():
        if proxy.requests:
            raise TrimtabError("no longer allowed")

    proxied_api.write_guards.append(guard)
    proxy.refuse("POST", NODES, 429)
    with pytest.raises(TrimtabError, match="no longer allowed"):
        await proxied_api.create(NODES, node("n1"))
    assert (await proxied_api.get(NODES))["items"] == []


async def test_an_exhausted_rate_limit_holds_up_only_its_own_lane(proxy):
    async with ApiClient(load_connection(proxy.kubeconfig), qps=0.001, burst=1) as api:
        await api.get(NODES)
        held = asyncio.create_task(api.get(NODES))
        for lane in (Lane.PRIORITY, Lane.PRIORITY, Lane.EVENTS):
            await api.request("GET", "/version", lane=lane)
        held.cancel()
    assert proxy.count("GET", NODES) == 1


async def test_an_unreachable_server_is_named_with_the_cause(cluster):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = f"https://127.0.0.1:{not_listening.getsockname()[1]}"
        async with ApiClient(load_connection(cluster.kubeconfig, master=url)) as api:
            with pytest.raises(UnreachableError) as caught:
                await api.create(NODES, node("n1"))
    assert str(caught.value) == f"cannot reach the Kubernetes API server at {url}: connection refused"
    assert not caught.value.may_have_landed


async def test_tls_is_verified_unless_turned_off(cluster, monkeypatch):
    monkeypatch.setattr("trimtab.kube.client.RETRIES", 0)
    user = {"token": cluster.plane.token}
    stranger = str(Authority(cluster.folder).path)
    for settings in ({"certificate-authority": ""}, {"certificate-authority": stranger}, {"tls-server-name": "x.test"}):
        async with client_for(cluster, user, **settings) as api:
            with pytest.raises(UnreachableError, match="certificate is not trusted"):
                await api.get(NODES)
    for settings in (
        {"certificate-authority": "", "insecure-skip-tls-verify": True},
        {"tls-server-name": SERVER_NAME},
        {"tls-server-name": f"{SERVER_NAME}."},
    ):
        async with client_for(cluster, user, **settings) as api:
            assert (await identity(api))["username"] == "admin"


async def test_a_client_certificate_works_as_data(cluster):
    certificate, key = (base64.b64encode(path.read_bytes()).decode() for path in cluster.plane.authority.issue("dev"))
    async with client_for(cluster, {"client-certificate-data": certificate, "client-key-data": key}) as api:
        assert (await identity(api))["username"] == "dev"


async def test_rotated_certificate_files_are_picked_up(cluster, monkeypatch):
    def install(name):
        for source, target in zip(cluster.plane.authority.issue(name), ("tls.crt", "tls.key"), strict=True):
            (cluster.folder / target).write_bytes(source.read_bytes())

    async def is_second():
        return (await identity(api))["username"] == "second"

    monkeypatch.setattr(credentials, "REREAD_SECONDS", 0)
    install("first")
    async with client_for(cluster, {"client-certificate": "tls.crt", "client-key": "tls.key"}) as api:
        assert (await identity(api))["username"] == "first"
        install("second")
        await until(is_second)


async def test_an_exec_plugin_may_give_a_certificate(cluster):
    certificate, key = (path.read_text() for path in cluster.plane.authority.issue("plugin"))
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "status": {"clientCertificateData": certificate, "clientKeyData": key}})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({answer!r})"]}
    async with client_for(cluster, {"exec": plugin}) as api:
        assert (await identity(api))["username"] == "plugin"


async def test_in_a_pod_a_refused_token_is_read_again(cluster, monkeypatch):
    (cluster.folder / "token").write_text("expired")
    (cluster.folder / "namespace").write_text("kube-system")
    (cluster.folder / "ca.crt").write_bytes(cluster.plane.authority.path.read_bytes())
    monkeypatch.setattr(connection, "SERVICE_ACCOUNT", cluster.folder)
    monkeypatch.setenv("KUBECONFIG", str(cluster.folder / "none"))
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(cluster.plane.port))
    async with ApiClient(load_connection()) as api:
        with pytest.raises(ApiError, match="401"):
            await identity(api)
        (cluster.folder / "token").write_text(cluster.plane.token + "\n")
        await asyncio.sleep(1)  # refusals are heeded at most this often
        assert (await identity(api))["username"] == "admin"
        assert api.connection.namespace == "kube-system"


async def test_impersonation_sends_user_uid_groups_and_extras(cluster):
    extra = {"example.com/scope": ["a", "b"]}
    user = {"token": cluster.plane.token, "as": "dev", "as-uid": "7", "as-groups": ["g1", "g2"], "as-user-extra": extra}
    async with client_for(cluster, user) as api:
        groups = ["g1", "g2", "system:authenticated"]
        assert await identity(api) == {"username": "dev", "uid": "7", "groups": groups, "extra": extra}


@pytest.mark.parametrize(
    ("disabled", "query", "encoding"),
    [(False, {"limit": 500}, "gzip"), (False, {"resourceVersion": 1}, "identity"), (True, {"limit": 500}, "identity")],
)
async def test_only_pages_are_compressed_and_only_if_the_kubeconfig_allows(cluster, disabled, query, encoding):
    async def echo(request):
        return web.json_response({"asked": request.headers.getall("Accept-Encoding")})

    async with serving(echo) as url, client_for(cluster, {}, server=url, **{"disable-compression": disabled}) as api:
        assert await api.get(NODES, query) == {"asked": [encoding]}


@pytest.mark.parametrize("scheme", ["http", "https"])
async def test_proxy_url_tunnels_with_its_password(cluster, scheme):
    heads = []

    async def copy(reader, writer):
        while data := await reader.read(65536):
            writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", cluster.plane.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer), return_exceptions=True)

    tls = cluster.plane.authority.server_context() if scheme == "https" else None
    async with await asyncio.start_server(tunnel, "127.0.0.1", 0, ssl=tls) as server:
        settings = {"proxy-url": f"{scheme}://me:pw@127.0.0.1:{server.sockets[0].getsockname()[1]}"}
        async with client_for(cluster, {"token": cluster.plane.token}, **settings) as api:
            assert (await identity(api))["username"] == "admin"
    assert heads[0].startswith(f"CONNECT 127.0.0.1:{cluster.plane.port} ")
    assert base64.b64encode(b"me:pw").decode() in heads[0]
    assert cluster.plane.token not in heads[0]
