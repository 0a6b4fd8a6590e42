"""Whether a node has room for a pod's requests, and how full it would be."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from trimtab.config.plugin_args import NodeResourcesFitArgs
from trimtab.objects.devices import DeviceClass
from trimtab.objects.pod import Pod
from trimtab.objects.requests import Requests
from trimtab.placement.plugin import MAX_SCORE, NodeChange, Objection, Plugin
from trimtab.placement.shape import curve_of
from trimtab.state.arrays import Ints, Mask, Rows, at
from trimtab.state.cluster import ClusterState
from trimtab.state.row_cache import Arithmetic, Formula, RowCache, Which

_ALWAYS_SCORED = ("cpu", "memory", "ephemeral-storage")


def is_scored(resource: str, requests: Requests) -> bool:
    """A GPU or the like counts only for the pods that want it."""
    return resource in _ALWAYS_SCORED or (resource != "pods" and requests.get(resource) > 0)


def shortage_of(resource: str) -> str:
    return "Too many pods" if resource == "pods" else f"Insufficient {resource}"


class NodeResourcesFit(Plugin):
    name = "NodeResourcesFit"
    pod_events = ("removed",)
    reads = (DeviceClass,)
    gives_every_reason = True

    def __init__(self, state: ClusterState, args: NodeResourcesFitArgs) -> None:
        super().__init__(state, args)
        self.own_part: Callable[[Requests], Requests] = lambda requests: requests
        """Leaves out the resources that another plugin of the profile checks."""
        self._args, self._strategy = args, args.scoring_strategy
        ratio = self._strategy.requested_to_capacity_ratio
        self._curve = curve_of(ratio.shape) if ratio and self._strategy.type == "RequestedToCapacityRatio" else None
        self._fits = RowCache(state.resources, self.fit_formula, bool)
        self._scores = RowCache(state.resources, self.score_formula, np.int8)

    def needs(self, requests: Requests) -> list[tuple[str, int]]:
        """The amounts that a node must have free."""
        requests = self.own_part(requests)
        if not self._args.ignored_resources and not self._args.ignored_resource_groups:
            return list(requests.amounts)
        return [(resource, amount) for resource, amount in requests.amounts if not self._ignores(resource)]

    def _ignores(self, resource: str) -> bool:
        extended = "/" in resource and "kubernetes.io/" not in resource
        group = resource.partition("/")[0]
        return extended and (resource in self._args.ignored_resources or group in self._args.ignored_resource_groups)

    def objections(self, pod: Pod) -> Iterable[Objection]:
        table = self.state.resources
        for resource, amount in self.needs(pod.requests):
            allocatable = table.allocatable[resource]
            short = allocatable - table.requested[resource] < amount
            yield Objection(shortage_of(resource), short, curable=resource == "pods" or allocatable >= amount)

    def rejected(self, pod: Pod) -> Mask:
        return ~self._fits(self.own_part(pod.requests))

    def score(self, pod: Pod, rows: Rows) -> Ints:
        return at(self._scores(pod.requests), rows).astype(np.int64)

    def hint_pod_removed(self, pod: Pod, removed: Pod) -> bool:
        row = self.state.nodes.row_of.get(removed.node_name or removed.nominated_node_name)
        return row is not None and self._may_have_room(pod, row)

    def hint_node_changed(self, pod: Pod, change: NodeChange) -> bool:
        old, new = change.old.allocatable, change.new.allocatable
        grew = any(new.get(each, 0) > old.get(each, 0) for each, _ in self.needs(pod.requests))
        return grew and self._may_have_room(pod, change.row)

    def _may_have_room(self, pod: Pod, row: int) -> bool:
        """Now, or by preemption."""
        table = self.state.resources
        for resource, amount in self.needs(pod.requests):
            if (short := amount - table.allocatable[resource][row] + table.requested[resource][row]) > 0:
                lower = (other for other in self.state.pods_on(row) if other.priority < pod.priority)
                if short > sum(other.requests.get(resource) for other in lower):
                    return False
        return True

    def applies_to(self, requests: Requests) -> bool:
        return True

    def fit_formula(self, requests: Requests, math: Arithmetic) -> Formula:
        table, column = self.state.resources, math.column
        needs = [
            (column(table.allocatable[name]), column(table.requested[name]), math.constant(amount))
            for name, amount in self.needs(requests)
        ]

        def fits(rows: Which) -> Any:
            all_fit = None
            for allocatable, requested, amount in needs:
                enough = allocatable[rows] - requested[rows] >= amount
                all_fit = enough if all_fit is None else all_fit & enough
            return True if all_fit is None else all_fit

        return fits

    def score_formula(self, requests: Requests, math: Arithmetic) -> Formula:
        (column, constant, real, integer, smaller, larger, floor), curve = math, self._curve
        counts_free, one, top = self._strategy.type == "LeastAllocated", constant(1.0), constant(float(MAX_SCORE))
        parts = [
            (column(amounts), offered, column(held), constant(asked), resource.weight)
            for resource in self._strategy.resources
            if is_scored(resource.name, requests)
            for amounts, offered in [self.state.resources.capacity(resource.name)]
            for held, asked in [self._taken(resource.name, requests)]
        ]
        if not parts:
            return lambda rows: 0

        def score(rows: Which) -> Any:
            total: Any = None
            weights: Any = 0.0
            for amounts, offered, held, asked, weight in parts:
                capacity, counts = amounts[rows], 1 if offered is None else offered[rows]
                taken = smaller(real(held[rows] + asked), capacity)
                points = floor((capacity - taken if counts_free else taken) * top / capacity)
                if curve is not None:
                    points = curve[integer(points)] * counts
                    counts = smaller(points, one)
                elif offered is not None:
                    points = points * counts
                if weight != 1:
                    points, counts = points * weight, counts * weight
                total, weights = points if total is None else total + points, weights + counts
            mean = total / (weights if type(weights) is float and weights else larger(weights, one))
            return floor(mean if curve is None else mean + 0.5)

        return score

    def _taken(self, resource: str, requests: Requests) -> tuple[Ints, int]:
        """By the pods on each node, and by this one."""
        table = self.state.resources
        if resource in ("cpu", "memory"):
            return table.nominal[resource], requests.nominal[resource == "memory"]
        return table.requested[resource], requests.get(resource)
