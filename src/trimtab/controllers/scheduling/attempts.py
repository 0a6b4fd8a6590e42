"""Decides for a pod or gang that was taken from the queue, and has the decision carried out."""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

from trimtab.controllers.scheduling.binder import Binder
from trimtab.controllers.scheduling.event_handlers import EventHandlers
from trimtab.controllers.scheduling.gangs import GangTurn, GangWatch
from trimtab.controllers.scheduling.handle import Handle
from trimtab.controllers.scheduling.preemption import PreemptionExecutor
from trimtab.controllers.scheduling.queue import QueuedPod, Stage
from trimtab.controllers.scheduling.status import StatusWriter
from trimtab.objects.groups import group_of
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import (
    SCHEDULER_ERROR,
    Binding,
    Decision,
    ExtenderResult,
    Pending,
    PostFilterResult,
    Preemption,
)
from trimtab.placement.pod_group import Gang
from trimtab.placement.queue import awaits_node

log = logging.getLogger(__name__)

STALE_SECONDS = 15.0
"""No pod is preempted on a view of the cluster that is older."""

Result = Literal["scheduled", "unschedulable", "error"]


class Attempt(NamedTuple):
    """How one try at placing a pod ended. Durations are in seconds."""

    decision: Decision
    result: Result
    number: int
    deciding: float
    duration: float
    """With the binding."""
    since_queued: float


class Turn(NamedTuple):
    entry: QueuedPod
    started: float


