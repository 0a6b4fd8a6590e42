"""The spread constraints that apply to a pod: its own, or the profile's defaults for its workload."""

from operator import itemgetter
from typing import NamedTuple

from trimtab.config.plugin_args import PodTopologySpreadArgs
from trimtab.objects.affinity import HOSTNAME, ZONE, SpreadConstraint
from trimtab.objects.limits import excess_of_spec
from trimtab.objects.meta import Labels
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.objects.selectors import EVERYTHING, Selector, compile_selector
from trimtab.objects.workloads import ReplicaSet, ReplicationController, Service, StatefulSet
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.matching import PodMatcher
from trimtab.state.memo import Memo
from trimtab.state.pod_counts import PodQuery

_MOST_CLASSES = 8192
_SYSTEM_DEFAULTS = (SpreadConstraint(3, HOSTNAME, "ScheduleAnyway"), SpreadConstraint(5, ZONE, "ScheduleAnyway"))
_Owner = ReplicaSet | StatefulSet | ReplicationController
_OWNERS: dict[tuple[str, str], type[_Owner]] = {
    ("apps/v1", "ReplicaSet"): ReplicaSet,
    ("apps/v1", "StatefulSet"): StatefulSet,
    ("v1", "ReplicationController"): ReplicationController,
}


class Spread(NamedTuple):
    """A constraint with its selector worked out."""

    constraint: SpreadConstraint
    query: PodQuery

    @property
    def key(self) -> str:
        return self.constraint.topology_key

    @property
    def selector(self) -> Selector:
        return self.query.matchers[0].selector


class Spreads(NamedTuple):
    hard: tuple[Spread, ...] = ()
    soft: tuple[Spread, ...] = ()
    lenient: bool = False
    """The system defaults also score a node that lacks one of their labels."""


_NONE = Spreads()


class SpreadRules:
    def __init__(self, state: ClusterState, args: PodTopologySpreadArgs) -> None:
        self._state = state
        self._system = args.defaulting_type == "System"
        self._defaults = _SYSTEM_DEFAULTS if self._system else args.default_constraints
        versions_of = itemgetter(*_OWNERS.values())
        self._owners = Memo(self._compile_owner, lambda: versions_of(state.versions), _MOST_CLASSES)
        self._own = Memo(self._compile_own, lambda: state.prunings, limit=_MOST_CLASSES)
        self._default = Memo(self._compile_default, lambda: (state.versions[Service], state.prunings), _MOST_CLASSES)

    def may_be_hard(self, spec: PodSpec) -> bool:
        constraints = spec.topology_spread_constraints or self._defaults
        return any(constraint.when_unsatisfiable == "DoNotSchedule" for constraint in constraints)

    def of(self, pod: Pod) -> Spreads:
        labels = pod.labels
        if constraints := pod.spec.topology_spread_constraints:
            # Only these labels count, so that pods which each have a label of their own still share an answer.
            read = [(key, labels[key]) for each in constraints for key in each.match_label_keys if key in labels]
            return self._own((pod.namespace, tuple(read), pod.spec))
        if not self._defaults or not (pod.owners or self._state.versions[Service]):
            return _NONE
        return self._default((pod.namespace, labels, self._owner_selector(pod) if pod.owners else EVERYTHING))

    def _compile_own(self, pod_class: tuple[str, tuple[tuple[str, str], ...], PodSpec]) -> Spreads:
        namespace, read, spec = pod_class
        if excess_of_spec(spec):  # it is never placed, but strategies ask about bound pods too
            return _NONE
        spreads = []
        for constraint in spec.topology_spread_constraints:
            same = Selector.of({key: value for key, value in read if key in constraint.match_label_keys})
            spreads.append(_spread(constraint, namespace, compile_selector(constraint.label_selector) & same))
        return _sorted(spreads, lenient=False)

    def _compile_default(self, pod_class: tuple[str, Labels, Selector]) -> Spreads:
        namespace, labels, selector = pod_class
        for service in self._state.within(Service, namespace):
            if service.spec.selector and service.spec.selector.items() <= labels.items():
                selector &= Selector.of(service.spec.selector)
        if selector == EVERYTHING:
            return _NONE
        return _sorted([_spread(each, namespace, selector) for each in self._defaults], lenient=self._system)

    def _owner_selector(self, pod: Pod) -> Selector:
        controller = pod.controller
        if controller is None or (kind := _OWNERS.get((controller.api_version, controller.kind))) is None:
            return EVERYTHING
        if controller.kind in self._state.unseen:
            return self._state.index(ReplicaLabels).common_to(pod, controller.identity)
        return self._owners((kind, f"{pod.namespace}/{controller.name}"))

    def _compile_owner(self, key: tuple[type[_Owner], str]) -> Selector:
        """Once for each workload, and not for each of its pods."""
        owner = self._state.get(*key)
        return owner.selector if owner else EVERYTHING


class ReplicaLabels(Index):
    """Stands in for the selectors of owners that can't be read."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self._counts: dict[tuple[str, str], dict[tuple[str, str] | None, int]] = {}
        """By controller, its bound pods that have each label; under None, all of them."""

    @staticmethod
    def is_needed(state: ClusterState) -> bool:
        return any(kind in state.unseen for _, kind in _OWNERS)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if controller := pod.controller:
            counts = self._counts.setdefault((pod.namespace, controller.identity), {})
            for label in (None, *pod.labels.items()):
                if count := counts.pop(label, 0) + sign:
                    counts[label] = count
            if not counts:
                del self._counts[pod.namespace, controller.identity]

    def common_to(self, pod: Pod, controller: str) -> Selector:
        """The pod's labels that all of its bound replicas have too."""
        counts = self._counts.get((pod.namespace, controller), {})
        return Selector.of(dict(label for label in pod.labels.items() if counts.get(label) == counts.get(None)))


def _spread(constraint: SpreadConstraint, namespace: str, selector: Selector) -> Spread:
    return Spread(constraint, PodQuery((PodMatcher(selector, frozenset([namespace])),), with_terminating=False))


def _sorted(spreads: list[Spread], lenient: bool) -> Spreads:
    hard = tuple(spread for spread in spreads if spread.constraint.when_unsatisfiable == "DoNotSchedule")
    return Spreads(hard, tuple(spread for spread in spreads if spread not in hard), lenient)
