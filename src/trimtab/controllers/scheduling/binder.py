"""Carries out bindings, many at a time."""

import asyncio
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from trimtab.backoff import ExponentialBackoff
from trimtab.controllers.scheduling.claim_api import ClaimError, live_node
from trimtab.controllers.scheduling.device_claims import BindingClaims, DeviceClaims
from trimtab.controllers.scheduling.extender import ExtenderClient, ExtenderError
from trimtab.controllers.scheduling.handle import Handle
from trimtab.controllers.scheduling.permit import PermitBarrier
from trimtab.errors import TrimtabError
from trimtab.kube import pods
from trimtab.kube.client import path_of
from trimtab.kube.errors import RequestError
from trimtab.objects.device_claims import ResourceClaim
from trimtab.objects.kinds import kind_of
from trimtab.objects.meta import KubeObject
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import Binding
from trimtab.placement.plugin import Claim
from trimtab.placement.plugins.dynamic_resources import DynamicResources
from trimtab.placement.plugins.volume_binding import VolumeBinding, VolumeBindingFailed, binding_progress

log = logging.getLogger(__name__)

MOST_AHEAD = 192
_RESUME_AT = 64
"""Placing goes on in batches, which is far cheaper than one pod for each binding that ends."""
MOST_IN_FLIGHT = 32
"""Each takes a connection, whose TLS handshake costs as much as ten bindings."""
_MOST_FOR_EXTENDERS = 64

Done = Callable[[str | None], None]
"""Gets None once the pod is bound, and otherwise why it is not. By then all that was assumed is released."""


class _NotBound(TrimtabError):
    pass


@dataclass(slots=True, eq=False)
class _BindingCycle:
    binding: Binding
    done: Done
    unwritten: list[Claim]
    devices: BindingClaims | None
    barrier: PermitBarrier | None
    task: asyncio.Task[None] | None = None
    """Only for one that has more to do than to be sent."""
    ended: asyncio.Event | None = None
    """Made when it is first waited for."""
    sent: bool = False
    """From then on it can't be cancelled."""
    busy: bool = False
    queued: bool = False
    """It waits only for its turn to be sent."""


