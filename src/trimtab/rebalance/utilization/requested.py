"""How full nodes are on one threshold key, by requests or by measured load."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from operator import attrgetter
from typing import NamedTuple, Protocol
from weakref import WeakKeyDictionary

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.objects.requests import requests_of
from trimtab.state.arrays import DenseTally, Floats, Ints, Mask, Tally
from trimtab.state.cluster import ClusterState, Index
from trimtab.state.pod_counts import PodCounts


class Utilization(Protocol):
    """Amounts by row. `state.load.Load` is the measured kind."""

    @property
    def capacity(self) -> Ints: ...

    @property
    def usable(self) -> Mask: ...

    @property
    def measured(self) -> Ints:
        """As upstream sees it: with terminating pods, and with no allowance for lag."""

    @property
    def as_source(self) -> Ints: ...

    @property
    def as_destination(self) -> Ints: ...

    @property
    def once_gone(self) -> Ints:
        """As a destination for a pod that waits until the terminating ones have gone."""

    def of(self, pod: Pod) -> int: ...

    def evidence_for(self, pod: Pod) -> int | None: ...


class SumLimit(NamedTuple):
    """The most that a move may leave on each node."""

    key: str
    utilization: Utilization
    most: Ints

    def overfilled(self, pod: Pod, *, once_gone: bool = False) -> Mask:
        amount = self.utilization.of(pod)
        levels = self.utilization.once_gone if once_gone else self.utilization.as_destination
        return levels + amount > self.most if amount > 0 else np.zeros(len(levels), bool)


class _TerminatingRequests(Index):
    """The requests of terminating pods."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.by_resource: defaultdict[str, Tally] = defaultdict(DenseTally)

    def fill(self) -> None:
        counts = self.state.index(PodCounts)
        for row, pod in counts.beside(each for each in counts.classes if each.terminating):
            self.pod_changed(pod, row, +1)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        if pod.terminating:
            for resource, amount in pod.requests.amounts:
                self.by_resource[resource].add(row, sign * amount)


class Requested:
    def __init__(self, state: ClusterState, resource: str) -> None:
        self._state, self._resource = state, resource

    @property
    def capacity(self) -> Ints:
        return self._state.resources.allocatable[self._resource]

    @property
    def usable(self) -> Mask:
        return self._state.nodes.present

    @property
    def measured(self) -> Ints:
        return self._state.resources.requested[self._resource]

    @property
    def as_source(self) -> Ints:
        leaving = self._state.index(_TerminatingRequests).by_resource.get(self._resource)
        return self.measured - leaving.array(self._state.nodes.size) if leaving else self.measured

    @property
    def as_destination(self) -> Ints:
        return self.measured

    once_gone = as_source

    def of(self, pod: Pod) -> int:
        return pod.requests.get(self._resource)

    evidence_for = of


class Accounting(NamedTuple):
    """Which amounts a node is judged by."""

    requests: type[Requested] = Requested
    as_source: Callable[[Utilization], Ints] = attrgetter("as_source")
    as_destination: Callable[[Utilization], Ints] = attrgetter("as_destination")
    slack: float = 1e-9
    """For rounding. Without it, 7 of 100 is just over 7%."""


def percent(amounts: Ints, capacity: Ints) -> Floats:
    """0 on a node that has none of the resource."""
    return np.asarray(np.divide(amounts, capacity, out=np.zeros(len(capacity)), where=capacity > 0) * 100)


def having_any(utilizations: Iterable[Utilization]) -> Mask:
    """The nodes that have one of the resources at least. No other can be called underused."""
    return np.asarray(np.any([each.capacity > 0 for each in utilizations], axis=0))


_named: WeakKeyDictionary[PodSpec, frozenset[str]] = WeakKeyDictionary()


def named_resources(spec: PodSpec) -> frozenset[str]:
    """The resources that any container asks for, even in an amount of zero."""
    names = _named.get(spec)
    if names is None:
        asked = [container.resources for container in (*spec.containers, *spec.init_containers)]
        names = _named[spec] = frozenset(
            name for each in asked for name in (*(each.requests or ()), *(each.limits or ()))
        )
    return names


class _Resizes(Index):
    """What pods hold beyond what their specs ask."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.surplus: defaultdict[str, Tally] = defaultdict(Tally)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        declared = requests_of(pod.spec)
        if declared is not pod.requests:
            for resource in dict(pod.requests.amounts + declared.amounts):
                self.surplus[resource].add(row, sign * (pod.requests.get(resource) - declared.get(resource)))


class Declared(Requested):
    """Requests as the upstream descheduler sums them: from specs alone, blind to a resize that is under way."""

    @property
    def measured(self) -> Ints:
        held, surplus = super().measured, self._state.index(_Resizes).surplus.get(self._resource)
        return held - surplus.array(len(held)) if surplus else held

    def of(self, pod: Pod) -> int:
        return requests_of(pod.spec).get(self._resource)
