"""Requests to the API server: paths, rate limits, retries and dry runs."""

import asyncio
import dataclasses
import enum
import re
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from typing import Any, Literal, Self, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from trimtab.backoff import backoff_delay
from trimtab.clock import REAL_CLOCK, Clock
from trimtab.kube.auth.connection import Connection
from trimtab.kube.auth.credentials import CredentialCache
from trimtab.kube.errors import ApiError, RequestError, UnreachableError
from trimtab.kube.rate_limit import TokenBucket
from trimtab.kube.transport import JSON, Request, Transport
from trimtab.objects.go_json import decode_json
from trimtab.objects.kinds import Kind
from trimtab.objects.version import KubernetesVersion

T = TypeVar("T")
Json = dict[str, Any]
Query = Mapping[str, str | int]

DEFAULT_QPS, DEFAULT_BURST = 50.0, 100
MOST_IN_FLIGHT = 128
RETRIES = 4
RETRY_SECONDS = 15.0
"""A request older than this is not retried, so that a server that times out is reported in good time."""
TIMEOUT_SECONDS = 70.0  # the server's own limit is 60 s

_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.1, 10.0
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}
_REVIEWS = ("/apis/authorization.k8s.io/", "/apis/authentication.k8s.io/")


class Lane(enum.Enum):
    """Traffic in one lane never waits for traffic in another."""

    WORK = enum.auto()
    EVENTS = enum.auto()
    """Has a rate limit of its own, as in kube-scheduler."""
    PRIORITY = enum.auto()
    """Lists, watches and leases: connections of their own, no rate limit and no write guards."""


class Retry(enum.Enum):
    NEVER = enum.auto()
    IF_NOT_APPLIED = enum.auto()
    """After 429 or a failure to connect."""
    ALWAYS = enum.auto()
    """Also after 5xx or a lost reply: for requests that do no harm when carried out twice."""


@dataclass(frozen=True, order=True)
class ServerVersion:
    major: int
    minor: int
    text: str

    @property
    def release(self) -> KubernetesVersion:
        return KubernetesVersion(self.major, self.minor)


def group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def path_of(kind: Kind[Any], namespace: str | None = None, name: str | None = None, subresource: str = "") -> str:
    path = group_path(kind.api_version)
    if namespace and kind.namespaced:
        path += f"/namespaces/{quote(namespace, safe='')}"
    path += f"/{kind.plural}"
    if name:
        path += f"/{quote(name, safe='')}"
    return f"{path}/{subresource}" if subresource else path


