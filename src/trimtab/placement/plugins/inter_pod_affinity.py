"""Affinity and anti-affinity between pods, in both directions."""

from collections.abc import Iterable

import numpy as np

from trimtab.config.plugin_args import InterPodAffinityArgs
from trimtab.objects.pod import Pod
from trimtab.objects.selectors import EVERYTHING, NOTHING
from trimtab.objects.workloads import Namespace
from trimtab.placement.plugin import MAX_SCORE, NodeChange, Objection, Plugin
from trimtab.state.affinity_terms import Term, TermHolders, terms_of
from trimtab.state.arrays import Ints, Mask, Rows, Tally, at
from trimtab.state.cluster import ClusterState
from trimtab.state.pod_counts import PodCounts, PodQuery


class InterPodAffinity(Plugin):
    name = "InterPodAffinity"
    reads = (Namespace,)

    def __init__(self, state: ClusterState, args: InterPodAffinityArgs) -> None:
        super().__init__(state, args)
        self._args = args

    def blind_spot(self, pod: Pod) -> str | None:
        if "Namespace" in self.state.unseen and any(
            term.matcher.namespace_selector not in (NOTHING, EVERYTHING) for term in terms_of(pod)
        ):
            return "its affinity selects namespaces by label, and Namespaces can't be read"
        return None

    def objections(self, pod: Pod) -> Iterable[Objection]:
        terms, label, found = terms_of(pod), self.state.nodes.label, []
        if terms and (wanted := [term for term in terms if term.weight is None and term.attracts]):
            found.append(Objection("node(s) didn't match pod affinity rules", ~self._near_all(pod, wanted)))
        for term in terms:
            if term.weight is None and not term.attracts and (avoided := self._pods_for(term)):
                near = label(term.topology_key).near(avoided)
                found.append(Objection("node(s) didn't match pod anti-affinity rules", near, curable=True))
        for term, holders in self.state.index(TermHolders).about(pod):
            if term.weight is None and not term.attracts:
                near = label(term.topology_key).near(holders)
                found.append(Objection("node(s) didn't satisfy existing pods anti-affinity rules", near, curable=True))
        return found

    def score(self, pod: Pod, rows: Rows) -> Ints | int | None:
        terms = terms_of(pod)
        own = [(term, self._pods_for(term)) for term in terms if term.weight is not None] if terms else []
        if not own and self._args.ignore_preferred_terms_of_existing_pods:
            return None
        points: Ints | None = None
        for term, pods in own + self.state.index(TermHolders).about(pod):
            if pods and (weight := self._pull(term)):
                grouping = self.state.nodes.label(term.topology_key).grouping
                pull = (weight * pods.sums(grouping)).take(at(grouping.codes, rows))
                points = pull if points is None else points + pull
        if points is None:
            return None
        points -= points.min()
        best = int(points.max())
        return np.asarray(MAX_SCORE * (points / best), np.int64) if best else 0

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        return self._is_about(pod, other) or self._is_about(other, pod)

    def depends_on_nodes(self, pod: Pod) -> Mask | bool:
        tallies = [self._matching(term.query) for term in terms_of(pod) if term.weight is None]
        tallies += [holders for term, holders in self.state.index(TermHolders).about(pod) if term.weight is None]
        return bool(tallies) and np.logical_or.reduce([each.mask(self.state.nodes.size) for each in tallies])

    def hint_pod_added(self, pod: Pod, added: Pod) -> bool:
        return any(term.attracts and term.weight is None for term in terms_of(pod)) and self.depends_on(pod, added)

    def hint_node_changed(self, pod: Pod, change: NodeChange) -> bool:
        return bool(change.labels)

    def _is_about(self, holder: Pod, other: Pod) -> bool:
        required = (term for term in terms_of(holder) if term.weight is None)
        return any(term.matcher.matches(self.state, other.namespace, other.labels) for term in required)

    def _pull(self, term: Term) -> int:
        if term.weight is None:
            return self._args.hard_pod_affinity_weight if term.attracts else 0
        return term.weight if term.attracts else -term.weight

    def _near_all(self, pod: Pod, terms: list[Term]) -> Mask:
        """Only a pod that matches every term counts toward any of them."""
        matchers = tuple(term.matcher for term in terms)
        companions = self._matching(PodQuery(matchers, with_terminating=True))
        near = np.array([self.state.nodes.label(term.topology_key).near(companions) for term in terms])
        if not near.any() and all(matcher.matches(self.state, pod.namespace, pod.labels) for matcher in matchers):
            # The first of a group that wants to be together may go to any domain.
            near = np.array([self.state.nodes.label(term.topology_key).codes != 0 for term in terms])
        return np.asarray(near.all(axis=0))

    def _pods_for(self, term: Term) -> Tally:
        return self._matching(term.query) if term.topology_key in self.state.nodes.label_keys else Tally()

    def _matching(self, query: PodQuery) -> Tally:
        return self.state.index(PodCounts).tally(query)
