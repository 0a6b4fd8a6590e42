"""The room that is kept for waiting gangs and large pods, and the filter that keeps later pods out of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

from trimtab.objects.groups import GroupId, group_of
from trimtab.objects.operator_labels import pinned_by_kueue
from trimtab.objects.pod import Pod
from trimtab.placement.devices.requests import wants_devices
from trimtab.placement.plugin import Objection, Plugin
from trimtab.placement.pod_group import RESERVATION
from trimtab.placement.queue import QueueOrder, queue_order
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.memo import Memo

GRACE_SECONDS = 30.0
"""How long a pod is taken to need to stop once its deadline has passed."""
_LATER_SECONDS = 30.0
"""A single pod keeps out only pods that came so much later: a burst is placed as kube-scheduler would place it."""

Holder = GroupId | str
"""A gang, or a single pod's key."""


class Reservation(NamedTuple):
    holder: Holder
    order: QueueOrder
    amounts: Mapping[str, Mapping[str, int]]
    """By node name, how much of each resource is kept."""
    has_devices: bool
    recovers: bool = False
    """Whether it is for a running gang that has lost members."""
    backfill_until: float = 0.0
    """The holder is not expected to start before then."""

    def __str__(self) -> str:
        return f"{'pod' if isinstance(self.holder, str) else 'gang'} {self.holder}"

    def keeps_out(self, pod: Pod, now: float) -> bool:
        """Pods pass that were promised a node, as by Kueue, that come before the holder, or that end in time."""
        ahead = queue_order(pod)[:2] < self.order[:2]  # names do not count
        if ahead or pod.nominated_node_name or pinned_by_kueue(pod) or group_of(pod) == self.holder:
            return False
        if isinstance(self.holder, str) and pod.created_at < self.order[1] + _LATER_SECONDS:
            return False
        deadline = pod.spec.active_deadline_seconds
        return deadline is None or now + deadline + GRACE_SECONDS >= self.backfill_until


class ReservedResources(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.now = 0.0
        """The time of the decisions that are being made."""
        self.held: dict[None, tuple[Reservation, ...]] = {}
        """Empty while there is no reservation. A table, so that a trial undoes a change."""
        self._turn: QueueOrder | None = None
        self._arrays = Memo(self._as_arrays, lambda: (state.nodes.version, self.reservations))

    @property
    def reservations(self) -> tuple[Reservation, ...]:
        """In queue order."""
        return self.held.get(None, ())

    def set(self, reservations: tuple[Reservation, ...]) -> None:
        self.state.assign(self.held, None, reservations or None)

    def inheritance(self) -> Callable[[ClusterState], None]:
        reservations, now = self.reservations, self.now

        def inherit(state: ClusterState) -> None:
            state.index(ReservedResources).set(reservations)
            state.index(ReservedResources).now = now

        return inherit

    @contextmanager
    def turn_of(self, order: QueueOrder | None) -> Iterator[None]:
        """Inside it, pods pass the reservations that come after this place in the queue, as a gang's members do."""
        outer, self._turn = self._turn, order
        try:
            yield
        finally:
            self._turn = outer

    @contextmanager
    def without(self, holder: Holder | None) -> Iterator[None]:
        """For moves that make room for the holder elsewhere, and so may use what has gathered for it."""
        before = self.reservations
        if len(others := tuple(each for each in before if each.holder != holder)) < len(before):
            self.set(others)
        try:
            yield
        finally:
            if len(others) < len(before):
                self.set(before)

    def against(self, pod: Pod) -> tuple[int, ...]:
        """The positions of the reservations that keep it out."""
        return tuple(
            position
            for position, each in enumerate(self.reservations)
            if (self._turn is None or each.order < self._turn) and each.keeps_out(pod, self.now)
        )

    def closed_to(self, pod: Pod) -> Mask | None:
        if not (positions := self.against(pod)):
            return None
        table, (rows, kept, devices) = self.state.resources, self._arrays(positions)
        short = devices & wants_devices(self.state, pod)
        for resource, amount in pod.requests.amounts:
            if resource in kept:
                left = table.allocatable[resource][rows] - table.requested[resource][rows] - kept[resource]
                short |= (left < amount) & (kept[resource] > 0) & (table.allocatable[resource][rows] > 0)
        closed = np.zeros(self.state.nodes.size, bool)
        closed[rows] = short
        return closed

    def _as_arrays(self, positions: tuple[int, ...]) -> tuple[Rows, Mapping[str, Ints], Mask]:
        nodes, chosen = self.state.nodes, [self.reservations[position] for position in positions]
        kept: defaultdict[str, Ints] = defaultdict(lambda: np.zeros(nodes.size, np.int64))
        for name, amounts in (item for each in chosen for item in each.amounts.items() if item[0] in nodes.row_of):
            for resource, amount in amounts.items():
                kept[resource][nodes.row_of[name]] += amount
        rows = np.flatnonzero(nodes.named(name for each in chosen for name in each.amounts))
        devices = nodes.named(name for each in chosen if each.has_devices for name in each.amounts)
        return rows, {resource: amounts[rows] for resource, amounts in kept.items()}, devices[rows]


class GangReservation(Plugin):
    """Part of every profile."""

    name = RESERVATION
    pod_events = ("removed",)

    def __init__(self, state: ClusterState, args: None) -> None:
        super().__init__(state, args)
        self._room = state.index(ReservedResources)

    def objections(self, pod: Pod) -> Iterable[Objection]:
        if (closed := self.rejected(pod)) is not None:
            for reservation in (self._room.reservations[position] for position in self._room.against(pod)):
                nodes = closed & self.state.nodes.named(reservation.amounts)
                yield Objection(f"node(s) were reserved for {reservation}", nodes)

    def rejected(self, pod: Pod) -> Mask | None:
        return self._room.closed_to(pod) if self._room.held else None

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        return bool(self._room.held)

    def hint_pod_removed(self, pod: Pod, removed: Pod) -> bool:
        return True