class ApiClient:
    """Use as `async with`. Every failure is a RequestError.

    A `qps` or `burst` of 0 means the default, and a negative `qps` no limit. With `dry_run`, a write is not sent and
    its own body is the answer. Whatever works through this client reads the time from its `clock`.
    """

    def __init__(
        self,
        connection: Connection,
        *,
        qps: float = 0,
        burst: int = 0,
        dry_run: bool = False,
        page_size: int = 500,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        self.connection, self.dry_run, self.clock = connection, dry_run, clock
        self.page_size = page_size
        """Of a list. 0 asks for all of it at once."""
        self.write_guards: list[Callable[[], None]] = []
        """Called after all waiting, just before each attempt at a write. They raise to stop it."""
        limit = (qps or DEFAULT_QPS, burst or DEFAULT_BURST, clock)
        self._buckets = {Lane.WORK: TokenBucket(*limit), Lane.EVENTS: TokenBucket(*limit)}
        self._slots = {lane: asyncio.Semaphore(MOST_IN_FLIGHT) for lane in self._buckets}
        self._credentials = CredentialCache(connection.credentials)

    async def __aenter__(self) -> Self:
        self._ordinary = Transport(self.connection, self._credentials)
        self._priority = Transport(self.connection, self._credentials)
        return self

    async def __aexit__(self, *_: object) -> None:
        self._ordinary.close()
        self._priority.close()
        await self._credentials.close()

    async def get(self, path: str, query: Query | None = None) -> Json:
        return self.decode(await self.request("GET", path, query=query), Json)

    async def find(self, path: str) -> Json | None:
        """None where the server has nothing at that path."""
        try:
            return await self.get(path)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    async def create(self, path: str, body: object) -> Json:
        return self.decode(await self.request("POST", path, body), Json)

    async def put(self, path: str, body: Json) -> Json:
        """With a resourceVersion it is repeated after a lost reply. A conflict may then be with its own first try."""
        retry = Retry.ALWAYS if body.get("metadata", {}).get("resourceVersion") else Retry.IF_NOT_APPLIED
        return self.decode(await self.request("PUT", path, body, retry=retry), Json)

    async def patch(self, path: str, body: object, kind: Literal["merge", "strategic", "json"] = "merge") -> Json:
        # A JSON patch may append to a list. The other two kinds state a result, so they can be repeated.
        retry = Retry.IF_NOT_APPLIED if kind == "json" else Retry.ALWAYS
        answer = await self.request("PATCH", path, body, content_type=_PATCH_TYPES[kind], retry=retry)
        return {} if self.dry_run and kind == "json" else self.decode(answer, Json)

    async def apply(self, path: str, body: Json) -> Json:
        """Server-side apply. It creates the object if need be, and honours a resourceVersion in the body."""
        query, form = {"fieldManager": "trimtab", "force": "true"}, "application/apply-patch+yaml"
        return self.decode(
            await self.request("PATCH", path, body, query=query, content_type=form, retry=Retry.ALWAYS), Json
        )

    async def delete(self, path: str, options: Json | None = None) -> Json:
        """`options` are DeleteOptions. Only a deletion with preconditions is repeated after a lost reply."""
        retry = Retry.ALWAYS if options and options.get("preconditions") else Retry.IF_NOT_APPLIED
        return self.decode(await self.request("DELETE", path, options or {}, retry=retry), Json)

    async def server_version(self) -> ServerVersion:
        text = str((await self.get("/version")).get("gitVersion", ""))
        if not (match := re.match(r"v(\d+)\.(\d+)", text)):
            raise self._not_kubernetes()
        return ServerVersion(int(match[1]), int(match[2]), text)

    async def as_served(self, kind: Kind[Any]) -> Kind[Any]:
        """The kind in the first of its versions that the server has."""
        for version in kind.other_versions:
            if await self.serves(kind):
                break
            kind = dataclasses.replace(kind, api_version=version)
        return kind

    async def serves(self, kind: Kind[Any]) -> bool:
        resources = (await self.find(group_path(kind.api_version)) or {}).get("resources") or []
        return any(resource.get("name") == kind.plural for resource in resources)

    async def can_i(self, verb: str, resource: str, *, group: str = "", namespace: str = "", name: str = "") -> bool:
        """`resource` is a plural with an optional subresource, as in `pods/eviction`. No namespace means all."""
        plural, _, subresource = resource.partition("/")
        attributes = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
        review = {"spec": {"resourceAttributes": attributes | {"namespace": namespace, "name": name}}}
        answer = await self.create("/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", review)
        return bool(answer.get("status", {}).get("allowed"))

    async def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Query | None = None,
        content_type: str = JSON,
        lane: Lane = Lane.WORK,
        retry: Retry | None = None,
    ) -> bytes:
        """The answer, undecoded. By default only reads and reviews are repeated when their fate is unknown."""
        data = body if body is None or isinstance(body, bytes) else msgspec.json.encode(body)
        writes = method != "GET" and not path.startswith(_REVIEWS)
        if writes and self.dry_run:
            return data or b"{}"
        retry = retry or (Retry.IF_NOT_APPLIED if writes else Retry.ALWAYS)
        target = f"{path}?{urlencode(query)}" if query else path
        # Compressing a whole list costs the server more time than sending it.
        compressed = self.connection.compresses and "resourceVersion=" not in target
        request = Request(method, target, data, content_type, TIMEOUT_SECONDS, compressed)
        attempt, in_doubt, give_up_at = 0, False, self.clock.monotonic() + RETRY_SECONDS
        while True:
            try:
                return await self._attempt(request, lane, writes)
            except RequestError as error:
                error.may_have_landed = in_doubt = in_doubt or (writes and _fate_unknown(error))
                if attempt == RETRIES or self.clock.monotonic() > give_up_at or not _worth_retrying(error, retry):
                    raise
                attempt += 1
                delay = error.retry_after or backoff_delay(_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS, attempt)
            await self.clock.sleep(min(delay, _LONGEST_RETRY_SECONDS))

    def stream(
        self, path: str, query: Query, seconds: float, form: str = JSON, least: int = 1
    ) -> AbstractAsyncContextManager[AsyncIterator[bytes]]:
        """The body of a GET, each time that `least` bytes have come. It is unreachable unless it ends in `seconds`."""
        return self._priority.stream(Request("GET", f"{path}?{urlencode(query)}", None, form, seconds), least)

    def decode(self, answer: bytes, shape: type[T]) -> T:
        try:
            return decode_json(answer, shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            raise self._not_kubernetes() from None

    async def _attempt(self, request: Request, lane: Lane, writes: bool) -> bytes:
        if lane is Lane.PRIORITY:
            return await self._priority.exchange(request)
        async with self._slots[lane]:
            if delay := self._buckets[lane].reserve():
                await self.clock.sleep(delay)
            return await self._ordinary.exchange(request, self.write_guards if writes else ())

    def _not_kubernetes(self) -> UnreachableError:
        return UnreachableError(self.connection.server, "what answers there is not the Kubernetes API", sent=True)


def _fate_unknown(error: RequestError) -> bool:
    return error.status >= 500 or (isinstance(error, UnreachableError) and error.sent)


def _worth_retrying(error: RequestError, retry: Retry) -> bool:
    if _fate_unknown(error):
        return retry is Retry.ALWAYS
    not_applied = isinstance(error, UnreachableError) or error.status == 429
    return not_applied and retry is not Retry.NEVER
