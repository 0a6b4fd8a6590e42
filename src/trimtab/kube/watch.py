"""List-and-watch: an up-to-date copy of all objects of one kind."""

import asyncio
import logging
import math
import random
from collections.abc import AsyncGenerator, AsyncIterable, Callable, Iterable
from contextlib import aclosing
from typing import Generic, NoReturn, TypeVar

import msgspec

from trimtab.backoff import ExponentialBackoff
from trimtab.kube.client import ApiClient, path_of
from trimtab.kube.errors import ApiError, RequestError, printable
from trimtab.kube.listing import (
    EXPIRED,
    BrokenStreamError,
    Lister,
    TimeSlice,
    Unreadable,
    decoded,
    metadata_of,
    report_unreadable,
)
from trimtab.objects.kinds import Kind
from trimtab.objects.meta import KubeObject

log = logging.getLogger(__name__)

T = TypeVar("T", bound=KubeObject)

WATCH_SECONDS = (30, 45)
"""The server ends each watch after a time in this range. One that outlives it is dead, however open it looks."""
SHORT_WATCH_SECONDS = (3, 4)
"""For the kinds whose watch must not be dead for long unnoticed. The next watch uses the same connection."""
OVERDUE_SECONDS = 5.0
FORBIDDEN_SECONDS = 10.0
"""A server that has just started forbids everything until it has read the roles."""

SETTLE_SECONDS = 1.0
"""By then a watch has caught up or been refused, and one that is due to end has ended."""


