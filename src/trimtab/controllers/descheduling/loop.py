"""Descheduling cycles: read the load, plan on a fork, carry the plan out, follow the landings."""

import asyncio
import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial

from trimtab.config.policy import Policy
from trimtab.config.scheduler import SchedulerConfig
from trimtab.controllers import heap
from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.descheduling.archive import Archive
from trimtab.controllers.descheduling.archiver import Archiver
from trimtab.controllers.descheduling.background import BackgroundEvictions
from trimtab.controllers.descheduling.driver import Driver
from trimtab.controllers.descheduling.handover import Handover, may_begin_early
from trimtab.controllers.descheduling.holds import POLICY_NAME
from trimtab.controllers.descheduling.logs import Notes, describe, fields_of, log_skips
from trimtab.controllers.descheduling.observer import Observer
from trimtab.controllers.descheduling.policy_file import PolicyFile
from trimtab.controllers.descheduling.readings import Readings
from trimtab.controllers.descheduling.store import MoveStore
from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient
from trimtab.kube.events import EventRecorder
from trimtab.kube.lease import LeadershipLostError
from trimtab.objects.pod import Pod
from trimtab.objects.usage import Usage
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.execution.commands import Outcome
from trimtab.rebalance.execution.executor import Executor
from trimtab.rebalance.history import History
from trimtab.rebalance.outcomes.cycle import cycle_outcome
from trimtab.rebalance.outcomes.hot_nodes import hot_nodes
from trimtab.rebalance.plan import EvictionPlan, Mode
from trimtab.rebalance.planner import OnAccepted, plan_evictions
from trimtab.rebalance.recheck import Recheck
from trimtab.rebalance.utilization.thresholds import load_targets
from trimtab.state.affinity_terms import TermHolders
from trimtab.state.cluster import Fork
from trimtab.state.pod_counts import PodCounts
from trimtab.workloads.surge import maker_of

log = logging.getLogger(__name__)

LINGER_SECONDS = 3.0
"""How long a one-shot run waits for its last landings. The next run follows up on the rest."""
STUCK_SECONDS = 900.0
"""A plan that takes so long fails /livez. Nothing else can end its thread."""


@dataclass(frozen=True)
class DeschedulingOptions:
    policy_file: PolicyFile
    mode: Mode
    interval: float
    """Seconds from the start of one cycle to that of the next; 0 for one cycle."""
    history_namespace: str
    """Empty for that of the pod or the kubeconfig context."""
    history_name: str
    evictions_in_background: bool
    hold_policy: str = POLICY_NAME


