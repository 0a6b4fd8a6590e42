"""Carries out the executor's commands on the simulated cluster, where each is answered at once."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.config.policy import Policy
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.execution import commands as c
from trimtab.rebalance.execution.executor import Executor
from trimtab.rebalance.execution.reservations import ReservedRoom
from trimtab.rebalance.execution.surge import marked_by_surges
from trimtab.rebalance.history import Phase
from trimtab.rebalance.landing.steering import with_taint
from trimtab.rebalance.plan import Eviction, EvictionPlan, Mode, Skip
from trimtab.rebalance.recheck import Recheck
from trimtab.simulation.clock import SimulatedClock
from trimtab.simulation.copies import SimulatedCopies
from trimtab.simulation.holds import BindingHolds
from trimtab.simulation.score import Scorer
from trimtab.simulation.statuses import refusal_to_evict


class ControlPlane(NamedTuple):
    """What a driver's commands act on."""

    evict: Callable[[Eviction], None]
    schedule: Callable[[str], None]
    """Lets the schedulers try the pod with this key again, and any new pod."""
    holds: BindingHolds
    copies: SimulatedCopies


class SimulatedDriver:
    def __init__(
        self,
        scheduler: Scheduler,
        policy: Policy,
        mode: Mode,
        clock: SimulatedClock,
        plane: ControlPlane,
        scorer: Scorer,
    ) -> None:
        self.executor, self.wake_at = Executor(scheduler, policy.settings), float("inf")
        self._scheduler, self._state, self._policy, self._mode = scheduler, scheduler.state, policy, mode
        self._clock, self._plane, self._scorer = clock, plane, scorer
        self._room = ReservedRoom(self._state, self._state.release)
        self._plan, self._planned = EvictionPlan(), dict[str, Eviction]()

    def sweep(self) -> None:
        self._step(c.Sweep(marked_by_surges(self._state.pods.values())), c.Resync())

    def start(self, plan: EvictionPlan) -> None:
        """The plan's `evictions` are filled in again as they are made. Those that are not go to its `skipped`."""
        self.executor.start(plan, Recheck(self._scheduler, self._policy, self._mode, lambda: self.executor.history, ()))
        self._plan, self._planned, plan.evictions = plan, {each.pod.key: each for each in plan.evictions}, []
        self._step()

    def resync(self) -> None:
        self._step(c.Resync())

    def _step(self, *events: c.Event) -> None:
        while True:
            commands, transitions, self.wake_at = self.executor.step(events, self._clock.now)
            for _, move, blocked in transitions:
                if blocked:
                    self._plan.skipped.append(Skip(self._planned[move.pod].pod, move.strategy, *blocked))
                if move.method == "surge" and move.phase in (Phase.SKIPPED, Phase.FAILED):
                    self._scorer.given_up(move.id)
            events = tuple(filter(None, map(self._apply, commands)))
            if any(isinstance(each, c.Nominate | c.Unhold) for each in commands):  # a binding may have followed
                events += (c.Resync(),)
            if not events and self.wake_at > self._clock.now:
                return

    def _apply(self, command: c.Command) -> c.Event | None:
        match command:
            case c.Reserve(_, _, landing) if landing.certainty != "held":
                pass  # this state is the cluster too, where no placeholder exists
            case c.Reserve() | c.Release() | c.KeepRoom() | c.FreeRoom():
                self._room.carry_out(command)
            case c.Evict(move, eviction):
                if refusal := refusal_to_evict(self._state, self._state.pods[eviction.pod.key]):
                    return c.Answer(move, c.Outcome.REFUSED, refusal)
                self._plan.evictions.append(eviction)
                self._scorer.evicting(eviction, self._clock.elapsed)
                self._plane.evict(eviction)
                return c.Answer(move, c.Outcome.EVICTED)
            case c.TryEviction(_, pod):
                return c.Done(command, refusal_to_evict(self._state, pod) or "")
            case c.Warn():
                pass
            case _:
                self._write(command)
                return c.Done(command)
        return None

    def _write(self, call: c.Call) -> None:
        plane = self._plane
        match call:
            case c.SetTaints(_, names, on, taint):
                for node in filter(None, map(self._state.nodes.get, names)):
                    self._state.put(with_taint(node, taint, on=on))
            case c.Hold():
                plane.holds.put(call)
            case c.Unhold(_, hold):
                plane.holds.lift(hold)
            case c.Nominate(_, pod, name):
                self._state.put(replace(pod, nominated_node_name=name))
                plane.schedule(pod.key)
            case c.Promise(_, pod, name):
                self._state.put(replace(pod, nominated_node_name=name))
            case c.CreateCopy(eviction=eviction):
                self._scorer.evicting(eviction, self._clock.elapsed)
                self._scorer.replaced(eviction.pod, plane.copies.create(call))
            case c.Ungate(_, copy):
                plane.copies.ungate(copy.key)
                plane.schedule(copy.key)
            case c.Commit(_, eviction, copy, owner):
                self._plan.evictions.append(eviction)
                plane.copies.hand_over(copy.key, owner, eviction.pod.key)
            case c.EndSurge():
                plane.copies.end(call)
