"""Feeds the LoadAware plugin."""

import asyncio
import logging
from collections.abc import Collection

from trimtab.clock import Clock
from trimtab.config.plugin_args import LoadAwareArgs
from trimtab.config.scheduler import SchedulerConfig
from trimtab.controllers.tasks import together
from trimtab.kube.client import ApiClient
from trimtab.objects.usage import Metric, Reading, Usage
from trimtab.state.cluster import ClusterState
from trimtab.state.load import Loads
from trimtab.usage.reader import UsageReader

log = logging.getLogger(__name__)

_NO_NODES_SECONDS = 1.0


async def measure_in_thread(state: ClusterState, usage: Usage, lag: float) -> None:
    """Sharing a reading out among every pod takes too long for the event loop."""
    if usage:
        with state.index(Loads).measuring(usage, lag) as attribute:
            await asyncio.to_thread(attribute)


async def keep_load_fresh(
    state: ClusterState, reader: UsageReader, metrics: Collection[Metric], interval: float, lag: float, clock: Clock
) -> None:
    """Until cancelled. A metric that can't be read is forgotten, so that requests decide."""
    loads, errors = state.index(Loads), dict.fromkeys(metrics, "")
    timeout = min((metric.max_age for metric in metrics), default=interval)
    while True:
        pause = interval if state.nodes.count else min(interval, _NO_NODES_SECONDS)
        try:
            async with asyncio.timeout(timeout):
                usage = await reader.read(metrics, state.nodes)
        except TimeoutError:
            usage = dict.fromkeys(metrics, Reading(taken_at=clock.now(), error=f"no answer within {timeout:g}s"))
        for metric, reading in usage.items():
            if reading.error:
                loads.forget(metric)
                if reading.error != errors[metric]:
                    log.warning("placing by requests alone, as %s can't be read: %s", metric.name, reading.error)
            errors[metric] = reading.error
        await measure_in_thread(state, {metric: each for metric, each in usage.items() if not each.error}, lag)
        await clock.sleep(pause)


async def measure_for_profiles(api: ApiClient, state: ClusterState, config: SchedulerConfig) -> None:
    """For each profile that enables LoadAware with metrics of its own."""

    async def measure(args: LoadAwareArgs) -> None:
        async with UsageReader(args.prometheus, api) as reader:
            await keep_load_fresh(state, reader, args.targets(), args.interval, args.lag, api.clock)

    wanted = config.load_aware
    await together(*(measure(args) for i, args in enumerate(wanted) if args.metrics and args not in wanted[:i]))
