"""The history as one process keeps it up to date."""

from collections.abc import Container, Iterable
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.backoff import backoff_delay
from trimtab.config.settings import Settings
from trimtab.objects.pod import Pod
from trimtab.rebalance.execution.commands import Transition
from trimtab.rebalance.execution.phases import find_replacement, is_undone, made_since, observed, timed_out
from trimtab.rebalance.history import Backoff, History, Move, MoveId, Phase, node_subject
from trimtab.rebalance.plan import Blocked
from trimtab.state.cluster import ClusterState

_DAY = 24 * 3600.0
_KEPT_FOR = 1800.0


def follow_up(history: History, state: ClusterState, now: float, settings: Settings) -> History:
    """A stored history, brought up to date with the cluster."""
    tracker = MoveTracker(state, settings, history)
    tracker.resync(now, awaiting_eviction=())
    return tracker.history


class _Replicas(NamedTuple):
    """A controller's pods as they last were, and those of them that it made since a move."""

    move: Move
    pods: tuple[Pod, ...]
    newer: list[Pod]


class MoveTracker:
    """The moves in `awaiting_eviction` wait for the answer to a command, and so are not judged by the state."""

    def __init__(self, state: ClusterState, settings: Settings, history: History) -> None:
        self._state, self.settings = state, settings
        self.transitions: list[Transition] = []
        self._replicas: dict[str, _Replicas] = {}
        self.reset(history)

    @property
    def history(self) -> History:
        return replace(self.without_moves, moves=tuple(self.moves.values()))

    def reset(self, history: History) -> None:
        self.without_moves = replace(history, moves=())
        self.moves = {move.id: move for move in history.moves}
        self.by_controller: dict[str, dict[MoveId, None]] = {}
        for move in history.moves:
            self.by_controller.setdefault(move.controller_uid, {})[move.id] = None

    def put(self, move: Move, now: float, blocked: Blocked | None = None) -> None:
        old = self.moves.get(move.id)
        if move.phase is not (before := old.phase if old and old.is_open else Phase.PLANNED):
            self.transitions.append(Transition(before, move, blocked))
        if (move.missed and not (old and old.missed)) or (move.phase is Phase.FAILED and move.method == "surge"):
            self._back_off(move.workload, now)
        of_controller = self.by_controller.setdefault(move.controller_uid, {})
        self.moves[move.id], of_controller[move.id] = move, None
        if move.phase is Phase.SKIPPED:
            del self.moves[move.id], of_controller[move.id]
            if not of_controller:
                del self.by_controller[move.controller_uid]

    def pass_over(self, planned: Move, blocked: Blocked) -> None:
        """An earlier move of the same pod stays on record."""
        self.transitions.append(Transition(Phase.PLANNED, replace(planned, phase=Phase.SKIPPED), blocked))

    def replacement_of(self, move: Move) -> Pod | None:
        return find_replacement(move, self._state, self._untaken(move))

    def _untaken(self, oldest: Move) -> list[Pod]:
        """The pods that its controller has made since, and that are no other move's replacement."""
        moves = (self.moves[each] for each in self.by_controller.get(oldest.controller_uid, ()))
        taken = {move.replacement for move in moves if not move.same_name}
        return [pod for pod in self._made_since(oldest) if pod.key not in taken]

    def _made_since(self, move: Move) -> list[Pod]:
        """Remembered, since each resync asks for every open move and few have news."""
        pods = tuple(self._state.controlled_by(move.pod.partition("/")[0], move.controller_uid))
        known = self._replicas.get(move.controller_uid)
        if known is None or known.move is not move or known.pods != pods:
            known = self._replicas[move.controller_uid] = _Replicas(move, pods, made_since(move, pods))
        return known.newer

    def observe(self, controller: str, now: float, awaiting_eviction: Container[MoveId]) -> None:
        """Applies no time-out, since the state may be catching up with the cluster."""
        moves = (self.moves[each] for each in self.by_controller.get(controller, ()) if each not in awaiting_eviction)
        if not (open_moves := [move for move in moves if move.is_open]):
            return
        bound = [pod for pod in self._untaken(min(open_moves, key=lambda move: move.at)) if pod.node_name]
        for move in open_moves:
            while move.is_open and (later := observed(move, self._state, bound, now)) is not move:
                self.put(move := later, now)
                bound = [pod for pod in bound if pod.key != move.replacement]

    def resync(self, now: float, awaiting_eviction: Container[MoveId]) -> None:
        """Advances every open move, finds those that were undone, and forgets what no longer counts."""
        settings = self.settings
        backoffs = {subject: each for subject, each in self.without_moves.backoffs.items() if now < each.until + _DAY}
        self.without_moves = replace(self.without_moves, backoffs=backoffs)
        controllers = dict.fromkeys(move.controller_uid for move in self.moves.values() if move.is_open)
        self._replicas = {each: known for each, known in self._replicas.items() if each in controllers}
        for controller in controllers:
            self.observe(controller, now, awaiting_eviction)
        for move in [each for each in self.moves.values() if each.is_open and each.id not in awaiting_eviction]:
            if (later := timed_out(move, self._state, now, settings.moves)) is not move:
                self.put(later, now)
        self._find_undone(
            [each for each in self.moves.values() if now - each.at < settings.autoscalers.undone_within], now
        )
        kept_for = max(_KEPT_FOR, settings.load.lag, settings.moves.cooldown, settings.autoscalers.undone_within)
        # From its end, so that the next process can archive a move that this one ends long after it began.
        kept = [move for move in self.moves.values() if move.is_open or now - max(move.at, move.ended_at) < kept_for]
        if len(kept) < len(self.moves):
            self.reset(self.history.keeping(kept))

    def _find_undone(self, recent: Iterable[Move], now: float) -> None:
        last_evictions = {move.pod: move for move in self.moves.values()}
        for move in recent:
            if is_undone(move, self._state, last_evictions.get(move.replacement)):
                self.moves[move.id] = replace(move, undone=True)
                self._back_off(move.workload, now)
                self._back_off(node_subject(move.source), now)

    def _back_off(self, subject: str, now: float) -> None:
        """The wait doubles with each failure that follows a wait, up to a day."""
        earlier, first = self.without_moves.backoffs.get(subject), self.settings.moves.missed_landing_backoff
        if earlier is None or earlier.until <= now:
            misses = earlier.misses + 1 if earlier else 1
            backoff = Backoff(until=now + backoff_delay(first, max(first, _DAY), misses), misses=misses)
            self.without_moves = replace(self.without_moves, backoffs=self.without_moves.backoffs | {subject: backoff})
