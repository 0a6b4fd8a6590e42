"""Opens connections to one server, through a proxy if there is one, and keeps them for the next request."""

import asyncio
import socket
import ssl
from collections import deque

from aiohappyeyeballs import start_connection
from yarl import URL

from trimtab.kube.http.connection import HttpConnection
from trimtab.kube.network import basic_authorization, describe_failure

CONNECT_SECONDS = 10.0
_IDLE_SECONDS = 15.0
"""Load balancers drop idle connections, and some don't say so."""
_NEXT_ADDRESS_SECONDS = 0.25


class NotConnectedError(OSError):
    """Nothing was sent. Its text is the cause in plain words."""


class ConnectionPool:
    """It has no size limit, so no request ever waits for another."""

    def __init__(self, server: URL, proxy: URL | None, tls: ssl.SSLContext, tls_server_name: str | None) -> None:
        self._server, self._proxy, self._tls = server, proxy, tls
        self._tls_server_name = _as_in_certificates(tls_server_name or server.raw_host)
        self._idle: deque[HttpConnection] = deque()
        self._closed = False

    def close(self) -> None:
        """A connection that is in use ends its request first."""
        self._closed = True
        while self._idle:
            self._idle.pop().close()

    def take_idle(self) -> HttpConnection | None:
        """The one that was used last, so that those which a burst has left over expire."""
        while self._idle:
            if (connection := self._idle.pop()).is_reusable:
                return connection
        return None

    def give_back(self, connection: HttpConnection) -> None:
        while self._idle and not self._idle[0].is_reusable:
            self._idle.popleft()
        if connection.is_reusable and not self._closed:
            connection.expire_in(_IDLE_SECONDS)
            self._idle.append(connection)
        else:
            connection.close()

    async def connect(self) -> HttpConnection:
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                if self._proxy:
                    return await self._by_proxy(self._proxy)
                return await self._dial(self._server, self._tls_server_name)
        except NotConnectedError:
            raise
        except (OSError, UnicodeError) as error:  # the latter for a host name with an empty or overlong label
            raise NotConnectedError(describe_failure(error)) from None

    async def _dial(self, url: URL, tls_name: str) -> HttpConnection:
        loop = asyncio.get_running_loop()
        addresses = await loop.getaddrinfo(url.raw_host, url.port, type=socket.SOCK_STREAM)
        sock = await start_connection(addresses, happy_eyeballs_delay=_NEXT_ADDRESS_SECONDS)
        tls, name = (self._tls, tls_name) if url.scheme == "https" else (None, None)
        return (await loop.create_connection(HttpConnection, sock=sock, ssl=tls, server_hostname=name))[1]

    async def _by_proxy(self, proxy: URL) -> HttpConnection:
        try:
            connection = await self._dial(proxy, _as_in_certificates(proxy.raw_host))
        except OSError as error:
            cause = describe_failure(error)
            raise NotConnectedError(f"no connection to the proxy {proxy.host}:{proxy.port} ({cause})") from None
        try:
            return await self._tunnel(connection, proxy) if self._server.scheme == "https" else connection
        except BaseException:
            connection.close()
            raise

    async def _tunnel(self, to_proxy: HttpConnection, proxy: URL) -> HttpConnection:
        target = f"{self._server.host_subcomponent}:{self._server.port}"
        head = f"CONNECT {target} HTTP/1.1\r\n{header_lines([('Host', target), *proxy_headers(proxy)])}\r\n"
        to_proxy.send(head.encode(), CONNECT_SECONDS)
        await to_proxy.read_head()
        if to_proxy.status != 200:
            raise NotConnectedError(f"the proxy answered {to_proxy.status}")
        connection = HttpConnection()
        secured = await asyncio.get_running_loop().start_tls(
            to_proxy.transport, connection, self._tls, server_hostname=self._tls_server_name
        )
        if secured is None:
            raise ConnectionError
        to_proxy.connection_lost(None)  # its transport has gone to the new one
        connection.connection_made(secured)
        return connection


def _as_in_certificates(host: str | None) -> str:
    return (host or "").rstrip(".")


def proxy_headers(proxy: URL) -> list[tuple[str, str]]:
    return [("Proxy-Authorization", basic_authorization(proxy.user, proxy.password or ""))] if proxy.user else []


def header_lines(headers: list[tuple[str, str]]) -> str:
    """No value may hold a line break. Those from users are checked where they are read."""
    return "".join(f"{name}: {value}\r\n" for name, value in headers)
