"""The pods that wait for a decision, and when each is due. Times are those of a monotonic clock."""

import heapq
import itertools
import math
from collections import Counter
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import Enum

from trimtab.backoff import backoff_delay
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import Pending
from trimtab.placement.queue import QueueOrder, queue_order

FLUSH_SECONDS = 300.0
"""After this long a pod is tried again whatever has happened, in case a change that helps it was not recognised."""
TURN_SECONDS = 0.5
"""How long slow decisions for one namespace may take before others get their turn."""
_MOST_ACCOUNTS = 1024


class Stage(Enum):
    """The values are those of the `queue` label of kube-scheduler's `scheduler_pending_pods`."""

    ACTIVE = "active"
    BACKOFF = "backoff"
    PARKED = "unschedulable"
    GATED = "gated"
    TAKEN = "taken"
    """Being decided or bound."""


@dataclass(slots=True, eq=False)
class QueuedPod:
    key: str
    order: QueueOrder
    extended: bool
    """Whether extenders are interested. Such pods wait in a queue of their own."""
    queued_at: float
    stage: Stage = Stage.TAKEN
    attempts: int = 0
    ready_at: float = 0.0
    after_error: bool = False
    """Whether it backs off for an error, which room on its nominated node does not cure."""
    sequence: int = -1
    """Heap items with any other sequence number are left over from an earlier stage."""
    group: "_Group | None" = None

    def is_unchanged_by(self, pending: Pending) -> bool:
        """Whether it is gated, or parked for this very reason."""
        parked_for = self.group and (self.group.pending.message, self.group.pending.nominated_node)
        same = parked_for == (pending.message, pending.nominated_node) and not pending.gives_up
        return same or self.stage is Stage.GATED


@dataclass(slots=True, eq=False)
class _Group:
    """Pods that failed alike. They are asked about, and woken, as one."""

    kind: Hashable
    pending: Pending
    flush_at: float
    members: dict[str, QueuedPod] = field(default_factory=dict)


