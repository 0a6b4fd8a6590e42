"""Servers on loopback for async tests: any handler, and a proxy that injects faults before the real API server."""

import asyncio
import contextlib
import json
from dataclasses import dataclass

import aiohttp
from aiohttp import web


@contextlib.asynccontextmanager
async def serving(handler, tls=None):
    """The URL at which `handler` answers every request."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.01)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


@dataclass
class Fault:
    method: str
    target: str
    times: float
    act: object


class FaultyProxy:
    """Use as `async with`. A fault hits the next `times` requests of that method whose URL contains `target`."""

    def __init__(self, cluster):
        self.requests = []
        """The method and URL of each request so far."""
        self.faults, self.dropped = [], 0
        self._cluster = cluster
        self._frozen = set()
        self._open = {}

    async def __aenter__(self):
        plane = self._cluster.plane
        self._stack = contextlib.AsyncExitStack()
        connector = aiohttp.TCPConnector(ssl=plane.authority.client_context(), limit=0)
        session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._session = await self._stack.enter_async_context(session)
        self.url = await self._stack.enter_async_context(serving(self._handle, plane.authority.server_context()))
        path = self._cluster.folder / "proxy.kubeconfig"
        self.kubeconfig = plane.write_kubeconfig(path, {"token": plane.token}, server=self.url)
        return self

    async def __aexit__(self, *_):
        await self._stack.aclose()

    def count(self, method, target):
        return sum(seen == method and target in url for seen, url in self.requests)

    def refuse(self, method, target, status, times=1, headers=None, **fields):
        """Answer with a Status that has `fields`, and forward nothing."""

        async def act(_):
            body = json.dumps({"kind": "Status", "code": status, "message": "injected", **fields})
            return web.Response(status=status, text=body, headers=headers)

        self.faults.append(Fault(method, target, times, act))

    def drop_reply(self, method, target, times=1, *, silently=False):
        """Forward the request, then close the connection in place of the answer, or `silently` leave it open."""

        async def act(request):
            async with await self._send(request) as reply:
                await reply.read()
            self.dropped += 1
            if silently:
                await asyncio.Future()
            request.transport.abort()
            return web.Response()

        self.faults.append(Fault(method, target, times, act))

    def rewrite(self, method, target, edit, times=1):
        """Forward the request with its Accept header. `edit(body, request)` is awaited for the answer to give."""

        async def act(request):
            async with await self._send(request, "Accept") as reply:
                return await edit(await reply.read(), request)

        self.faults.append(Fault(method, target, times, act))

    def hang(self, method, target, times=1):
        self.faults.append(Fault(method, target, times, lambda _: asyncio.Future()))

    def hold(self, method, target, times=1):
        """Forward the request only once the event that this returns is set."""

        async def act(request):
            await released.wait()
            return await self._forward(request, request.transport)

        released = asyncio.Event()
        self.faults.append(Fault(method, target, times, act))
        return released

    def freeze_open_replies(self):
        """Open watches stay open, and pass on nothing more, not even their end."""
        self._frozen |= {transport for transport, url in self._open.items() if "watch=" in url}

    def cut_open_replies(self, target=""):
        for transport, url in self._open.items():
            if target in url:
                transport.abort()

    async def _handle(self, request):
        self.requests.append((request.method, request.path_qs))
        for fault in self.faults:
            if fault.times > 0 and fault.method == request.method and fault.target in request.path_qs:
                fault.times -= 1
                return await fault.act(request)
        transport = request.transport
        self._open[transport] = request.path_qs
        try:
            return await self._forward(request, transport)
        except (aiohttp.ClientError, OSError):
            transport.abort()
            return web.Response()
        finally:
            self._open.pop(transport, None)

    async def _forward(self, request, transport):
        async with await self._send(request) as reply:
            answer = web.StreamResponse(status=reply.status, headers=_only(reply.headers, "Retry-After"))
            await answer.prepare(request)
            async for chunk in reply.content.iter_any():
                if transport not in self._frozen:
                    await answer.write(chunk)
        if transport in self._frozen:
            await asyncio.Future()
        return answer

    async def _send(self, request, *passed_on):
        url, headers = self._cluster.url + request.raw_path, _only(request.headers, "Authorization", *passed_on)
        return self._session.request(request.method, url, data=await request.read(), headers=headers)


def _only(headers, *extra):
    return {name: headers[name] for name in ("Content-Type", *extra) if name in headers}
