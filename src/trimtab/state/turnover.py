"""Keeps a long-lived state's caches in proportion to the cluster as it is, and not to all that it has ever held."""

from typing import Any

from trimtab.objects.node import Node
from trimtab.objects.pod import keep_shared_owners
from trimtab.state.cluster import ClusterState

FEWEST_DEPARTURES = 500
_SHARE_OF_CLUSTER = 0.1


class Turnover:
    """Prunes the state each time that many objects have gone.

    Caches are keyed by requests, selectors and the like, which any number of workloads may share, so no one deletion
    ends an entry. Working out again what is still wanted costs far less than those deletions did.
    """

    def __init__(self, state: ClusterState) -> None:
        self._state, self._departures = state, 0

    def changed(self, old: Any, new: Any) -> None:
        """Call it for what the server reports, and so never in the middle of a decision."""
        if new is not None and not (type(old) is Node and old.labels != new.labels):
            return
        self._departures += 1
        state = self._state
        if self._departures >= max(FEWEST_DEPARTURES, _SHARE_OF_CLUSTER * (len(state.pods) + state.nodes.count)):
            self._departures = 0
            state.prune()
            keep_shared_owners(next(iter(replicas)) for replicas in state.replica_groups())
