"""Measured load, attributed to pods and kept current as they come and go.

Amounts are in the unit of the metric's node resource: millicores or bytes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from statistics import fmean
from typing import NamedTuple

import numpy as np

from trimtab.objects.meta import OwnerReference
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.objects.usage import Metric, Reading, Usage
from trimtab.state.arrays import Array, Ints, Mask, grown
from trimtab.state.cluster import ClusterState, Index

_SATURATED = 0.99
"""A node query can't go above 1, so from here on the pods' own figures say more."""


class Shift(NamedTuple):
    """The load that came to or left nodes between two readings, as (measured before, change) by node name."""

    at: float
    changes: dict[str, tuple[int, int]]


class Load:
    """One metric on every node. Metrics lag, so a node has two levels, each erring on the side of doing nothing."""

    def __init__(self, state: ClusterState, metric: Metric, reading: Reading, lag: float, shifts: list[Shift]) -> None:
        self._state, self.metric, self.reading = state, metric, reading
        self.left_out = dict(reading.left_out)
        size = state.nodes.size
        self.known: Mask = state.nodes.named(reading.nodes) & (self.capacity > 0)
        shares = np.array([reading.nodes.get(name, 0.0) for name in state.nodes.names], np.float64)
        self.measured: Ints = np.rint(shares * self.capacity).astype(np.int64)
        self._carried, self._highest, self._lowest = self.measured.copy(), self.measured.copy(), self.measured.copy()
        self._change = np.zeros(size, np.int64)
        self._amounts: dict[str, int] = {}
        self._typical: dict[tuple[str, OwnerReference], int] = {}
        if metric.pod_query or metric.source == "KubernetesMetrics":
            self._attribute_samples(reading.taken_at - lag)
        else:
            self._attribute_by_requests()
        self._allow_for(shifts)

    @property
    def capacity(self) -> Ints:
        return self._state.resources.allocatable[self.metric.resource]

    @property
    def as_source(self) -> Ints:
        """The least that each node may carry."""
        return self._fitted(self._lowest) + self._fitted(self._change)

    @property
    def as_destination(self) -> Ints:
        """The most that each node may carry."""
        return self._fitted(self._highest) + np.maximum(self._fitted(self._change), 0)

    @property
    def once_gone(self) -> Ints:
        """The most that each node may carry once the pods that have begun to leave since the reading have gone."""
        return self._fitted(self._highest) + self._fitted(self._change)

    @property
    def usable(self) -> Mask:
        """Nodes that have a fresh, believable sample."""
        return self._fitted(self.known)

    def _fitted(self, amounts: Array) -> Array:
        size = self._state.nodes.size
        return amounts if len(amounts) == size else grown(amounts, size)

    def evidence_for(self, pod: Pod) -> int | None:
        """The pod's load, if it or one of its replicas was measured."""
        amount = self._amounts.get(pod.key)
        if amount is None and (controller := pod.controller):
            return self._typical.get((pod.namespace, controller))
        return amount

    def of(self, pod: Pod) -> int:
        """With no evidence, a pod is taken to use what it requests."""
        amount = self.evidence_for(pod)
        return self._nominal(pod) if amount is None else amount

    def inherit(self, replacement: Pod, pod: Pod) -> None:
        self._state.assign(self._amounts, replacement.key, self.of(pod))

    def expect(self, node_name: str, share: float, *, arriving: bool) -> None:
        """Allow for a move that the measurement may not show yet, after which the node should be at `share`."""
        row = self._state.nodes.row_of.get(node_name)
        if row is not None and row < len(self.known):
            self._bound(row, round(share * int(self.capacity[row])), arriving)

    def expect_more(self, node_name: str, amount: int) -> None:
        """The same for an arrival on a node whose earlier load is not known."""
        row = self._state.nodes.row_of.get(node_name)
        if row is not None and row < len(self.known):
            self._highest[row] += amount

    def shift(self, at: float) -> Shift:
        names, rows = self._state.nodes.names, np.flatnonzero((self._change != 0) & self.known)
        return Shift(at, {names[row]: (int(self._carried[row]), int(self._change[row])) for row in rows})

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if not pod.terminating and row < len(self._change):
            self._change[row] += sign * self.of(pod)

    def node_changed(self, row: int, old: Node | None) -> None:
        # A new node's row may have been another's, and one that has gone has no capacity to set a sample against.
        if row < len(self.known) and self.known[row] and (old is None or not self.capacity[row]):
            self.known[row] = False
            self._state.after_node_undo(partial(self._recall_node, row, self._state.nodes.names[row]))

    def follow(self, state: ClusterState, missed: Iterable["_Change"]) -> None:
        """Turns from the copy that it was made on to the original, which has had these changes since."""
        self._state = state
        for change in missed:
            change(self)

    def _recall_node(self, row: int, name: str) -> None:
        self.known[row] = self._state.nodes.names[row] == name

    def _bound(self, row: int, level: int, arriving: bool) -> None:
        if arriving:
            self._highest[row] = max(self._highest[row], level)
        else:
            self._lowest[row] = min(self._lowest[row], level)

    def _nominal(self, pod: Pod) -> int:
        return pod.requests.nominal_when_bound[self.metric.resource == "memory"]

    def _attribute_by_requests(self) -> None:
        requested = self._state.resources.nominal[self.metric.resource]
        attributed: list[Pod] = []
        for row, pods in self._state.occupants.items():
            if self.known[row] and requested[row]:
                rate = self.measured[row] / requested[row]
                self._amounts.update({key: round(rate * self._nominal(pod)) for key, pod in pods.items()})
                self._lowest[row] -= sum(self._amounts[key] for key, pod in pods.items() if pod.terminating)
                attributed += pods.values()
        self._learn_typical(attributed)

    def _attribute_samples(self, young_since: float) -> None:
        scale, samples = 1000 if self.metric.resource == "cpu" else 1, self.reading.pods
        pods = [pod for on_node in self._state.occupants.values() for pod in on_node.values()]
        sampled = [pod for pod in pods if pod.key in samples]
        self._amounts = {pod.key: round(min(samples[pod.key] * scale, 2.0**50)) for pod in sampled}
        young = {pod.key for pod in pods if (pod.started_at or pod.created_at) > young_since}
        self._learn_typical(sampled)
        settled = self._learn_typical(pod for pod in sampled if pod.key not in young)
        for row, on_node in self._state.occupants.items():
            if self.known[row]:
                self._check_node(row, on_node.values())
        for pod in sampled:  # a rate over a window that began before the pod did is too low
            if pod.key in young and (controller := pod.controller):
                self._amounts[pod.key] = max(self._amounts[pod.key], settled.get((pod.namespace, controller), 0))
        for row, on_node in self._state.occupants.items():
            staying = (pod for pod in on_node.values() if not pod.terminating)
            expected = sum(self.of(pod) if pod.key in young else self._amounts.get(pod.key, 0) for pod in staying)
            self._bound(row, expected, arriving=True)

    def _check_node(self, row: int, pods: Iterable[Pod]) -> None:
        amounts = [(self._amounts.get(pod.key, 0), pod.terminating) for pod in pods]
        explained = sum(amount for amount, _ in amounts)
        measured, capacity = int(self.measured[row]), int(self.capacity[row])
        if explained > 1.75 * measured + 0.1 * capacity:
            self.known[row] = False
            self.left_out[self._state.nodes.names[row]] = (
                f"its pods add up to {explained / capacity:.0%} of it but it measures {measured / capacity:.0%}: "
                "check that podQuery gives cores or bytes, and counts each container once"
            )
        elif measured >= _SATURATED * capacity:
            self._carried[row] = self._lowest[row] = max(measured, explained)
        self._lowest[row] -= sum(amount for amount, terminating in amounts if terminating)

    def _learn_typical(self, pods: Iterable[Pod]) -> dict[tuple[str, OwnerReference], int]:
        amounts = defaultdict(list)
        for pod in pods:
            if controller := pod.controller:
                amounts[pod.namespace, controller].append(self._amounts[pod.key])
        learnt = {workload: round(fmean(each)) for workload, each in amounts.items()}
        self._typical.update(learnt)
        return learnt

    def _allow_for(self, shifts: list[Shift]) -> None:
        since: defaultdict[str, int] = defaultdict(int)
        for shift in reversed(shifts):
            for name, (before, change) in shift.changes.items():
                since[name] += change
                if since[name] and (row := self._state.nodes.row_of.get(name)) is not None:
                    self._bound(row, before + since[name], arriving=since[name] > 0)


