"""Keeps one ClusterState in step with the API server."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar, cast

import msgspec
from msgspec.structs import replace

from trimtab.backoff import ExponentialBackoff
from trimtab.config.scheduler import SchedulerConfig
from trimtab.controllers.tasks import together
from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient
from trimtab.kube.errors import ApiError, RequestError
from trimtab.kube.listing import Unreadable, can_do_without, may_have_objects
from trimtab.kube.watch import OVERDUE_SECONDS, SETTLE_SECONDS, Informer
from trimtab.objects.device_claims import ResourceClaim, may_hold_devices
from trimtab.objects.devices import DeviceClass
from trimtab.objects.groups import GROUP_KINDS, group_of
from trimtab.objects.hyper_nodes import HyperNode
from trimtab.objects.kinds import KINDS, Kind
from trimtab.objects.meta import KubeObject, Part
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.objects.workloads import PodDisruptionBudget, PodTemplate, PriorityClass
from trimtab.placement.framework.registry import plugin_named
from trimtab.state.cluster import ClusterState
from trimtab.state.turnover import Turnover

log = logging.getLogger(__name__)

T = TypeVar("T", bound=KubeObject)
Listener = Callable[[Any, Any], object]

RETRY_REFUSED_SECONDS = 60.0
LEFT_BEHIND_SECONDS = 30.0
"""A custom kind that is stale for so long, while pods are current, is done without."""
_REVIEW_SECONDS, _POLL_SECONDS = 1.0, 0.05
_SHORT_WATCHED = (Pod, Node)
_ASSUMABLE_POD_FIELDS = ("node_name", "nominated_node_name", "terminating")


def kinds_read_by(config: SchedulerConfig) -> set[type]:
    """What the plugins of its profiles read besides Pod and Node, and the objects that describe gangs."""
    names = {name for profile in config.profiles for name in (*profile.filters, *profile.scores)}
    kinds = {kind for name in names for kind in plugin_named(name).reads}
    kinds.add(PodDisruptionBudget)  # for preemption, and for evicting a broken gang
    return kinds.union(GROUP_KINDS, (HyperNode, PriorityClass))


@dataclass(slots=True)
class _Assumption:
    served: Any
    assumed: Any
    pod_fields: dict[str, Any] = field(default_factory=dict)
    written_version: str = ""

    def over(self, served: Any) -> Any:
        """What stands in the state now that `served` has come; None once the assumption has no more to say."""
        self.served = served
        if type(served) is not Pod:
            return None if _has_reached(served.resource_version, self.written_version) else self.assumed
        self.pod_fields = {
            name: value
            for name, value in self.pod_fields.items()
            if getattr(served, name) != value and (name == "terminating" or not served.node_name)
        }
        if "terminating" in self.pod_fields:  # its status says why it is going
            return replace(served, **self.pod_fields, packed_status=self.assumed.packed_status)
        return replace(served, **self.pod_fields) if self.pod_fields else None


class ClusterCache:
    """`kinds` and `optional` are object types, such as `Namespace`. Pods and nodes are always mirrored, and required.

    A node is shown as cordoned while it, or a pod on it, can't be decoded: its free room is then unknown. Without
    `finished_pods`, only those of gangs are kept, whose minimum they count toward.
    """

    def __init__(
        self,
        api: ApiClient,
        kinds: Iterable[type] = (),
        optional: Iterable[type] = (),
        *,
        finished_pods: bool = True,
    ) -> None:
        self.state = ClusterState()
        self.synced = asyncio.Event()
        """Set once the first list of every kind is in the state."""
        self._api, self.clock, self._synced_at = api, api.clock, -math.inf
        self._finished_pods = finished_pods
        self._optional = set(optional) - {Pod, Node}
        self._informers: dict[type, Informer[Any]] = {
            kind: Informer(
                api,
                KINDS[kind.__name__],
                self._changed,
                self._deleted,
                on_unreadable=self._note_unreadable,
                on_first_list=self._pods_listed if kind is Pod else None,
                short_watches=kind in _SHORT_WATCHED,
                optional=kind in self._optional,
            )
            for kind in dict.fromkeys((Pod, Node, *kinds, *self._optional))  # the longest list starts first
        }
        self._listed_or_refused = {kind: asyncio.Event() for kind in self._informers}
        self._assumptions: dict[tuple[type, str], _Assumption] = {}
        self._listeners: list[Listener] = [Turnover(self.state).changed]
        self._cordoned: set[str] = set()

    async def run(self) -> None:
        """Until cancelled. Raises TrimtabError if a first list fails."""
        loops = self._await_first_lists(), self._keep_reviewing(), self._restart_watches_when_stale()
        await together(*loops, *map(self._follow, self._informers))

    def listen(self, callback: Listener) -> None:
        """`callback(old, new)` follows each change to the state that the server reports, first lists included.

        It gets served versions, never assumed ones. `old` is None for a new object, and `new` for a deleted one.
        """
        self._listeners.append(callback)

    def stale_for(self) -> float:
        """Seconds since every kind that can be read was last known to be current."""
        if not self.synced.is_set():
            return math.inf
        return max(informer.stale_for() for informer in self._informers.values() if informer.synced.is_set())

    def is_just_listed(self) -> bool:
        """Whether the first lists took so long that they are stale, and their watches can't have made that up yet."""
        return self.stale_for() > OVERDUE_SECONDS and self.clock.monotonic() - self._synced_at < SETTLE_SECONDS

    async def catch_up(self) -> None:
        """Returns once the server has shown pods to be current at some time after the call."""
        asked_at = self.clock.monotonic()
        while self._informers[Pod].current_at < asked_at:
            await self.clock.sleep(_POLL_SECONDS)

    def served(self, kind: type[T], key: str) -> T | None:
        """The server's last word on an object, whatever is assumed of it."""
        return cast("T | None", self._informers[kind].objects.get(key))

    def kind_served(self, kind: type) -> Kind[Any]:
        """In the version that is being watched."""
        return self._informers[kind].kind

    def assume(self, obj: KubeObject) -> None:
        """Puts a changed copy of a served object in the state, where events from before the change can't undo it.

        Of a pod, its node, nomination and termination are assumed, each until the server shows it. Any other object
        is assumed whole, until the version given to `written` is served. Deletion and `forget` end both.
        """
        served = self.served(type(obj), obj.key)
        if served is None or served.uid != obj.uid:
            return
        assumption = self._assumptions[type(obj), obj.key] = _Assumption(served, obj)
        if type(obj) is Pod:
            fields = ((name, getattr(obj, name)) for name in _ASSUMABLE_POD_FIELDS)
            assumption.pod_fields = {name: value for name, value in fields if value != getattr(served, name)}
        self.state.put(obj)

    def written(self, obj: KubeObject, resource_version: str) -> None:
        """The assumed change to `obj`, which is not a pod, is in the server as this version."""
        if assumption := self._assumption_of(obj):
            assumption.written_version = resource_version
            if _has_reached(assumption.served.resource_version, resource_version):
                self.forget(obj)

    def forget(self, obj: KubeObject) -> None:
        """Drops what is assumed of an object, and restores its served version."""
        if assumption := self._assumption_of(obj):
            del self._assumptions[type(obj), obj.key]
            self.state.put(assumption.served)

    def _assumption_of(self, obj: KubeObject) -> _Assumption | None:
        assumption = self._assumptions.get((type(obj), obj.key))
        return assumption if assumption and assumption.served.uid == obj.uid else None

    def _pods_listed(self, pods: list[Pod]) -> None:
        if not self._finished_pods:
            for pod in filter(self._is_unwanted, pods):
                del self._informers[Pod].objects[pod.key]
            pods = [pod for pod in pods if pod.key in self._informers[Pod].objects]
        self.state.put_pods(pods)
        for listener in self._listeners:
            for pod in pods:
                listener(None, pod)

    def _is_unwanted(self, pod: Pod) -> bool:
        return not self._finished_pods and pod.finished and not group_of(pod)

    def _changed(self, new: Any) -> None:
        kind, key, shown = type(new), new.key, None
        if kind is Pod and self._is_unwanted(new):
            self._informers[Pod].objects.pop(key)
            assumption = self._assumptions.get((Pod, key))
            if last := assumption.served if assumption else self.state.pods.get(key):
                self._deleted(last)
            return
        if assumption := self._assumptions.get((kind, key)):
            old, shown = assumption.served, assumption.over(new)
            if shown is None:
                del self._assumptions[kind, key]
        else:
            old = self.state.get(kind, key)
        if kind is Node and key in self._cordoned:
            shown = replace(new, unschedulable=True)
        self.state.put(shown or new)
        for listener in self._listeners:
            listener(old, new)

    def _deleted(self, old: KubeObject) -> None:
        self._assumptions.pop((type(old), old.key), None)
        self.state.remove(old)
        for listener in self._listeners:
            listener(old, None)

    async def _follow(self, kind: type) -> None:
        """A refused kind is asked for again now and then: a role may be granted, or a resource defined, later."""
        informer, backoff = self._informers[kind], None
        while True:
            try:
                await together(informer.run(), self._note_seen(informer), self._fail_if_left_behind(informer))
            except RequestError as error:
                if not self._listed_or_refused[kind].is_set():
                    await self._skip_kind(informer, error)
                    backoff = ExponentialBackoff(1.0, RETRY_REFUSED_SECONDS) if error.unavailable else None
                elif informer.synced.is_set():
                    self._lose_kind(informer, error)
                    backoff = ExponentialBackoff(1.0, RETRY_REFUSED_SECONDS)  # it is often being installed again
                elif error.status == 404:
                    self.state.unseen.discard(informer.kind.name)
                elif informer.kind.name not in self.state.unseen:
                    with suppress(RequestError):
                        await self._note_unseen_if_served(informer.kind, error)
            await self.clock.sleep(backoff.next_delay() if backoff else RETRY_REFUSED_SECONDS)

    async def _fail_if_left_behind(self, informer: Informer[Any]) -> None:
        """By staleness and not by status, since a conversion webhook that is down gives 500, 429 or no answer."""
        if not (informer.kind.custom and informer.kind.type in self._optional):
            return
        await informer.synced.wait()
        level_at = self.clock.monotonic()
        while self.clock.monotonic() - level_at < LEFT_BEHIND_SECONDS:
            await self.clock.sleep(_REVIEW_SECONDS)
            if informer.stale_for() <= OVERDUE_SECONDS or self._informers[Pod].stale_for() > OVERDUE_SECONDS:
                level_at = self.clock.monotonic()
        raise RequestError(f"their watch has been down for over {LEFT_BEHIND_SECONDS:g}s")

    def _lose_kind(self, informer: Informer[Any], error: RequestError) -> None:
        """From here on all is as if the process had started without it."""
        if error.status == 404:
            log.warning("going on without %s, which the server no longer has", informer.kind.plural)
            self.state.unseen.discard(informer.kind.name)
        else:
            log.warning("going on without %s, which can no longer be read: %s", informer.kind.plural, error)
            self.state.unseen.add(informer.kind.name)
        informer.clear()

    async def _note_seen(self, informer: Informer[Any]) -> None:
        await informer.synced.wait()
        if informer.kind.type is not ResourceClaim or not self._claims_hide_devices():
            self.state.unseen.discard(informer.kind.name)
        self._listed_or_refused[informer.kind.type].set()

    async def _skip_kind(self, informer: Informer[Any], error: RequestError) -> None:
        kind = informer.kind
        if not (kind.type in self._optional and can_do_without(kind, error)):
            raise TrimtabError(f"cannot list {kind.plural}: {error}") from error
        await self._note_unseen_if_served(kind, error)
        self._listed_or_refused[kind.type].set()

    async def _note_unseen_if_served(self, kind: Kind[Any], error: RequestError) -> None:
        if isinstance(error, ApiError) and await may_have_objects(self._api, kind):
            self.state.unseen.add(kind.name)
            log.warning("going on without %s, which can't be read: %s", kind.plural, error.message)

    async def _await_first_lists(self) -> None:
        for event in self._listed_or_refused.values():
            await event.wait()
        self._synced_at = self.clock.monotonic()
        self.synced.set()

    def _note_unreadable(self, obj: Unreadable) -> None:
        if self._informers[Node].unreadable.get(obj.key) is obj:
            self._cordon(obj.key)
        elif self._informers[Pod].unreadable.get(obj.key) is obj and (name := _node_of(obj)):
            self._cordon(name)
        elif "ResourceClaim" not in self.state.unseen and self._claims_hide_devices():
            log.warning("giving out no device while an allocated ResourceClaim can't be read")
            self.state.unseen.add("ResourceClaim")

    def _claims_hide_devices(self) -> bool:
        claims = self._informers.get(ResourceClaim)
        return claims is not None and any(may_hold_devices(each.raw) for each in claims.unreadable.values())

    def _review_claims(self) -> None:
        claims = self._informers.get(ResourceClaim)
        hidden = claims is not None and claims.synced.is_set() and "ResourceClaim" in self.state.unseen
        if hidden and not self._claims_hide_devices():
            self.state.unseen.discard("ResourceClaim")
            for each in list(self.state.all(DeviceClass)):  # which wakes the pods that want devices
                self._changed(each)

    def _cordon(self, name: str) -> None:
        if name not in self._cordoned:
            log.warning("treating node %s as cordoned while it, or a pod on it, can't be read", name)
            self._cordoned.add(name)
            if node := self.served(Node, name):
                self.state.put(replace(node, unschedulable=True))

    async def _restart_watches_when_stale(self) -> None:
        """Whatever silenced the watch on pods or nodes has likely hit the others, which take much longer to show it."""
        await self.synced.wait()
        stale = True  # a long first list is old when it ends
        while True:
            await self.clock.sleep(_REVIEW_SECONDS / 4)
            before, stale = stale, any(self._informers[kind].stale_for() > OVERDUE_SECONDS for kind in _SHORT_WATCHED)
            if stale and not before:
                for kind in self._informers.keys() - _SHORT_WATCHED:
                    self._informers[kind].restart_watch()

    async def _keep_reviewing(self) -> None:
        """No event tells of the end of an object that could never be read."""
        while True:
            await self.clock.sleep(_REVIEW_SECONDS)
            self._review_claims()
            unreadable = {*self._informers[Node].unreadable, *map(_node_of, self._informers[Pod].unreadable.values())}
            for name in self._cordoned - unreadable:
                self._cordoned.remove(name)
                if node := self.served(Node, name):
                    self._changed(node)


class _Phase(Part, frozen=True):
    phase: str = ""


class _PodOutline(PodTemplate, frozen=True):
    status: _Phase = _Phase()


def _node_of(pod: Unreadable) -> str:
    try:
        seen = msgspec.json.decode(pod.raw, type=_PodOutline)
        return "" if seen.status.phase in ("Succeeded", "Failed") else seen.spec.node_name
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        return ""


def _has_reached(version: str, wanted: str) -> bool:
    """The versions of one object are rising numbers in every API server that stores to etcd or mimics it."""
    if version.isdecimal() and wanted.isdecimal():
        return int(version) >= int(wanted)
    return version == wanted != ""