class SchedulingQueue:
    def __init__(self, initial_backoff: float, max_backoff: float) -> None:
        self._backoff = (initial_backoff, max_backoff)
        self._entries: dict[str, QueuedPod] = {}
        self._active: dict[bool, list[tuple[QueueOrder, int, QueuedPod]]] = {False: [], True: []}
        self._backing_off: list[tuple[float, int, QueuedPod]] = []
        self._groups: dict[Hashable, _Group] = {}
        self._groups_by_plugins: dict[frozenset[str], dict[Hashable, _Group]] = {}
        self._sequences = itertools.count()
        self._newest = 0.0
        self._used: dict[str, float] = {}

    def get(self, key: str) -> QueuedPod | None:
        return self._entries.get(key)

    def counts(self) -> Counter[Stage]:
        return Counter(entry.stage for entry in self._entries.values())

    @property
    def has_parked(self) -> bool:
        return bool(self._groups)

    def has_active(self, extended: bool) -> bool:
        return bool(self._active[extended])

    def add(self, pod: Pod, now: float, *, gated: bool = False, extended: bool = False) -> None:
        self.remove(pod.key)
        entry = self._entries[pod.key] = QueuedPod(pod.key, queue_order(pod), extended, now)
        self._newest = max(self._newest, pod.created_at)
        self._move(entry, Stage.GATED if gated else Stage.ACTIVE)

    def remove(self, key: str) -> None:
        if entry := self._entries.pop(key, None):
            self._move(entry, Stage.TAKEN)

    def pop(self, extended: bool = False) -> QueuedPod | None:
        """The pod of highest priority, and of those the oldest."""
        heap = self._active[extended]
        while heap:
            _, sequence, entry = heapq.heappop(heap)
            if sequence == entry.sequence:
                self._move(entry, Stage.TAKEN)
                entry.attempts += 1
                return entry
        return None

    def take(self, entry: QueuedPod) -> None:
        """Out of turn, as when the turn of another member of its gang has come."""
        if entry.stage is not Stage.TAKEN:
            self._move(entry, Stage.TAKEN)
            entry.attempts += 1

    def failure_of(self, kind: Hashable | None) -> Pending | None:
        """Why pods of this class don't fit, if nothing has happened since that could help them."""
        group = self._groups.get(kind)
        return group.pending if group else None

    def park(self, entry: QueuedPod, pending: Pending, kind: Hashable | None, now: float, wait: float | None) -> None:
        """Until it is woken, or for `wait` seconds. Pods of one `kind` are parked together."""
        if entry.stage is not Stage.TAKEN or self._entries.get(entry.key) is not entry:
            return
        kind = entry.key if kind is None else kind
        if kind not in self._groups:
            group = _Group(kind, pending, now + min(FLUSH_SECONDS, FLUSH_SECONDS if wait is None else wait))
            self._groups[kind] = self._groups_by_plugins.setdefault(pending.plugins, {})[kind] = group
        self._move(entry, Stage.PARKED)
        entry.ready_at, entry.group = now + backoff_delay(*self._backoff, entry.attempts), self._groups[kind]
        entry.group.members[entry.key] = entry

    def back_off(self, entry: QueuedPod, now: float) -> None:
        """After an error, which may pass with no change in the cluster.

        It goes behind its equals, or a pod that can never be bound would take the same room from them each time.
        """
        if self._entries.get(entry.key) is entry:
            self._put_last(entry)
            entry.ready_at = now + backoff_delay(*self._backoff, entry.attempts)
            self._move(entry, Stage.BACKOFF)
            entry.after_error = True

    def charge(self, entry: QueuedPod, seconds: float) -> None:
        """A namespace whose pods are slow to decide goes behind the waiting pods of others that have their priority."""
        namespace = _namespace_of(entry)
        if (used := self._used.pop(namespace, 0.0) + seconds) < TURN_SECONDS:
            if len(self._used) >= _MOST_ACCOUNTS:
                self._used.clear()
            self._used[namespace] = used
            return
        heap = self._active[entry.extended]
        waiting = [item for item in heap if item[1] == item[2].sequence]
        if any(_namespace_of(other) != namespace for *_, other in waiting):
            waiting.sort()
            for *_, other in waiting:
                if _namespace_of(other) == namespace:
                    self._put_last(other)
            heap[:] = sorted((other.order, sequence, other) for _, sequence, other in waiting)

    def _put_last(self, entry: QueuedPod) -> None:
        self._newest = math.nextafter(self._newest, math.inf)
        entry.order = (entry.order[0], self._newest, entry.key)

    def reorder(self, key: str, order: QueueOrder) -> None:
        """For a member that takes its gang's place in the queue."""
        if (entry := self._entries.get(key)) and entry.order != order:
            entry.order = order
            if entry.stage is Stage.ACTIVE:
                self._move(entry, Stage.ACTIVE)

    def wake(self, helped: Callable[[Pending], bool], now: float, unaffected: frozenset[str] = frozenset()) -> None:
        for plugins, groups in list(self._groups_by_plugins.items()):
            if not (plugins and plugins <= unaffected):
                for group in [group for group in groups.values() if helped(group.pending)]:
                    self._release(group, now)

    def wake_one(self, entry: QueuedPod, helped: Callable[[Pending], bool], now: float) -> None:
        """With those that are parked together with it."""
        if entry.group and helped(entry.group.pending):
            self._release(entry.group, now)

    def activate(self, key: str) -> None:
        """Skips the rest of a pod's wait."""
        if (entry := self._entries.get(key)) and entry.stage in (Stage.PARKED, Stage.BACKOFF):
            self._move(entry, Stage.ACTIVE)

    def advance(self, now: float) -> None:
        """Lets time pass."""
        for group in [group for group in self._groups.values() if group.flush_at <= now]:
            self._release(group, now)
        while self._backing_off and self._backing_off[0][0] <= now:
            _, sequence, entry = heapq.heappop(self._backing_off)
            if sequence == entry.sequence:
                self._move(entry, Stage.ACTIVE)

    def _release(self, group: _Group, now: float) -> None:
        for entry in list(group.members.values()):
            self._move(entry, Stage.ACTIVE if entry.ready_at <= now else Stage.BACKOFF)

    def _move(self, entry: QueuedPod, stage: Stage) -> None:
        if group := entry.group:
            entry.group = None
            del group.members[entry.key]
            if not group.members:
                self._drop_group(group)
        entry.stage, entry.sequence, entry.after_error = stage, next(self._sequences), False
        if stage is Stage.ACTIVE:
            heapq.heappush(self._active[entry.extended], (entry.order, entry.sequence, entry))
        elif stage is Stage.BACKOFF:
            heapq.heappush(self._backing_off, (entry.ready_at, entry.sequence, entry))

    def _drop_group(self, group: _Group) -> None:
        plugins = group.pending.plugins
        del self._groups[group.kind], self._groups_by_plugins[plugins][group.kind]
        if not self._groups_by_plugins[plugins]:
            del self._groups_by_plugins[plugins]


def _namespace_of(entry: QueuedPod) -> str:
    return entry.key.partition("/")[0]
