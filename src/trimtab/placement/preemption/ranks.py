"""Every node's pods in order of importance, as matrices, to size up preemption on all nodes at once."""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from math import inf
from typing import NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.objects.pod_status import Condition
from trimtab.objects.requests import Requests
from trimtab.placement.decisions import NO_VICTIM, PRIORITY_SHIFT
from trimtab.state.arrays import Array, Ints, Mask, Rows
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.memo import Memo

DISRUPTION_TARGET, PREEMPTED = "DisruptionTarget", "PreemptionByScheduler"
_NO_POD = 2**40
_PODS_PER_STEP, _SPARE_RANKS, _MOST_KEPT = 500, 4, 128


def is_leaving(pod: Pod) -> bool:
    """Whether it has been preempted already."""
    condition = pod.status.condition(DISRUPTION_TARGET) if pod.terminating else None
    return condition is not None and (condition.status, condition.reason) == ("True", PREEMPTED)


def as_leaving(pod: Pod) -> Pod:
    return pod.with_condition(Condition(DISRUPTION_TARGET, "True", PREEMPTED)).stopping()


def importance(pod: Pod) -> tuple[bool, int, float, str]:
    """Sorts first the pods to spare first: by priority, then by how long they have run."""
    return pod.terminating and is_leaving(pod), -pod.priority, pod.started_at or inf, pod.key


class Estimate(NamedTuple):
    """For some rows, the victims if only resources counted and no budget did."""

    highest: Ints
    """Their highest priority. No other choice of victims has a lower one."""
    total: Ints
    started: Ints
    """When the most important of them started."""


class _Kept:
    """Numbers for each node, as they were at one version of the matrices."""

    def __init__(self, parts: int, size: int) -> None:
        self.values, self.version = np.zeros((parts, size), np.int64), -1
        self.nbytes = self.values.nbytes


