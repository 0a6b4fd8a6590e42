"""The health and the metrics that every long-running command has."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from trimtab.controllers.monitoring.health import Health
from trimtab.controllers.monitoring.registry import Registry
from trimtab.controllers.options import Election, ServingOptions
from trimtab.kube.client import ApiClient
from trimtab.kube.lease import Leadership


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
