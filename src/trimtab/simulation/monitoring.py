"""Plays Prometheus and metrics-server: the true load, as late and as smoothed as they would give it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.objects.usage import Metric, Reading, Usage
from trimtab.simulation.demand import PER_UNIT, TrueLoad
from trimtab.state.cluster import ClusterState

_SAMPLES_IN_WINDOW = 30


class _Scrape(NamedTuple):
    """By resource, then by node name or pod key."""

    at: float
    nodes: Mapping[str, Mapping[str, int]]
    pods: Mapping[str, Mapping[str, int]]


class Monitoring:
    def __init__(self, state: ClusterState, load: TrueLoad, metrics: Iterable[Metric], lag: float) -> None:
        self._state, self._load, self._metrics, self._lag = state, load, tuple(metrics), lag
        self._memory = lag + max((metric.window for metric in self._metrics), default=0.0)
        self._scrapes: list[_Scrape] = []
        self._scraped_version = -1

    def scrape(self, now: float) -> None:
        """Call it before time moves on."""
        if not (self._memory and self._metrics) or self._scraped_version == self._load.version:
            return
        self._scraped_version, resources = self._load.version, {metric.resource for metric in self._metrics}
        nodes: dict[str, Mapping[str, int]] = {each: dict(self._load.nodes[each]) for each in resources}
        self._scrapes.append(_Scrape(now, nodes, {each: dict(self._load.pods[each]) for each in resources}))
        del self._scrapes[: self._place_of(now - self._memory)]

    def read(self, now: float) -> Usage:
        self.scrape(now)
        return {metric: self._reading(metric, now) for metric in self._metrics}

    def _reading(self, metric: Metric, now: float) -> Reading:
        resource, scrapes = metric.resource, self._window(metric, now)
        amounts = _smoothed([scrape.nodes[resource] for scrape in scrapes], metric.percentile)
        nodes = {
            node.name: min(amounts.get(node.name, 0) / capacity, 1.0)
            for node in self._state.nodes
            if node.ready and (capacity := node.allocatable.get(resource))
        }
        if not (metric.pod_query or metric.source == "KubernetesMetrics"):
            return Reading(taken_at=now, nodes=nodes)
        pods = _smoothed([scrape.pods[resource] for scrape in scrapes], metric.percentile)
        return Reading(taken_at=now, nodes=nodes, pods={key: each / PER_UNIT[resource] for key, each in pods.items()})

    def _window(self, metric: Metric, now: float) -> list[_Scrape]:
        if not self._scrapes:
            return [_Scrape(now, self._load.nodes, self._load.pods)]
        ages = np.linspace(0, metric.window, _SAMPLES_IN_WINDOW if metric.window else 1, endpoint=False)
        return [self._scrapes[self._place_of(now - self._lag - age)] for age in ages.tolist()]

    def _place_of(self, time: float) -> int:
        """Before the start, the cluster was as it is at the start."""
        return max(bisect_right(self._scrapes, time, key=lambda scrape: scrape.at) - 1, 0)


def _smoothed(samples: Sequence[Mapping[str, int]], percentile: float | None) -> Mapping[str, float]:
    if all(sample is samples[0] for sample in samples):
        return samples[0]
    series = defaultdict(list)
    for sample in samples:
        for key, amount in sample.items():
            series[key].append(amount)
    if percentile is None:
        return {key: sum(amounts) / len(amounts) for key, amounts in series.items()}
    return {key: _percentile(sorted(amounts), percentile) for key, amounts in series.items()}


def _percentile(ascending: list[int], percentile: float) -> float:
    whole, part = divmod(percentile / 100 * (len(ascending) - 1), 1)
    below, above = ascending[int(whole)], ascending[min(int(whole) + 1, len(ascending) - 1)]
    return below + part * (above - below)
