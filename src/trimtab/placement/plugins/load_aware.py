"""Prefers nodes that would not be hot by measured load. It only scores: load alone never keeps a pod Pending."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.objects.usage import Metric
from trimtab.placement.plugin import Plugin
from trimtab.state.arrays import Floats, Ints, Rows
from trimtab.state.cluster import ClusterState
from trimtab.state.load import Load, Loads


class LoadTarget(NamedTuple):
    percent: float
    above_mean: bool = False
    """Whether `percent` is counted from the mean of the measured nodes."""


class LoadAware(Plugin):
    name = "LoadAware"

    def __init__(self, state: ClusterState, args: Mapping[Metric, LoadTarget]) -> None:
        super().__init__(state, args)
        self._targets = args
        self._loads = state.index(Loads).by_metric

    def score(self, pod: Pod, rows: Rows) -> Ints | None:
        scores = [
            self._score(pod, rows, load, target)
            for metric, target in self._targets.items()
            if (load := self._loads.get(metric)) and load.usable.any()
        ]
        return np.min(scores, axis=0).astype(np.int64) if scores else None

    def _score(self, pod: Pod, rows: Rows, load: Load, target: LoadTarget) -> Floats:
        """The slope under the target is gentle, so that the profile's other preferences still decide there."""
        carried = np.where(load.usable, load.as_destination, self.state.resources.nominal[load.metric.resource])
        capacity = np.maximum(load.capacity, 1)
        limit = target.percent / 100 + (float((carried / capacity)[load.usable].mean()) if target.above_mean else 0)
        limit = min(max(limit, 0.01), 0.99)
        share = (carried[rows] + load.of(pod)) / capacity[rows]
        over = np.maximum(25 * (1 - share) / (1 - limit), 0)
        return np.asarray(np.where(share <= limit, 100 - 15 * share / limit, over))
