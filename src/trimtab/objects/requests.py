"""What a pod asks of its node, counted as kube-scheduler counts it."""

from collections.abc import Callable, Mapping
from functools import reduce
from weakref import WeakKeyDictionary

import msgspec

from trimtab.objects.pod_spec import Container, PodSpec, Resources
from trimtab.objects.pod_status import ContainerStatus, PodStatus
from trimtab.objects.quantity import Quantity, from_thousandths, thousandths

_Thousandths = dict[str, int]
_Counting = Callable[[PodSpec, PodStatus, _Thousandths], _Thousandths]

# So that pods with no requests are not all sent to one node, scoring gives each container at least these.
_NOMINAL = {"cpu": thousandths("100m"), "memory": thousandths("200Mi")}


class Requests(msgspec.Struct, frozen=True, cache_hash=True):
    amounts: tuple[tuple[str, int], ...]
    """Each resource that the pod needs some of, its slot under `pods` included."""
    nominal: tuple[int, int]
    """CPU and memory when nodes are scored for this pod. kube-scheduler leaves pod-level resources out."""
    nominal_when_bound: tuple[int, int]
    """The same once it is on a node. Pod-level resources then count."""
    by_pod: "Requests | None" = None
    """A resize in progress as Kubernetes 1.37 counts it, where that differs. The state picks by its version."""

    def get(self, resource: str) -> int:
        for name, amount in self.amounts:
            if name == resource:
                return amount
        return 0


_by_spec: WeakKeyDictionary[PodSpec, Requests] = WeakKeyDictionary()


def requests_of(spec: PodSpec, status: PodStatus | None = None) -> Requests:
    """What is being resized in place holds the greater of its old and its new size."""
    if status and (
        _is_resized(spec, status)
        or (status.resources and _is_resized_as_a_whole(spec, status))
        or status.node_allocatable_resource_claim_statuses
    ):
        requests, by_pod = _count(spec, status, _by_container), _count(spec, status, _by_pod)
        return requests if requests == by_pod else msgspec.structs.replace(requests, by_pod=by_pod)
    return _by_spec.get(spec) or _by_spec.setdefault(spec, _count(spec, PodStatus(), _by_container))


def _is_resized(spec: PodSpec, status: PodStatus) -> bool:
    for reported in (*status.container_statuses, *status.init_container_statuses):
        if reported.resources is not None and (container := spec.containers_by_name.get(reported.name)):
            wanted = container.resources.requests
            if reported.resources.requests != wanted or reported.allocated_resources not in (None, wanted):
                return True
    return False


def _is_resized_as_a_whole(spec: PodSpec, status: PodStatus) -> bool:
    wanted = spec.resources.requests
    if not wanted or status.resources is None:
        return False
    return status.resources.requests != wanted or status.allocated_resources not in (None, wanted)


def _count(spec: PodSpec, status: PodStatus, of_containers: _Counting) -> Requests:
    def total(floor: _Thousandths, pod_level: Resources) -> _Thousandths:
        containers = of_containers(spec, status, floor)
        if status.node_allocatable_resource_claim_statuses:
            containers = _sum(containers, _claimed(status))
        return _sum(containers | _held_as_a_whole(spec, status, pod_level), _parse(spec.overhead))

    def nominal(floor: _Thousandths, pod_level: Resources) -> tuple[int, int]:
        found = total(floor, pod_level)
        return from_thousandths("cpu", found.get("cpu", 0)), from_thousandths("memory", found.get("memory", 0))

    exact = total({}, spec.resources)
    amounts = {name: from_thousandths(name, value) for name, value in exact.items() if value > 0} | {"pods": 1}
    missing = {name: value for name, value in _NOMINAL.items() if name not in exact}
    when_bound = nominal(missing if spec.resources.requests else _NOMINAL, spec.resources)
    when_scored = nominal(_NOMINAL, Resources()) if spec.resources.requests or spec.resources.limits else when_bound
    return Requests(tuple(sorted(amounts.items())), when_scored, when_bound)


def _by_container(spec: PodSpec, status: PodStatus, floor: _Thousandths) -> _Thousandths:
    """Each container that keeps running holds the greatest of its sizes."""
    reported = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = _is_infeasible(status)

    def size(container: Container, lasting: bool) -> _Thousandths:
        return floor | _held(container, reported.get(container.name) if lasting else None, infeasible)

    return _peak(spec, size)


