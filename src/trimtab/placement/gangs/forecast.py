"""When each node will have room for a waiting pod, as far as the owners and deadlines of its pods tell."""

from copy import copy
from math import inf
from typing import NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.placement.gangs.room import Amounts, Countable, Room, held_by
from trimtab.placement.plugins.gang_reservation import GRACE_SECONDS
from trimtab.state.arrays import Floats, Ints, Mask, Rows
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.resources import ResourceTable

NODE_BOUND = ("DaemonSet", "Node")
LASTING = (*NODE_BOUND, "ReplicaSet", "StatefulSet", "ReplicationController")
"""The owners whose pods don't end by themselves."""


def controller_kind(pod: Pod) -> str:
    return controller.kind if pod.owners and (controller := pod.controller) else ""


class Lifetimes(Index):
    """What is held by pods that never leave their node, by those that don't end, and by those with a deadline."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._tables = {NODE_BOUND: ResourceTable(), LASTING: ResourceTable()}
        self._with_claims: dict[tuple[str, ...], dict[str, int]] = {NODE_BOUND: {}, LASTING: {}}
        self.with_deadline: dict[str, int] = {}
        """Each pod's row, by its key."""

    def fill(self) -> None:
        """Most pods are alike in that they only add to one table."""
        usual, row_of = [], self.state.nodes.row_of
        for pod in (each for each in self.state.pods.values() if each.node_name and not each.finished):
            plain = pod.spec.active_deadline_seconds is None and not (pod.terminating or pod.spec.resource_claims)
            if plain and controller_kind(pod) == "ReplicaSet":
                usual.append((row_of[pod.node_name], pod.requests))
            else:
                self.pod_changed(pod, row_of[pod.node_name], +1)
        self._table(LASTING).take_all(usual)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if pod.terminating:
            return
        if pod.spec.active_deadline_seconds is not None:
            _note(self.with_deadline, pod, row, sign)
        elif (kind := controller_kind(pod)) in LASTING:
            for owners in (NODE_BOUND, LASTING) if kind in NODE_BOUND else (LASTING,):
                self._table(owners).take(row, pod.requests, sign)
                if pod.spec.resource_claims:
                    _note(self._with_claims[owners], pod, row, sign)

    def held(self, owners: tuple[str, ...], what: Countable) -> Ints:
        if isinstance(what, str):
            return self._table(owners).requested[what]
        held = np.zeros(self.state.nodes.size, np.int64)
        if what.resource:
            held += self.held(owners, what.resource)
        for key, row in self._with_claims[owners].items():
            held[row] += held_by(self.state, self.state.pods[key], what._replace(resource=""))
        return held

    def _table(self, owners: tuple[str, ...]) -> ResourceTable:
        if (table := self._tables[owners]).size != self.state.nodes.size:
            table.grow(self.state.nodes.size)
        return table


def _note(rows: dict[str, int], pod: Pod, row: int, sign: int) -> None:
    if sign > 0:
        rows[pod.key] = row
    else:
        del rows[pod.key]


class Places(NamedTuple):
    """Room for one pod each. A node has as many as it would hold once emptied."""

    rows: Rows
    short: Floats
    """How much is still in use, in pods' worth of resources."""
    blocked: Mask
    """Whether it waits for a pod that does not end by itself."""
    earliest: Floats
    """When it is free if pods with a deadline run until then, and the others that can end do so at once."""
    latest: Floats
    """When deadlines alone free it. Both are 0 for at once, and infinite for never."""


class Forecast:
    def __init__(self, state: ClusterState, free: Room, emptied: Room, own: list[Pod], now: float) -> None:
        """`emptied` is without the pods that never leave their node. The gang's `own` pods stay too."""
        lifetimes, keys = state.index(Lifetimes), {pod.key for pod in own}
        pods = [(row, state.pods[key]) for key, row in lifetimes.with_deadline.items() if key not in keys]
        timed = sorted((row, _end_of(pod, now), pod.key) for row, pod in pods)
        self._rows = np.array([row for row, _, _ in timed], np.intp)
        self._ends = np.array([*(end for _, end, _ in timed), inf])
        self._room: Room = {}
        self._freed: Room = {}
        for what in free:
            amounts = np.array([held_by(state, state.pods[key], what) for *_, key in timed], np.int64)
            lasting = lifetimes.held(LASTING, what) - lifetimes.held(NODE_BOUND, what)
            mine = np.zeros_like(lasting)
            for pod in own:
                if pod.spec.active_deadline_seconds is not None or controller_kind(pod) not in LASTING:
                    mine[state.nodes.row_of[pod.node_name]] += held_by(state, pod, what)
            ended = np.maximum(emptied[what] - lasting - mine, free[what])
            until_deadlines = ended - np.bincount(self._rows, amounts, len(ended)).astype(np.int64)
            self._room[what] = np.array([free[what], until_deadlines, ended, emptied[what] - mine])
            self._freed[what] = np.append(0, amounts.cumsum(dtype=np.float64))

    def copy(self) -> "Forecast":
        clone = copy(self)
        clone._room = {what: room.copy() for what, room in self._room.items()}
        return clone

    def places(self, needs: Amounts, most: Ints) -> Places:
        for what, amount in needs.items():
            most = np.minimum(most, np.maximum(self._room[what][3], 0) // amount)
        rows = np.repeat(np.arange(len(most)), most)
        numbers = np.arange(len(rows)) - (most.cumsum() - most)[rows] + 1
        short, earliest, latest = np.zeros((3, len(rows)))
        blocked = np.zeros(len(rows), bool)
        for what, amount in needs.items():
            now, until_deadlines, ended, _ = numbers * amount - self._room[what][:, rows]
            short, blocked = np.maximum(short, now / amount), blocked | (ended > 0)
            earliest = np.maximum(earliest, self._when_freed(what, rows, until_deadlines))
            latest = np.maximum(latest, self._when_freed(what, rows, now))
        return Places(rows, short, blocked, earliest, latest)

    def take(self, needs: Amounts, rows: Rows) -> None:
        for what, amount in needs.items():
            self._room[what] -= np.bincount(rows, minlength=self._room[what].shape[1]) * amount

    def _when_freed(self, what: Countable, rows: Rows, amounts: Ints) -> Floats:
        """When deadlines will have freed so much on each row."""
        freed = self._freed[what]
        first, beyond = np.searchsorted(self._rows, rows), np.searchsorted(self._rows, rows, "right")
        last = np.searchsorted(freed, freed[first] + amounts) - 1
        return np.where(amounts > 0, np.where(last < beyond, self._ends[last], inf), 0.0)


def _end_of(pod: Pod, now: float) -> float:
    return (pod.started_at or now) + (pod.spec.active_deadline_seconds or 0) + GRACE_SECONDS
