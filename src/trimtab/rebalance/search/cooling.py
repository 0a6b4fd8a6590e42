"""Which pods to take off a hot node, counting the moves that it takes to make room for them."""

import math
from collections import defaultdict
from collections.abc import Sequence
from operator import le
from typing import NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.rebalance.guards.protections import PREFER_NO_EVICTION
from trimtab.rebalance.search.chains import ChainSearch
from trimtab.rebalance.search.cover import cheapest_cover, fewest
from trimtab.rebalance.search.layout import Layout, Relocation
from trimtab.rebalance.utilization.thresholds import Thresholds
from trimtab.state.arrays import Mask

_MOST_CLEARED = 4
_WORK, _WORK_A_NODE, _MOST_A_NODE, _WORK_A_REFUSAL = 8000, 20, 1000, 100
_RELUCTANCE = 1000
"""A pod that prefers to stay goes only if no number of others will do."""

Excess = list[tuple[Thresholds, int]]
"""By how much a node must fall, on each key on which it is hot."""


class Cooling(NamedTuple):
    cost: float
    """In moves. Infinite if these pods can't cool the node."""
    pods: list[Pod]


class CoolingSearch:
    def __init__(self, layout: Layout, among: Mask, *, scarce: bool) -> None:
        """Unless room is `scarce`, a pod for which some node has room is left to the planner, which saves time."""
        self._layout, self._chains, self._among, self._scarce = layout, ChainSearch(layout), among, scarce
        self._moved: list[Pod] = []
        self._version = layout.state.resources.version
        self._budget = _WORK
        self._steps: dict[str, list[Relocation]] = {}
        self._doubted: set[str] = set()
        self._amounts: dict[str, list[int]] = {}
        self._reliefs: defaultdict[Thresholds, dict[str, int]] = defaultdict(dict)
        self._has_room: set[str] = set()
        """The pods for which some node has had room since the last move."""
        self._roomy: int | None = None
        """A node that had room for the last pod, and so most likely has for the next. No move since has changed it."""

    @property
    def layout(self) -> Layout:
        """It takes in the plan's moves only when it is asked for, since that goes over every node."""
        if self._moved:
            self._layout.refresh(self._moved)
            self._moved = []
        return self._layout

    @property
    def has_reserved(self) -> bool:
        return bool(self._layout.reserved)

    def begin_node(self) -> None:
        """A node that can't be cooled must not use up the budget of those after it."""
        self._budget += _WORK_A_NODE
        work = self._layout.work
        self._chains.budget = min(max(self._budget, work + _WORK_A_NODE), work + _MOST_A_NODE)
        self._steps.clear()
        self._amounts.clear()
        self._reliefs.clear()
        self._has_room.clear()

    def moved(self, pods: Sequence[Pod]) -> None:
        resources = self._layout.state.resources
        changed, self._version = resources.changed_since(self._version), resources.version
        if changed is None or self._roomy in changed.tolist():
            self._roomy = None
        self._moved += pods
        self._has_room.clear()
        self._steps.clear()

    def reliefs(self, threshold: Thresholds, pods: Sequence[Pod]) -> list[int]:
        """What each pod takes off the node. They are asked for again after every move and refusal."""
        known, of = self._reliefs[threshold], threshold.utilization.of
        return [known.get(pod.key) or known.setdefault(pod.key, of(pod)) for pod in pods]

    def cheapest(self, pods: Sequence[Pod], excess: Excess) -> Cooling:
        """Ties go to the earlier pod. A pod is taken to need no room made until it is chosen: most never are."""
        shares = [[relief / amount for relief in self.reliefs(each, pods)] for each, amount in excess]
        extra = [_RELUCTANCE if PREFER_NO_EVICTION in pod.annotations else 0 for pod in pods]
        known = self._steps
        costs = [more + (self._moves(pod) if pod.key in known else 1) for pod, more in zip(pods, extra, strict=True)]
        while chosen := _cover(shares, costs):
            hoped = sum([costs[index] for index in chosen])
            for index in chosen:
                costs[index] = extra[index] + self._moves(pods[index])
            if sum([costs[index] for index in chosen]) == hoped:
                return Cooling(float(hoped), [pods[index] for index in chosen])
        return Cooling(math.inf, [])

    def steps_for(self, pod: Pod) -> list[Relocation]:
        """For a chosen pod, which the last step moves. Empty if it may go wherever its scheduler likes best."""
        steps = self._steps.get(pod.key, [])
        return steps if self._scarce or len(steps) > 1 else []

    def found_no_room(self, pod: Pod) -> bool:
        return self._steps.get(pod.key) == []

    def finds_chain(self, pod: Pod) -> bool:
        """For a pod that was left to the planner, which found no node for it. It is true once at most."""
        if pod.key in self._steps or pod.key in self._doubted:
            return False
        self._doubted.add(pod.key)
        return 1 < self._moves(pod) < math.inf

    def rule_out(self, pod: Pod) -> None:
        """The planner has refused to move this pod out of another's way."""
        self.layout.pinned[self.layout.slot_of[pod.key]] = True
        self.layout.work += _WORK_A_REFUSAL
        self._steps = {key: steps for key, steps in self._steps.items() if len(steps) < 2}

    def reserve(self, pods: Sequence[Pod]) -> None:
        """Keeps room for pods that wait for their turn, or pods that are easier to place would take it."""
        if not (pods := list(filter(self.steps_for, pods))):
            return
        with (layout := self.layout).trial():
            for pod in pods:
                self._chains.move(layout.slot_of[pod.key], self._among, _MOST_CLEARED)
            layout.reserved += layout.steps
        layout.refresh()
        self._has_room.clear()

    def _moves(self, pod: Pod) -> float:
        if pod.key not in self._steps:
            trusted = not (self._scarce or pod.key in self._doubted)
            if trusted and self._finds_room(pod):
                return 1
            with (layout := self.layout).trial():
                self._chains.move(layout.slot_of[pod.key], self._among, _MOST_CLEARED)
                self._steps[pod.key] = layout.steps.copy()
        return len(self._steps[pod.key]) or math.inf

    def _finds_room(self, pod: Pod) -> bool:
        layout = self._layout
        if pod.key in self._has_room:
            return True
        amounts = self._amounts.get(pod.key) or self._amounts.setdefault(pod.key, layout.amounts_of(pod))
        if self._roomy is None or not all(map(le, amounts, layout.room[:, self._roomy].tolist())):
            rows = np.flatnonzero(self.layout.has_room(np.array(amounts, float)) & self._among)
            self._roomy = int(rows[-1]) if len(rows) else None
        if self._roomy is not None:
            self._has_room.add(pod.key)
        return self._roomy is not None


def _cover(shares: list[list[float]], costs: list[float]) -> list[int]:
    """`shares` has a list for each need. The usual case needs no arrays."""
    if len(shares) == 1 and costs.count(1) == len(costs):
        return fewest(shares[0])
    return cheapest_cover(np.array(shares).T, np.array(costs, float))
