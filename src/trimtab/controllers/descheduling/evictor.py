"""One call to the eviction API, with its effect on the live state, its log line and its event."""

import logging
from collections import Counter
from collections.abc import Callable, Coroutine
from typing import Any

from trimtab.config.policy import Policy
from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.descheduling.background import BackgroundEvictions
from trimtab.controllers.descheduling.logs import describe, fields_of
from trimtab.controllers.descheduling.observer import Observer, Result
from trimtab.controllers.descheduling.workload_events import record_move
from trimtab.kube import pods
from trimtab.kube.client import ApiClient
from trimtab.kube.errors import RequestError
from trimtab.kube.events import EventRecorder
from trimtab.objects.pod import Pod
from trimtab.rebalance.execution.commands import Answer, Evict, Outcome
from trimtab.rebalance.history import Move, MoveId
from trimtab.rebalance.plan import Eviction, Purpose
from trimtab.workloads.virtual_machines import migrates_live

log = logging.getLogger(__name__)

COMPONENT = "sigs.k8s.io.descheduler"
"""Upstream's name as a reporter of events, which people filter by."""

_RESULTS: dict[Outcome, Result] = {
    Outcome.EVICTED: "success",
    Outcome.IN_BACKGROUND: "background",
    Outcome.REFUSED: "blocked",
    Outcome.IN_DOUBT: "error",
    Outcome.FAILED: "error",
}


class Evictor:
    def __init__(
        self,
        api: ApiClient,
        cache: ClusterCache,
        events: EventRecorder,
        background: BackgroundEvictions,
        policy: Callable[[], Policy],
        observer: Observer,
        *,
        deletes: bool = False,
    ) -> None:
        self._api, self._cache, self._events, self._background = api, cache, events, background
        self._policy, self._observer, self._deletes = policy, observer, deletes
        self.tally: Counter[Outcome] = Counter()

    def carry_out(self, command: Evict) -> Coroutine[Any, Any, Answer]:
        """The pod is terminating in the live state from this call on, even before the result is awaited."""
        self._events.yield_to_work()
        self._cache.assume(self._cache.state.pods[command.eviction.pod.key].stopping())
        return self._send(*command, self._policy())

    def forget(self, move: Move) -> None:
        """For an eviction that was not made after all."""
        if (pod := self._cache.served(Pod, move.pod)) and pod.uid == move.uid:
            self._cache.forget(pod)

    async def _send(self, move: MoveId, eviction: Eviction, policy: Policy) -> Answer:
        pod = eviction.pod
        if self._background.includes(self._cache.served(Pod, pod.key) or pod):
            log.info("%s stays after all: %s", pod.key, reason := "it is being evicted in the background already")
            return Answer(move, Outcome.REFUSED, reason)
        with self._observer.eviction(eviction):
            outcome, trouble = await self._call(eviction, policy)
        self.report(eviction, outcome, trouble)
        return Answer(move, outcome, trouble)

    def report(self, eviction: Eviction, outcome: Outcome, trouble: str = "") -> None:
        """A pod that a surge has taken out counts as evicted too."""
        pod = eviction.pod
        self._observer.evicted(eviction, _RESULTS[outcome])
        evictor = "trimtab drain" if eviction.purpose is Purpose.DRAIN else "sigs.k8s.io/descheduler"
        note = f"pod eviction from {pod.node_name} node by {evictor}"
        self.tally[outcome] += 1
        if outcome in (Outcome.EVICTED, Outcome.IN_BACKGROUND):
            record_move(self._events, self._cache.state, eviction)
        if outcome is Outcome.EVICTED:
            log.info(
                "%s %s",
                "surged" if eviction.method == "surge" else "evicted",
                describe(eviction),
                extra=fields_of(eviction),
            )
            self._events.record(pod, eviction.strategy, "Descheduled", note)
        elif outcome is Outcome.IN_BACKGROUND:
            log.info("evicting in the background %s", describe(eviction), extra=fields_of(eviction))
            self._cache.forget(pod)
            self._background.assume(pod)
        else:
            level = logging.WARNING if outcome is Outcome.REFUSED else logging.ERROR
            log.log(level, "could not evict %s: %s", pod.key, trouble, extra=fields_of(eviction))
            if self._policy().eviction_failure_event_notification:
                self._events.record(pod, "EvictionFailed", "Descheduled", f"{note} failed: {trouble}", warning=True)

    def _counts_on_migration(self, eviction: Eviction, policy: Policy) -> bool:
        """The pod does not show its machine's evictionStrategy, so only a dry run can tell."""
        settings, balances = policy.settings, eviction.purpose is Purpose.BALANCE
        may_stop = settings.moves.move_only_replica and (settings.marks.move_jobs or not balances)
        return (
            migrates_live(self._cache.state, eviction.pod)
            and eviction.landing.certainty != "unchecked"
            and not may_stop
        )

    async def _call(self, eviction: Eviction, policy: Policy) -> tuple[Outcome, str]:
        try:
            if self._deletes:
                deleted = await pods.delete_pod(self._api, eviction.pod, policy.grace_period_seconds)
                return (Outcome.EVICTED, "") if deleted else (Outcome.REFUSED, "it has gone already")
            if self._counts_on_migration(eviction, policy):
                trial = await pods.evict(self._api, eviction.pod, dry_run=True)
                if trial.outcome is not pods.EvictionOutcome.IN_BACKGROUND:
                    return Outcome.REFUSED, trial.message or "KubeVirt would shut its machine down, not migrate it"
            result = await pods.evict(self._api, eviction.pod, policy.grace_period_seconds)
        except RequestError as error:
            if error.may_have_landed:
                return Outcome.IN_DOUBT, f"{error} (it may have been evicted all the same)"
            return Outcome.FAILED, str(error)
        if result.outcome is pods.EvictionOutcome.EVICTED:
            return Outcome.EVICTED, ""
        if result.outcome is pods.EvictionOutcome.IN_BACKGROUND and self._background.allowed_for(eviction.pod):
            return Outcome.IN_BACKGROUND, ""
        return Outcome.REFUSED, result.message
