"""Events, written behind the work that they describe."""

import asyncio
import contextlib
import logging
import socket
from collections import OrderedDict
from dataclasses import dataclass
from typing import NamedTuple, Self

from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient, Json, Lane, Retry
from trimtab.kube.errors import ApiError
from trimtab.objects.kinds import kind_of
from trimtab.objects.meta import KubeObject, micro_time

log = logging.getLogger(__name__)

MOST_WAITING = 200_000
SERIES_SECONDS = 30.0
"""How often the counts of repeated events are written."""
LONGEST_YIELD_SECONDS = 60.0
REMEMBERED_SECONDS = 3600.0
"""An event that comes back later begins a new series. By default the API server has dropped the old one by then."""

_WRITERS = 8
_MOST_REMEMBERED = 10_000
_QUIET_SECONDS = 0.2
_THROTTLE_SECONDS = 0.4  # for each writer, so 20 events a second in all
_BURST = 50
"""After more calls of `yield_to_work` within one such wait, a writer waits again: its event would slow the work."""
_CLOSING_SECONDS = 2.0
_WARNING_SECONDS = 60.0
_NOTE_BYTES, _NAME_LENGTH, _FIELD_LENGTH = 1024, 253, 128


class Reference(NamedTuple):
    """Not the object itself, which a waiting event would keep alive."""

    apiVersion: str
    kind: str
    namespace: str
    name: str
    uid: str


class _Event(NamedTuple):
    regarding: Reference
    related: Reference | None
    warning: bool
    reason: str
    action: str
    note: str


@dataclass(slots=True)
class _Series:
    first_ns: int
    last_ns: int
    once: bool
    count: int = 1
    created: bool = False


