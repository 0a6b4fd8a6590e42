"""Where the pods would be, and the room that would be left, after the moves that a search is trying."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from functools import cached_property
from typing import NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.placement.devices.release import remove_pod
from trimtab.placement.framework.runtime import Framework
from trimtab.placement.scheduler import assume
from trimtab.rebalance.guards.context import MoveCandidate
from trimtab.rebalance.guards.protections import PREFER_NO_EVICTION
from trimtab.rebalance.plan import Purpose
from trimtab.rebalance.strategy import Strategy
from trimtab.rebalance.utilization.requested import Requested, SumLimit
from trimtab.state.arrays import Floats, Mask, Rows
from trimtab.workloads.owners import workload_of

NOWHERE = -1


class Arrival(NamedTuple):
    """A pod that is looking for a node."""

    pod: Pod
    framework: Framework
    need: Floats
    """One amount for each of the layout's limits."""
    allowed: Mask
    """The nodes on which no strategy would object to it."""


class Relocation(NamedTuple):
    slot: int
    row: int


class Layout:
    """Each pod has a slot. Room is kept in arrays, to find candidates quickly, but every move is also made in the
    state, so that the scheduler's own filters judge it. Make moves only inside `trial`.

    It takes terminating pods as gone. The planner then makes a step wait for those that are in its way.
    """

    def __init__(self, strategy: Strategy, may_move: Callable[[Pod], bool]) -> None:
        """Only a pod that `may_move`, and that the guards would let go, is moved out of another's way."""
        self._strategy, self._context, self.state = strategy, strategy.context, strategy.state
        self.scheduler = self._context.scheduler
        self._may_move, self._movable = may_move, dict[int, bool]()
        self._guards = copy(self._context.guards)
        self._guards.memo = self._guards.memo.copy()  # what they learn here is of a cluster that may never be
        self._resources = self._allocatable()
        self.limits = self._resources + [limit for each in self._context.strategies for limit in each.limits(strategy)]
        self._listed = list(self._context.pods())
        """What is kept for each slot is worked out from these when first needed: most plans search for no chain."""
        self._departed: list[Pod] = []
        self.reserved: list[Relocation] = []
        """Room that is kept for moves of a later plan."""
        self.room: Floats = np.zeros((len(self.limits), self.state.nodes.size))
        self.refresh()
        self.scale: Floats = 1 / np.array([max(each.most.max(initial=1), 1) for each in self.limits], float)
        """Makes amounts of different limits comparable."""
        self.steps: list[Relocation] = []
        self.work = 0
        """Grows with the time spent, but is the same on every machine."""
        self._journal: list[tuple[int, int, Pod]] = []

    @cached_property
    def pods(self) -> list[Pod]:
        return [pod for pod in self._listed if not pod.terminating]

    @cached_property
    def slot_of(self) -> dict[str, int]:
        return {pod.key: slot for slot, pod in enumerate(self.pods)}

    @cached_property
    def homes(self) -> Rows:
        return np.array([self.state.nodes.row_of[pod.node_name] for pod in self.pods], np.intp)

    @cached_property
    def amounts(self) -> Floats:
        return np.array([list(map(each.utilization.of, self.pods)) for each in self.limits], float)

    @cached_property
    def pinned(self) -> Mask:
        """The pods that are known to be no use in making room."""
        return np.array([pod.synthetic for pod in self.pods], bool)

    @cached_property
    def _current(self) -> list[Pod]:
        return self.pods.copy()

    @cached_property
    def _rows(self) -> Rows:
        return self.homes.copy()

    @property
    def rows(self) -> Rows:
        while self._departed:
            self._rows[self.slot_of[self._departed.pop().key]] = NOWHERE
        return self._rows

    def amounts_of(self, pod: Pod) -> list[int]:
        return [each.utilization.of(pod) for each in self.limits]

    def _allocatable(self) -> list[SumLimit]:
        offered, asked = self.state.resources.allocatable, self.state.resources.requested
        resources = {"cpu", "memory", *(each for each in asked if asked[each].any() and offered[each].any())}
        return [SumLimit(each, Requested(self.state, each), offered[each]) for each in sorted(resources)]

    def refresh(self, moved: Sequence[Pod] = ()) -> None:
        """Takes in the moves that the planner has accepted."""
        for index, each in enumerate(self.limits):
            np.subtract(each.most, each.utilization.once_gone, out=self.room[index])
        for slot, row in self.reserved:
            self.room[:, row] -= self.amounts[:, slot]
        self._departed += moved

    @contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """As `ClusterState.trial`."""
        journal, steps, kept = len(self._journal), len(self.steps), list[bool]()
        with self.state.trial() as keep:
            try:
                yield lambda: kept.append(True)
            finally:
                if kept:
                    keep()
                else:
                    while len(self._journal) > journal:
                        self._set(*self._journal.pop())
                    del self.steps[steps:]

    def is_movable(self, slot: int) -> bool:
        if slot not in self._movable:
            pod, pending = self.pods[slot], self._strategy.serves_pending
            willing = PREFER_NO_EVICTION not in pod.annotations and self._may_move(pod)
            move = MoveCandidate(pod, Purpose.BALANCE, self._context.protections, pending)
            self._movable[slot] = willing and not self._guards.check(move) and self._context.landings.can_predict(pod)
            self.pinned[slot] |= not self._movable[slot]
        return not self.pinned[slot]

    def hardest_first(self, slots: list[int]) -> list[int]:
        sizes = (self.scale[:, None] * self.amounts[:, slots]).max(axis=0, initial=0)
        return [slots[index] for index in np.argsort(-sizes, kind="stable")]

    def turns(self, slots: Iterable[int]) -> list[str]:
        """The workloads of those of the pods whose replicas must go one at a time. A plan moves one of each."""
        paced = self._context.guards.settings.moves.one_replica_at_a_time
        return [workload_of(self.state, self.pods[slot]) for slot in slots if paced and self.pods[slot].ready]

    def slots_on(self, row: int) -> list[int]:
        return [self.slot_of[pod.key] for pod in self.state.pods_on(row) if self._is_listed(pod, row)]

    def _is_listed(self, pod: Pod, row: int) -> bool:
        return pod.key in self.slot_of and bool(self.rows[self.slot_of[pod.key]] == row)

    def lift(self, slot: int) -> Arrival | None:
        """Takes a pod off its node. None if nobody can tell where its replacement would land."""
        self.work += 1
        pod, context = self._current[slot], self._context
        if (framework := context.scheduler.framework_for(pod)) is None:
            return None
        allowed, resized = context.open_nodes.copy(), context.landings.replacer.resized(pod)
        for each in context.strategies:
            if (mask := each.objection(self._strategy, resized)) is not None:
                allowed &= ~mask
        allowed[[self.homes[slot], self.rows[slot]]] = False
        self._record(slot, NOWHERE, pod)
        replacement = context.landings.replacer.evict(pod, gone=True)
        self.slot_of[replacement.key] = slot
        return self.arrival(replacement, framework, allowed)

    def arrival(self, pod: Pod, framework: Framework, allowed: Mask) -> Arrival:
        """For a pod that has no node."""
        needs = dict(framework.needs(pod))
        need = [needs.get(each.key, 0) for each in self._resources]
        need += [each.utilization.of(pod) for each in self.limits[len(need) :]]
        return Arrival(pod, framework, np.array(need, float), allowed)

    def put(self, slot: int, arrival: Arrival, row: int) -> None:
        assume(arrival.framework, arrival.pod, row)
        self._record(slot, row, self.state.pods[arrival.pod.key])
        self.steps.append(Relocation(slot, row))

    def send_home(self, slot: int) -> None:
        if self.rows[slot] != self.homes[slot]:
            remove_pod(self.state, self._current[slot])
            self.state.put(self.pods[slot])
            self._record(slot, int(self.homes[slot]), self.pods[slot])

    def without(self, slot: int) -> Callable[[], None]:
        """Takes a pod out of the state alone, to ask the filters what that would change. The result brings it back."""
        self.work += 1
        return remove_pod(self.state, self._current[slot])

    def has_room(self, need: Floats) -> Mask:
        return np.asarray((self.room >= np.where(need > 0, need, -np.inf)[:, None]).all(axis=0))

    def unreserved(self, pod: Pod) -> Mask:
        """The nodes on which the pod would take no reserved room."""
        nodes = np.ones(self.state.nodes.size, bool)
        if rows := [step.row for step in self.reserved]:
            nodes[rows] = self.has_room(np.array(self.amounts_of(pod), float))[rows]
        return nodes

    def passing(self, arrival: Arrival) -> Mask:
        """The allowed nodes that pass every filter but for room."""
        return arrival.allowed & arrival.framework.passing(arrival.pod, room=False)

    def fits(self, arrival: Arrival, row: int) -> bool:
        return bool(((self.room[:, row] >= arrival.need) | (arrival.need <= 0)).all() and self.passing(arrival)[row])

    def _record(self, slot: int, row: int, pod: Pod) -> None:
        self._journal.append((slot, int(self.rows[slot]), self._current[slot]))
        self._set(slot, row, pod)

    def _set(self, slot: int, row: int, pod: Pod) -> None:
        for each, sign in ((self.rows[slot], 1), (row, -1)):
            if each != NOWHERE:
                self.room[:, each] += sign * self.amounts[:, slot]
        self.rows[slot], self._current[slot] = row, pod
