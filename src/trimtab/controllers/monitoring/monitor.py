"""The health and the metrics that every long-running command has."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from trimtab.controllers.monitoring.health import Health
from trimtab.controllers.monitoring.registry import Registry
from trimtab.controllers.options import Election, ServingOptions
from trimtab.kube.client import ApiClient
from trimtab.kube.lease import Leadership

_TICK_SECONDS = 0.01
_LAG_BUCKETS = (0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.25, 0.5, 1, 2.5, 5, 10)


class Monitor:
    def __init__(self, options: ServingOptions) -> None:
        self.health, self.registry = Health(), Registry(options.disabled_metrics)
        self.health.ready["informer-sync"] = lambda: False
        self._leads = self.registry.gauge("leader_election_master_status", "1 while this lease is held.", "name")

    def follow_view(self, is_synced: Callable[[], bool], stale_for: Callable[[], float]) -> None:
        """A stale view leaves the process ready: its metrics are needed most just then."""
        self.health.ready["informer-sync"] = is_synced
        meaning = "The time since the view of the cluster was last known to be current."
        self.registry.sample("trimtab_view_stale_seconds", meaning, lambda: {(): stale_for()})

    async def measure_lag(self) -> None:
        """Until cancelled. Whatever keeps a timer waiting keeps new pods and watch events waiting as long."""
        meaning = "How late the event loop ran a timer."
        lag = self.registry.histogram("trimtab_event_loop_lag_seconds", meaning, _LAG_BUCKETS)
        while True:
            due = time.monotonic() + _TICK_SECONDS
            await asyncio.sleep(_TICK_SECONDS)
            lag.observe(max(time.monotonic() - due, 0.0))

    @asynccontextmanager
    async def leading(self, api: ApiClient, election: Election | None) -> AsyncIterator[Leadership | None]:
        """Waits for the lease. A standby is live; a leader that has not renewed in time is not."""
        if election is None:
            yield None
            return
        gauge, check = self._leads.labels(election.name), f"leaderElection-{election.name}"
        async with Leadership(api, election.namespace, election.name, election.durations) as leadership:
            gauge.set_function(lambda: leadership.leading)
            self.health.live[check] = lambda: leadership.leading
            try:
                yield leadership
            finally:
                if leadership.leading:  # it is about to be released
                    del self.health.live[check]
