"""One connection, which carries one request at a time. llhttp parses the answers."""

import asyncio
import math
from collections.abc import AsyncGenerator
from copy import copy
from typing import Any, cast

import httptools

from trimtab.kube.network import NotHttpError

_MOST_BUFFERED = 1 << 20


class HttpConnection(asyncio.Protocol):
    """Every failure is an OSError. The methods that begin with `on_` are the parser's callbacks."""

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.status = 0
        self._loop = asyncio.get_running_loop()
        self._headers: dict[bytes, bytes] = {}
        self._parts: list[bytes] = []
        self.on_header, self.on_body = self._headers.__setitem__, self._parts.append
        self._parser: Any = httptools.HttpResponseParser(self)
        self._complete, self._keep_alive, self._buffered = True, False, 0
        self._error: OSError | None = None
        self._waiter: asyncio.Future[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._expires_at = self._timer_at = math.inf

    @property
    def is_reusable(self) -> bool:
        is_read = self._complete and not self._buffered
        return is_read and self._keep_alive and not (self._error or self.transport.is_closing())

    def send(self, request: bytes, seconds: float) -> None:
        """The whole answer must come within `seconds`."""
        self.status, self._complete = 0, False
        self.expire_in(seconds)
        self.transport.write(request)

    def expire_in(self, seconds: float) -> None:
        """Most calls only put the time off, which needs no new timer."""
        self._expires_at = self._loop.time() + seconds
        if self._expires_at < self._timer_at:
            self._set_timer()

    def _set_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = self._loop.call_at(self._expires_at, self._timer_ended), self._expires_at

    def _timer_ended(self) -> None:
        if self._expires_at > self._timer_at:
            self._set_timer()
        else:
            self.close(TimeoutError)

    def close(self, error: type[OSError] = ConnectionError) -> None:
        self._error = self._error or error()
        self.transport.abort()
        self._wake()

    def header(self, name: str) -> str:
        wanted = name.lower().encode()
        return next((value.decode("latin-1") for key, value in self._headers.items() if key.lower() == wanted), "")

    async def read_head(self) -> None:
        while not self.status:
            await self._more()

    async def read_body(self) -> bytes:
        while not self._complete:
            await self._more()
        return self._take()

    async def stream_body(self, least: int) -> AsyncGenerator[bytes]:
        """In parts of about `least` bytes or more, but for the last."""
        while not self._complete:
            if self._parts and (self._buffered >= least or self._error):
                yield self._take()
            else:
                await self._more()
        yield self._take()

    def _take(self) -> bytes:
        body = b"".join(self._parts)
        self._parts.clear()
        self._resume()
        return body

    def _resume(self) -> None:
        if self._buffered >= _MOST_BUFFERED and not self._error:
            self.transport.resume_reading()
        self._buffered = 0

    def _more(self) -> asyncio.Future[None]:
        if self._error:
            raise copy(self._error)  # or its traceback would make a cycle, which the frozen heap never frees
        if self._buffered >= _MOST_BUFFERED:
            self._resume()
        self._waiter = self._loop.create_future()
        return self._waiter

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast("asyncio.Transport", transport)

    def data_received(self, data: bytes) -> None:
        before, self._buffered = self._buffered, self._buffered + len(data)
        if before < _MOST_BUFFERED <= self._buffered:
            self.transport.pause_reading()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(NotHttpError)
        self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        ends_by_closing = self.status and not (self.header("Content-Length") or self.header("Transfer-Encoding"))
        self._complete = self._complete or bool(ends_by_closing and not (error or self._error))
        self._error = self._error or (copy(error) if isinstance(error, OSError) else ConnectionError())
        self._parser = None  # it refers back to this
        if self._timer:
            self._timer.cancel()
        self._wake()

    def on_message_begin(self) -> None:
        if self._complete:  # as when a load balancer sends 408 before it closes an idle connection
            raise NotHttpError
        self._headers.clear()

    def on_headers_complete(self) -> None:
        if (status := self._parser.get_status_code()) >= 200:  # a lower one is followed by the answer
            self.status, self._keep_alive = status, self._parser.should_keep_alive()

    def on_message_complete(self) -> None:
        self._complete = self.status != 0
