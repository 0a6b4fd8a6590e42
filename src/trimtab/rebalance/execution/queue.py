"""The moves of one plan that have not been made yet, and whose turn it is."""

import math
from collections.abc import Iterable
from enum import Enum, auto

from trimtab.rebalance.execution.binding_waits import BindingWaits
from trimtab.rebalance.execution.commands import Unhold
from trimtab.rebalance.execution.outbox import Outbox
from trimtab.rebalance.execution.phases import old_pod
from trimtab.rebalance.execution.steering import STEERING
from trimtab.rebalance.execution.tracker import MoveTracker
from trimtab.rebalance.history import Move, MoveId, Phase
from trimtab.rebalance.landing.steering import replacement_name
from trimtab.rebalance.plan import EXACT, Blocked, Cause, Eviction, Prerequisite
from trimtab.state.cluster import ClusterState

_MOST_UNANSWERED = _MOST_HOLDS = 16


class _Progress(Enum):
    """Of a prerequisite."""

    PENDING = auto()
    MET = auto()
    FAILED = auto()


def id_of(eviction: Eviction) -> MoveId:
    return eviction.pod.key, eviction.pod.uid


class MoveQueue:
    def __init__(self, state: ClusterState, tracker: MoveTracker) -> None:
        self._state, self._tracker = state, tracker
        self.waiting: dict[MoveId, Eviction] = {}
        self.unanswered: dict[MoveId, Eviction] = {}
        self.destinations: set[str] = set()
        self.stopped_by: Blocked | None = None
        self._surging: dict[MoveId, Eviction] = {}
        self.taints_settle_at = -math.inf
        self._ids: dict[str, MoveId] = {}
        self._not_made: set[MoveId] = set()
        self._not_left: set[str] = set()
        self._unplanned_landings: dict[MoveId, str] = {}
        self.bindings = BindingWaits(tracker)

    def extend(self, evictions: Iterable[Eviction]) -> None:
        """Leaves out those that it has had before."""
        for eviction in (each for each in evictions if each.pod.key not in self._ids):
            move = self._ids[eviction.pod.key] = id_of(eviction)
            self.waiting[move] = eviction
            self.destinations.add(eviction.landing.node)

    @property
    def avoid(self) -> set[str]:
        """The nodes that a pod has failed to leave or has strayed onto. Later moves were planned without that."""
        return {*self._not_left, *self._unplanned_landings.values()}

    @property
    def is_done(self) -> bool:
        return not (self.waiting or self.unanswered or self._surging)

    def next(self, now: float, outbox: Outbox) -> tuple[Eviction, Blocked | None] | None:
        """The first move that need not wait for others, and why it must be skipped if a prerequisite has failed."""
        prepared = [self._tracker.moves.get(each) for each in outbox.undo]
        # A hold covers all new pods of a controller, and a ReplicaSet takes one copy at a time.
        busy = {move.controller_uid for move in prepared if move}
        # Controllers whose long names begin alike give their pods the same prefix, and so share a hold.
        held = {(each.hold.namespace, each.hold.name) for each in outbox.undo.values() if isinstance(each, Unhold)}
        not_yet_left = {each.pod.node_name for each in self._surging.values()}
        for move, eviction in self.waiting.items():
            progress = [self._progress(each, now) for each in eviction.after]
            if _Progress.FAILED in progress:
                return eviction, Blocked(Cause.CLUSTER_CHANGED, "it depends on another move, which was not made")
            if _Progress.PENDING not in progress and not outbox.waits_for(move):
                controller, full = eviction.pod.controller, self._is_full(eviction, len(outbox.undo))
                free = not (
                    full or eviction.landing.node in not_yet_left or (controller and controller.identity in busy)
                )
                if move in outbox.undo or (free and not _is_held(eviction, held)):
                    return eviction, None
            not_yet_left.add(eviction.pod.node_name)
        return None

    def _is_full(self, eviction: Eviction, prepared: int) -> bool:
        if eviction.method == "surge":
            return len(self._surging) >= self._tracker.settings.surge.max_concurrent
        return eviction.landing.certainty == "enforced" and prepared - len(self._surging) >= _MOST_HOLDS

    def turn_at(self, eviction: Eviction, now: float) -> float:
        """Evictions overlap, unless what comes of one could change what is right for the next."""
        steering = STEERING[eviction.landing.certainty]
        if (until := self.bindings.until(now, eviction)) > now:
            return until
        if len(self.unanswered) >= _MOST_UNANSWERED or any(
            _conflict(eviction, each) for each in self.unanswered.values()
        ):
            return math.inf
        if steering.exclusive and (self.unanswered or self._unbound_until() > now):
            return math.inf if self.unanswered else self._unbound_until()
        return self.taints_settle_at if steering.by_scores else now

    def against_steering(self) -> Blocked | None:
        """Ask once it is the turn of an exclusive move."""
        if (
            self.bindings.longest_expired >= self._tracker.settings.moves.landing_timeout
            or self._unbound_until() > -math.inf
        ):
            return Blocked(Cause.STEERING, "an earlier replacement was not bound in time, so nothing more is steered")
        return None

    def begun(self, move: Move, eviction: Eviction, now: float) -> None:
        """`eviction` has the landing that the last check found."""
        del self.waiting[move.id]
        (self._surging if move.method == "surge" else self.unanswered)[move.id] = eviction
        self.bindings.begun(move, eviction, now)
        self._expect(move, eviction.landing.node)

    def changed(self, move: Move, now: float) -> None:
        if self._ids.get(move.pod) != move.id:
            return
        if not move.is_open:
            self._surging.pop(move.id, None)
        if move.phase is Phase.SKIPPED or (move.phase is Phase.FAILED and move.method == "surge"):
            self.waiting.pop(move.id, None)
            self._not_made.add(move.id)
            self._not_left.add(move.source)
        if move.phase in (Phase.SKIPPED, Phase.BOUND):
            self._expect(move, move.landed_on)
        self.bindings.changed(move, now)

    def _expect(self, move: Move, node: str) -> None:
        self._unplanned_landings.pop(move.id, None)
        if node not in ("", move.destination) and move.certainty != "unchecked":
            self._unplanned_landings[move.id] = node

    def _progress(self, prerequisite: Prerequisite, now: float) -> _Progress:
        earlier = self._ids[prerequisite.pod]
        if earlier in self.waiting or earlier in self.unanswered or earlier in self._surging:
            return _Progress.PENDING
        if earlier in self._not_made or not (move := self._tracker.moves.get(earlier)) or move.phase is Phase.EVICTING:
            return _Progress.FAILED
        if prerequisite.until == "evicted":
            return _Progress.MET
        if prerequisite.until == "gone":  # its room is what counts, whatever became of the replacement
            if old_pod(move, self._state) is None:
                return _Progress.MET
            in_time = now - move.at < self._tracker.settings.moves.ready_timeout
            return _Progress.PENDING if in_time else _Progress.FAILED
        if move.is_open:
            return _Progress.PENDING
        return _Progress.FAILED if move.phase is Phase.FAILED else _Progress.MET

    def _unbound_until(self) -> float:
        """Taints would also turn away the replacements that kube-scheduler has yet to place."""
        moves = self._tracker.moves.values()
        unbound = (each for each in moves if each.awaits_binding and each.phase is not Phase.PREPARED)
        began = max((each.at for each in unbound if STEERING[each.certainty].by_scores), default=-math.inf)
        return began + self._tracker.settings.moves.landing_timeout


def _is_held(eviction: Eviction, held: set[tuple[str, str]]) -> bool:
    name = replacement_name(eviction.pod) if held else None
    return name is not None and (eviction.pod.namespace, name[0]) in held


def _conflict(eviction: Eviction, earlier: Eviction) -> bool:
    landing, source = eviction.landing, earlier.pod.node_name
    same_controller = eviction.pod.controller is not None and eviction.pod.controller == earlier.pod.controller
    return same_controller or (source == landing.node if landing.certainty in EXACT else source in landing.good)
