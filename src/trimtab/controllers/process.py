"""One process: connect, watch the cluster, lead, and run the scheduler, the descheduler or both."""

import asyncio
import gc
import logging
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace

from trimtab.config.scheduler import DEFAULT_SCHEDULER, SchedulerConfig, default_scheduler_config
from trimtab.controllers import heap
from trimtab.controllers.cache import ClusterCache, kinds_read_by
from trimtab.controllers.descheduling.copies import missing_rights
from trimtab.controllers.descheduling.evictor import COMPONENT
from trimtab.controllers.descheduling.loop import DeschedulingLoop, DeschedulingOptions
from trimtab.controllers.descheduling.observer import Observer
from trimtab.controllers.descheduling.readings import Readings
from trimtab.controllers.descheduling.taints import require_right_to_steer
from trimtab.controllers.indexes import build_indexes
from trimtab.controllers.monitoring.descheduling import DeschedulingMetrics
from trimtab.controllers.monitoring.monitor import Monitor
from trimtab.controllers.monitoring.scheduling import SchedulingMetrics
from trimtab.controllers.monitoring.server import serving
from trimtab.controllers.monitoring.tracing import Span, tracing
from trimtab.controllers.monitoring.usage import report_usage_age
from trimtab.controllers.options import ClientOptions, Election, ServingOptions
from trimtab.controllers.scheduling.loop import SchedulingLoop
from trimtab.controllers.server_version import adopt_version, follow_version
from trimtab.controllers.signals import run_until_signalled
from trimtab.controllers.tasks import together
from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient
from trimtab.kube.events import EventRecorder
from trimtab.kube.lease import LeadershipLostError
from trimtab.objects.usage import Metric
from trimtab.objects.version import KubernetesVersion
from trimtab.placement.plugins.load_aware import LoadTarget
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.plan import Mode
from trimtab.rebalance.planner import KINDS_READ

log = logging.getLogger(__name__)

DESCHEDULER_LEASE = "descheduler"
_SWITCH_SECONDS = 0.0002
"""While another thread works, the event loop waits so long for the GIL after each system call and NumPy operation.
At Python's default of 5 ms, pods are placed more slowly than they come."""
_LAST_EVENTS_SECONDS = 30.0
"""Events trail evictions, so a single cycle stays to write them."""


@dataclass(frozen=True, kw_only=True)
class ProcessOptions:
    client: ClientOptions
    config: SchedulerConfig
    schedules: bool
    descheduling: DeschedulingOptions | None
    election: Election | None
    serving: ServingOptions


def run_process(options: ProcessOptions) -> None:
    """Returns after a one-shot cycle, or after cleaning up on a signal."""
    monitor = Monitor(options.serving)
    with tracing(options.serving) as span:
        run_until_signalled(_connect_and_run(options, monitor, span), monitor.health)


async def _connect_and_run(options: ProcessOptions, monitor: Monitor, span: Span) -> None:
    client = options.client
    reviewer = client.connection if options.schedules else None  # the descheduler's metrics are open, as upstream
    async with (
        serving(options.serving, monitor.health, monitor.registry, reviewer) as server,
        ApiClient(client.connection, qps=client.qps, burst=client.burst, dry_run=client.dry_run) as api,
    ):
        version = await api.server_version()
        log.info("connected to %s at %s%s", version.text, api.connection.server, "; dry run" if api.dry_run else "")
        if options.descheduling and not api.dry_run:
            await _require_rights(api, options.descheduling.mode)
        await server.trust_cluster_certificates()
        await _Process(api, options, monitor, span).run(version.release)


async def _require_rights(api: ApiClient, mode: Mode) -> None:
    """A binding hold can do without its rights, since prediction then takes its place."""
    if mode.steer == "taint":
        await require_right_to_steer(api)
    for namespace in sorted(mode.surge_namespaces or [""]) if mode.surge else ():
        if missing := await missing_rights(api, namespace):
            where = f"in {namespace}" if namespace else "in all namespaces (or name some with --surge-namespaces)"
            raise TrimtabError(f"--surge needs these rights {where}: {', '.join(missing)}")


