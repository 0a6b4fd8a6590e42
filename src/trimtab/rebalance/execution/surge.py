"""The phases of a move by surge: the copy is made, bound and Ready, and only then does the old pod go."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from trimtab.objects.pod import Pod
from trimtab.objects.workloads import ReplicaSet
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.execution.commands import Call, Commit, CreateCopy, EndSurge, Sweep, TryEviction, Ungate, Warn
from trimtab.rebalance.execution.outbox import Outbox
from trimtab.rebalance.execution.phases import entering, old_pod
from trimtab.rebalance.execution.tracker import MoveTracker
from trimtab.rebalance.history import Move, MoveId, Phase
from trimtab.rebalance.landing.check import fits, may_preempt
from trimtab.rebalance.landing.steering import NAME_LETTERS
from trimtab.rebalance.plan import Blocked, Cause, Eviction, Purpose
from trimtab.state.cluster import ClusterState
from trimtab.workloads import surge as surging

_FIT_SECONDS = 10.0
"""For the watch to show the copy, and for controllers to make its claims."""
_BUDGET_SECONDS, _RETRY_SECONDS = 30.0, 0.25
"""A budget's status lags behind the copy's readiness."""
_DELETION_SECONDS = 20.0
_WILL_NOT_START = frozenset({"CrashLoopBackOff", "ImagePullBackOff", "InvalidImageName", "CreateContainerConfigError"})

LastCheck = Callable[[Eviction, Pod], Blocked | bool]
"""Whether the old pod may go now, or else why it never may."""


@dataclass
class _Surge:
    eviction: Eviction
    replica_set: ReplicaSet
    workload: surging.SurgeOwner
    avoid: Collection[str]
    """The nodes on which other moves of the plan count."""
    retry_at: float = 0.0
    refused_at: float = math.inf
    allowed: bool = False
    """Whether the eviction API has just said that it would let the old pod go."""


class Surges:
    def __init__(
        self, scheduler: Scheduler, tracker: MoveTracker, outbox: Outbox, maker: str, may_go: LastCheck
    ) -> None:
        self._scheduler, self._state, self._tracker, self._outbox = scheduler, scheduler.state, tracker, outbox
        self._maker, self._may_go = maker, may_go
        self.active: dict[MoveId, _Surge] = {}

    def is_copy(self, pod: Pod) -> bool:
        return any(self._tracker.moves[each].replacement == pod.key for each in self.active)

    def begin(self, move: Move, eviction: Eviction, avoid: Collection[str], now: float) -> None:
        owners, settings = surging.surge_owners(self._state, eviction.pod), self._tracker.settings.moves
        assert owners is not None
        replica_set, workload = owners
        # The name is chosen here, so that a copy whose creation went unanswered can still be removed.
        name = f"{replica_set.name}-"[:58] + "".join(Random(f"{move.id}{now}").choices(NAME_LETTERS, k=5))
        copy = f"{replica_set.namespace}/{name}"
        self._tracker.put(replace(move, replacement=copy), now)
        self.active[move.id] = _Surge(eviction, replica_set, workload, avoid)
        waits = _FIT_SECONDS + settings.landing_timeout + 2 * settings.ready_timeout + _BUDGET_SECONDS
        until = now + waits + _DELETION_SECONDS + replica_set.spec.min_ready_seconds
        self._outbox.undo[move.id] = EndSurge(move.id, copy, move.pod)
        self._outbox.call(CreateCopy(move.id, copy, eviction, replica_set, self._maker, until))

    def done(self, call: Call, error: str, now: float) -> None:
        if call.move is None or (surge := self.active.get(call.move)) is None:
            return
        if isinstance(call, TryEviction):
            surge.allowed, surge.refused_at = not error, min(surge.refused_at, now) if error else math.inf
            surge.retry_at = now + max(_RETRY_SECONDS, (now - surge.refused_at) / 4) if error else now
            error = f"the old pod may not be evicted: {error}" if now > surge.refused_at + _BUDGET_SECONDS else ""
        if error:
            self._end(self._tracker.moves[call.move], error, now)

    def advance(self, now: float, *, stale: bool) -> float:
        """Returns when to look again. On a `stale` view only the last wait, which undoes nothing, runs on."""
        for each in list(self.active):
            while each in self.active and not self._outbox.waits_for(each):
                move = self._tracker.moves[each]
                if not stale or move.phase is Phase.EVICTING:
                    self._advance(move, self.active[each], now)
                if self._tracker.moves.get(each) is move:
                    break
        return min((each.retry_at for each in self.active.values() if each.retry_at > now), default=math.inf)

    def stop(self, why: Blocked, now: float) -> None:
        for move in [self._tracker.moves[each] for each in self.active]:
            if move.phase is not Phase.EVICTING:
                self._end(move, why, now)

    def _advance(self, move: Move, surge: _Surge, now: float) -> None:
        old, copy = old_pod(move, self._state), self._state.pods.get(move.replacement)
        waited, settings = now - move.waiting_since, self._tracker.settings.moves
        if move.phase is Phase.EVICTING:
            if old is None or old.terminating:
                del self.active[move.id]
                self._tracker.put(entering(move, Phase.EVICTED, now), now)
            elif waited > _DELETION_SECONDS:
                self._end(move, "its ReplicaSet took the copy, but did not delete the old pod", now)
        elif change := self._change(surge, old):
            self._end(move, Blocked(Cause.CLUSTER_CHANGED, change), now)
        elif move.phase is Phase.PREPARED:
            self._ungate(move, copy, now)
        elif copy is None or copy.terminating:
            self._end(move, "its copy was deleted", now)
        elif move.phase is Phase.SURGING:
            self._await_binding(move, surge, copy, now)
        elif move.missed:
            self._end(move, f"its copy landed on {move.landed_on}, {_objection(move)}", now)
        elif move.phase is Phase.READY:
            assert old is not None
            self._take_over(move, surge, old, copy, now)
        elif copy.ready:
            self._tracker.put(entering(move, Phase.READY, now), now)
        elif fault := _start_fault(copy):
            self._end(move, f"its copy does not start: {fault}", now)
        elif waited > settings.ready_timeout:
            self._end(move, "its copy was not Ready within trimtab.moves.readyTimeout", now)

    def _change(self, surge: _Surge, old: Pod | None) -> str | None:
        if old is None or old.terminating or old.finished:
            return "the old pod has gone meanwhile"
        owners = surging.surge_owners(self._state, old)
        if owners is None or owners[0].uid != surge.replica_set.uid:
            return "its workload has been deleted"
        surge.replica_set, surge.workload = owners
        yields = surge.eviction.purpose is not Purpose.DRAIN
        return surging.rollout_of(*owners) or (surging.drain_surging(self._state, old) if yields else None)

    def _ungate(self, move: Move, copy: Pod | None, now: float) -> None:
        """The copy is judged as it was admitted, sidecars and all. One that fits nowhere could preempt."""
        if copy and not move.destination:  # it is to wait for a new node
            if may_preempt(self._scheduler, copy.with_spec(scheduling_gates=()), now):
                self._end(move, "its copy would preempt other pods rather than wait for a new node", now)
            else:
                self._tracker.put(entering(move, Phase.SURGING, now), now)
                self._outbox.call(Ungate(move.id, copy))
            return
        if copy and copy.nominated_node_name == move.destination:
            self._outbox.release(move)  # the nomination keeps its room now
            if fits(self._scheduler, copy, move.destination):
                self._tracker.put(entering(move, Phase.SURGING, now), now)
                self._outbox.call(Ungate(move.id, copy))
                return
        if now - move.waiting_since > _FIT_SECONDS:
            self._end(move, f"its copy does not fit on {move.destination}" if copy else "its copy never appeared", now)

    def _await_binding(self, move: Move, surge: _Surge, copy: Pod, now: float) -> None:
        if node := copy.node_name:
            taken = move.purpose is Purpose.BALANCE and node in surge.avoid
            missed = node != move.destination and (taken or node not in move.good) if move.good else node == move.source
            self._tracker.put(replace(entering(move, Phase.BOUND, now), landed_on=node, missed=missed), now)
        elif not move.destination:
            if now - move.waiting_since > self._tracker.settings.moves.landing_timeout:
                self._end(move, "no node with room for its copy was added in time", now)
        elif (scheduled := copy.status.condition("PodScheduled")) and scheduled.reason == "Unschedulable":
            self._end(replace(move, missed=True), f"its copy is unschedulable: {scheduled.message}", now)
        elif now - move.waiting_since > self._tracker.settings.moves.landing_timeout:
            self._end(replace(move, missed=True), "its copy was not bound within trimtab.moves.landingTimeout", now)

    def _take_over(self, move: Move, surge: _Surge, old: Pod, copy: Pod, now: float) -> None:
        allowed, surge.allowed = surge.allowed, False
        available_at = move.waiting_since + surge.replica_set.spec.min_ready_seconds
        surge.retry_at = max(surge.retry_at, available_at)
        if not copy.ready:
            self._end(move, "its copy did not stay Ready", now)
        elif now > available_at + self._tracker.settings.moves.ready_timeout + _BUDGET_SECONDS:
            self._end(move, "its other replicas were not all Ready within trimtab.moves.readyTimeout", now)
        elif now < surge.retry_at or not surging.is_complete(self._state, surge.replica_set):
            return
        elif isinstance(may_go := self._may_go(surge.eviction, old), Blocked):
            self._end(move, may_go, now)
        elif allowed:
            self._tracker.put(entering(move, Phase.EVICTING, now), now)
            self._outbox.call(Commit(move.id, surge.eviction, copy, surge.replica_set))
        elif may_go:
            self._outbox.call(TryEviction(move.id, old))

    def _end(self, move: Move, why: Blocked | str, now: float) -> None:
        """A fault, given as text, makes the workload back off. A change of circumstances does not."""
        surge, reason = self.active.pop(move.id), why if isinstance(why, str) else why.reason
        self._outbox.commands.append(
            Warn(surge.workload, f"the surge of {surge.eviction.pod.name} was given up: {reason}")
        )
        if isinstance(why, str):
            self._tracker.put(entering(move, Phase.FAILED, now, reason), now, Blocked(Cause.SURGE_FAILED, reason))
        else:
            self._tracker.put(entering(move, Phase.SKIPPED, now, reason), now, why)


def marked_by_surges(pods: Iterable[Pod]) -> list[str]:
    label, cost = surging.COPY, surging.FORMER_COST
    return [pod.key for pod in pods if label in pod.labels or cost in pod.annotations]


def leftovers(state: ClusterState, sweep: Sweep, maker: str, now: float) -> Iterator[EndSurge]:
    """What a crash has left: this maker's copies of the pods on the sweep's nodes, any copy that is past its time,
    and deletion costs that no copy needs."""
    copied, cost, nodes = set(), surging.FORMER_COST, sweep.nodes
    marked = [pod for key in sweep.marked if (pod := state.pods.get(key))]
    for copy in [pod for pod in marked if surging.is_copy(pod) and not pod.terminating]:
        # A tenant can write any text there, so only the key of a pod that exists is passed on.
        old = state.pods.get(f"{copy.namespace}/{copy.annotations.get(surging.COPY_OF)}")
        copied.add(original := old.key if old else "")
        until = copy.annotations.get(surging.COPY_UNTIL, "")
        own = copy.labels[surging.COPY] == maker and (nodes is None or old is None or old.node_name in nodes)
        if until.isdecimal() and (own or now > float(until)):
            yield EndSurge(None, copy.key, original)
    for pod in marked:
        if cost in pod.annotations and not pod.terminating and pod.key not in copied:
            yield EndSurge(None, "", pod.key)


def _objection(move: Move) -> str:
    if move.landed_on == move.source:
        return "the node that the pod was to leave"
    taken = "whose room another move needs" if move.landed_on in move.good else "which the plan had ruled out"
    return f"{taken}, and not on {move.destination}"


def _start_fault(copy: Pod) -> str | None:
    status = copy.status
    waiting = (each.state.waiting for each in (*status.init_container_statuses, *status.container_statuses))
    fault = next((each.reason for each in waiting if each and each.reason in _WILL_NOT_START), None)
    return f"its phase is {copy.phase} {status.reason}".strip() if copy.finished else fault