class AttemptRunner:
    def __init__(self, handle: Handle) -> None:
        self._handle, self._api, self._cache, self._state = handle, handle.api, handle.cache, handle.cache.state
        self._scheduler, self._queue, self._events = handle.scheduler, handle.queue, handle.events
        self._clock, self._background = handle.clock, handle.background
        self.handlers, self.status = EventHandlers(handle), StatusWriter(handle)
        self.binder, self.gangs = Binder(handle), GangWatch(handle)
        self._preemption = PreemptionExecutor(handle, self.binder)
        self.listeners: list[Callable[[Attempt], object]] = []
        self._assumed: dict[str, Pod] = {}
        """Pending pods with a nomination, or a dry run's binding, that the server may never show."""

    def changed(self, old: Any, new: Any) -> None:
        self.gangs.changed(old, new)
        self.handlers.changed(old, new)
        if type(old) is Pod and not old.node_name:
            if new is not None and awaits_node(new):
                self.status.review(old.key)
            else:
                self.status.drop(old.key)
                self.binder.cancel(old, "the pod no longer waits for a node")
                for held, released in self.binder.release_dry_run(old):
                    self.handlers.reconsider(held, released)
                self._reconsider_assumed(old.key)

    def _reconsider_assumed(self, key: str) -> None:
        """Events tell only of what the server showed, so room that was merely assumed would be freed unnoticed."""
        if assumed := self._assumed.pop(key, None):
            current = self._state.pods.get(key)
            self.handlers.reconsider(assumed, current)
            if current and (served := self._cache.served(Pod, key)) and not served.node_name:
                self._assumed[key] = current

    async def await_work(self, extended: bool) -> None:
        await asyncio.sleep(0)
        if not self._queue.has_active(extended):
            self.handlers.work[extended].clear()
            await self.handlers.work[extended].wait()
        await self.binder.has_room.wait()
        self.gangs.review()

    def decide_gang(self, turn: Turn, gang: Gang, from_extenders: dict[str, ExtenderResult]) -> None:
        stale = self._cache.stale_for() > STALE_SECONDS
        decisions = self.gangs.decide(gang, from_extenders, may_preempt=not (stale or from_extenders))
        gang_turn = GangTurn(self._handle, self.gangs, gang, decisions, turn.started)
        for decision in decisions:
            if (entry := self._queue.get(decision.pod.key)) is None:  # another scheduler's
                self._state.put(decision.pod)
            elif not (isinstance(decision, Pending) and entry.is_unchanged_by(decision)):
                self._queue.take(entry)
                own_turn = Turn(entry, turn.started)
                if isinstance(decision, Binding):
                    self._bind(own_turn, decision, gang_turn)
                elif stale and isinstance(decision, Pending):
                    self._carry_out(own_turn, decision._replace(retry_at=self._clock.now() + STALE_SECONDS))
                else:
                    self._carry_out(own_turn, decision)
        self.gangs.review()

    def current(self, turn: Turn) -> Pod | None:
        key = turn.entry.key
        return self._state.pods[key] if self._queue.get(key) is turn.entry else None

    def fails_like_its_class(self, turn: Turn, pod: Pod) -> bool:
        if self._queue.has_parked and (known := self._queue.failure_of(self._scheduler.class_of(pod))):
            self._park(turn, known._replace(pod=pod))
            return True
        return False

    def place(self, turn: Turn, pod: Pod, from_extenders: ExtenderResult | None = None) -> bool:
        hold = self._scheduler.hold_for(pod)
        if binding := self._scheduler.place(pod, from_extenders):
            self._bind(turn, binding)
            self.gangs.follow(binding)
        elif hold and hold.key not in self._state.holds:
            self.handlers.reconsider(hold, None)
        return binding is not None

    def _bind(self, turn: Turn, binding: Binding, gang: GangTurn | None = None) -> None:
        self.status.drop(binding.pod.key)
        self._events.yield_to_work()
        done = partial(self._binding_ended, turn, binding, gang, self._clock.monotonic() - turn.started)
        self.binder.start(binding, done, gang.barrier if gang else None)
        if self._api.dry_run:
            self._show_assumed(binding.pod)
        if binding.hold and not binding.used_hold:
            self.handlers.reconsider(binding.hold, None)

    def _show_assumed(self, before: Pod) -> None:
        """Stands in for the event that would tell of a change just made to a pod in the state."""
        current = self._assumed[before.key] = self._state.pods[before.key]
        self.handlers.reconsider(before, current)

    def _binding_ended(
        self, turn: Turn, binding: Binding, gang: GangTurn | None, deciding: float, failure: str | None
    ) -> None:
        pod, node = binding.pod, binding.node
        if gang:
            gang.binding_ended(failure is None)
        if failure is None:
            level, verb = (logging.INFO, "would bind") if self._api.dry_run else (logging.DEBUG, "bound")
            log.log(level, "%s pod %s to node %s", verb, pod.key, node)
            self._events.yield_to_work()
            self._events.record(pod, "Scheduled", "Binding", f"Successfully assigned {pod.key} to {node}", once=True)
            self._notify(turn, binding, "scheduled", deciding)
            return
        if gang:
            failure += self.gangs.under_minimum_note(gang)
        self.give_up(turn, Pending(pod, failure, reason=SCHEDULER_ERROR), deciding)
        self.handlers.reconsider(pod.on(node), None)
        self._reconsider_assumed(pod.key)
        for claim in binding.claims:
            self.handlers.reconsider(claim.after, claim.before)

    def give_up(self, turn: Turn, pending: Pending, deciding: float) -> None:
        """For now: the pod is tried again after its backoff."""
        if pod := self.current(turn):
            log.warning("cannot place pod %s: %s", pod.key, pending.message)
            self._queue.back_off(turn.entry, self._clock.monotonic())
            self._report(pending._replace(nominated_node=pod.nominated_node_name))
            self._notify(turn, pending, "error", deciding)

    def conclude(self, turn: Turn, result: PostFilterResult) -> None:
        pending = result.pending
        if result.candidates and self._cache.stale_for() > STALE_SECONDS:
            message = f"{pending.message} preemption: put off until the view of the cluster is current."
            self.give_up(turn, pending._replace(message=message), self._clock.monotonic() - turn.started)
            return
        self._carry_out(turn, decision := self._scheduler.conclude(result))
        self.gangs.follow(decision)

    def _carry_out(self, turn: Turn, decision: Pending | Preemption) -> None:
        pod = decision.pod
        if (nominated := self._state.pods[pod.key]) is not pod:
            self._cache.assume(nominated)
            self._show_assumed(pod)
        if isinstance(decision, Pending):
            if decision.gives_up:
                self._background.start(self.binder.devices.give_up(decision.gives_up))
            self._park(turn, decision)
            return
        self._events.yield_to_work()
        # Parked first, so that it is there to be woken when a victim goes at once.
        self._park(turn, Pending(nominated, decision.message, decision.plugins, nominated_node=decision.node), decision)
        for other in decision.displaced:
            self._cache.assume(self._state.pods[other.key])
            self.status.clear_nomination(other)
            self._queue.activate(other.key)
            self._show_assumed(other)
        self._preemption.start(decision, partial(self._preemption_failed, decision.node))

    def _preemption_failed(self, node: str, after_error: bool) -> None:
        """All who counted on the room must plan again, but after an error not at once."""
        for pod in self._scheduler.nominees(node):
            if (entry := self._queue.get(pod.key)) and entry.stage is not Stage.TAKEN:
                if after_error:
                    self._queue.back_off(entry, self._clock.monotonic())
                elif not entry.after_error:
                    self._queue.activate(pod.key)
                    self.handlers.work[entry.extended].set()

    def _park(self, turn: Turn, pending: Pending, preemption: Preemption | None = None) -> None:
        now = self._clock.monotonic()
        wait = None if pending.retry_at is None else pending.retry_at - self._clock.now()
        alike = wait is None and not turn.entry.extended and not pending.nominated_node
        kind = (group, pending.message) if (group := group_of(pending.pod)) else self._scheduler.class_of(pending.pod)
        self._queue.park(turn.entry, pending, kind if alike else None, now, wait)
        self._report(pending)
        result: Result = "error" if pending.reason == SCHEDULER_ERROR else "unschedulable"
        self._notify(turn, preemption or pending, result, now - turn.started)

    def _report(self, pending: Pending) -> None:
        self.status.report(pending.pod, pending.reason, pending.message, pending.nominated_node)
        self._events.record(pending.pod, "FailedScheduling", "Scheduling", pending.message, warning=True)

    def _notify(self, turn: Turn, decision: Decision, result: Result, deciding: float) -> None:
        now, entry = self._clock.monotonic(), turn.entry
        for listener in self.listeners:
            listener(Attempt(decision, result, entry.attempts, deciding, now - turn.started, now - entry.queued_at))
