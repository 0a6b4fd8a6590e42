"""Turns changes in the cluster into moves in the queue."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trimtab.controllers.scheduling.handle import Handle
from trimtab.controllers.scheduling.queue import QueuedPod, Stage
from trimtab.objects.device_claims import ResourceClaim
from trimtab.objects.groups import group_of
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import Pending
from trimtab.placement.devices.pod_claims import awaits_claims
from trimtab.placement.hints import Hint, hints_for
from trimtab.placement.preemption.ranks import Ranks, is_leaving
from trimtab.placement.queue import awaits_node

_TICK_SECONDS = 0.1


class EventHandlers:
    def __init__(self, handle: Handle) -> None:
        self._scheduler, self._state, self._queue = handle.scheduler, handle.cache.state, handle.queue
        self._is_extended, self._clock = handle.extenders.is_interested, handle.clock
        self.work = {False: asyncio.Event(), True: asyncio.Event()}
        """Set when a pod is due, for the queue without extenders and for that with them."""
        self._missed: dict[object, list[Hint]] = {}

    @contextmanager
    def replaying(self, entry: QueuedPod | None = None) -> Iterator[None]:
        """For pods that are out of the queue while the cluster changes. The hints that they miss are given again:
        to `entry`, or without one to every parked pod."""
        self._missed[key := object()] = []
        try:
            yield
        finally:
            for hint in self._missed.pop(key):
                self.apply(hint, entry)

    async def keep_time(self) -> None:
        while True:
            await self._clock.sleep(_TICK_SECONDS)
            self._queue.advance(self._clock.monotonic())
            self._signal()

    def changed(self, old: Any, new: Any) -> None:
        if type(new or old) is Pod:
            self._pod_changed(old, new)
            if old and new and old.started_at != new.started_at:
                self._state.index(Ranks).pod_started(new)
        elif old is None and type(new) is ResourceClaim:
            for owner in new.metadata.owner_references or ():
                self._pod_changed(None, self._state.pods.get(f"{new.namespace}/{owner.name}"))
        self.reconsider(old, new)

    def reconsider(self, old: Any, new: Any) -> None:
        """Wakes the pods that a change could help, and those whose nomination it may fulfil or void."""
        if self._queue.has_parked or self._missed or self._state.promised:
            hints = hints_for(old, new)
            for missed in self._missed.values():
                missed += hints
            for hint in hints:
                self.apply(hint)
            if hints and self._state.promised:
                self._review_nominations(old, new)
        self._signal()

    def apply(self, hint: Hint, only_to: QueuedPod | None = None) -> None:
        def helped(pending: Pending) -> bool:
            return hint.helps(self._scheduler.framework_of(pending.pod), pending)

        if only_to:
            self._queue.wake_one(only_to, helped, self._clock.monotonic())
        else:
            self._queue.wake(helped, self._clock.monotonic(), hint.unaffected)

    def _review_nominations(self, old: Any, new: Any) -> None:
        obj = new or old
        if type(obj) is Node:
            nominees = self._scheduler.nominees(obj.name)
        elif type(obj) is Pod:
            arrived = new is not None and new.node_name and not (old and old.node_name)
            nominees = self._scheduler.nominees(obj.node_name or (old or new).nominated_node_name)
            nominees = [pod for pod in nominees if pod.key != obj.key and not (arrived and pod.priority > obj.priority)]
            if nominees and obj.node_name and not arrived:
                nominees = [pod for pod in nominees if not self._awaits_victims(pod)]
        else:
            return
        for pod in nominees:
            if (entry := self._queue.get(pod.key)) and not entry.after_error:
                self._queue.activate(pod.key)

    def _awaits_victims(self, pod: Pod) -> bool:
        """Whether its node is still short of room, and has a victim whose going will bring it up again."""
        row, table = self._state.nodes.row_of.get(pod.nominated_node_name), self._state.resources
        if row is None or not self._scheduler.manages(pod):
            return False
        needs = self._scheduler.framework_of(pod).needs(pod)
        short = any(table.allocatable[name][row] - table.requested[name][row] < amount for name, amount in needs)
        return short and any(map(is_leaving, self._state.pods_on(row)))

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new is None or not awaits_node(new) or not self._scheduler.manages(new):
            if old:
                self._queue.remove(old.key)
            return
        entry = self._queue.get(new.key)
        if entry is None or entry.stage is Stage.GATED:
            gated, extended = self._scheduler.is_gated(new), self._is_extended(new)
            gated = gated or bool(self._scheduler.framework_of(new).devices and awaits_claims(self._state, new))
            self._queue.add(new, self._clock.monotonic(), gated=gated, extended=extended)
        elif old and _asks_differently(old, new):
            self._queue.activate(new.key)
            for missed in self._missed.values():
                missed.append(Hint(lambda _, pending: pending.pod.key == new.key))

    def _signal(self) -> None:
        for extended, work in self.work.items():
            if self._queue.has_active(extended):
                work.set()


def _asks_differently(old: Pod, new: Pod) -> bool:
    if old.spec is not new.spec or old.labels is not new.labels or old.owners != new.owners:
        return True
    if old.annotations is not new.annotations and group_of(old) != group_of(new):
        return True
    return bool(new.spec.resource_claims) and old.status.resource_claim_statuses != new.status.resource_claim_statuses
