"""What a pod asks of its node, counted as kube-scheduler counts it."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

import msgspec

from trimtab.objects.pod_spec import Container, PodSpec, Resources
from trimtab.objects.pod_status import ContainerStatus, PodStatus
from trimtab.objects.quantity import Quantity, from_thousandths, thousandths

_Thousandths = dict[str, int]

# So that pods with no requests are not all sent to one node, scoring gives each container at least these.
_NOMINAL = {"cpu": thousandths("100m"), "memory": thousandths("200Mi")}


class Requests(msgspec.Struct, frozen=True, cache_hash=True):
    amounts: tuple[tuple[str, int], ...]
    """Each resource that the pod needs some of, its slot under `pods` included."""
    nominal: tuple[int, int]
    """CPU and memory when nodes are scored for this pod. kube-scheduler 1.34 leaves pod-level resources out."""
    nominal_when_bound: tuple[int, int]
    """The same once it is on a node. Pod-level resources then count."""

    def get(self, resource: str) -> int:
        for name, amount in self.amounts:
            if name == resource:
                return amount
        return 0


_by_spec: WeakKeyDictionary[PodSpec, Requests] = WeakKeyDictionary()


def requests_of(spec: PodSpec, status: PodStatus | None = None) -> Requests:
    """A container that is being resized in place holds the greater of its old and its new size."""
    if status and _is_resized(spec, status):
        return _count(spec, status)
    return _by_spec.get(spec) or _by_spec.setdefault(spec, _count(spec, PodStatus()))


def _is_resized(spec: PodSpec, status: PodStatus) -> bool:
    for reported in (*status.container_statuses, *status.init_container_statuses):
        if reported.resources is not None:
            for container in (*spec.containers, *spec.init_containers):
                wanted = container.resources.requests
                if container.name == reported.name and (
                    reported.resources.requests != wanted or reported.allocated_resources not in (None, wanted)
                ):
                    return True
    return False


def _count(spec: PodSpec, status: PodStatus) -> Requests:
    def nominal(floor: _Thousandths, pod_level: Resources) -> tuple[int, int]:
        total = _total(spec, status, floor, pod_level)
        return from_thousandths("cpu", total.get("cpu", 0)), from_thousandths("memory", total.get("memory", 0))

    exact = _total(spec, status, {}, spec.resources)
    amounts = {name: from_thousandths(name, value) for name, value in exact.items() if value > 0} | {"pods": 1}
    missing = {name: value for name, value in _NOMINAL.items() if name not in exact}
    when_bound = nominal(missing if spec.resources.requests else _NOMINAL, spec.resources)
    return Requests(tuple(sorted(amounts.items())), nominal(_NOMINAL, Resources()), when_bound)


def _total(spec: PodSpec, status: PodStatus, floor: _Thousandths, pod_level: Resources) -> _Thousandths:
    pending = status.condition("PodResizePending")
    infeasible = pending is not None and pending.reason == "Infeasible"
    reported = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}

    def held_by(container: Container) -> _Thousandths:
        return floor | _held(container, reported.get(container.name), infeasible)

    sidecars: _Thousandths = {}
    start_up: _Thousandths = {}
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            sidecars = _sum(sidecars, held_by(container))
        else:
            start_up = _greatest(start_up, _sum(sidecars, floor | _requested(container.resources)))
    total = _greatest(start_up, _sum(sidecars, *map(held_by, spec.containers)))
    for name, value in _requested_as_a_whole(spec, pod_level).items():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = value
    return _sum(total, _parse(spec.overhead))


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
    return _parse(resources.limits) | _parse(resources.requests)


def _parse(quantities: Mapping[str, Quantity] | None) -> _Thousandths:
    return {name: thousandths(value) for name, value in (quantities or {}).items()}


def _sum(*parts: _Thousandths) -> _Thousandths:
    return {name: sum(part.get(name, 0) for part in parts) for name in set().union(*parts)}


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
