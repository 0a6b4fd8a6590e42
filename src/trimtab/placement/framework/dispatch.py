"""Which plugins to ask about a pod, so that those with nothing new to say cost nothing."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from trimtab.objects.limits import MOST_LABELS, excess_of
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.placement.framework.pod_limits import PodLimits
from trimtab.placement.plugin import Plugin
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState

_MOST_SPECS = 1024
_FILTER_METHODS = ("blind_spot", "refusal", "candidates", "objections", "claims")


class FilterSet(NamedTuple):
    """Some filters, by the methods that they override."""

    members: tuple[Plugin, ...]
    with_blind_spots: list[Plugin]
    with_refusals: list[Plugin]
    with_candidates: list[Plugin]
    with_objections: list[Plugin]
    with_claims: list[Plugin]

    def passing(self, pod: Pod, among: Mask) -> Mask:
        """Don't write to it: it may be `among` itself."""
        for plugin in self.with_blind_spots:
            if plugin.blind_spot(pod):
                return np.zeros_like(among)
        for plugin in self.with_refusals:
            if plugin.refusal(pod):
                return np.zeros_like(among)
        for plugin in self.with_candidates:
            if (mask := plugin.candidates(pod)) is not None:
                among = among & mask
        for plugin in self.with_objections:
            if (mask := plugin.rejected(pod)) is not None:
                among = among > mask  # `& ~mask` in one pass
        return among


class StaticResult(NamedTuple):
    """What the static plugins have said of a spec, and the plugins that are left to ask."""

    admitted: Mask
    points: int
    filters: FilterSet
    scorers: list[tuple[Plugin, int]]

    def varying_scores(self, pod: Pod, rows: Rows) -> tuple[int, Ints | None]:
        """What all rows score alike, and the rest."""
        constant, totals = self.points, None
        for plugin, weight in self.scorers:
            if (score := plugin.score(pod, rows)) is None:
                continue
            if isinstance(score, int):
                constant += score * weight
            else:
                score = score if weight == 1 else score * weight
                totals = score if totals is None else totals + score
        return constant, totals


class Dispatch:
    def __init__(
        self,
        state: ClusterState,
        filters: Sequence[Plugin],
        scorers: Sequence[tuple[Plugin, int]],
        apart: Plugin | None,
    ) -> None:
        """Static results leave out the filter `apart`."""
        self._nodes, self._filters, self._scorers, self._apart = state.nodes, filters, scorers, apart
        self._selective = set(overriding((plugin for plugin, _ in scorers), "may_score"))
        self._by_members: dict[tuple[Plugin, ...], FilterSet] = {}
        self._by_spec: WeakKeyDictionary[PodSpec, tuple[FilterSet, FilterSet, FilterSet]] = WeakKeyDictionary()
        self._static: dict[PodSpec, StaticResult] = {}
        self._version = -1
        self.too_large = self._set_of(PodLimits(state, None))

    def of(self, pod: Pod) -> FilterSet:
        """Every filter that applies to the pod."""
        return self.too_large if excess_of(pod) else self._split(pod.spec)[0]

    def static(self, pod: Pod) -> StaticResult:
        if self._version != self._nodes.version or len(self._static) > _MOST_SPECS:
            self._version, self._static = self._nodes.version, {}
        if (known := self._static.get(pod.spec)) and len(pod.labels) <= MOST_LABELS:
            return known
        if excess_of(pod):
            return StaticResult(np.zeros_like(self._nodes.present), 0, self.too_large, [])
        return self._static.setdefault(pod.spec, self._run_static(pod))

    def _run_static(self, pod: Pod) -> StaticResult:
        whole, static, changing = self._split(pod.spec)
        admitted = static.passing(pod, self._nodes.present)
        points, scorers, any_row = 0, [], admitted.nonzero()[0][:1]
        for plugin, weight in self._scorers:
            if plugin in self._selective and not plugin.may_score(pod.spec):
                continue
            if plugin.is_static and len(any_row) and isinstance(score := plugin.score(pod, any_row), int | None):
                points += (score or 0) * weight
            else:
                scorers.append((plugin, weight))
        return StaticResult(admitted, points, changing._replace(with_claims=whole.with_claims), scorers)

    def _split(self, spec: PodSpec) -> tuple[FilterSet, FilterSet, FilterSet]:
        """All the filters that apply to it, the static ones, and the others."""
        if (sets := self._by_spec.get(spec)) is None:
            concerned = [plugin for plugin in self._filters if plugin.filters(spec)]
            static = [plugin for plugin in concerned if plugin.is_static]
            changing = [plugin for plugin in concerned if not plugin.is_static and plugin is not self._apart]
            sets = self._by_spec[spec] = (self._set_of(*concerned), self._set_of(*static), self._set_of(*changing))
        return sets

    def _set_of(self, *members: Plugin) -> FilterSet:
        if members not in self._by_members:
            self._by_members[members] = FilterSet(members, *(overriding(members, each) for each in _FILTER_METHODS))
        return self._by_members[members]


def overriding(plugins: Iterable[Plugin], method: str) -> list[Plugin]:
    return [plugin for plugin in plugins if getattr(type(plugin), method) is not getattr(Plugin, method)]