class _Process:
    def __init__(self, api: ApiClient, options: ProcessOptions, monitor: Monitor, span: Span) -> None:
        self._api, self._options, self._monitor = api, options, monitor
        kinds = kinds_read_by(options.config)
        if options.descheduling:
            kinds |= {*KINDS_READ, *kinds_read_by(default_scheduler_config(DEFAULT_SCHEDULER))}
        self._cache = ClusterCache(api, optional=kinds, finished_pods=options.descheduling is not None)
        self._started = False
        monitor.follow_view(lambda: self._started, self._cache.stale_for)
        self._placing = SchedulingMetrics(monitor.registry, options.config) if options.schedules else None
        self._moving = DeschedulingMetrics(monitor.registry, span) if options.descheduling else Observer()

    async def run(self, version: KubernetesVersion) -> None:
        """The cache outlasts the work, which needs it while it cleans up."""
        adopt_version(self._cache.state, version)
        gc.disable()  # the first lists make much that lasts, and next to no garbage
        watching = asyncio.create_task(together(self._cache.run(), follow_version(self._api, self._cache.state)))
        working = asyncio.create_task(self._work())
        try:
            await asyncio.wait([watching, working], return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in (working, watching):
                task.cancel()
                await asyncio.wait([task])
        for task in (watching, working):
            if not task.cancelled():
                task.result()

    async def _work(self) -> None:
        await self._cache.synced.wait()
        state = self._cache.state
        if self._options.schedules:
            moves = self._options.descheduling is not None
            await build_indexes(state, moves=moves, preempts=self._options.config.preempts)
        sys.setswitchinterval(_SWITCH_SECONDS)
        heap.settle()
        self._started = True
        log.info("watching %d nodes and %d pods", state.nodes.count, len(state.pods))
        if self._options.schedules:
            await together(self._lead_once_elected(), heap.keep_collections_short())
        else:
            await self._lead_once_elected()

    async def _lead_once_elected(self) -> None:
        async with self._monitor.leading(self._api, self._options.election) as leadership:
            if leadership and leadership.took_over:  # the last leader's last bindings may not be in view yet
                await self._cache.catch_up()
            report_usage_age(self._api.clock, self._monitor.registry, self._cache.state, self._metrics_read)
            measuring = asyncio.create_task(self._monitor.measure_lag())
            try:
                await self._lead()
            finally:
                measuring.cancel()

    async def _lead(self) -> None:
        state, descheduling = self._cache.state, self._options.descheduling
        if descheduling is None:
            async with self._scheduling(None) as scheduling:
                await scheduling.run()
            return
        async with Readings(self._api, state, descheduling.policy_file) as readings:
            if self._options.schedules:
                async with self._scheduling(readings.targets) as scheduling:
                    moving = self._deschedule_beside(scheduling, descheduling, readings)
                    await together(scheduling.run(), readings.keep_fresh(), moving)
            else:
                async with self._descheduling(descheduling, readings, state.release) as loop:
                    await (loop.run() if descheduling.interval else loop.run_once())

    async def _deschedule_beside(
        self, scheduling: SchedulingLoop, options: DeschedulingOptions, readings: Readings
    ) -> None:
        """The second lease keeps out a descheduler that still runs. Pods are placed while it is awaited."""
        first = self._options.election
        second = replace(first, name=DESCHEDULER_LEASE) if first and first.name != DESCHEDULER_LEASE else None
        async with (
            self._monitor.leading(self._api, second),
            self._descheduling(options, readings, scheduling.release_hold) as loop,
        ):
            await loop.run()

    @asynccontextmanager
    async def _scheduling(self, targets: Mapping[Metric, LoadTarget] | None) -> AsyncIterator[SchedulingLoop]:
        config = self._options.config
        names = [profile.scheduler_name for profile in config.profiles]
        log.info("placing the pods whose schedulerName is %s", " or ".join(names))
        async with EventRecorder(self._api, names[0]) as events:
            loop = SchedulingLoop(self._api, self._cache, Scheduler(self._cache.state, config, targets), events)
            if self._placing:
                self._placing.follow(loop)
            yield loop

    @asynccontextmanager
    async def _descheduling(
        self, options: DeschedulingOptions, readings: Readings, release_hold: Callable[[str], None]
    ) -> AsyncIterator[DeschedulingLoop]:
        async with EventRecorder(self._api, COMPONENT) as events:
            loop = DeschedulingLoop(
                self._api, self._cache, events, readings, self._options.config, options, release_hold, self._moving
            )
            self._monitor.health.live["planner"] = loop.planner_is_live
            try:
                yield loop
            except TrimtabError as error:
                if not isinstance(error, LeadershipLostError):
                    await events.flush(_LAST_EVENTS_SECONDS)
                raise
            await events.flush(_LAST_EVENTS_SECONDS)

    def _metrics_read(self) -> list[Metric]:
        options = self._options
        of_profiles = [metric for args in options.config.load_aware if options.schedules for metric in args.targets()]
        return [*of_profiles, *(options.descheduling.policy_file.policy.metrics if options.descheduling else ())]