class DeschedulingLoop:
    """Call `run_once` or `run` only while leading, and once the cache is synced."""

    def __init__(
        self,
        api: ApiClient,
        cache: ClusterCache,
        events: EventRecorder,
        readings: Readings,
        config: SchedulerConfig,
        options: DeschedulingOptions,
        release_hold: Callable[[str], None],
        observer: Observer,
    ) -> None:
        self._cache, self._readings, self._config, self._options = cache, readings, config, options
        self._dry_run, self._observer = api.dry_run, observer
        self._scheduler = Scheduler(cache.state, config)
        self._planning_since = math.inf
        self._notes, self._price_warnings = Notes(), Notes(logging.WARNING)
        namespace = options.history_namespace or api.connection.namespace
        name = maker_of(namespace, options.history_name)
        self._clock, self._executor = cache.clock, Executor(self._scheduler, options.policy_file.policy.settings, name)
        self._background = BackgroundEvictions(cache, enabled=options.evictions_in_background)
        place = namespace, options.history_name
        self._archiver = Archiver(None if api.dry_run else Archive(api, *place), lambda: self._executor.history)
        self._driver = Driver(
            api,
            cache,
            events,
            self._executor,
            lambda: options.policy_file.policy,
            observer,
            store=MoveStore(api, *place),
            background=self._background,
            release_hold=release_hold,
            hold_policy=options.hold_policy,
        )

    def planner_is_live(self) -> bool:
        return self._clock.monotonic() - self._planning_since < STUCK_SECONDS

    async def run_once(self) -> None:
        """Raises TrimtabError for whatever went wrong, after doing all that could be done."""
        async with self._archiver, self._driver:
            with self._observer.cycle():
                troubles = await self._cycle()
            await self._driver.follow(LINGER_SECONDS, until=lambda: not self._executor.awaits_scheduler)
            await self._driver.save()
        if troubles:
            raise TrimtabError("; ".join(troubles))

    async def run(self) -> None:
        """Until cancelled. With no interval it makes one cycle, and then only follows that cycle's moves."""
        async with self._archiver, self._driver:
            while True:
                next_at = self._clock.monotonic() + (self._options.interval or math.inf)
                with _logging_failure(), self._observer.cycle():
                    await self._cycle()
                await asyncio.to_thread(heap.trim)
                if not self._options.interval:
                    log.info("there will be no more descheduling cycles, as --descheduling-interval is not set")
                await self._driver.follow(next_at - self._clock.monotonic())

    async def _cycle(self) -> list[str]:
        """Returns what went wrong without ending the cycle. That has been logged."""
        began, tally = self._clock.monotonic(), self._driver.evictor.tally
        tally.clear()
        self._options.policy_file.reload()
        policy = self._options.policy_file.policy
        self._executor.configure(policy.settings)
        if not self._dry_run:
            await self._driver.sweep()
        await self._driver.load()
        self._archiver.take()
        usage = await self._readings.take()
        troubles = [f"{metric.name} can't be read: {each.error}" for metric, each in usage.items() if each.error]
        for trouble in troubles:
            log.error("%s", trouble)
        self._price_warnings.update([] if self._options.mode.classic else await self._readings.take_prices())
        started_at, handover = self._clock.now(), Handover(self._driver, partial(self._new_recheck, policy))
        plan, mode = await self._plan(policy, usage, handover)
        for eviction in plan.evictions if self._dry_run else ():
            log.info("would evict %s", describe(eviction), extra=fields_of(eviction))
        try:
            await handover.finish(replace(plan, evictions=[]) if self._dry_run else plan, mode)
        finally:
            self._conclude(policy, plan, started_at)
        await self._driver.save()
        evicted, took = tally[Outcome.EVICTED] + tally[Outcome.IN_BACKGROUND], self._clock.monotonic() - began
        log.info("cycle done in %.1fs: %d planned, %d evicted", took, len(plan.evictions), evicted)
        if failed := tally[Outcome.FAILED] + tally[Outcome.IN_DOUBT]:
            troubles.append(f"{failed} of {len(plan.evictions)} evictions failed; the log has each cause")
        return troubles

    def _new_recheck(self, policy: Policy, mode: Mode) -> Recheck:
        return Recheck(self._scheduler, policy, mode, lambda: self._executor.history, self._background.pods())

    def _conclude(self, policy: Policy, plan: EvictionPlan, started_at: float) -> None:
        outcome = cycle_outcome(self._cache.state, plan, self._executor.history, started_at, policy.settings.prices)
        self._executor.set_freeing(outcome.history.freeing)
        self._observer.concluded(outcome)
        self._archiver.take(outcome.record)

    async def _plan(self, policy: Policy, usage: Usage, handover: Handover) -> tuple[EvictionPlan, Mode]:
        began = self._clock.monotonic()
        plan = await self._plan_in(mode := self._options.mode, policy, usage, handover)
        held = next((each.pod for each in plan.evictions if each.landing.certainty == "enforced"), None)
        if held and not self._dry_run and (trouble := await self._driver.holds.trouble(held.namespace)):
            log.warning("no binding hold can be had, so landings are only predicted: %s", trouble)
            plan = await self._plan_in(mode := replace(mode, steer=""), policy, usage, handover)
        heap.collect()
        took = self._clock.monotonic() - began
        log.info("plan made in %.1fs", took, extra={"seconds": took})
        self._notes.update(plan.notes)
        log_skips(plan.skipped)
        self._observer.planned(plan)
        return plan, mode

    async def _plan_in(self, mode: Mode, policy: Policy, usage: Usage, handover: Handover) -> EvictionPlan:
        if not mode.classic:  # the last checks need them and forks inherit them, so use the wait below
            self._cache.state.index(PodCounts)
            self._cache.state.index(TermHolders)
        # A plan can use the moment in which the watches begin, since no move is made before they have.
        if not self._cache.is_just_listed() or any(move.is_open for move in self._executor.history.moves):
            await self._driver.catch_up()
        fork, leaving = self._cache.state.fork(), self._background.pods()
        heap.mark_temporary(fork.contents)
        on_accepted = (
            handover.accept if may_begin_early(policy, self._options.mode) and not self._dry_run else lambda _: None
        )
        planning = asyncio.to_thread(
            self._plan_on, fork, leaving, mode, policy, usage, self._executor.history, on_accepted
        )
        self._planning_since = self._clock.monotonic()
        try:
            return await handover.during(asyncio.create_task(planning), mode)
        finally:
            self._planning_since = math.inf

    def _plan_on(
        self,
        fork: Fork,
        leaving: list[Pod],
        mode: Mode,
        policy: Policy,
        usage: Usage,
        history: History,
        on_accepted: OnAccepted,
    ) -> EvictionPlan:
        """Runs in a thread, so it must touch nothing that the event loop changes."""
        state = fork.build()
        for pod in leaving:
            state.put(pod.stopping())
        scheduler = Scheduler(state, self._config, load_targets(policy) if mode.own_schedulers else None)
        now, stopwatch = self._clock.now(), self._observer.strategy
        plan = plan_evictions(scheduler, policy, usage, history, now, mode, stopwatch, on_accepted=on_accepted)
        plan = replace(plan, hot=hot_nodes(state, policy, mode, plan))
        scheduler.close()
        state.close()
        return plan


@contextmanager
def _logging_failure() -> Iterator[None]:
    """A long-running process tries again later, unless it has stopped leading."""
    try:
        yield
    except LeadershipLostError:
        raise
    except TrimtabError as error:
        log.error("%s", error)
