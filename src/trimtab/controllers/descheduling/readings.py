"""The policy's metrics, read into the live state."""

import asyncio
from contextlib import AsyncExitStack
from typing import Self

from trimtab.config.metrics import PrometheusServer
from trimtab.controllers.descheduling.policy_file import PolicyFile
from trimtab.controllers.scheduling.load import measure_in_thread
from trimtab.kube.client import ApiClient
from trimtab.objects.usage import Usage
from trimtab.rebalance.prices import ReportedPrices, price_warnings
from trimtab.rebalance.utilization.thresholds import load_targets
from trimtab.state.cluster import ClusterState
from trimtab.state.load import Loads
from trimtab.usage.reader import UsageReader

REFRESH_SECONDS = 30.0


class Readings:
    """Use as `async with`."""

    def __init__(self, api: ApiClient, state: ClusterState, policy_file: PolicyFile) -> None:
        self.targets = load_targets(policy_file.policy)
        """For the live scheduler. It is changed in place when the policy is."""
        self._api, self._state, self._policy_file = api, state, policy_file
        self._taking = asyncio.Lock()
        self._open = AsyncExitStack()
        self._reader: UsageReader | None = None
        self._server: PrometheusServer | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._open.aclose()

    async def take(self) -> Usage:
        """The live state then counts the pods that come and go against these readings."""
        async with self._taking:
            policy = self._policy_file.policy
            usage = await (await self._reader_for(policy.prometheus)).read(policy.metrics, self._state.nodes)
            await measure_in_thread(self._state, usage, policy.settings.load.lag)
        loads, targets = self._state.index(Loads), load_targets(policy)
        for metric in self.targets.keys() - targets.keys():
            del self.targets[metric]
            loads.forget(metric)
        self.targets.update(targets)
        return usage

    async def take_prices(self) -> list[str]:
        """Returns warnings. While OpenCost gives no prices, its last ones stand."""
        policy, warnings = self._policy_file.policy, list[str]()
        if not policy.consolidates:
            return []
        if policy.settings.prices.open_cost:
            async with self._taking:
                reading = await (await self._reader_for(policy.prometheus)).read_prices(self._state.nodes)
            reported = self._state.index(ReportedPrices)
            reported.by_node, warnings = reading.nodes or reported.by_node, list(reading.warnings)
        return [*warnings, *price_warnings(self._state, policy.settings.prices)]

    async def keep_fresh(self) -> None:
        """New pods need current readings however rare the cycles are. Cycles report what can't be read."""
        while True:
            await self.take()
            await asyncio.sleep(REFRESH_SECONDS)

    async def _reader_for(self, server: PrometheusServer | None) -> UsageReader:
        if self._reader is None or server != self._server:
            await self._open.aclose()
            self._server = server
            self._reader = await self._open.enter_async_context(UsageReader(server, self._api))
        return self._reader
