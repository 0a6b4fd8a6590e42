"""Prefers nodes whose resources would be equally full."""

from typing import Any

import numpy as np

from trimtab.config.plugin_args import NodeResourcesBalancedAllocationArgs
from trimtab.objects.pod import Pod
from trimtab.objects.requests import Requests
from trimtab.placement.plugin import MAX_SCORE, Plugin
from trimtab.placement.plugins.node_resources_fit import is_scored
from trimtab.state.arrays import Ints, Rows, at
from trimtab.state.cluster import ClusterState
from trimtab.state.row_cache import Arithmetic, Formula, RowCache, Which


class NodeResourcesBalancedAllocation(Plugin):
    name = "NodeResourcesBalancedAllocation"

    def __init__(self, state: ClusterState, args: NodeResourcesBalancedAllocationArgs) -> None:
        super().__init__(state, args)
        self._resources = [resource.name for resource in args.resources if resource.name != "pods"]
        self._scores = RowCache(state.resources, self.score_formula, np.int8)

    def score(self, pod: Pod, rows: Rows) -> Ints | None:
        return at(self._scores(pod.requests), rows).astype(np.int64) if self.applies_to(pod.requests) else None

    def applies_to(self, requests: Requests) -> bool:
        """A pod that changes no node's balance would always be sent to the same node."""
        return any(resource in self._resources for resource, _ in requests.amounts)

    def score_formula(self, requests: Requests, math: Arithmetic) -> Formula:
        """The node's balance with the pod on it; or, from Kubernetes 1.36, how much the pod improves that."""
        after = self._balance(requests, math, placed=True)
        if not self.state.kubernetes_version.scores_change_in_balance:
            return after
        before, half = self._balance(requests, math, placed=False), math.constant(MAX_SCORE / 2)
        return lambda rows: half + math.floor((half + after(rows) - before(rows)) / 2)

    def _balance(self, requests: Requests, math: Arithmetic, *, placed: bool) -> Formula:
        table, real, smaller, floor = self.state.resources, math.real, math.smaller, math.floor
        one, half, top = map(math.constant, (1.0, 0.5, float(MAX_SCORE)))
        parts = [
            (math.column(amounts), offered, math.column(table.requested[resource]), math.constant(asked))
            for resource in self._resources
            if is_scored(resource, requests)
            for (amounts, offered), asked in [(table.capacity(resource), requests.get(resource) * placed)]
        ]

        def score(rows: Which) -> Any:
            shares = [smaller(real(held[rows] + asked) / amounts[rows], one) for amounts, _, held, asked in parts]
            if len(parts) == 2:
                deviation = abs(shares[0] - shares[1]) * half
                for _, offered, _, _ in parts:
                    deviation = deviation if offered is None else deviation * offered[rows]
            else:
                counted = [
                    amounts[rows] > 0 if offered is None else offered[rows] > 0 for amounts, offered, *_ in parts
                ]
                deviation = _deviation(shares, counted)
            return floor((one - deviation) * top)

        return score


def _deviation(shares: list[Any], offered: list[Any]) -> Any:
    """The standard deviation of the resources that each node offers. Scores are cut to whole numbers, so the
    order of operations matters: two resources take the short form, as in kube-scheduler."""
    counted = np.array(offered)
    values = np.array(shares) * counted
    count = np.maximum(counted.sum(axis=0), 1)
    general = np.sqrt((((values - values.sum(axis=0) / count) * counted) ** 2).sum(axis=0) / count)
    half_range = (values.max(axis=0) - np.where(counted, values, 1).min(axis=0)) / 2
    return np.where(count == 2, half_range, general)
