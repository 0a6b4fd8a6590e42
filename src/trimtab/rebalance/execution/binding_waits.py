"""The moves whose replacement kube-scheduler has yet to place, and which later moves must wait for that."""

import math
from dataclasses import dataclass

from trimtab.objects.owner import Owner
from trimtab.rebalance.execution.steering import STEERING
from trimtab.rebalance.execution.tracker import MoveTracker
from trimtab.rebalance.history import Move, MoveId, Phase
from trimtab.rebalance.landing.independence import are_related
from trimtab.rebalance.plan import Eviction

_MOST_UNBOUND = 16
_FIRST_CREATION_SECONDS = 0.5
"""A ReplicaSet's controller that is not behind with its work takes a tenth of this."""


@dataclass
class _Wait:
    eviction: Eviction
    seconds: float
    until: float
    created_by: float = math.inf
    """When to look whether there is a replacement to wait for."""


class BindingWaits:
    """For one plan. Its first prediction is tried alone, and each one that is kept lets one more be under way."""

    def __init__(self, tracker: MoveTracker) -> None:
        self._tracker = tracker
        self._waits: dict[MoveId, _Wait] = {}
        self._bound, self._missed = 0, False
        self._none_created = False
        """The first replacement is late. Until one is bound, a move that wins clearly does not wait for it."""
        self.longest_expired = 0.0
        """The longest wait that has run out. The plan does not wait that briefly again."""

    def begun(self, move: Move, eviction: Eviction, now: float) -> None:
        seconds = STEERING[move.certainty].binding_wait(eviction.pod, self._tracker.settings.moves)
        if seconds > self.longest_expired and not (self._none_created and _spare(eviction)):
            self._waits[move.id] = _Wait(eviction, seconds, now + seconds)

    def changed(self, move: Move, now: float) -> None:
        wait = self._waits.get(move.id)
        if move.phase is Phase.EVICTED and wait and _is_prompt(wait.eviction) and not self._bound:
            wait.created_by = now + _FIRST_CREATION_SECONDS
        if move.phase is Phase.BOUND:
            self._bound += move.certainty == "predicted"
            self._missed, self._none_created = self._missed or move.missed, False
            for each in self._waits.values():  # the time that a replacement spends behind others is not its own
                each.until = max(each.until, now + each.seconds) if _is_prompt(each.eviction) else each.until

    def until(self, now: float, eviction: Eviction | None = None) -> float:
        """When the wait of that move, or of any move, is to be looked at again. `now` if there is none."""
        self._drop_finished(now)
        earlier = [each.eviction for each in self._waits.values()]
        if not earlier or self._may_join(earlier, eviction):
            return now
        return min(min(each.until, each.created_by) for each in self._waits.values())

    def _may_join(self, earlier: list[Eviction], eviction: Eviction | None) -> bool:
        """Each replacement may take one of the nodes that the others count on, and in any order."""
        together = [*earlier, eviction] if eviction else earlier
        width = len(earlier) if self._none_created else min(self._bound, _MOST_UNBOUND - 1)
        most = 0 if self._missed else min(width, *map(_spare, together))
        return len(earlier) <= most and not (eviction and any(are_related(eviction.pod, each.pod) for each in earlier))

    def _drop_finished(self, now: float) -> None:
        for awaited, wait in list(self._waits.items()):
            move = self._tracker.moves.get(awaited)  # one that was skipped is not on record
            if not (move and move.awaits_binding and now < wait.until):
                if move and not move.landed_on:
                    self.longest_expired = max(self.longest_expired, wait.seconds)
                del self._waits[awaited]
            elif now >= wait.created_by:
                wait.created_by = math.inf
                self._none_created = not (self._bound or self._tracker.replacement_of(move))


def _is_prompt(eviction: Eviction) -> bool:
    return eviction.landing.certainty == "predicted" and not Owner.of(eviction.pod).may_be_late


def _spare(eviction: Eviction) -> int:
    """kube-scheduler sees neither measured load nor room that is being made, and could send two pods to use it up."""
    if eviction.effects or eviction.room or not _is_prompt(eviction):
        return 0
    return _MOST_UNBOUND if eviction.landing.spare is None else eviction.landing.spare