_Change = Callable[[Load], None]


class Loads(Index):
    """The latest reading of each metric."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.by_metric: dict[Metric, Load] = {}
        self._shifts: dict[Metric, list[Shift]] = {}
        self._missed: dict[object, list[_Change]] = {}
        """For each `measuring` that is under way."""

    def fill(self) -> None:
        pass

    def measure(self, usage: Usage, lag: float) -> None:
        """Take new readings. For `lag` seconds, pods that came or went count even if the readings don't show it."""
        for metric, reading in usage.items():
            self._shifts[metric] = self._recent_shifts(metric, reading.taken_at, lag)
            self.by_metric[metric] = Load(self.state, metric, reading, lag, self._shifts[metric])

    @contextmanager
    def measuring(self, usage: Usage, lag: float) -> Iterator[Callable[[], None]]:
        """As `measure` on entry, but the slow part is the function that it gives, which may run in another thread.

        The state may change meanwhile. The earlier readings stand until the block ends.
        """
        copy, made = self.state.copy(), dict[Metric, Load]()
        shifts = {metric: self._recent_shifts(metric, reading.taken_at, lag) for metric, reading in usage.items()}

        def attribute() -> None:
            for metric, reading in usage.items():
                made[metric] = Load(copy, metric, reading, lag, shifts[metric])

        missed = self._missed[attribute] = []
        try:
            yield attribute
        finally:
            del self._missed[attribute]
        for metric, load in made.items():
            load.follow(self.state, missed)
            self.by_metric[metric], self._shifts[metric] = load, shifts[metric]

    def forget(self, metric: Metric) -> None:
        """For a reading that has gone stale, or a metric that is no longer wanted."""
        self.by_metric.pop(metric, None)
        self._shifts.pop(metric, None)

    def _recent_shifts(self, metric: Metric, now: float, lag: float) -> list[Shift]:
        shifts = [Shift(min(shift.at, now), shift.changes) for shift in self._shifts_of(metric)]
        return [shift for shift in shifts if shift.changes and shift.at > now - lag]

    def _shifts_of(self, metric: Metric) -> list[Shift]:
        load = self.by_metric.get(metric)
        return [*self._shifts.get(metric, ()), *([load.shift(at=float("inf"))] if load else ())]

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        for load in self.by_metric.values():
            load.pod_changed(pod, row, sign)
        for missed in self._missed.values():
            missed.append(partial(Load.pod_changed, pod=pod, row=row, sign=sign))

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        for load in self.by_metric.values():
            load.node_changed(row, old)
        for missed in self._missed.values():
            missed.append(partial(Load.node_changed, row=row, old=old))

    def inheritance(self) -> Callable[[ClusterState], None]:
        shifts = {metric: self._shifts_of(metric) for metric in self.by_metric}
        return lambda fork: fork.index(Loads)._shifts.update(shifts)
