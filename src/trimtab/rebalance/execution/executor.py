"""Takes each move through its phases. Events and the time go in, and commands come out."""

import math
from collections.abc import Iterable
from itertools import islice

from msgspec.structs import replace

from trimtab.config.settings import Settings
from trimtab.objects.pod import Pod
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.execution import commands as c
from trimtab.rebalance.execution.emptied_nodes import EmptiedNodes
from trimtab.rebalance.execution.holds import HoldKeeper
from trimtab.rebalance.execution.outbox import Outbox
from trimtab.rebalance.execution.phases import NewestReplicas, entering, planned_move
from trimtab.rebalance.execution.queue import MoveQueue, id_of
from trimtab.rebalance.execution.rooms import RoomKeeper
from trimtab.rebalance.execution.steering import STEERING
from trimtab.rebalance.execution.surge import Surges, leftovers
from trimtab.rebalance.execution.tracker import MoveTracker
from trimtab.rebalance.history import Freeing, History, Move, MoveId, Phase
from trimtab.rebalance.landing.steering import is_steering, is_tainted
from trimtab.rebalance.plan import Blocked, Cause, Eviction, EvictionPlan, Landing
from trimtab.rebalance.recheck import Recheck
from trimtab.workloads.replacement import as_replaced

_SAVED_AHEAD, _SAVED_SECONDS = 250, 2.0
"""One write covers many moves. It also reads the pause switch, so it is repeated often."""
_DOUBT_SECONDS = 10.0
"""How long the watch has to show an eviction whose reply was lost."""


