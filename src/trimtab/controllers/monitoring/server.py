"""HTTPS on `--secure-port`."""

import asyncio
import ipaddress
import logging
import os
import socket
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from http import HTTPStatus

from aiohttp import web

from trimtab.controllers.monitoring.access import DelegatedAccess
from trimtab.controllers.monitoring.health import Health
from trimtab.controllers.monitoring.registry import CONTENT_TYPE, Registry
from trimtab.controllers.options import ServingOptions
from trimtab.errors import InputError, TrimtabError
from trimtab.kube.auth.connection import Connection
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient
from trimtab.kube.errors import RequestError
from trimtab.kube.side_loop import SideLoop, run_on

log = logging.getLogger(__name__)

STUCK_SECONDS = 30.0
"""/livez fails once the main loop has stood still for so long."""

_REVIEW_SECONDS = 10.0
_CLOSING_SECONDS = 0.5
_SCRAPE_HEADER = "X-Prometheus-Scrape-Timeout-Seconds"


@asynccontextmanager
async def serving(
    options: ServingOptions, health: Health, registry: Registry, reviewer: Connection | None
) -> AsyncIterator["Server"]:
    """`reviewer` decides who may read what, unless the options name another server. With None, all is open."""
    async with SideLoop("health") as side:
        server = Server(options, health, registry, side)
        health.live["event-loop"] = lambda: side.main_stuck_for() < STUCK_SECONDS
        if options.secure_port:
            await side.run(server.open(side.stack, reviewer))
        yield server


class Server:
    """It runs on a side loop, so that probes tell a busy process from a stuck one."""

    def __init__(self, options: ServingOptions, health: Health, registry: Registry, side: SideLoop) -> None:
        self._options, self._health, self._registry, self._side = options, health, registry, side
        self._access: DelegatedAccess | None = None
        self._last_warning = ""

    async def open(self, stack: AsyncExitStack, reviewer: Connection | None) -> None:
        from trimtab.controllers.monitoring.certificate import ServerTls  # slow to import

        options = self._options
        self._tls = ServerTls(options)
        if reviewer:
            # Clients of their own, so that callers can't use up the rate limit that bindings need.
            files = (options.authentication_kubeconfig, options.authorization_kubeconfig)
            clients = (ApiClient(load_connection(file) if file else reviewer) for file in files)
            authentication, authorization = [await stack.enter_async_context(client) for client in clients]
            self._access = DelegatedAccess(authentication, authorization, options)
        # aiohttp would log the text of a malformed request, which may hold a token.
        silent = logging.Logger("requests", logging.CRITICAL)
        handler = web.Server(self._answer, logger=silent, access_log=None, handler_cancellation=True)
        runner = web.ServerRunner(handler, shutdown_timeout=_CLOSING_SECONDS)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        await web.SockSite(runner, _listen(options), ssl_context=self._tls.context).start()

    async def trust_cluster_certificates(self) -> None:
        """Call it once the API server answers."""
        if self._access and (authority := await self._side.run(self._access.cluster_authority())):
            self._tls.trust(authority)

    async def _answer(self, request: web.BaseRequest) -> web.Response:
        path = request.path
        if path not in Health.PATHS and (path != "/metrics" or self._options.disable_metrics):
            return _plain(HTTPStatus.NOT_FOUND)
        if request.method not in ("GET", "HEAD"):
            return _plain(HTTPStatus.METHOD_NOT_ALLOWED)
        if (verdict := await self._authorize(request)) is not HTTPStatus.OK:
            return _plain(verdict)
        if path == "/metrics":
            return await run_on(self._side.main, self._metrics(request))
        query = request.query
        status, text = self._health.answer(path, query.getall("exclude", []), verbose="verbose" in query)
        return web.Response(status=status, text=text)

    async def _metrics(self, request: web.BaseRequest) -> web.Response:
        """On the main loop, whose state the samples read."""
        scraper = (request.remote or "") if _SCRAPE_HEADER in request.headers else None
        body = await asyncio.to_thread(self._registry.begin_exposition(scraper))
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _authorize(self, request: web.BaseRequest) -> HTTPStatus:
        if self._access is None:
            return HTTPStatus.OK
        header, certificate = request.headers.get("Authorization", ""), request.get_extra_info("peercert")
        try:
            async with asyncio.timeout(_REVIEW_SECONDS):
                return await self._access.authorize(request.path, header, certificate)
        except (RequestError, TimeoutError) as error:
            if (warning := str(error) or "the API server did not answer") != self._last_warning:
                log.warning("cannot review access to %s: %s", request.path, warning)
            self._last_warning = warning
            return HTTPStatus.INTERNAL_SERVER_ERROR


def _plain(status: HTTPStatus) -> web.Response:
    return web.Response(status=status, text=f"{status.phrase}\n")


def _listen(options: ServingOptions) -> socket.socket:
    try:
        address = ipaddress.ip_address(options.bind_address)
    except ValueError:
        raise InputError(f"--bind-address {options.bind_address!r} is not an IP address") from None
    # As in Go, 0.0.0.0 takes in IPv6 too: a pod may have no other address.
    both = address.is_unspecified and socket.has_dualstack_ipv6()
    try:
        return socket.create_server(
            ("::" if both else str(address), options.secure_port),
            family=socket.AF_INET6 if both or address.version == 6 else socket.AF_INET,
            dualstack_ipv6=both,
            reuse_port=options.permit_port_sharing,
        )
    except OSError as error:
        where, cause = f"{address} port {options.secure_port}", os.strerror(error.errno or 0)
        raise TrimtabError(f"cannot listen on {where}: {cause} (--secure-port=0 serves nothing)") from None
