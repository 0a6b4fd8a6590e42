"""The inter-pod affinity terms of pods, and where the pods that hold each term are."""

from collections.abc import Iterator
from weakref import WeakKeyDictionary

import msgspec

from trimtab.objects.affinity import PodAffinity, PodAffinityTerm
from trimtab.objects.limits import MOST_AFFINITY_TERMS, MOST_POD_SELECTOR_ENTRIES, entries_in
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.state.arrays import Tally
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.matching import PodMatcher, SelectorIndex
from trimtab.state.pod_counts import PodClass, PodCounts, PodQuery


class Term(msgspec.Struct, frozen=True, cache_hash=True):
    query: PodQuery
    topology_key: str
    attracts: bool
    weight: int | None
    """None for a required term."""

    @property
    def matcher(self) -> PodMatcher:
        return self.query.matchers[0]


_terms: WeakKeyDictionary[PodSpec, dict[str, tuple[Term, ...]]] = WeakKeyDictionary()


def terms_of(pod: Pod | PodClass) -> tuple[Term, ...]:
    affinity = pod.spec.affinity
    near, apart = affinity.pod_affinity, affinity.pod_anti_affinity
    if not (apart.required or apart.preferred or near.required or near.preferred):
        return ()
    by_namespace = _terms.get(pod.spec) or _terms.setdefault(pod.spec, {})
    if pod.namespace not in by_namespace:
        by_namespace[pod.namespace] = tuple(
            Term(PodQuery((PodMatcher.of_term(term, pod.namespace),), with_terminating=True), term.topology_key, *pull)
            for term, pull in _within_limits(near, apart)
        )
    return by_namespace[pod.namespace]


def _within_limits(near: PodAffinity, apart: PodAffinity) -> Iterator[tuple[PodAffinityTerm, tuple[bool, int | None]]]:
    """A pod past the limits is never placed by Trimtab, but may be bound by others, and every other pod would then
    pay for its terms. Those that keep pods apart are the last to be left out."""
    sides = ((near, True), (apart, False))
    terms = [
        *((term, (attracts, None)) for side, attracts in reversed(sides) for term in side.required),
        *((each.pod_affinity_term, (attracts, each.weight)) for side, attracts in sides for each in side.preferred),
    ]
    room = MOST_POD_SELECTOR_ENTRIES
    for term, pull in terms[:MOST_AFFINITY_TERMS]:
        if (entries := entries_in(term)) <= room:
            room -= entries
            yield term, pull


class TermHolders(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._holders: dict[Term, Tally] = {}
        self._terms: SelectorIndex[Term] = SelectorIndex()

    def fill(self) -> None:
        for pods in self.state.index(PodCounts).classes:
            for term in terms_of(pods):
                self._holders_of(term).add_all(pods.rows)

    def about(self, pod: Pod) -> list[tuple[Term, Tally]]:
        """The terms of bound pods that match `pod`, each with the number of its holders on each node."""
        if not (candidates := self._terms.candidates(pod.labels, pod.namespace)):
            return []
        keys = self.state.nodes.label_keys
        return [
            (term, self._holders[term])
            for term in candidates
            if term.topology_key in keys and term.matcher.matches(self.state, pod.namespace, pod.labels)
        ]

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        for term in terms_of(pod):
            holders = self._holders_of(term)
            holders.add(row, sign)
            if not holders.rows:
                del self._holders[term]
                self._terms.remove(term)

    def _holders_of(self, term: Term) -> Tally:
        holders = self._holders.get(term)
        if holders is None:
            holders = self._holders[term] = Tally()
            self._terms.add(term, term.matcher.selector, term.matcher.only_in)
        return holders
