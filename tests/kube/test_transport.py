"""What proxies and load balancers do to HTTP, and the API server never does."""

import asyncio
import gc
import gzip
import random
import weakref
from contextlib import asynccontextmanager, suppress

import pytest
import uvloop
from yarl import URL

from trimtab.errors import TrimtabError
from trimtab.kube.auth.connection import Connection
from trimtab.kube.auth.credentials import CredentialCache
from trimtab.kube.errors import ApiError, UnreachableError
from trimtab.kube.http import pool
from trimtab.kube.transport import JSON, Request, Transport

GET = Request("GET", "/version", None, JSON, 5)
CLOSE = object()


def answer(body=b"{}", *headers, status=b"200 OK"):
    return b"\r\n".join([b"HTTP/1.1 " + status, b"content-length: %d" % len(body), *headers, b"", body])


def chunked(*parts):
    return b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n" + b"".join(
        b"%x\r\n%b\r\n" % (len(part), part) for part in parts
    )


class Scripted:
    """Gives each request the next list of writes."""

    def __init__(self, scripts):
        self.scripts, self.heads, self.connections, self.closed = list(scripts), [], 0, asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        try:
            while True:
                self.heads.append((await reader.readuntil(b"\r\n\r\n")).decode())
                for step in self.scripts.pop(0):
                    if step is CLOSE:
                        return
                    writer.write(step)
                    await writer.drain()
                    await asyncio.sleep(0.001)
        except (asyncio.IncompleteReadError, ConnectionError):
            self.closed.set()
        finally:
            writer.close()


@asynccontextmanager
async def talking_to(*scripts, server="{url}", as_proxy=False):
    scripted = Scripted(scripts)
    async with await asyncio.start_server(scripted.serve, "127.0.0.1", 0) as listener:
        url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        proxy = URL(url).with_user("me").with_password("pw") if as_proxy else None
        connection = Connection(server.format(url=url), proxy=proxy)
        transport = Transport(connection, CredentialCache(connection.credentials))
        yield transport, scripted
        transport.close()


@pytest.mark.parametrize("seed", range(5))
async def test_answers_are_whole_however_they_are_cut_and_share_a_connection(seed):
    def cut(data):
        places = sorted(rng.sample(range(1, len(data)), 8))
        return [data[start:end] for start, end in zip([0, *places], [*places, None], strict=True)]

    rng, body = random.Random(seed), b'{"kind": "Status"}'
    forms = [
        answer(body),
        chunked(body[:5], body[5:], b""),
        answer(gzip.compress(body), b"Content-Encoding: gzip"),
        b"HTTP/1.1 100 Continue\r\n\r\n" + answer(body),
    ]
    async with talking_to(*map(cut, forms)) as (transport, server):
        assert [await transport.exchange(GET) for _ in forms] == [body] * len(forms)
    assert server.connections == 1


@pytest.mark.parametrize(
    "first",
    [
        [answer(b"1", b"Connection: close")],
        [b"HTTP/1.0 200 OK\r\n\r\n", b"1", CLOSE],
        [answer(b"1"), CLOSE],
        [answer(b"1") + answer(b"late", status=b"408 Request Timeout")],
        [answer(b"1"), answer(b"late", status=b"408 Request Timeout")],
    ],
)
async def test_a_connection_that_the_server_is_done_with_is_not_used_again(first):
    async with talking_to(first, [answer(b"2")]) as (transport, server):
        assert await transport.exchange(GET) == b"1"
        await asyncio.sleep(0.05)
        assert await transport.exchange(GET) == b"2"
    assert server.connections == 2


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ([CLOSE], "the connection was closed"),
        ([answer(b"12345")[:-2], CLOSE], "the connection was closed"),
        ([chunked(b"123"), CLOSE], "the connection was closed"),
        ([b"SSH-2.0-OpenSSH_9.6\r\n"], "its answer is not valid HTTP"),
        ([answer(gzip.compress(b"{}")[:-9], b"Content-Encoding: gzip")], "its answer is not valid HTTP"),
        ([answer(b"12345")[:-2]], "timed out"),
    ],
)
async def test_a_broken_answer_is_an_error_whose_request_may_have_landed(script, cause):
    async with talking_to(script, [answer()]) as (transport, server):
        with pytest.raises(UnreachableError, match=cause) as caught:
            await transport.exchange(GET._replace(seconds=0.5))
        assert caught.value.sent
        assert await transport.exchange(GET) == b"{}"
    assert len(server.heads) == 2


async def test_a_connection_that_has_failed_is_freed_without_the_garbage_collector():
    async with talking_to([answer()], [chunked(b"1"), CLOSE]) as (transport, _):
        await transport.exchange(GET)
        connection = weakref.ref(transport._pool._idle[0])
        gc.disable()
        try:
            with suppress(UnreachableError):
                await transport.exchange(GET)
            await asyncio.sleep(0.01)
            assert connection() is None
        finally:
            gc.enable()