class Executor:
    """It reads the state but never changes it, and has no clock. A new one goes on from a stored history."""

    def __init__(self, scheduler: Scheduler, settings: Settings, name: str = "trimtab") -> None:
        """`name` marks its copies, so that it can tell them from another process's after a crash."""
        self._state, self._name, self._outbox = scheduler.state, name, Outbox()
        self._tracker = MoveTracker(self._state, settings, History())
        self._queue = MoveQueue(self._state, self._tracker)
        self._holds = HoldKeeper(scheduler, self._tracker, self._outbox)
        self._rooms = RoomKeeper(scheduler, self._tracker, self._outbox)
        self._surges = Surges(scheduler, self._tracker, self._outbox, name, self._may_go)
        self._emptied = EmptiedNodes(scheduler, self._outbox)
        self._now, self._saved_at = 0.0, -math.inf
        self._saved_ahead: dict[MoveId, Move] = {}
        self._awaiting_eviction: dict[MoveId, float] = {}
        """The moves whose pod is not yet seen to go, and when each is given up on."""
        self._changed: dict[str, None] = {}
        """The controllers whose moves are to be looked at in this step."""
        self._newest: dict[tuple[str, str], NewestReplicas] = {}
        """By namespace and controller. The state does not change within a step, which may record many of its moves."""
        self._acted_on = 0
        """How many of the step's transitions have been acted on."""

    @property
    def history(self) -> History:
        return self._tracker.history

    @property
    def record(self) -> History:
        """What to store. It has the next moves too, so that a crash loses none."""
        ahead = {each: move for each, move in self._saved_ahead.items() if each in self._queue.waiting}
        begun = {each: move for each, move in self._tracker.moves.items() if each not in ahead or move.is_open}
        return replace(
            self._tracker.without_moves, moves=tuple(sorted((ahead | begun).values(), key=lambda move: move.at))
        )

    @property
    def busy(self) -> bool:
        """Whether a plan is still being carried out. Its landings are followed after that too."""
        return not self._queue.is_done or bool(self._outbox.unfinished or self._outbox.undo)

    @property
    def awaits_scheduler(self) -> bool:
        """Whether kube-scheduler has yet to place a replacement whose landing was checked."""
        return any(move.awaits_binding and move.certainty not in ("held", "unchecked") for move in self.history.moves)

    def follows(self, pod: Pod) -> bool:
        """Whether changes to this pod are worth an event."""
        if (pod.key, pod.uid) in self._awaiting_eviction or self._surges.is_copy(pod) or self._rooms.follows(pod):
            return True
        return pod.controller is not None and pod.controller.identity in self._tracker.by_controller

    def configure(self, settings: Settings) -> None:
        self._tracker.settings = settings

    def set_freeing(self, freeing: dict[str, Freeing]) -> None:
        self._tracker.without_moves = replace(self._tracker.without_moves, freeing=freeing)

    def load(self, stored: History | None, paused: str = "") -> None:
        """Takes in what an earlier or another process has stored."""
        if stored:
            others = tuple(move for move in stored.moves if move.id not in self._saved_ahead)
            self._tracker.reset(self.history.merged_with(replace(stored, moves=others)))
            for move in self._tracker.moves.values():
                self._holds.changed(move)
        self._tracker.without_moves = replace(self._tracker.without_moves, paused=paused)

    def start(self, plan: EvictionPlan, recheck: Recheck) -> None:
        assert self._queue.is_done
        self._rooms.new_plan()
        settle_at, self._queue = self._queue.taints_settle_at, MoveQueue(self._state, self._tracker)
        self._queue.taints_settle_at, self._recheck, self._saved_ahead = settle_at, recheck, {}
        self._emptied.start(plan, self._now)
        self._take(plan)

    def _take(self, plan: EvictionPlan) -> None:
        self._queue.extend(plan.evictions)
        if plan.is_whole:
            self._tracker.without_moves = replace(self._tracker.without_moves, hot_streaks=plan.hot_streaks)

    def step(self, events: Iterable[c.Event], now: float, *, stale: bool = False) -> c.Step:
        """It begins one move at most, since the next is checked with that one applied.

        On a `stale` view it begins none and applies no time-out: a landing that can't be seen is not a missed one.
        """
        self._now, self._newest = now, {}
        for event in (each for each in events if not (stale and isinstance(each, c.Resync))):
            self._handle(event)
            self._act_on_transitions()
        while self._changed:
            self._tracker.observe(self._changed.popitem()[0], now, self._awaiting_eviction)
        self._act_on_transitions()
        wake_at = self._surges.advance(now, stale=stale)
        self._act_on_transitions()
        if not stale:
            self._holds.advance(now)
            self._rooms.advance(now)
            self._emptied.advance(now, self._tracker.settings.autoscalers.keep_empty_for)
            # What those release must have left the state before the next move is checked.
            wake_at = min(wake_at, now if self._outbox.commands else self._proceed())
            self._act_on_transitions()
        step = c.Step(self._outbox.commands, self._tracker.transitions, wake_at)
        self._outbox.commands, self._tracker.transitions, self._acted_on = [], [], 0
        return step

    def _handle(self, event: c.Event) -> None:
        match event:
            case c.Done(call, error):
                self._outbox.finished(call)
                self._done(call, error)
            case c.Answer():
                self._answered(event)
            case c.PodChanged(pod):
                if pod.terminating:
                    self._confirm((pod.key, pod.uid))
                if pod.controller and pod.node_name:
                    self._changed[pod.controller.identity] = None
            case c.Resync():
                for move in [each for each, until in self._awaiting_eviction.items() if until <= self._now]:
                    self._skip(move, Blocked(Cause.CLUSTER_CHANGED, "its eviction never arrived"))
                self._tracker.resync(self._now, self._awaiting_eviction)
            case c.Sweep(nodes=nodes):
                if nodes is None and (tainted := tuple(node.name for node in self._state.nodes if is_tainted(node))):
                    self._outbox.call(c.SetTaints(None, tainted, on=False))
                if nodes is None:
                    self._emptied.adopt()
                for call in leftovers(self._state, event, self._name, self._now):
                    self._outbox.call(call)
            case c.PlanGrew(plan):
                self._take(plan)
                if self._queue.stopped_by:
                    self._stop(self._queue.stopped_by)
            case c.Stop(why):
                self._stop(why)

    def _done(self, call: c.Call, error: str) -> None:
        waiting = self._queue.waiting.get(call.move) if call.move else None
        match call:
            case c.Save():
                self._saved_at = self._now
            case c.SetTaints(taint=taint) if error and not is_steering(taint):
                self._emptied.failed(self._now)
            case c.SetTaints(on=on):
                self._queue.taints_settle_at = self._now + self._tracker.settings.steering.settle
                self._saved_at = -math.inf
                if on and error and waiting:
                    self._skip(id_of(waiting), Blocked(Cause.STEERING, error))
            case c.Hold(move) if error and waiting:  # it goes ahead only if its landing can be predicted
                self._holds.holds.pop(move, None)
                self._outbox.unprepare(move)
                self._queue.waiting[move] = waiting._replace(landing=waiting.landing._replace(certainty="predicted"))
            case c.Promise():
                self._rooms.done(call, error)
            case _:
                self._surges.done(call, error, self._now)

    def _answered(self, answer: c.Answer) -> None:
        eviction = self._queue.unanswered.pop(answer.move)
        if answer.outcome in (c.Outcome.REFUSED, c.Outcome.FAILED):
            self._recheck.spend(eviction.pod, -1)
            self._skip(answer.move, Blocked(Cause.EVICTION_REFUSED, answer.message))
        elif answer.outcome is not c.Outcome.IN_DOUBT:
            self._confirm(answer.move)
        elif answer.move in self._awaiting_eviction:
            self._awaiting_eviction[answer.move] = self._now + _DOUBT_SECONDS

    def _confirm(self, evicted: MoveId) -> None:
        move = self._tracker.moves[evicted] if evicted in self._awaiting_eviction else None
        if move and move.phase is Phase.EVICTING and move.method == "evict":
            del self._awaiting_eviction[evicted]
            self._tracker.put(entering(move, Phase.EVICTED, self._now), self._now)
            if self._tracker.moves[evicted].is_open:
                self._changed[move.controller_uid] = None

    def _proceed(self) -> float:
        """Takes the next move one phase on, if it is its turn. Returns when to try again."""
        now, queue, outbox = self._now, self._queue, self._outbox
        if (until := queue.bindings.until(now)) > now:
            return until
        for move in [each for each, undo in outbox.undo.items() if isinstance(undo, c.SetTaints)]:
            if move not in queue.waiting:  # the wait for its binding has run out
                outbox.unprepare(move)
        if any(isinstance(each, c.Save | c.SetTaints) for each in outbox.unfinished):
            return math.inf
        if (turn := queue.next(now, outbox)) is None:
            return math.inf
        eviction, blocked = turn
        if not blocked and (at := queue.turn_at(eviction, now)) > now:
            return at
        if not blocked and not self._is_saved(eviction):
            return math.inf
        if paused := self._tracker.without_moves.paused:
            self._stop(Blocked(Cause.PAUSED, paused))
        elif blocked := blocked or self._begin(eviction):
            self._skip(id_of(eviction), blocked)
        return now

    def _is_saved(self, eviction: Eviction) -> bool:
        if id_of(eviction) in self._saved_ahead and 0 <= self._now - self._saved_at < _SAVED_SECONDS:
            return True
        if not any(isinstance(each, c.Save) for each in self._outbox.unfinished):
            for each in (eviction, *islice(self._queue.waiting.values(), _SAVED_AHEAD)):
                self._saved_ahead[id_of(each)] = self._planned_move(each)
            self._outbox.call(c.Save())
        return False

    def _may_go(self, eviction: Eviction, pod: Pod) -> Blocked | bool:
        if not self._is_saved(eviction):
            return False
        if paused := self._tracker.without_moves.paused:
            return Blocked(Cause.PAUSED, paused)
        return self._recheck.protects(eviction, pod, self._now) or True

    def _begin(self, planned: Eviction) -> Blocked | None:
        move, certainty = id_of(planned), planned.landing.certainty
        if self._holds.renew(move, self._now):  # it has waited long for its turn
            return None
        landing = self._recheck.check(planned, self._queue.avoid, self._now)
        if isinstance(landing, Blocked):
            return landing
        if planned.room and (blocked := self._rooms.against(planned.room)):
            return blocked
        if planned.room and self._rooms.keep(planned.room, move, self._now):
            return None
        if move in self._awaiting_eviction:  # what was prepared is in force
            if landing.certainty == "steered":
                return Blocked(Cause.CLUSTER_CHANGED, "the taints that were placed for it are no longer enough")
            self._evict(planned, landing._replace(certainty=certainty))
        elif landing.certainty == "steered" != certainty:  # it must wait for its turn as one of that kind
            self._queue.waiting[move] = planned._replace(landing=planned.landing._replace(certainty="steered"))
        elif self._queue.bindings.until(self._now, planned._replace(landing=landing)) > self._now:
            self._queue.waiting[move] = planned._replace(landing=planned.landing._replace(spare=landing.spare or 0))
        elif landing.certainty == "steered" and (blocked := self._queue.against_steering()):
            return blocked
        else:
            self._prepare(planned, landing)
        return None

    def _prepare(self, planned: Eviction, landing: Landing) -> None:
        move, steering = self._enter(planned, landing, Phase.PREPARED), STEERING[landing.certainty]
        if planned.method == "surge":
            self._reserve(move, planned.pod, landing)
            self._queue.begun(move, planned, self._now)
            self._surges.begin(move, planned, self._queue.destinations, self._now)
        elif preparation := steering.preparation(planned.pod, landing, self._now, self._tracker.settings):
            self._outbox.undo[move.id] = preparation.undo
            self._outbox.call(preparation.call)
            if isinstance(preparation.call, c.Hold):
                self._holds.holds[move.id] = preparation.call
        else:
            self._evict(planned, landing)

    def _evict(self, planned: Eviction, landing: Landing) -> None:
        move, eviction = self._enter(planned, landing, Phase.EVICTING), planned._replace(landing=landing)
        self._reserve(move, planned.pod, landing)  # first, as the replacement can come before the eviction's answer
        self._queue.begun(move, eviction, self._now)
        self._outbox.commands.append(c.Evict(move.id, eviction))

    def _reserve(self, move: Move, pod: Pod, landing: Landing) -> None:
        self._recheck.spend(pod)
        if landing.certainty != "unchecked" and landing.node:
            self._outbox.reserve(c.Reserve(move, as_replaced(self._state, pod, self._tracker.settings.moves), landing))

    def _enter(self, planned: Eviction, landing: Landing, phase: Phase) -> Move:
        """The move keeps its planned node, since its load effects were worked out for that one."""
        checked = planned._replace(landing=landing._replace(node=planned.landing.node))
        move = replace(self._planned_move(checked), phase=phase)
        self._awaiting_eviction[move.id] = math.inf
        self._tracker.put(move, self._now)
        return move

    def _planned_move(self, eviction: Eviction) -> Move:
        pod = eviction.pod
        if (key := (pod.namespace, pod.controller.identity if pod.controller else pod.name)) not in self._newest:
            self._newest[key] = NewestReplicas.of(self._state, pod)
        return planned_move(self._state, eviction, self._now, self._newest[key])

    def _skip(self, skipped: MoveId, blocked: Blocked) -> None:
        if (waiting := self._queue.waiting.get(skipped)) and skipped not in self._awaiting_eviction:
            self._tracker.pass_over(self._planned_move(waiting), blocked)
        elif move := self._tracker.moves.get(skipped):
            self._tracker.put(entering(move, Phase.SKIPPED, self._now, blocked.reason), self._now, blocked)

    def _stop(self, why: Blocked) -> None:
        self._queue.stopped_by = why
        for move in list(self._queue.waiting):
            self._skip(move, why)
        self._surges.stop(why, self._now)
        self._holds.holds.clear()
        for move in [each for each in self._outbox.undo if each not in self._surges.active]:
            self._outbox.unprepare(move)

    def _act_on_transitions(self) -> None:
        for _, move, _ in self._tracker.transitions[self._acted_on :]:
            self._queue.changed(move, self._now)
            self._rooms.changed(move)
            self._holds.changed(move)
            self._emptied.changed(move)
            if move.missed and move.id in self._saved_ahead:
                self._recheck.note_failure()
            if not move.is_open:
                self._awaiting_eviction.pop(move.id, None)
            if not move.awaits_binding:
                self._outbox.release(move)
                if move.id not in self._surges.active:
                    self._outbox.unprepare(move.id)
        self._acted_on = len(self._tracker.transitions)