class _Event(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Informer(Generic[T]):
    """Calls `on_change` with each new or changed object, and `on_delete` with the last version that it passed on.

    An object that is re-created under its name is deleted first. When a version can't be decoded, the one before it
    stays in force, and the object is in `unreadable` until it is deleted or can be read again.

    `on_first_list` takes the place of `on_change` for those parts of a first list that were decoded as a whole.
    """

    def __init__(
        self,
        api: ApiClient,
        kind: Kind[T],
        on_change: Callable[[T], object],
        on_delete: Callable[[T], object],
        *,
        field_selector: str = "",
        on_unreadable: Callable[[Unreadable], object] | None = None,
        on_first_list: Callable[[list[T]], object] | None = None,
        short_watches: bool = False,
        optional: bool = False,
    ) -> None:
        self.kind = kind
        self.objects: dict[str, T] = {}
        self.unreadable: dict[str, Unreadable] = {}
        self.synced = asyncio.Event()
        """Set once the first list has been passed on in full."""
        self._api, self._clock = api, api.clock
        self._on_change, self._on_delete, self._on_unreadable = on_change, on_delete, on_unreadable
        self._on_first_list, self._declared, self._optional = on_first_list, kind, optional
        self._forbidden_since = math.inf
        self._selectors: dict[str, str | int] = {"fieldSelector": field_selector} if field_selector else {}
        self._version = ""
        self._has_listed = False
        self._watch_seconds = SHORT_WATCH_SECONDS if short_watches else WATCH_SECONDS
        self._restart: asyncio.Timeout | None = None
        self.current_at = -math.inf
        """When the server last showed the view to be current, on the monotonic clock."""
        self._healthy = (math.inf, math.inf)  # from when until when the open watch shows the view to be current
        self._slice = TimeSlice()

    def stale_for(self) -> float:
        """Seconds since the view was last known to be current: 0 under a healthy watch, infinite before the list."""
        now = self._clock.monotonic()
        start, end = self._healthy
        return 0.0 if start <= now <= end else now - self.current_at

    def restart_watch(self) -> None:
        """Replaces the open watch, which may be dead."""
        if self._restart and not self._restart.expired():
            self._healthy = (math.inf, math.inf)
            self._restart.reschedule(0)

    async def run(self) -> NoReturn:
        """Raises RequestError if the first list fails. After that it retries until it is cancelled, or until an
        `optional` kind is no longer served or allowed: it then raises that ApiError."""
        self.kind = await self._api.as_served(self._declared)
        backoff = ExponentialBackoff(0.2, 10.0)
        while True:
            started = self._clock.monotonic()
            try:
                if not self._version:
                    await self._list()
                await self._watch_until_restarted()
            except RequestError as error:
                await self._recover_from(error)
            if self._clock.monotonic() - started > self._watch_seconds[0] / 2 and self.stale_for() < OVERDUE_SECONDS:
                backoff.reset()
            else:
                await self._clock.sleep(backoff.next_delay())

    def clear(self) -> None:
        """Once `run` has raised: deletes every object, and makes the next run start afresh."""
        self.synced.clear()
        self._version, self._forbidden_since = "", math.inf
        for key in [*self.objects, *self.unreadable]:
            self._remove(key)

    async def _recover_from(self, error: RequestError) -> None:
        now = self._clock.monotonic()
        self._forbidden_since = min(self._forbidden_since, now) if error.status == 403 else math.inf
        gone = error.status == 404 and self.synced.is_set() and not await self._discover_again()
        if self._optional and (gone or now - self._forbidden_since > FORBIDDEN_SECONDS):
            raise error
        if isinstance(error, ApiError) and _needs_relist(error):
            log.info("listing %s again: %s", self.kind.plural, error.message)
            self._version = ""
        elif self.synced.is_set():
            log.warning("the watch on %s is down: %s", self.kind.plural, error)
        else:
            raise error

    async def _discover_again(self) -> bool:
        """Turns to another version of the kind if it must. False if the server says that it has none."""
        try:
            kind = await self._api.as_served(self._declared)
            if not await self._api.serves(kind):
                return False
        except RequestError:
            return True
        if kind.api_version != self.kind.api_version:
            log.info("%s are now served as %s", kind.plural, kind.api_version)
        self.kind, self._version = kind, ""
        return True

    async def _list(self) -> None:
        """A relist must not go back in time, so only a first list may come from the server's cache."""
        started, listed_before, self._has_listed = self._clock.monotonic(), self._has_listed, True
        lister = Lister(self._api, self.kind, self._selectors)
        try:
            await self._take(lister.objects(cached=not listed_before))
        except BrokenStreamError as error:
            log.info("listing %s again, in pages: %s", self.kind.plural, printable(str(error)))
            await self._take(lister.objects(cached=False))
        self._version, self.current_at = lister.version, started
        self.synced.set()

    async def _take(self, batches: AsyncGenerator[Iterable[T | Unreadable]]) -> None:
        vanished = self.objects.keys() | self.unreadable.keys()
        take_whole = None if vanished else self._on_first_list
        async with aclosing(batches):
            async for batch in batches:
                if take_whole and isinstance(batch, list):
                    self.objects.update({obj.key: obj for obj in batch})
                    take_whole(batch)
                    await self._slice.next()
                    continue
                for obj in batch:
                    vanished.discard(self._apply(obj).key)
                    if self._slice.used_up():
                        await self._slice.next()
        for key in vanished:
            self._remove(key)
            if self._slice.used_up():
                await self._slice.next()

    async def _watch_until_restarted(self) -> None:
        try:
            async with asyncio.timeout(None) as self._restart:
                await self._watch()
        except TimeoutError:
            log.debug("replacing the watch on %s", self.kind.plural)
        finally:
            self._restart = None

    async def _watch(self) -> None:
        seconds = random.randint(*self._watch_seconds)
        query = self._selectors | {"watch": 1, "allowWatchBookmarks": 1, "timeoutSeconds": seconds}
        query["resourceVersion"] = self._version
        asked_at = self._clock.monotonic()
        try:
            async with self._api.stream(path_of(self.kind), query, seconds + OVERDUE_SECONDS) as body:
                self._forbidden_since = math.inf
                self._healthy = (self._clock.monotonic() + SETTLE_SECONDS, asked_at + seconds + SETTLE_SECONDS)
                async with aclosing(lines_of(body)) as lines:
                    async for line in lines:
                        self._handle(self._api.decode(line, _Event))
                        self._note_current()
                        if self._slice.used_up():
                            await self._slice.next()
            self._note_current()
        finally:
            self._healthy = (math.inf, math.inf)

    def _note_current(self) -> None:
        """A new watch begins with old events. Those read late, as after a pause, have been waiting in a buffer."""
        if self._healthy[0] <= (now := self._clock.monotonic()) <= self._healthy[1]:
            self.current_at = now

    def _handle(self, event: _Event) -> None:
        if event.type == "ERROR":
            raise ApiError(f"the watch on {path_of(self.kind)}", None, bytes(event.object))
        if event.type in ("ADDED", "MODIFIED"):
            self._version = self._apply(decoded(self._api, self.kind, event.object)).resource_version
            return
        metadata = metadata_of(self._api, event.object)
        if event.type == "DELETED":
            self._remove(metadata.key)
        self._version = metadata.resource_version

    def _apply(self, obj: T | Unreadable) -> T | Unreadable:
        key = obj.key
        known = self.objects.get(key)
        if known is not None and known.uid != obj.uid:
            self._remove(key)
            known = None
        if isinstance(obj, Unreadable):
            self._note_unreadable(obj)
        elif known is None or known.resource_version != obj.resource_version:
            self.unreadable.pop(key, None)
            self.objects[key] = obj
            self._on_change(obj)
        return obj

    def _note_unreadable(self, obj: Unreadable) -> None:
        earlier = self.unreadable.get(obj.key)
        self.unreadable[obj.key] = obj
        if earlier is None or earlier.uid != obj.uid:
            report_unreadable(self.kind, obj)
        if self._on_unreadable and obj != earlier:
            self._on_unreadable(obj)

    def _remove(self, key: str) -> None:
        self.unreadable.pop(key, None)
        if (known := self.objects.pop(key, None)) is not None:
            self._on_delete(known)


def _needs_relist(error: ApiError) -> bool:
    """The version is too old or, after etcd was restored from a backup, too new."""
    return error.status == EXPIRED or any(cause.reason == "ResourceVersionTooLarge" for cause in error.causes)


async def lines_of(chunks: AsyncIterable[bytes]) -> AsyncGenerator[bytes]:
    """Lines of any length. An unfinished last line is dropped: the next watch sends that event again."""
    unfinished: list[bytes] = []
    async for chunk in chunks:
        *ends, rest = chunk.split(b"\n")
        for end in ends:
            if line := b"".join([*unfinished, end]):
                yield line
            unfinished.clear()
        unfinished.append(rest)
