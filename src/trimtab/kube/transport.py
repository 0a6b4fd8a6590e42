"""One authenticated HTTP exchange with the API server. Retries and limits are the client's."""

import string
import zlib
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import NamedTuple
from urllib.parse import quote

from yarl import URL

from trimtab.kube.auth.connection import Connection
from trimtab.kube.auth.credentials import Credential, CredentialCache
from trimtab.kube.auth.tls import add_client_certificate, tls_context
from trimtab.kube.errors import ApiError, UnreachableError
from trimtab.kube.http.connection import HttpConnection
from trimtab.kube.http.pool import ConnectionPool, NotConnectedError, header_lines, proxy_headers
from trimtab.kube.network import describe_failure
from trimtab.kube.protobuf import PROTOBUF

JSON = "application/json"
_GZIP = 16 + zlib.MAX_WBITS
_LEAST_DECOMPRESSED = 1 << 16


class Request(NamedTuple):
    method: str
    target: str
    body: bytes | None
    content_type: str
    seconds: float
    """For the whole answer."""
    compressed: bool = False
    """Whether the answer may be."""


class Transport:
    """Every failure is a RequestError, but for what a guard raises."""

    def __init__(self, connection: Connection, credentials: CredentialCache) -> None:
        self._connection, self._credentials, self._server = connection, credentials, URL(connection.server)
        self._pool: ConnectionPool | None = None
        self._certificate: bytes | None = None
        headers = [("Host", self._server.host_port_subcomponent or ""), ("User-Agent", "trimtab"), *connection.headers]
        self._prefix = self._server.raw_path.rstrip("/")
        if connection.proxy and self._server.scheme == "http":  # no tunnel: the proxy reads each request
            self._prefix, headers = connection.server, headers + proxy_headers(connection.proxy)
        self._headers = header_lines(headers)

    def close(self) -> None:
        if self._pool:
            self._pool.close()

    async def exchange(self, request: Request, guards: Sequence[Callable[[], None]] = ()) -> bytes:
        """The body of a successful answer. Nothing comes between the `guards` and the sending."""
        try:
            pool, http = await self._open(request, guards)
            try:
                return await _whole_body(http)
            finally:
                pool.give_back(http)
        except (OSError, zlib.error) as error:
            raise self._unreachable(error) from None

    @asynccontextmanager
    async def stream(self, request: Request, least: int) -> AsyncIterator[AsyncIterator[bytes]]:
        try:
            pool, http = await self._open(request, ())
            try:
                body = http.stream_body(least)
                yield _decompressed(body, least) if _is_compressed(http) else body  # a proxy may do so unasked
            finally:
                pool.give_back(http)
        except (OSError, zlib.error) as error:
            raise self._unreachable(error) from None

    async def _open(
        self, request: Request, guards: Sequence[Callable[[], None]]
    ) -> tuple[ConnectionPool, HttpConnection]:
        """A connection on which a successful answer has begun."""
        first_try = True
        while True:
            credential = await self._credentials.current()
            pool = self._pool_for(credential.certificate_and_key)
            if (http := pool.take_idle()) is None:
                _ask(guards)
                http = await pool.connect()
            try:
                _ask(guards)  # a lease can run out while a connection is being made
                http.send(self._encode(request, credential), request.seconds)
                await http.read_head()
                if http.status < 300:
                    return pool, http
                raise await _refusal(request, http)
            except BaseException as error:
                pool.give_back(http)
                refused = isinstance(error, ApiError) and error.status == 401
                if not (refused and first_try and await self._credentials.replace(credential)):
                    raise
            first_try = False

    def _encode(self, request: Request, credential: Credential) -> bytes:
        method, target, body, content_type, _, compressed = request
        # An answer to a write is read as JSON whatever was sent.
        accepted = PROTOBUF if (method, content_type) == ("GET", PROTOBUF) else JSON
        head = (
            f"{method} {self._prefix}{quote(target, safe=string.punctuation)} HTTP/1.1\r\n{self._headers}"
            f"Accept: {accepted}\r\nAccept-Encoding: {'gzip' if compressed else 'identity'}\r\n"
            f"Content-Type: {content_type}\r\n"
        )
        if credential.authorization:
            head += f"Authorization: {credential.authorization}\r\n"
        if method != "GET":
            head += f"Content-Length: {len(body or b'')}\r\n"
        return f"{head}\r\n".encode() + (body or b"")

    def _pool_for(self, certificate: bytes | None) -> ConnectionPool:
        """The connections of a replaced certificate end their requests, and are not used again."""
        if self._pool is None or certificate != self._certificate:
            connection = self._connection
            tls = tls_context(connection.authority, verify=connection.verify)
            if certificate:
                add_client_certificate(tls, certificate)
            self.close()
            self._pool = ConnectionPool(self._server, connection.proxy, tls, connection.tls_server_name)
            self._certificate = certificate
        return self._pool

    def _unreachable(self, error: Exception) -> UnreachableError:
        sent = not isinstance(error, NotConnectedError)
        return UnreachableError(self._connection.server, describe_failure(error) if sent else str(error), sent=sent)


def _ask(guards: Sequence[Callable[[], None]]) -> None:
    for guard in guards:
        guard()


def _is_compressed(http: HttpConnection) -> bool:
    return http.header("Content-Encoding") == "gzip"


async def _whole_body(http: HttpConnection) -> bytes:
    body = await http.read_body()
    return body if body.startswith(b"{") or not _is_compressed(http) else zlib.decompress(body, _GZIP)


async def _decompressed(parts: AsyncIterator[bytes], least: int) -> AsyncIterator[bytes]:
    decompressor, size = zlib.decompressobj(_GZIP), max(least, _LEAST_DECOMPRESSED)
    async for part in parts:
        while plain := decompressor.decompress(part, size):
            yield plain
            part = decompressor.unconsumed_tail


async def _refusal(request: Request, http: HttpConnection) -> ApiError:
    delay, asked = http.header("Retry-After"), f"{request.method} {request.target.partition('?')[0]}"
    return ApiError(asked, http.status, await _whole_body(http), float(delay) if delay.isdecimal() else None)
