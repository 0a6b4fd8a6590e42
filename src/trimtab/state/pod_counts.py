"""How many pods that match a selector are on each node."""

from collections.abc import Callable, Iterable

import msgspec

from trimtab.objects.meta import KubeObject, Labels
from trimtab.objects.pod import Pod
from trimtab.objects.selectors import EVERYTHING, NOTHING
from trimtab.objects.workloads import Namespace
from trimtab.state.arrays import Tally
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.matching import Mark, PodMatcher, SelectorIndex, marks_of, required_labels, required_marks

_MOST_QUERIES = 30_000


class PodQuery(msgspec.Struct, frozen=True, cache_hash=True):
    matchers: tuple[PodMatcher, ...]
    """A pod must match them all."""
    with_terminating: bool


class _PodClass:
    """Pods that no query can tell apart. Selectors are tried against classes, not against each pod."""

    __slots__ = ("labels", "namespace", "rows", "tallies", "terminating")

    def __init__(self, like: "Pod | _PodClass") -> None:
        self.namespace: str = like.namespace
        self.labels: Labels = like.labels
        self.terminating: bool = like.terminating
        self.rows: dict[int, int] = {}
        self.tallies: list[Tally] = []


class PodCounts(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._classes: dict[tuple[str, int, bool], _PodClass] = {}
        """By namespace, the identity of the shared labels, and whether terminating."""
        self._classes_by_label: dict[Mark, set[_PodClass]] = {}
        self._classes_by_mark: dict[Mark, set[_PodClass]] | None = None
        """By key and namespace too. Few clusters have a selector that needs it, so it is built on first use."""
        self._tallies: dict[PodQuery, Tally] = {}
        self._queries: SelectorIndex[PodQuery] = SelectorIndex()
        self._selects_namespaces = False

    def fill(self) -> None:
        """As `pod_changed` for each pod, while there is no tally to tell."""
        classes = self._classes
        for row, pods in self.state.occupants.items():
            for pod in pods.values():
                key = (pod.namespace, id(pod.labels), pod.terminating)
                rows = (classes.get(key) or classes.setdefault(key, self._open(pod))).rows
                rows[row] = rows.get(row, 0) + 1

    def tally(self, query: PodQuery) -> Tally:
        """Counted on first use, and from then on kept up to date."""
        tally = self._tallies.get(query)
        if tally is None:
            if len(self._tallies) >= _MOST_QUERIES:
                self._forget_queries()
            tally = self._tallies[query] = Tally()
            for matcher in query.matchers:
                if matcher.namespace_selector is not NOTHING and matcher.namespace_selector != EVERYTHING:
                    self._selects_namespaces = True
            self._queries.add(query, query.matchers[0].selector, query.matchers[0].only_in)
            for pod_class in self._candidates(query):
                if self._matches(query, pod_class):
                    pod_class.tallies.append(tally)
                    for row, count in pod_class.rows.items():
                        tally.add(row, count)
        return tally

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        key = (pod.namespace, id(pod.labels), pod.terminating)
        pod_class = self._classes.get(key) or self._classes.setdefault(key, self._open(pod))
        for tally in pod_class.tallies:
            tally.add(row, sign)
        if count := pod_class.rows.get(row, 0) + sign:
            pod_class.rows[row] = count
            return
        del pod_class.rows[row]
        if not pod_class.rows:
            self._close(self._classes.pop(key))

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        before, after = (obj.labels if isinstance(obj, Namespace) else None for obj in (old, new))
        if before != after and self._selects_namespaces:
            self._forget_queries()

    def prune(self) -> None:
        self._forget_queries()

    def inheritance(self) -> Callable[[ClusterState], None]:
        """Copying the classes is far quicker than going through every pod."""
        counted = [(key, pod_class, pod_class.rows.copy()) for key, pod_class in self._classes.items()]

        def inherit(fork: ClusterState) -> None:
            clone = PodCounts(fork)
            for key, pod_class, rows in counted:
                clone._classes.setdefault(key, clone._open(pod_class)).rows = rows.copy()
            fork.adopt(clone)

        return inherit

    def _open(self, like: Pod | _PodClass) -> _PodClass:
        pod_class = _PodClass(like)
        for label in like.labels.items():
            self._classes_by_label.setdefault(label, set()).add(pod_class)
        if self._classes_by_mark is not None:
            _file(self._classes_by_mark, pod_class)
        queries = self._queries.candidates(like.labels, like.namespace)
        pod_class.tallies = [self._tallies[query] for query in queries if self._matches(query, pod_class)]
        return pod_class

    def _close(self, pod_class: _PodClass) -> None:
        _unfile(self._classes_by_label, pod_class.labels.items(), pod_class)
        if self._classes_by_mark is not None:
            _unfile(self._classes_by_mark, marks_of(pod_class.labels, pod_class.namespace), pod_class)

    def _candidates(self, query: PodQuery) -> Iterable[_PodClass]:
        matcher = query.matchers[0]
        if required := required_labels(matcher.selector):
            filed = self._classes_by_label
        elif required := required_marks(matcher.selector, matcher.only_in):
            filed = self._by_every_mark()
        else:
            return self._classes.values()
        choices = [[filed.get(mark, set()) for mark in marks] for marks in required]
        return [pod_class for classes in min(choices, key=lambda sets: sum(map(len, sets))) for pod_class in classes]

    def _by_every_mark(self) -> dict[Mark, set[_PodClass]]:
        if self._classes_by_mark is None:
            self._classes_by_mark = {}
            for pod_class in self._classes.values():
                _file(self._classes_by_mark, pod_class)
        return self._classes_by_mark

    def _matches(self, query: PodQuery, pod_class: _PodClass) -> bool:
        if pod_class.terminating and not query.with_terminating:
            return False
        return all(matcher.matches(self.state, pod_class.namespace, pod_class.labels) for matcher in query.matchers)

    def _forget_queries(self) -> None:
        self._tallies, self._queries, self._selects_namespaces = {}, SelectorIndex(), False
        for pod_class in self._classes.values():
            pod_class.tallies.clear()


def _file(filed: dict[Mark, set[_PodClass]], pod_class: _PodClass) -> None:
    for mark in marks_of(pod_class.labels, pod_class.namespace):
        filed.setdefault(mark, set()).add(pod_class)


def _unfile(filed: dict[Mark, set[_PodClass]], marks: Iterable[Mark], pod_class: _PodClass) -> None:
    for mark in marks:
        filed[mark].remove(pod_class)
        if not filed[mark]:
            del filed[mark]
