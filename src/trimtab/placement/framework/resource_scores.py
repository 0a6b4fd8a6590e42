"""All that a node's own resources say of a pod, as one number for each node."""

from collections.abc import Sequence
from typing import Any, TypeGuard

import numpy as np

from trimtab.objects.requests import Requests
from trimtab.placement.plugin import MAX_SCORE, Plugin
from trimtab.placement.plugins.balanced_allocation import NodeResourcesBalancedAllocation
from trimtab.placement.plugins.node_resources_fit import NodeResourcesFit
from trimtab.state.arrays import Ints
from trimtab.state.resources import ResourceTable
from trimtab.state.row_cache import Arithmetic, Formula, RowCache, Which

_MOST_RECENT = 32

ResourceScorer = NodeResourcesFit | NodeResourcesBalancedAllocation


def is_resource_scorer(plugin: Plugin) -> TypeGuard[ResourceScorer]:
    """Another package's subclass may not keep to the formula."""
    return type(plugin) in (NodeResourcesFit, NodeResourcesBalancedAllocation)


class ResourceScores:
    """One cache in place of each plugin's own, so that a placement is followed up once and not three times."""

    def __init__(
        self, resources: ResourceTable, fit: NodeResourcesFit | None, scorers: Sequence[tuple[ResourceScorer, int]]
    ) -> None:
        """`fit` is None where the profile does not filter by resources."""
        self._fit, self._scorers = fit, scorers
        most = 1 + MAX_SCORE * sum(weight for _, weight in scorers)
        dtype = np.int16 if most < 2**15 else np.int64
        self._combined = RowCache(resources, self._formula, dtype)
        self._recent = RowCache(resources, self._formula, dtype, _MOST_RECENT)

    def combined(self, requests: Requests) -> Ints:
        """0 where they don't fit, and elsewhere 1 more than the weighted scores. The integers may be narrow ones."""
        return self._combined((self._fit.own_part(requests) if self._fit else requests, requests))

    def briefly(self, requests: Requests) -> Ints:
        """`combined`, but soon forgotten. A plan moves one replica of a workload, and seldom meets its size again."""
        return self._recent((self._fit.own_part(requests) if self._fit else requests, requests))

    def _formula(self, key: tuple[Requests, Requests], math: Arithmetic) -> Formula:
        checked, requests = key
        fits = self._fit.fit_formula(checked, math) if self._fit else None
        terms = [
            (plugin.score_formula(requests, math), None if weight == 1 else math.constant(float(weight)))
            for plugin, weight in self._scorers
            if plugin.applies_to(requests)
        ]
        one = math.constant(1.0)

        def combine(rows: Which) -> Any:
            total = one
            for score, weight in terms:
                total = total + (score(rows) if weight is None else score(rows) * weight)
            return total if fits is None else total * fits(rows)

        return combine
