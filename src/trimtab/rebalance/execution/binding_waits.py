"""The moves whose replacement kube-scheduler has yet to place, and which later moves must wait for that."""

from typing import NamedTuple

from trimtab.rebalance.execution.steering import STEERING
from trimtab.rebalance.execution.tracker import MoveTracker
from trimtab.rebalance.history import Move, MoveId
from trimtab.rebalance.landing.independence import are_related
from trimtab.rebalance.plan import Eviction

_MOST_UNBOUND = 16


class _Wait(NamedTuple):
    eviction: Eviction
    seconds: float
    until: float


class BindingWaits:
    """For one plan. Its first prediction is tried alone, and each one that is kept lets one more be under way."""

    def __init__(self, tracker: MoveTracker) -> None:
        self._tracker = tracker
        self._waits: dict[MoveId, _Wait] = {}
        self._kept, self._missed = 0, False
        self.longest_expired = 0.0
        """The longest wait that has run out. The plan does not wait that briefly again."""

    def begun(self, move: Move, eviction: Eviction, now: float) -> None:
        seconds = STEERING[move.certainty].binding_wait(eviction.pod, self._tracker.settings.moves)
        if seconds > self.longest_expired:
            self._waits[move.id] = _Wait(eviction, seconds, now + seconds)

    def bound(self, move: Move) -> None:
        self._kept += move.certainty == "predicted"
        self._missed |= move.missed

    def until(self, now: float, eviction: Eviction | None = None) -> float:
        """When the wait of that move, or of any move, is to be looked at again. `now` if there is none."""
        self._drop_finished(now)
        earlier = [each.eviction for each in self._waits.values()]
        if not earlier or self._may_join(earlier, eviction):
            return now
        return min(each.until for each in self._waits.values())

    def _may_join(self, earlier: list[Eviction], eviction: Eviction | None) -> bool:
        """Each replacement may take one of the nodes that the others count on, and in any order."""
        together = [*earlier, eviction] if eviction else earlier
        most = 0 if self._missed else min(self._kept, _MOST_UNBOUND - 1, *map(_spare, together))
        return len(earlier) <= most and not (eviction and any(are_related(eviction.pod, each.pod) for each in earlier))

    def _drop_finished(self, now: float) -> None:
        for awaited, wait in list(self._waits.items()):
            move = self._tracker.moves.get(awaited)
            if move and move.awaits_binding and now < wait.until:
                continue
            if move and not move.landed_on:
                self.longest_expired = max(self.longest_expired, wait.seconds)
            del self._waits[awaited]


def _spare(eviction: Eviction) -> int:
    """kube-scheduler sees neither measured load nor room that is being made, and could send two pods to use it up."""
    return 0 if eviction.effects or eviction.room else eviction.landing.spare
