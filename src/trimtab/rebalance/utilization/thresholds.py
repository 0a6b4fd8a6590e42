"""LowNodeUtilization's thresholds on one key, worked out for every node."""

import numpy as np

from trimtab.config.policy import Policy
from trimtab.config.strategies import LowNodeUtilizationArgs
from trimtab.objects.usage import Metric
from trimtab.placement.plugins.load_aware import LoadTarget
from trimtab.rebalance.utilization.requested import Utilization, percent
from trimtab.state.arrays import Floats, Ints, Mask


class Thresholds:
    def __init__(
        self, key: str, utilization: Utilization, args: LowNodeUtilizationArgs, nodes: Mask, slack: float
    ) -> None:
        self.key, self.utilization, self._slack = key, utilization, slack
        metric = args.metrics.get(key)
        self.is_measured = metric is not None
        # Upstream drops the fraction of a Prometheus percentage. That also leaves a point of slack between
        # the level to which a destination is filled and the level at which it is hot.
        self._whole = metric is not None and metric.source == "Prometheus"
        self.low, self.target = args.thresholds[key], args.target_thresholds[key]
        if args.use_deviation_thresholds:
            offered = nodes & (utilization.capacity > 0)
            mean = float(self.percent(utilization.measured)[offered].mean()) if offered.any() else 0.0
            self.low, self.target = max(mean - self.low, 0.0), min(mean + self.target, 100.0)
        self.limit: Ints = (utilization.capacity * (self.target / 100) + 1e-6).astype(np.int64)
        """The most that a destination may carry."""
        self.ceiling: Ints = self.limit
        """The most that a node may carry and not be hot."""
        if self._whole:
            self.ceiling = np.ceil(utilization.capacity * ((int(self.target) + 1) / 100) - 1e-6).astype(np.int64) - 1
        self._hot_above = np.where(utilization.capacity > 0, self.ceiling, np.iinfo(np.int64).max)

    def percent(self, amounts: Ints) -> Floats:
        exact = percent(amounts, self.utilization.capacity)
        return np.floor(exact + 1e-9) if self._whole else exact

    def over(self, amounts: Ints) -> Mask:
        return amounts > self._hot_above

    def is_over(self, amounts: Ints, row: int) -> bool:
        return bool(amounts.item(row) > self._hot_above.item(row))

    def under(self, amounts: Ints) -> Mask:
        return np.asarray(self.percent(amounts) <= self.low + self._slack)

    def describe(self, amounts: Ints, row: int, bound: float) -> str:
        share = 100 * int(amounts[row]) / max(int(self.utilization.capacity[row]), 1)
        return f"`{self.key}` ({round(share, 1):g}% > {round(bound, 1):g}%)"


def load_targets(policy: Policy) -> dict[Metric, LoadTarget]:
    """What the policy calls hot, so that `run` can keep new pods off such nodes."""
    return {
        metric: LoadTarget(strategy.target_thresholds[key], strategy.use_deviation_thresholds)
        for strategy in policy.low_node_utilization
        for key, metric in strategy.metrics.items()
    }
