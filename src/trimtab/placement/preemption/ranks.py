"""Every node's pods in order of importance, as matrices, to size up preemption on all nodes at once."""

from collections import Counter
from collections.abc import Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.objects.pod_status import Condition
from trimtab.placement.decisions import NO_VICTIM, PRIORITY_SHIFT
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState, Index

DISRUPTION_TARGET, PREEMPTED = "DisruptionTarget", "PreemptionByScheduler"
_NO_POD = 2**40


def is_leaving(pod: Pod) -> bool:
    """Whether it has been preempted already."""
    condition = pod.status.condition(DISRUPTION_TARGET) if pod.terminating else None
    return condition is not None and (condition.status, condition.reason) == ("True", PREEMPTED)


def as_leaving(pod: Pod) -> Pod:
    return pod.with_condition(Condition(DISRUPTION_TARGET, "True", PREEMPTED)).stopping()


def importance(pod: Pod) -> tuple[bool, int, float, str]:
    """Sorts first the pods to spare first: by priority, then by how long they have run."""
    return is_leaving(pod), -pod.priority, pod.started_at or inf, pod.key


class Estimate(NamedTuple):
    """For some rows, the victims if only resources counted and no budget did."""

    highest: Ints
    """Their highest priority. No other choice of victims has a lower one."""
    total: Ints
    started: Ints
    """When the most important of them started."""


class Ranks(Index):
    """Rows are redone only when they are asked for, so a cluster that never preempts pays next to nothing."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.terminating: set[str] = set()
        self._priorities: Counter[int] = Counter()
        self._stale: set[int] = set()
        self._allocate(0, 0)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        self._stale.add(row)
        self._priorities[pod.priority] += sign
        if not self._priorities[pod.priority]:
            del self._priorities[pod.priority]
        if pod.terminating:
            (self.terminating.add if sign > 0 else self.terminating.discard)(pod.key)

    def prune(self) -> None:
        for resource in self._amounts.keys() - self.state.resources.requested.keys():
            del self._amounts[resource]

    def with_pods_below(self, priority: int) -> Mask:
        if min(self._priorities, default=priority) >= priority:
            return np.zeros(self.state.nodes.size, bool)
        self._refresh()
        return np.asarray((self._priority < priority).any(axis=0))

    def held_below(self, priority: int, resource: str) -> Ints:
        """How much of a resource the pods of lower priority hold on each node."""
        self._refresh()
        return np.asarray((self._amounts_of(resource) * (self._priority < priority)).sum(axis=0))

    def estimate(self, priority: int, spare: Mapping[str, Ints], rows: Rows) -> Estimate:
        """Puts the pods back one rank at a time. `spare` is what the preemptor leaves free when they are all gone."""
        self._refresh()
        left = {resource: amounts[rows] for resource, amounts in spare.items()}
        highest = np.full(len(rows), NO_VICTIM)
        total, started = np.zeros_like(highest), np.zeros_like(highest)
        for rank, priorities in enumerate(self._priority[:, rows]):
            lower = (priorities < priority) & ~self._leaving[rank, rows]
            if not lower.any():
                continue
            sizes = {resource: self._amounts_of(resource)[rank, rows] for resource in left}
            stays = lower & np.logical_and.reduce([sizes[resource] <= left[resource] for resource in left])
            for resource, size in sizes.items():
                left[resource] -= size * stays
            goes = lower & ~stays
            first = goes & (highest == NO_VICTIM)
            highest, started = np.where(first, priorities, highest), np.where(first, self._started[rank, rows], started)
            total += goes * (priorities + PRIORITY_SHIFT)
        return Estimate(highest, total, started)

    def lowest(self, rows: Rows) -> Ints:
        self._refresh()
        return np.asarray(self._priority[:, rows].min(axis=0))

    def _amounts_of(self, resource: str) -> Ints:
        if resource not in self._amounts:
            self._amounts[resource] = np.zeros_like(self._priority)
            if self.state.resources.requested[resource].any():
                self._stale = set(self.state.occupants)
                self._refresh()
        return self._amounts[resource]

    def _allocate(self, ranks: int, size: int) -> None:
        self._priority = np.full((ranks, size), _NO_POD)
        self._started = np.zeros((ranks, size), np.int64)
        self._leaving = np.zeros((ranks, size), bool)
        # Not every resource that pods name: they can make up any number.
        used = (resource for resource, amounts in self.state.resources.requested.items() if amounts.any())
        self._amounts: dict[str, Ints] = {resource: np.zeros_like(self._priority) for resource in used}
        self._stale = set(self.state.occupants)

    def _refresh(self) -> None:
        occupants, (ranks, size) = self.state.occupants, self._priority.shape
        most = max((len(occupants.get(row, ())) for row in self._stale), default=0)
        if most > ranks or size != self.state.nodes.size:
            self._allocate(max(ranks, most + 8), self.state.nodes.size)
        for row in self._stale:
            self._redo(row)
        self._stale.clear()

    def _redo(self, row: int) -> None:
        pods = sorted(self.state.pods_on(row), key=importance)
        count = len(pods)
        self._priority[count:, row] = _NO_POD
        self._priority[:count, row] = [pod.priority for pod in pods]
        # A pod's start is a change of status, of which an index is not told.
        self._started[:count, row] = [int(pod.started_at or pod.created_at) for pod in pods]
        self._leaving[:count, row] = [is_leaving(pod) for pod in pods]
        amounts = [dict(pod.requests.amounts) for pod in pods]
        for resource, table in self._amounts.items():
            table[:count, row] = [each.get(resource, 0) for each in amounts]
