"""Which node kube-scheduler will pick.

It breaks ties at random, and in a large cluster it scores only a window of the feasible nodes, whose start moves
on with every pod. Scores are normalised here over all feasible nodes, not once for each window.
"""

from collections import Counter

import numpy as np

from trimtab.objects.affinity import ZONE
from trimtab.objects.node import Node
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState, Index

_NO_NODE = -(2**62)
_REGION = "topology.kubernetes.io/region"


def window_size(node_count: int, percentage: int) -> int:
    """How many feasible nodes kube-scheduler looks for."""
    percentage = percentage or max(5, 50 - node_count // 125)
    return max(100, node_count * percentage // 100)


class NodeOrder(Index):
    """The order in which kube-scheduler walks the nodes: one from each zone in turn, by name as it listed them."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._rows: Rows | None = None

    def fill(self) -> None:
        pass

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        if old is None or new is None or old.labels != new.labels:
            self._rows = None

    @property
    def rows(self) -> Rows:
        if self._rows is None:
            seen: Counter[tuple[str, str]] = Counter()
            rank: dict[tuple[str, str], int] = {}
            turns = []
            for node in sorted(self.state.nodes, key=lambda node: node.name):
                zone = (node.labels.get(_REGION, ""), node.labels.get(ZONE, ""))
                turns.append((seen[zone], rank.setdefault(zone, len(rank)), self.state.nodes.row_of[node.name]))
                seen[zone] += 1
            self._rows = np.array([row for _, _, row in sorted(turns)], np.intp)
        return self._rows


def surely_good(order: Rows, feasible: Mask, totals: Ints, good: Mask, window: int) -> bool:
    """True only if a `WindowModel` would have a confidence of 1, and far quicker to tell: every stretch of `window`
    nodes has a good one that outranks all the bad ones. A window spans at least that many."""
    winners = _leaders(order, feasible, totals, good, 1).tobytes()
    width = min(window, len(order))
    return bytes(width) not in winners + winners[:width]


def fewest_leaders(order: Rows, feasible: Mask, totals: Ints, good: Mask, window: int, lead: int) -> int:
    """How many nodes at least, in any stretch of `window`, are so many points ahead of all the bad ones."""
    leaders, width = _leaders(order, feasible, totals, good, lead), min(window, len(order))
    sums = np.add.accumulate(np.concatenate([leaders, leaders[:width]], dtype=np.int32), dtype=np.int32)
    counts = sums[width:] - sums[:-width]
    return int(counts.item(counts.argmin()))


def _leaders(order: Rows, feasible: Mask, totals: Ints, good: Mask, lead: int) -> Mask:
    """In `order`, the feasible nodes that are so many points ahead of all the bad ones."""
    bad = totals.take((feasible > good).nonzero()[0], mode="clip")
    ahead = feasible & (totals >= bad.item(bad.argmax()) + lead) if len(bad) else feasible
    return ahead.take(order, mode="clip")


class WindowModel:
    """The good nodes against the others, in every window that kube-scheduler might score."""

    def __init__(self, order: Rows, feasible: Mask, totals: Ints, good: Mask, window: int) -> None:
        """`totals` has an entry for every row."""
        places = np.flatnonzero(feasible[order])
        self._rows, self._width = order[places], min(window, len(places))
        # A walk that starts on an infeasible node gives the window of the next feasible one.
        self._chances = np.diff(places, prepend=places[-1] - len(order)) / len(order)
        self._totals, self._good = totals[self._rows], good[self._rows]
        self._best_good = _window_max(np.where(self._good, self._totals, _NO_NODE), self._width)
        self._best_bad = _window_max(np.where(self._good, _NO_NODE, self._totals), self._width)

    @property
    def confidence(self) -> float:
        """The share of window starts from which every node that could win is good."""
        lost = self._best_bad >= self._best_good
        return max(0.0, 1 - float(self._chances[lost].sum()))

    @property
    def best_bad_node(self) -> int:
        return int(self._rows[np.where(self._good, _NO_NODE, self._totals).argmax()])

    def nodes_to_taint(self, confidence: float) -> Rows:
        """The bad nodes that must be outranked to win that share of the window starts, the easiest ones."""
        easiest = np.argsort(-self._best_good, kind="stable")
        needed = int(np.searchsorted(np.cumsum(self._chances[easiest]), confidence - 1e-9)) + 1
        bars = np.full(len(self._rows), -_NO_NODE)
        wanted = easiest[:needed][self._best_good[easiest[:needed]] > _NO_NODE]
        bars[wanted] = self._best_good[wanted]
        lowest_bar = np.roll(-_window_max(-bars, self._width), self._width - 1)  # over the windows that hold a node
        return np.sort(self._rows[~self._good & (self._totals >= lowest_bar)])


def _window_max(values: Ints, width: int) -> Ints:
    """For each place in a ring, the greatest of the `width` values that begin there."""
    count = len(values)
    if width >= count:
        return np.full(count, values.max())
    best, covered = np.concatenate([values, values[: width - 1]]), 1
    while covered < width:
        step = min(covered, width - covered)
        best, covered = np.maximum(best[:-step], best[step:]), covered + step
    return best