class EventRecorder:
    """Use as `async with`. It needs only the verbs create and update on events.k8s.io events."""

    def __init__(self, api: ApiClient, component: str) -> None:
        self.dropped = 0
        self._api, self._clock, self._component = api, api.clock, component
        self._instance = f"{component}-{socket.gethostname()}"[:_FIELD_LENGTH]
        self._waiting: OrderedDict[_Event, _Series] = OrderedDict()
        self._taken: OrderedDict[_Event, _Series] = OrderedDict()  # the latest that writers took up
        self._repeated: dict[_Event, _Series] = {}  # of those, the ones that have happened again since
        self._work, self._idle = asyncio.Event(), asyncio.Event()
        self._idle.set()
        self._writing = self._flushing = self._last_ns = self._yields = 0
        self._yield_until = self._warn_at = 0.0

    async def __aenter__(self) -> Self:
        loops = [self._write_series_counts(), *(self._write_waiting() for _ in range(_WRITERS))]
        self._tasks = [asyncio.create_task(loop) for loop in loops]
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            await self.flush(_CLOSING_SECONDS)
        finally:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)

    def record(
        self,
        regarding: KubeObject | Reference,
        reason: str,
        action: str,
        note: str,
        *,
        warning: bool = False,
        related: KubeObject | None = None,
        once: bool = False,
    ) -> None:
        """Never waits. When the queue is full, the event is dropped and counted.

        What can happen to an object only `once` is not remembered, which leaves room for the events that repeat.
        """
        if self._api.dry_run:
            return
        other = _reference(related) if related else None
        event = _Event(_reference(regarding), other, warning, reason, action, _cut(note))
        self._last_ns = now = max(int(self._clock.now() * 1e9), self._last_ns + 1)  # names are made from it
        if series := self._waiting.get(event) or self._repeated.get(event) or self._taken.get(event):
            series.count += 1
            series.last_ns = now
            if event not in self._waiting and len(self._repeated) < MOST_WAITING:
                self._repeated[event] = series
        else:
            self._enqueue(event, _Series(now, now, once))

    def yield_to_work(self) -> None:
        """Call at each binding or eviction. Events are throttled until the calls stop, or one has waited a minute."""
        self._yield_until = self._clock.monotonic() + _QUIET_SECONDS
        self._yields += 1

    async def flush(self, timeout: float) -> bool:
        """Write all that is held back, at full speed. Whether that was done in time."""
        self._enqueue_repeats()
        self._flushing += 1
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout):
                    await self._idle.wait()
        finally:
            self._flushing -= 1
        return self._idle.is_set()

    def _enqueue(self, event: _Event, series: _Series) -> None:
        if len(self._waiting) >= MOST_WAITING:
            self._drop("too many are waiting")
            return
        self._waiting[event] = series
        self._idle.clear()
        self._work.set()

    def _enqueue_repeats(self) -> None:
        while self._repeated:
            self._enqueue(*self._repeated.popitem())

    async def _write_series_counts(self) -> None:
        while True:
            await self._clock.sleep(SERIES_SECONDS)
            self._enqueue_repeats()
            self._forget_ended_series()

    def _forget_ended_series(self) -> None:
        ended_before = (self._clock.now() - REMEMBERED_SECONDS) * 1e9
        while self._taken and next(iter(self._taken.values())).last_ns < ended_before:
            self._taken.popitem(last=False)

    def _remember(self, event: _Event, series: _Series) -> None:
        self._taken[event] = series
        self._taken.move_to_end(event)
        if len(self._taken) > _MOST_REMEMBERED:
            self._taken.popitem(last=False)

    async def _write_waiting(self) -> None:
        while True:
            await self._work.wait()
            if self._yielding():
                before = self._yields
                await self._clock.sleep(_THROTTLE_SECONDS)
                if self._yields - before > _BURST and self._yielding():
                    continue
            if self._waiting:
                await self._write_oldest()
            if not self._waiting:
                self._work.clear()
                if not self._writing:
                    self._idle.set()

    def _yielding(self) -> bool:
        if self._flushing or not self._waiting or self._clock.monotonic() >= self._yield_until:
            return False
        oldest = next(iter(self._waiting.values()))
        return self._clock.now() - oldest.last_ns / 1e9 < LONGEST_YIELD_SECONDS

    async def _write_oldest(self) -> None:
        event, series = self._waiting.popitem(last=False)
        if not series.once:
            self._remember(event, series)
        self._writing += 1
        try:
            await self._write(event, series)
        except TrimtabError as error:
            self._drop(str(error))
            await asyncio.sleep(0)  # a failure that needs no I/O must not hold the event loop
        finally:
            self._writing -= 1

    async def _write(self, event: _Event, series: _Series) -> None:
        """The name is fixed, so a write can be repeated. An update also brings back an event that has expired."""
        body = self._manifest(event, series)
        path = f"/apis/events.k8s.io/v1/namespaces/{body['metadata']['namespace']}/events"
        if not series.created:
            try:
                await self._api.request("POST", path, body, lane=Lane.EVENTS, retry=Retry.ALWAYS)
                series.created = True
                return
            except ApiError as error:
                if error.status != 409:
                    raise
        await self._api.request("PUT", f"{path}/{body['metadata']['name']}", body, lane=Lane.EVENTS, retry=Retry.ALWAYS)

    def _manifest(self, event: _Event, series: _Series) -> Json:
        suffix = f".{series.first_ns:x}"
        name = event.regarding.name[: _NAME_LENGTH - len(suffix)].rstrip(".-") + suffix
        body: Json = {
            "metadata": {"name": name, "namespace": event.regarding.namespace or "default"},
            "eventTime": micro_time(series.first_ns / 1e9),
            "reportingController": self._component,
            "reportingInstance": self._instance,
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason[:_FIELD_LENGTH],
            "action": event.action[:_FIELD_LENGTH],
            "note": event.note,
            "regarding": event.regarding._asdict(),
            "related": event.related and event.related._asdict(),
        }
        if series.count > 1:
            body["series"] = {"count": series.count, "lastObservedTime": micro_time(series.last_ns / 1e9)}
        return body

    def _drop(self, cause: str) -> None:
        self.dropped += 1
        if (now := self._clock.monotonic()) >= self._warn_at:
            self._warn_at = now + _WARNING_SECONDS
            log.warning("dropped an event (%d so far): %s", self.dropped, cause)


def _reference(obj: KubeObject | Reference) -> Reference:
    if isinstance(obj, Reference):
        return obj
    kind = kind_of(obj)
    return Reference(kind.api_version, kind.wire_name, obj.namespace, obj.name, obj.uid)


def _cut(note: str) -> str:
    encoded = note.encode(errors="replace")
    return note if len(encoded) <= _NOTE_BYTES else encoded[: _NOTE_BYTES - 4].decode(errors="ignore") + " ..."
