"""How many pods that match a selector are on each node."""

from collections.abc import Callable, Iterable

import msgspec

from trimtab.objects.meta import KubeObject, Labels
from trimtab.objects.pod import Pod
from trimtab.objects.workloads import Namespace
from trimtab.state.arrays import Tally
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.matching import PodMatcher, SelectorIndex, anchors

_MOST_QUERIES = 30_000


class PodQuery(msgspec.Struct, frozen=True, cache_hash=True):
    matchers: tuple[PodMatcher, ...]
    """A pod must match them all."""
    with_terminating: bool


class _Cohort:
    """Pods that no query can tell apart. Selectors are tried against cohorts, not against each pod."""

    __slots__ = ("labels", "namespace", "rows", "tallies", "terminating")

    def __init__(self, like: "Pod | _Cohort") -> None:
        self.namespace: str = like.namespace
        self.labels: Labels = like.labels
        self.terminating: bool = like.terminating
        self.rows: dict[int, int] = {}
        self.tallies: list[Tally] = []


class PodCounts(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._cohorts: dict[tuple[str, int, bool], _Cohort] = {}
        """By namespace, the identity of the shared labels, and whether terminating."""
        self._cohorts_by_label: dict[tuple[str, str], set[_Cohort]] = {}
        self._tallies: dict[PodQuery, Tally] = {}
        self._queries: SelectorIndex[PodQuery] = SelectorIndex()

    def fill(self) -> None:
        """As `pod_changed` for each pod, while there is no tally to tell."""
        cohorts = self._cohorts
        for row, pods in self.state.occupants.items():
            for pod in pods.values():
                key = (pod.namespace, id(pod.labels), pod.terminating)
                rows = (cohorts.get(key) or cohorts.setdefault(key, self._open(pod))).rows
                rows[row] = rows.get(row, 0) + 1

    def tally(self, query: PodQuery) -> Tally:
        """Counted on first use, and from then on kept up to date."""
        tally = self._tallies.get(query)
        if tally is None:
            if len(self._tallies) >= _MOST_QUERIES:
                self._forget_queries()
            tally = self._tallies[query] = Tally()
            self._queries.add(query, query.matchers[0].selector)
            for cohort in self._candidates(query):
                if self._matches(query, cohort):
                    cohort.tallies.append(tally)
                    for row, count in cohort.rows.items():
                        tally.add(row, count)
        return tally

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        key = (pod.namespace, id(pod.labels), pod.terminating)
        cohort = self._cohorts.get(key) or self._cohorts.setdefault(key, self._open(pod))
        for tally in cohort.tallies:
            tally.add(row, sign)
        if count := cohort.rows.get(row, 0) + sign:
            cohort.rows[row] = count
            return
        del cohort.rows[row]
        if not cohort.rows:
            self._close(self._cohorts.pop(key))

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        before, after = (obj.labels if isinstance(obj, Namespace) else None for obj in (old, new))
        if before != after:
            self._forget_queries()

    def inheritance(self) -> Callable[[ClusterState], None]:
        """Copying the cohorts is far quicker than going through every pod."""
        counted = [(key, cohort, cohort.rows.copy()) for key, cohort in self._cohorts.items()]

        def inherit(fork: ClusterState) -> None:
            twin = PodCounts(fork)
            for key, cohort, rows in counted:
                twin._cohorts.setdefault(key, twin._open(cohort)).rows = rows.copy()
            fork.adopt(twin)

        return inherit

    def _open(self, like: Pod | _Cohort) -> _Cohort:
        cohort = _Cohort(like)
        for label in like.labels.items():
            self._cohorts_by_label.setdefault(label, set()).add(cohort)
        queries = self._queries.candidates(like.labels)
        cohort.tallies = [self._tallies[query] for query in queries if self._matches(query, cohort)]
        return cohort

    def _close(self, cohort: _Cohort) -> None:
        for label in cohort.labels.items():
            self._cohorts_by_label[label].remove(cohort)
            if not self._cohorts_by_label[label]:
                del self._cohorts_by_label[label]

    def _candidates(self, query: PodQuery) -> Iterable[_Cohort]:
        choices = [
            [self._cohorts_by_label.get(label, set()) for label in labels]
            for labels in anchors(query.matchers[0].selector)
        ]
        if not choices:
            return self._cohorts.values()
        return [cohort for cohorts in min(choices, key=lambda sets: sum(map(len, sets))) for cohort in cohorts]

    def _matches(self, query: PodQuery, cohort: _Cohort) -> bool:
        if cohort.terminating and not query.with_terminating:
            return False
        return all(matcher.matches(self.state, cohort.namespace, cohort.labels) for matcher in query.matchers)

    def _forget_queries(self) -> None:
        self._tallies, self._queries = {}, SelectorIndex()
        for cohort in self._cohorts.values():
            cohort.tallies.clear()
