"""How many pods that match a selector are on each node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

import msgspec

from trimtab.objects.meta import KubeObject, Labels
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.objects.selectors import EVERYTHING, NOTHING
from trimtab.objects.workloads import Namespace
from trimtab.state.arrays import Tally
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.matching import Mark, PodMatcher, SelectorIndex, marks_of, required_labels, required_marks

_MOST_QUERIES = 30_000
_ClassKey = tuple[str, Labels, PodSpec, bool]
"""The namespace, the shared labels and spec, and whether terminating."""


class PodQuery(msgspec.Struct, frozen=True, cache_hash=True):
    matchers: tuple[PodMatcher, ...]
    """A pod must match them all."""
    with_terminating: bool


class PodClass:
    """Pods that hold room and are alike. Selectors are tried against classes, not against each pod."""

    __slots__ = ("labels", "namespace", "owns_rows_at", "rows", "spec", "tallies", "terminating")

    def __init__(self, key: _ClassKey, forks: int) -> None:
        self.namespace, self.labels, self.spec, self.terminating = key
        self.rows: dict[int, int] = {}
        self.owns_rows_at = forks
        """Once there have been more forks than this, `rows` is shared with one."""
        self.tallies: list[Tally] = []


class PodCounts(Index):
    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._classes: dict[_ClassKey, PodClass] = {}
        self._classes_by_label: dict[Mark, set[PodClass]] = {}
        self._classes_by_mark: dict[Mark, set[PodClass]] | None = None
        """By key and namespace too. Few clusters have a selector that needs it, so it is built on first use."""
        self._tallies: dict[PodQuery, Tally] = {}
        self._queries: SelectorIndex[PodQuery] = SelectorIndex()
        self._selects_namespaces, self._forks = False, 0

    def fill(self) -> None:
        """Takes the pods in the order of their arrival, as memory holds them: node by node is far slower."""
        hosts: defaultdict[_ClassKey, list[str]] = defaultdict(list)
        for pod in self.state.pods.values():
            if pod.node_name and (pod.phase == "Running" or not pod.finished):
                hosts[pod.namespace, pod.labels, pod.spec, pod.terminating].append(pod.node_name)
        row_of = self.state.nodes.row_of
        for key, names in hosts.items():
            rows = self._open(key).rows = dict.fromkeys(map(row_of.__getitem__, names), 1)
            if len(rows) < len(names):
                rows.update(Counter(map(row_of.__getitem__, names)))

    @property
    def classes(self) -> Collection[PodClass]:
        """For what would otherwise go through every pod. Don't write to them."""
        return self._classes.values()

    def labelled(self, key: str, value: str) -> Collection[PodClass]:
        return self._classes_by_label.get((key, value), ())

    def beside(self, classes: Iterable[PodClass]) -> Iterator[tuple[int, Pod]]:
        """Every pod on the rows that hold a pod of these classes, row by row."""
        for row in sorted({row for each in classes for row in each.rows}):
            for pod in self.state.pods_on(row):
                yield row, pod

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
                    tally.add_all(pod_class.rows)
        return tally

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        key = (pod.namespace, pod.labels, pod.spec, pod.terminating)
        pod_class = self._classes.get(key) or self._open(key)
        for tally in pod_class.tallies:
            tally.add(row, sign)
        if pod_class.owns_rows_at != self._forks:
            pod_class.rows, pod_class.owns_rows_at = pod_class.rows.copy(), self._forks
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
        """Sharing the classes' counts is far quicker than going through every pod."""
        keys, counts = list(self._classes), [pod_class.rows for pod_class in self._classes.values()]
        self._forks += 1

        def inherit(fork: ClusterState) -> None:
            clone = PodCounts(fork)
            for key, rows in zip(keys, counts, strict=True):
                clone._open(key).rows = rows
            clone._forks += 1
            fork.adopt(clone)

        return inherit

    def _open(self, key: _ClassKey) -> PodClass:
        pod_class = self._classes[key] = PodClass(key, self._forks)
        for label in pod_class.labels.items():
            self._classes_by_label.setdefault(label, set()).add(pod_class)
        if self._classes_by_mark is not None:
            _file(self._classes_by_mark, pod_class)
        if self._tallies:
            queries = self._queries.candidates(pod_class.labels, pod_class.namespace)
            pod_class.tallies = [self._tallies[query] for query in queries if self._matches(query, pod_class)]
        return pod_class

    def _close(self, pod_class: PodClass) -> None:
        _unfile(self._classes_by_label, pod_class.labels.items(), pod_class)
        if self._classes_by_mark is not None:
            _unfile(self._classes_by_mark, marks_of(pod_class.labels, pod_class.namespace), pod_class)

    def _candidates(self, query: PodQuery) -> Iterable[PodClass]:
        matcher = query.matchers[0]
        if required := required_labels(matcher.selector):
            filed = self._classes_by_label
        elif required := required_marks(matcher.selector, matcher.only_in):
            filed = self._by_every_mark()
        else:
            return self._classes.values()
        choices = [[filed.get(mark, set()) for mark in marks] for marks in required]
        return [pod_class for classes in min(choices, key=lambda sets: sum(map(len, sets))) for pod_class in classes]

    def _by_every_mark(self) -> dict[Mark, set[PodClass]]:
        if self._classes_by_mark is None:
            self._classes_by_mark = {}
            for pod_class in self._classes.values():
                _file(self._classes_by_mark, pod_class)
        return self._classes_by_mark

    def _matches(self, query: PodQuery, pod_class: PodClass) -> bool:
        if pod_class.terminating and not query.with_terminating:
            return False
        return all(matcher.matches(self.state, pod_class.namespace, pod_class.labels) for matcher in query.matchers)

    def _forget_queries(self) -> None:
        self._tallies, self._queries, self._selects_namespaces = {}, SelectorIndex(), False
        for pod_class in self._classes.values():
            pod_class.tallies.clear()


def _file(filed: dict[Mark, set[PodClass]], pod_class: PodClass) -> None:
    for mark in marks_of(pod_class.labels, pod_class.namespace):
        filed.setdefault(mark, set()).add(pod_class)


def _unfile(filed: dict[Mark, set[PodClass]], marks: Iterable[Mark], pod_class: PodClass) -> None:
    for mark in marks:
        filed[mark].remove(pod_class)
        if not filed[mark]:
            del filed[mark]