class Ranks(Index):
    """A row is redone only when it is asked for, or by `catch_up`. So is each result that is kept."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.terminating: set[str] = set()
        self._priorities: Counter[int] = Counter()
        self._stale: set[int] = set()
        self._priority, self._started = np.zeros((0, 0), np.int64), np.zeros((0, 0), np.int64)
        self._leaving = np.zeros((0, 0), bool)
        self._amounts: dict[str, Ints] = {}
        self._lowest, self._redone_at, self._version = np.zeros(0, np.int64), np.zeros(0, np.int64), 0
        self._kept: Memo[tuple[int, Hashable], _Kept] = Memo(
            lambda key: _Kept(key[0], state.nodes.size), lambda: state.nodes.size, _MOST_KEPT
        )

    def fill(self) -> None:
        pods = [pod for pods in self.state.occupants.values() for pod in pods.values()]
        self._priorities.update([pod.spec.priority or 0 for pod in pods])
        self.terminating.update([pod.key for pod in pods if pod.terminating])
        self._stale.update(self.state.occupants)

    def make_matrices(self) -> None:
        """Ahead of `catch_up`, which would otherwise copy them whole each time that it meets a fuller node."""
        self._grow(max(len(self._priority), max(map(len, self.state.occupants.values()), default=0) + _SPARE_RANKS))

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        self._stale.add(row)
        priority = pod.priority
        if count := self._priorities[priority] + sign:
            self._priorities[priority] = count
        else:
            del self._priorities[priority]
        if pod.terminating:
            (self.terminating.add if sign > 0 else self.terminating.discard)(pod.key)

    def prune(self) -> None:
        for resource in self._amounts.keys() - self.state.resources.requested.keys():
            del self._amounts[resource]

    def pod_started(self, pod: Pod) -> None:
        """That is a change of status, of which an index is not told."""
        if (row := self.state.nodes.row_of.get(pod.node_name)) is not None:
            self._stale.add(row)

    def has_pods_below(self, priority: int) -> bool:
        return min(self._priorities, default=priority) < priority

    def catch_up(self, resources: Iterable[str] = ()) -> bool:
        """Does a few milliseconds of what the next question about these resources would. Whether more is left."""
        if self._priority.shape[1] != self.state.nodes.size:
            self._grow(len(self._priority))
        for resource in resources:
            self._track(resource)
        rows, pods = list[int](), list[list[Pod]]()
        room = _PODS_PER_STEP
        while self._stale and room > 0:
            rows.append(row := self._stale.pop())
            pods.append(sorted(self.state.pods_on(row), key=importance))
            room -= 1 + len(pods[-1])
        if rows:
            self._redo(np.array(rows), pods)
        return bool(self._stale)

    def with_pods_below(self, priority: int) -> Mask:
        if not self.has_pods_below(priority):
            return np.zeros(self.state.nodes.size, bool)
        self._refresh()
        return self._lowest < priority

    def held_below(self, priority: int, resource: str) -> Ints:
        """How much of a resource the pods of lower priority hold on each node."""
        self._refresh([resource])
        if resource not in self._amounts:
            return np.zeros(self.state.nodes.size, np.int64)
        kept = self._kept((1, (priority, resource)))
        if len(rows := np.flatnonzero(self._redone_at > kept.version)):
            lower = _columns(self._priority, rows) < priority
            kept.values[0, rows] = (_columns(self._amounts[resource], rows) * lower).sum(axis=0)
        kept.version = self._version
        return np.array(kept.values[0])

    def estimate(self, pod: Pod, spare: Mapping[str, Ints], rows: Rows) -> Estimate:
        """`spare` is what the preemptor leaves free when all pods of lower priority are gone."""
        self._refresh(spare)
        spare = {resource: amounts for resource, amounts in spare.items() if resource in self._amounts}
        parts = len(Estimate._fields)
        kept = self._kept((parts + len(spare), (pod.priority, pod.requests, *spare)))
        changed = self._redone_at > kept.version
        for before, amounts in zip(kept.values[parts:], spare.values(), strict=True):
            changed |= before != amounts
            before[:] = amounts
        if len(redo := np.flatnonzero(changed)):
            kept.values[:parts, redo] = self._put_back(pod.priority, spare, redo)
        kept.version = self._version
        return Estimate(*_columns(kept.values[:parts], rows).copy())

    def lowest(self, rows: Rows) -> Ints:
        self._refresh()
        return self._lowest[rows]

    def _put_back(self, priority: int, spare: Mapping[str, Ints], rows: Rows) -> Estimate:
        """One rank at a time, each pod that still fits."""
        priorities = _columns(self._priority, rows)
        lower = (priorities < priority) & ~_columns(self._leaving, rows)
        every = ((_columns(self._amounts[resource], rows) * lower, spare[resource][rows]) for resource in spare)
        scarce = [(sizes, left) for sizes, left in every if (sizes.sum(axis=0) > left).any()]
        stays = lower.copy()
        for rank in np.flatnonzero(lower.any(axis=1)).tolist() if scarce else ():
            fits = stays[rank]
            for sizes, left in scarce:
                fits &= sizes[rank] <= left
            for sizes, left in scarce:
                left -= sizes[rank] * fits
        goes = lower & ~stays
        first, some = goes.argmax(axis=0), goes.any(axis=0)
        highest = np.where(some, self._priority[first, rows], NO_VICTIM)
        return Estimate(highest, ((priorities + PRIORITY_SHIFT) * goes).sum(axis=0), self._started[first, rows] * some)

    def _refresh(self, resources: Iterable[str] = ()) -> None:
        while self.catch_up(resources):
            pass

    def _track(self, resource: str) -> None:
        """Not every resource that pods name has a matrix: they can make up any number."""
        if resource not in self._amounts and (held := self.state.resources.requested[resource]).any():
            self._amounts[resource] = np.zeros_like(self._priority)
            self._stale.update(np.flatnonzero(held).tolist())

    def _grow(self, ranks: int) -> None:
        size, (old_ranks, old_size) = self.state.nodes.size, self._priority.shape
        more = (0, max(ranks, 1) - old_ranks), (0, size - old_size)
        self._priority = np.pad(self._priority, more, constant_values=_NO_POD)
        self._started, self._leaving = np.pad(self._started, more), np.pad(self._leaving, more)
        self._amounts = {resource: np.pad(table, more) for resource, table in self._amounts.items()}
        self._lowest = np.pad(self._lowest, more[1], constant_values=_NO_POD)
        self._redone_at = np.pad(self._redone_at, more[1])
        for resource in list(self.state.resources.requested):
            self._track(resource)

    def _redo(self, rows: Ints, pods_by_row: list[list[Pod]]) -> None:
        counts = list(map(len, pods_by_row))
        if max(counts) > len(self._priority):
            self._grow(max(counts) + _SPARE_RANKS)
        pods = [pod for pods in pods_by_row for pod in pods]
        cells = np.array([rank for count in counts for rank in range(count)], np.intp), np.repeat(rows, counts)
        self._priority[:, rows] = _NO_POD
        self._priority[cells] = [pod.priority for pod in pods]
        self._started[cells] = [int(pod.started_at or pod.created_at) for pod in pods]
        self._leaving[cells] = [pod.terminating and is_leaving(pod) for pod in pods]
        distinct: dict[Requests, int] = {}
        numbers = np.array([distinct.setdefault(pod.requests, len(distinct)) for pod in pods], np.intp)
        for resource, table in self._amounts.items():
            table[cells] = np.array([each.get(resource) for each in distinct], np.int64)[numbers]
        self._version += 1
        self._lowest[rows], self._redone_at[rows] = self._priority[:, rows].min(axis=0), self._version


def _columns(matrix: Array, rows: Rows) -> Array:
    """For reading only."""
    return matrix if len(rows) == matrix.shape[1] else matrix.take(rows, axis=1)  # type: ignore[return-value]
