"""Removes the victims of a preemption, off the placing path."""

import asyncio
import logging
from collections.abc import Callable

import msgspec

from trimtab.controllers.scheduling.binder import Binder
from trimtab.controllers.scheduling.handle import Handle
from trimtab.kube.client import path_of
from trimtab.kube.errors import RequestError
from trimtab.kube.pods import delete_pod, set_condition
from trimtab.objects.kinds import KINDS
from trimtab.objects.pod import Pod, decode_pod
from trimtab.objects.workloads import PodDisruptionBudget
from trimtab.placement.decisions import Preemption
from trimtab.placement.preemption.ranks import DISRUPTION_TARGET, PREEMPTED, is_leaving
from trimtab.placement.queue import awaits_node
from trimtab.state.budgets import Budgets

log = logging.getLogger(__name__)

_UNMARK_TRIES = 3


class PreemptionExecutor:
    def __init__(self, handle: Handle, binder: Binder) -> None:
        self._api, self._cache, self._binder, self._events = handle.api, handle.cache, binder, handle.events
        self._background = handle.background

    def start(self, preemption: Preemption, failed: Callable[[bool], None]) -> None:
        """For a preemption that the scheduler has just put in the state. `failed` is called if a victim stays, and
        told whether that was for an error, as against the pod no longer needing the room."""
        bound = []
        for victim in preemption.victims:
            self._cache.assume(self._cache.state.pods[victim.key])
            if self._binder.cancel(victim, f"preempted by pod {preemption.pod.key} before it was bound"):
                self._record(preemption, victim)
            else:
                bound.append(victim)
        if bound:
            self._background.start(self._remove_all(preemption, bound, failed))

    async def _remove_all(self, preemption: Preemption, victims: list[Pod], failed: Callable[[bool], None]) -> None:
        gone = await asyncio.gather(*(self._remove(preemption, victim) for victim in victims))
        for victim, is_gone in zip(victims, gone, strict=True):
            if not is_gone:
                self._reinstate(victim)
        if not all(gone):
            failed(self._is_wanted(preemption))

    async def _remove(self, preemption: Preemption, victim: Pod) -> bool:
        if not await self._binder.wait_until_bound(victim):
            return True
        if not self._is_wanted(preemption):
            return False
        preemptor = preemption.pod
        message = f"{preemptor.spec.scheduler_name}: preempting to accommodate a higher priority pod"
        try:
            if await set_condition(self._api, victim, DISRUPTION_TARGET, True, PREEMPTED, message):
                if not self._is_wanted(preemption):  # the write may have waited long for its turn
                    await self._unmark(victim)
                    return False
                if await delete_pod(self._api, victim):
                    self._record(preemption, victim)
        except RequestError as error:
            log.warning("cannot preempt pod %s for %s: %s", victim.key, preemptor.key, error)
            await self._unmark(victim)
            return False
        return True

    async def _unmark(self, victim: Pod) -> None:
        """A Job's failure policy would take the spared pod's next failure for a disruption."""
        path = path_of(KINDS["Pod"], victim.namespace, victim.name)
        try:
            for _ in range(_UNMARK_TRIES):
                live = decode_pod(msgspec.json.encode(await self._api.get(path)))
                # The deletion may have landed after all, or something else may be disrupting the pod by now.
                if live.uid != victim.uid or live.terminating or not is_leaving(live.stopping()):
                    return
                if await set_condition(self._api, live, DISRUPTION_TARGET, False, "", "", if_unchanged=True):
                    return
        except RequestError as error:
            if error.status != 404:
                log.warning("cannot reset the %s condition of pod %s: %s", DISRUPTION_TARGET, victim.key, error)

    def _is_wanted(self, preemption: Preemption) -> bool:
        """Whether that very pod still waits, and the node is still there."""
        state = self._cache.state
        pod = state.pods.get(preemption.pod.key)
        waits = pod is not None and pod.uid == preemption.pod.uid and awaits_node(pod)
        return waits and state.nodes.get(preemption.node) is not None

    def _reinstate(self, victim: Pod) -> None:
        cache = self._cache
        if (served := cache.served(Pod, victim.key)) and served.uid == victim.uid:
            cache.forget(victim)
            if not served.node_name:  # its binding has landed, but is not served yet
                cache.assume(served.on(victim.node_name))
        for budget in cache.state.index(Budgets).covering(victim):
            cache.state.put(cache.served(PodDisruptionBudget, budget.key) or budget)

    def _record(self, preemption: Preemption, victim: Pod) -> None:
        verb = "would preempt" if self._api.dry_run else "preempted"
        log.info("%s pod %s on node %s for %s", verb, victim.key, preemption.node, preemption.pod.key)
        note = f"Preempted by pod {preemption.pod.uid} on node {preemption.node}"
        self._events.record(victim, "Preempted", "Preempting", note, related=preemption.pod)