async def test_the_answer_to_a_cancelled_request_does_not_reach_the_next():
    async with talking_to([b""] * 50 + [answer(b"first")], [answer(b"second")]) as (transport, server):
        first = asyncio.create_task(transport.exchange(GET))
        while not server.heads:
            await asyncio.sleep(0)
        first.cancel()
        await asyncio.wait([first])
        assert await transport.exchange(GET) == b"second"


async def test_a_stream_that_is_left_unread_does_not_reach_the_next_request():
    async with talking_to([answer(b"first")], [answer(b"second")]) as (transport, _):
        async with transport.stream(GET, 1):
            pass
        assert await transport.exchange(GET) == b"second"


async def test_a_stream_that_a_proxy_has_compressed_comes_in_small_parts():
    sent = b"0123456789" * 100_000
    async with (
        talking_to([answer(gzip.compress(sent), b"Content-Encoding: gzip")]) as (transport, _),
        transport.stream(GET, 1) as body,
    ):
        parts = [part async for part in body]
    assert (b"".join(parts) == sent, max(map(len, parts))) == (True, 65536)


async def test_a_stream_gives_what_came_before_it_broke():
    async with talking_to([chunked(b"one", b"two"), CLOSE]) as (transport, _):
        parts = []
        with pytest.raises(UnreachableError):
            async with transport.stream(GET, 1000) as body:
                async for part in body:
                    parts.append(part)
    assert parts == [b"onetwo"]


@pytest.mark.parametrize("run", [asyncio.run, uvloop.run])
def test_a_slow_reader_holds_up_the_server_and_loses_nothing(run):
    async def read():
        async with talking_to([answer(sent)], [answer(sent)]) as (transport, server):
            async with transport.stream(GET._replace(seconds=60), 1) as body:
                parts = [await asyncio.sleep(0.02, part) async for part in body]
            return parts, await transport.exchange(GET), server.connections

    sent = random.Random(0).randbytes(10 << 20)
    parts, whole, connections = run(read())
    assert (b"".join(parts) == sent, whole == sent, connections) == (True, True, 1)
    assert max(map(len, parts)) < 2 << 20


async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.01)
    async with talking_to([answer()]) as (transport, server):
        await transport.exchange(GET)
        assert await asyncio.wait_for(server.closed.wait(), 5)


async def test_a_request_outlasts_the_idle_time_of_its_connection(monkeypatch):
    monkeypatch.setattr(pool, "_IDLE_SECONDS", 0.02)
    async with talking_to([answer(b"1")], [b""] * 100 + [answer(b"2")]) as (transport, _):
        assert [await transport.exchange(GET), await transport.exchange(GET)] == [b"1", b"2"]


async def test_a_guard_is_asked_once_the_connection_is_made():
    def guard():
        if asked:
            raise TrimtabError("no longer allowed")
        asked.append(True)

    asked = []
    async with talking_to([answer()]) as (transport, server):
        with pytest.raises(TrimtabError, match="no longer allowed"):
            await transport.exchange(GET, [guard])
        await asyncio.wait_for(server.closed.wait(), 5)
    assert server.heads == []


async def test_a_refusal_in_plain_text_has_its_words_and_delay():
    refusal = answer(b"slow down", b"retry-after: 3", status=b"429 Too Many Requests")
    async with talking_to([refusal]) as (transport, _):
        with pytest.raises(ApiError, match="GET /version with 429: slow down") as caught:
            await transport.exchange(GET)
    assert caught.value.retry_after == 3


async def test_a_target_stays_on_its_line_behind_the_servers_prefix():
    async with talking_to([answer()], server="{url}/k8s/c-1") as (transport, server):
        await transport.exchange(GET._replace(target="/a b\r\nX: é%2F?q=1"))
    assert server.heads[0].startswith("GET /k8s/c-1/a%20b%0D%0AX:%20%C3%A9%2F?q=1 HTTP/1.1\r\n")


async def test_a_proxy_is_given_the_whole_url_of_a_plain_http_server():
    async with talking_to([answer()], server="http://api.test:8080", as_proxy=True) as (transport, proxy):
        await transport.exchange(GET)
    lines = proxy.heads[0].splitlines()
    assert lines[0] == "GET http://api.test:8080/version HTTP/1.1"
    assert {"Host: api.test:8080", "Proxy-Authorization: Basic bWU6cHc="} < set(lines)


async def test_a_proxy_that_refuses_a_tunnel_has_been_sent_no_request():
    refusal = answer(b"who are you?", status=b"407 Proxy Authentication Required")
    async with talking_to([refusal], server="https://[::1]", as_proxy=True) as (transport, proxy):
        with pytest.raises(UnreachableError, match="the proxy answered 407") as caught:
            await transport.exchange(GET)
    assert not caught.value.sent
    assert proxy.heads[0].startswith("CONNECT [::1]:443 HTTP/1.1\r\n")
