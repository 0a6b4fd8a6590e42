"""Lists: in pages, or streamed from the server's cache."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Iterable
from contextlib import aclosing
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

import msgspec

from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient, Lane, Query, path_of
from trimtab.kube.errors import ApiError, RequestError, printable
from trimtab.kube.long_list import ListSplitter
from trimtab.kube.protobuf import PROTOBUF, NotProtobufError
from trimtab.objects.kinds import KINDS, Kind
from trimtab.objects.meta import KubeObject

log = logging.getLogger(__name__)

T = TypeVar("T", bound=KubeObject)

EXPIRED = 410

_LONG_LIST = 2000
_LIST_SECONDS = 300.0
_CHUNK_BYTES = 1 << 18  # more would not stay in the processor's cache while it is parsed twice
_SLICE_SECONDS = 0.01


class _Metadata(msgspec.Struct, rename="camel"):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    continue_token: str = msgspec.field(default="", name="continue")
    remaining_item_count: int | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Object(msgspec.Struct):
    metadata: _Metadata


class _Page(msgspec.Struct):
    metadata: _Metadata
    items: list[msgspec.Raw] | None = None


class BrokenStreamError(Exception):
    """A list could not be streamed, and must be paged."""


@dataclass(frozen=True)
class Unreadable:
    """An object that the server holds but that can't be decoded."""

    key: str
    uid: str
    resource_version: str
    problem: str
    raw: bytes = field(repr=False)


async def list_all(
    api: ApiClient,
    kind: Kind[T],
    *,
    namespace: str | None = None,
    field_selector: str = "",
    on_unreadable: Callable[[Unreadable], None] | None = None,
) -> AsyncIterator[T]:
    """Each object once. If the list takes so long that its snapshot expires, the rest comes from a newer one."""
    query = {"fieldSelector": field_selector} if field_selector else {}
    time_slice = TimeSlice()
    async for page in _pages(api, path_of(kind, namespace), query, one_snapshot=False):
        for raw in page.items or ():
            obj = decoded(api, kind, raw)
            if isinstance(obj, Unreadable):
                report_unreadable(kind, obj)
                if on_unreadable:
                    on_unreadable(obj)
            else:
                yield obj
            if time_slice.used_up():
                await time_slice.next()


class Lister(Generic[T]):
    """One snapshot, in batches that are decoded as they are read."""

    def __init__(self, api: ApiClient, kind: Kind[T], query: Query) -> None:
        self._api, self._kind, self._path, self._query = api, kind, path_of(kind), query
        self.version = ""
        """From which to watch, once all has been read."""

    async def objects(self, *, cached: bool) -> AsyncGenerator[Iterable[T | Unreadable]]:
        """With `cached`, a long list comes from the server's watch cache, as client-go's first list does.

        Paging through etcd takes several times as long. The cache may trail etcd by a moment, which the watch then
        makes up, but it must be as new as the first page's items. A batch that is a list holds nothing unreadable.

        A stream can't be resumed or retried as a page can. If it fails in any way, BrokenStreamError tells the caller
        to start again without `cached`.
        """
        async with aclosing(_pages(self._api, self._path, self._query, one_snapshot=True)) as pages:
            first = await anext(pages)
            if not (cached and _is_long(first)):
                yield self._read(first)
                async for page in pages:
                    yield self._read(page)
                return
        versions = (metadata_of(self._api, raw).resource_version for raw in first.items or ())
        newest = max((int(version) for version in versions if version.isdecimal()), default=0)
        stream = self._stream_pods if self._kind is KINDS["Pod"] else self._stream_json
        try:
            async with aclosing(stream({**self._query, "resourceVersion": newest})) as batches:
                async for batch in batches:
                    yield batch
        except ApiError as error:  # its cause may be in protobuf
            raise BrokenStreamError(f"the server answered {error.status}") from None
        except (RequestError, NotProtobufError) as error:
            raise BrokenStreamError(str(error)) from None

    async def _stream_json(self, query: Query) -> AsyncGenerator[Iterable[T | Unreadable]]:
        splitter = ListSplitter()
        async with self._api.stream(self._path, query, _LIST_SECONDS) as body:
            async for chunk in body:
                yield self._read(_Page(_Metadata(), splitter.feed(chunk)))
        yield self._read(self._api.decode(splitter.rest(), _Page))

    async def _stream_pods(self, query: Query) -> AsyncGenerator[Iterable[T | Unreadable]]:
        from trimtab.kube.binary_pods import BinaryPods  # slow to import, and small clusters never need it

        pods = BinaryPods()
        async with self._api.stream(self._path, query, _LIST_SECONDS, PROTOBUF, _CHUNK_BYTES) as body:
            async for chunk in body:
                yield cast("list[T]", pods.feed(chunk))
        self.version = pods.version()

    def _read(self, page: _Page) -> Iterable[T | Unreadable]:
        self.version = page.metadata.resource_version
        return (decoded(self._api, self._kind, raw) for raw in page.items or ())


class TimeSlice:
    """Buffered data is read without a pause, which would keep every other task waiting."""

    def __init__(self) -> None:
        self._ends_at = 0.0

    def used_up(self) -> bool:
        return time.monotonic() > self._ends_at

    async def next(self) -> None:
        await asyncio.sleep(0)
        self._ends_at = time.monotonic() + _SLICE_SECONDS


async def _pages(api: ApiClient, path: str, query: Query, *, one_snapshot: bool) -> AsyncGenerator[_Page]:
    token = ""
    while True:
        paged = {**query, "limit": api.page_size} | ({"continue": token} if token else {})
        try:
            page = api.decode(await api.request("GET", path, query=paged, lane=Lane.PRIORITY), _Page)
        except ApiError as error:
            if one_snapshot or error.status != EXPIRED or error.continue_token in ("", token):
                raise
            token = error.continue_token
            continue
        yield page
        if not (token := page.metadata.continue_token):
            return


def _is_long(first: _Page) -> bool:
    """Under a selector the server does not count what remains."""
    remaining = first.metadata.remaining_item_count
    return bool(first.metadata.continue_token) and (remaining is None or remaining > _LONG_LIST)


def metadata_of(api: ApiClient, raw: msgspec.Raw) -> _Metadata:
    return api.decode(bytes(raw), _Object).metadata


def decoded(api: ApiClient, kind: Kind[T], raw: msgspec.Raw) -> T | Unreadable:
    try:
        return kind.decode(raw)
    except (ValueError, ArithmeticError, RecursionError, msgspec.DecodeError, TrimtabError) as error:
        metadata = metadata_of(api, raw)
        return Unreadable(metadata.key, metadata.uid, metadata.resource_version, printable(str(error)), bytes(raw))


def report_unreadable(kind: Kind[Any], obj: Unreadable) -> None:
    log.warning("cannot read %s %s: %s", kind.name, obj.key, obj.problem)


def can_do_without(kind: Kind[Any], error: RequestError) -> bool:
    """After a failed list. When a built-in kind is unavailable, it is the API server that is in trouble."""
    return error.status in (403, 404) or (kind.custom and error.unavailable)


async def may_have_objects(api: ApiClient, kind: Kind[Any]) -> bool:
    """An aggregated API that is down fails discovery too."""
    try:
        return await api.serves(kind)
    except RequestError as error:
        if not (kind.custom and error.unavailable):
            raise
    return True