class Binder:
    def __init__(self, handle: Handle) -> None:
        self._api, self._cache, self._scheduler, self._clock = handle.api, handle.cache, handle.scheduler, handle.clock
        self._extenders, self._background = handle.extenders, handle.background
        self._events = handle.events
        self._cycles: dict[str, _BindingCycle] = {}
        self._dry_run_claims: dict[str, list[Claim]] = {}
        """By pod UID, what a dry run would have written. No event from the server will take its place."""
        self.devices = DeviceClaims(handle.api, handle.cache)
        self._busy = self._senders = 0
        self._plain: deque[_BindingCycle] = deque()
        self._slots, self._extender_slots = asyncio.Semaphore(MOST_IN_FLIGHT), asyncio.Semaphore(_MOST_FOR_EXTENDERS)
        self.has_room = asyncio.Event()
        """Clear while the API server has enough to do. Pods that wait for a driver or an extender don't count."""
        self.has_room.set()

    def start(self, binding: Binding, done: Done, barrier: PermitBarrier | None = None) -> None:
        """For a binding that the scheduler has just put in the state."""
        volumes = [claim for claim in binding.claims if not isinstance(claim.after, ResourceClaim)]
        for claim in volumes:
            self._cache.assume(claim.after)
        self._cache.assume(self._cache.state.pods[binding.pod.key])
        cycle = _BindingCycle(binding, done, volumes, self.devices.open(binding), barrier)
        self._cycles[binding.pod.uid] = cycle
        self._set_busy(cycle, True)
        pod = binding.pod
        if binding.claims or pod.spec.volumes or cycle.devices or barrier or self._extenders.binder_of(pod):
            cycle.task = self._background.start(self._run(cycle, self._prepare_and_send))
            return
        self._plain.append(cycle)
        if self._senders < MOST_IN_FLIGHT:
            self._senders += 1
            self._background.start(self._send_plain())

    def cancel(self, pod: Pod, why: str) -> bool:
        """Whether the pod was being bound, and now will not be."""
        cycle = self._cycles.get(pod.uid)
        if cycle is None or cycle.sent:
            return False
        if cycle.task:
            cycle.task.cancel()
        else:
            self._plain.remove(cycle)
        self._end(cycle, why)
        return True

    def cancel_waiting(self, why: str) -> None:
        """Not those that are queued: the rest of their gang may be bound already."""
        for cycle in [each for each in self._cycles.values() if each.binding.pod.claim_keys and not each.queued]:
            self.cancel(cycle.binding.pod, why)

    def release_dry_run(self, pod: Pod) -> list[tuple[KubeObject, KubeObject | None]]:
        """Releases the volumes and devices that a dry run gave to a pod which has since gone or been bound.

        Returns each object as it was and as it is.
        """
        claims = self._dry_run_claims.pop(pod.uid, [])
        for claim in claims:
            self._cache.forget(claim.after)
        return [*((claim.after, claim.before) for claim in claims), *self.devices.release_dry_run(pod)]

    async def wait_until_bound(self, pod: Pod) -> bool:
        """Waits for a binding that is under way. Whether the pod is bound in the end."""
        if cycle := self._cycles.get(pod.uid):
            cycle.ended = cycle.ended or asyncio.Event()
            await cycle.ended.wait()
        current = self._cache.state.pods.get(pod.key)
        return current is not None and (current.uid, current.node_name) == (pod.uid, pod.node_name)

    async def _send_plain(self) -> None:
        """One after another, which costs less than a task for each."""
        try:
            while self._plain:
                async with self._slots:
                    if self._plain:  # it may have been taken or cancelled during the wait
                        await self._run(self._plain.popleft(), self._bind)
        finally:
            self._senders -= 1

    async def _prepare_and_send(self, cycle: _BindingCycle) -> None:
        binding = cycle.binding
        if (binding.claims or binding.pod.spec.volumes) and not self._api.dry_run:
            await self._write_claims(cycle)
            await self._await_volumes(cycle)
        if cycle.devices and not self._api.dry_run:
            cycle.sent = True  # a write that was cut off could land after it had been undone
            await self.devices.write(cycle.devices)
            await self._await_devices(cycle, cycle.devices)
        await (self._send_with_gang(cycle, cycle.barrier) if cycle.barrier else self._send(cycle))

    async def _run(self, cycle: _BindingCycle, steps: Callable[[_BindingCycle], Awaitable[None]]) -> None:
        try:
            await steps(cycle)
        except (RequestError, ExtenderError, ClaimError, _NotBound) as error:
            self._end(cycle, f"Binding rejected: {error}")
        except VolumeBindingFailed as error:
            self._end(cycle, f'running PreBind plugin "VolumeBinding": binding volumes: {error}')
        else:
            self._end(cycle, None)

    def _end(self, cycle: _BindingCycle, failure: str | None) -> None:
        del self._cycles[cycle.binding.pod.uid]
        self._set_busy(cycle, False)
        if cycle.ended:
            cycle.ended.set()
        if failure is not None:
            for claim in cycle.unwritten:
                self._cache.forget(claim.after)
            self._cache.forget(cycle.binding.pod)
            if cycle.barrier:
                cycle.barrier.leave(cycle.binding.pod)
        elif cycle.unwritten:
            self._dry_run_claims[cycle.binding.pod.uid] = cycle.unwritten
        if cycle.devices and failure is not None:
            self._background.start(self._undo_devices(cycle.devices, cycle.done, failure))
            return
        if cycle.devices:
            self.devices.keep(cycle.devices)
        cycle.done(failure)

    async def _undo_devices(self, devices: BindingClaims, done: Done, failure: str) -> None:
        await self.devices.undo(devices)
        done(failure)

    async def _write_claims(self, cycle: _BindingCycle) -> None:
        while cycle.unwritten:
            obj, _, patch, subresource = cycle.unwritten[0]
            answer = await self._api.patch(path_of(kind_of(obj), obj.namespace, obj.name, subresource), patch)
            self._cache.written(cycle.unwritten.pop(0).after, answer["metadata"]["resourceVersion"])

    async def _await_volumes(self, cycle: _BindingCycle) -> None:
        pod, node = cycle.binding.pod, cycle.binding.node
        framework = self._scheduler.framework_of(pod)
        if VolumeBinding.name not in framework.profile.filters:
            return
        limit = framework.profile.args[VolumeBinding.name].bind_timeout_seconds
        deadline, polls = self._clock.monotonic() + limit, ExponentialBackoff(0.05, 1.0)
        while not binding_progress(framework.state, pod, node):
            if self._clock.monotonic() >= deadline:
                raise VolumeBindingFailed(f"its claims were not bound within {limit}s")
            with self._idle(cycle):
                await self._clock.sleep(polls.next_delay())

    async def _await_devices(self, cycle: _BindingCycle, devices: BindingClaims) -> None:
        if not devices.have_binding_conditions:
            return
        pod, node = cycle.binding.pod, cycle.binding.node
        timeout = self._scheduler.framework_of(pod).profile.args[DynamicResources.name].binding_timeout
        note = f"waiting for binding conditions for device on node {node}"
        self._events.record(pod, "BindingConditionsPending", "Scheduling", note)
        cycle.sent = False
        with self._idle(cycle):
            await self.devices.await_conditions(devices, timeout)

    @contextmanager
    def _idle(self, cycle: _BindingCycle) -> Iterator[None]:
        self._set_busy(cycle, False)
        yield
        self._set_busy(cycle, True)

    def _set_busy(self, cycle: _BindingCycle, busy: bool) -> None:
        self._busy += busy - cycle.busy
        cycle.busy = busy
        if self._busy >= MOST_AHEAD:
            self.has_room.clear()
        elif self._busy <= _RESUME_AT:
            self.has_room.set()

    async def _send_with_gang(self, cycle: _BindingCycle, barrier: PermitBarrier) -> None:
        """The others may be bound already, so the pod keeps its room while a refused binding is tried again."""
        cycle.sent = False
        with self._idle(cycle):
            if not await barrier.join(cycle.binding.pod):
                raise _NotBound("too few members of its gang could be made ready for binding")
        deadline, delays = self._clock.monotonic() + barrier.timeout, ExponentialBackoff(0.2, 5.0)
        while True:
            try:
                return await self._send(cycle)
            except (RequestError, ExtenderError) as error:
                if (left := deadline - self._clock.monotonic()) <= 0:
                    raise
                log.warning("cannot bind pod %s yet, and keeping its room: %s", cycle.binding.pod.key, error)
            cycle.sent = False
            with self._idle(cycle):
                await self._clock.sleep(min(delays.next_delay(), left))

    async def _send(self, cycle: _BindingCycle) -> None:
        extender = None if self._api.dry_run else self._extenders.binder_of(cycle.binding.pod)
        if extender is None:
            cycle.queued = True
            async with self._slots:
                cycle.queued = False
                await self._bind(cycle)
            return
        with self._idle(cycle):  # a slow extender must not hold up the pods that it does not bind
            async with self._extender_slots:
                await self._bind(cycle, extender)

    async def _bind(self, cycle: _BindingCycle, extender: ExtenderClient | None = None) -> None:
        pod, node = cycle.binding.pod, cycle.binding.node
        cycle.sent = True
        try:
            if extender:
                await extender.bind(pod, node)
            elif (outcome := await pods.bind(self._api, pod, node)) is not pods.BindOutcome.BOUND:
                raise _NotBound(f"the pod is {outcome.value}")
        except (RequestError, ExtenderError) as error:
            if not error.may_have_landed or await self._final_node(pod) != node:
                raise

    async def _final_node(self, pod: Pod) -> str:
        """After a binding whose fate is unknown. The pod keeps its room for as long as the server can't be asked."""
        delays = ExponentialBackoff(1.0, 10.0)
        while True:
            await self._clock.sleep(delays.next_delay())  # the server may still be at work on the binding
            served = self._cache.served(Pod, pod.key)
            if served is None or served.uid != pod.uid:
                return ""
            if served.node_name:
                return served.node_name
            try:
                return await live_node(self._api, pod)
            except RequestError as error:
                log.warning("cannot tell yet whether pod %s was bound: %s", pod.key, error)