def _by_pod(spec: PodSpec, status: PodStatus, floor: _Thousandths) -> _Thousandths:
    """The greatest of the pod's wanted, allocated and actual size, so containers that trade room take no more."""
    reported = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    infeasible = _is_infeasible(status)

    def wanted(container: Container, lasting: bool) -> _Thousandths:
        return floor if infeasible else floor | _requested(container.resources)

    def allocated(container: Container, lasting: bool) -> _Thousandths:
        amounts = reported.get(container.name, ContainerStatus()).allocated_resources
        return floor | _parse(amounts) if amounts else wanted(container, lasting)

    def actual(container: Container, lasting: bool) -> _Thousandths:
        resources = reported.get(container.name, ContainerStatus()).resources
        return floor | _parse(resources.requests) if resources and resources.requests else allocated(container, lasting)

    return reduce(_greatest, (_peak(spec, size) for size in (wanted, allocated, actual)))


def _peak(spec: PodSpec, size: Callable[[Container, bool], _Thousandths]) -> _Thousandths:
    """The most that runs at any moment. `size` is told whether the container keeps running."""
    if not spec.init_containers:
        return _sum(*[size(container, True) for container in spec.containers])
    sidecars: _Thousandths = {}
    start_up: _Thousandths = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add(sidecars, size(container, True))
        else:  # of what it does not ask for, the sidecars take no more now than they will later
            for name, value in size(container, False).items():
                start_up[name] = max(start_up.get(name, 0), sidecars.get(name, 0) + value)
    return _greatest(start_up, _sum(sidecars, *(size(container, True) for container in spec.containers)))


def _is_infeasible(status: PodStatus) -> bool:
    pending = status.condition("PodResizePending")
    return pending is not None and pending.reason == "Infeasible"


def _claimed(status: PodStatus) -> _Thousandths:
    parts = []
    for claim in status.node_allocatable_resource_claim_statuses:
        parts.append(_parse(claim.resources))
        for each in (*claim.mapping, *claim.overhead):
            fixed = thousandths(each.quantity) + thousandths(each.per_pod)
            parts.append({each.name: fixed + thousandths(each.per_container) * len(claim.containers)})
    return _sum(*parts)


def _held_as_a_whole(spec: PodSpec, status: PodStatus, pod_level: Resources) -> _Thousandths:
    """Pod-level resources take the place of the containers' sum."""
    if not (pod_level.requests or pod_level.limits):
        return {}
    actual = (
        _greatest(_parse(status.resources.requests), _parse(status.allocated_resources)) if status.resources else {}
    )
    return {
        name: actual[name] if name in actual and _is_infeasible(status) else max(wanted, actual.get(name, 0))
        for name, wanted in _requested_as_a_whole(spec, pod_level).items()
        if name in ("cpu", "memory") or name.startswith("hugepages-")
    }


def _requested_as_a_whole(spec: PodSpec, pod_level: Resources) -> _Thousandths:
    """As the API server fills them in: the pod's limit stands in for a request that no container makes."""
    containers = (*spec.containers, *spec.init_containers)
    limits = {
        name: value
        for name, value in _parse(pod_level.limits).items()
        if name.startswith("hugepages-") or not any(name in _requested(each.resources) for each in containers)
    }
    return limits | _parse(pod_level.requests)


def _held(container: Container, reported: ContainerStatus | None, infeasible: bool) -> _Thousandths:
    if reported is None or reported.resources is None:
        return _requested(container.resources)
    actual = _greatest(_parse(reported.resources.requests), _parse(reported.allocated_resources))
    return actual if infeasible else _greatest(actual, _requested(container.resources))


def _requested(resources: Resources) -> _Thousandths:
    """The API server fills absent requests from limits; a manifest that never met it gets the same here."""
    return _parse(resources.limits) | _parse(resources.requests) if resources.limits else _parse(resources.requests)


def _parse(quantities: Mapping[str, Quantity] | None) -> _Thousandths:
    return {name: thousandths(value) for name, value in (quantities or {}).items()}


def _sum(*parts: _Thousandths) -> _Thousandths:
    total: _Thousandths = {}
    for part in parts:
        _add(total, part)
    return total


def _add(total: _Thousandths, part: _Thousandths) -> None:
    for name, value in part.items():
        total[name] = total.get(name, 0) + value


def _greatest(first: _Thousandths, second: _Thousandths) -> _Thousandths:
    return {name: max(first.get(name, 0), second.get(name, 0)) for name in first | second}


_qos_by_spec: WeakKeyDictionary[PodSpec, str] = WeakKeyDictionary()


def qos_of(spec: PodSpec) -> str:
    return _qos_by_spec.get(spec) or _qos_by_spec.setdefault(spec, _find_qos(spec))


def _find_qos(spec: PodSpec) -> str:
    pod_level = spec.resources.requests or spec.resources.limits
    parts = [spec.resources] if pod_level else [each.resources for each in (*spec.containers, *spec.init_containers)]
    pairs = [
        (_requested(part).get(name, 0), _parse(part.limits).get(name, 0))
        for part in parts
        for name in ("cpu", "memory")
    ]
    if not any(request or limit for request, limit in pairs):
        return "BestEffort"
    return "Guaranteed" if all(request == limit > 0 for request, limit in pairs) else "Burstable"
