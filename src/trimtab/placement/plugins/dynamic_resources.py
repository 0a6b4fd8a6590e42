"""Whether a node can serve a pod's device claims, and the devices that they get there."""

from collections.abc import Container, Iterable, Iterator, Sequence

import numpy as np

from trimtab.config.plugin_args import DynamicResourcesArgs
from trimtab.objects.device_claims import (
    MOST_CONSUMERS,
    MOST_DEVICES,
    Allocation,
    Consumer,
    ResourceClaim,
    ResourceClaimTemplate,
)
from trimtab.objects.devices import DeviceClass, DeviceTaintRule, ResourceSlice
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.placement.devices.allocated import AllocatedDevices
from trimtab.placement.devices.allocations import allocation_of
from trimtab.placement.devices.allocator import Allocator
from trimtab.placement.devices.release import release_unused
from trimtab.placement.devices.requests import (
    ClaimRequest,
    Needs,
    NeedsFinder,
    request_of,
    unsupported_in,
    wants_devices,
)
from trimtab.placement.plugin import Claim, Objection, Plugin, Refusal, nodes_of, share_of_best
from trimtab.placement.plugins.node_rules import NodeRules
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState

_NO_DEVICES = "cannot allocate all claims"
_ELSEWHERE = "resourceclaim not available on the node"
_OUT_OF_STEPS = "timed out trying to allocate devices"
_MOST_OPTIONS = 8
_NEEDED = ("ResourceClaim", "ResourceSlice", "DeviceClass", "DeviceTaintRule")


class DynamicResources(Plugin):
    """Its claims have no patch: what to write depends on who else shares the claim by then."""

    name = "DynamicResources"
    pod_events = ("removed",)
    reads = (ResourceClaim, ResourceClaimTemplate, ResourceSlice, DeviceClass, DeviceTaintRule)

    def __init__(self, state: ClusterState, args: DynamicResourcesArgs) -> None:
        super().__init__(state, args)
        self._best_fit = args.device_choice == "BestFit"
        self.needs = state.index(NeedsFinder).of

    def blind_spot(self, pod: Pod) -> str | None:
        if (needs := self.needs(pod)) is None:
            return None
        kinds = (*_NEEDED, "ResourceClaimTemplate") if needs.error else _NEEDED
        if unseen := [kind for kind in kinds if kind in self.state.unseen]:
            return f"its devices depend on {' and '.join(unseen)} objects, which can't be read"
        for claim in needs.allocated:
            inventory = self.state.index(AllocatedDevices).usage.inventory
            for number in (inventory.number_of.get(grant.device_id, -1) for grant in claim.grants):
                if number in inventory.unmodelled:
                    return f"claim {claim.key}: {inventory.why_unmodelled(number)}"
        admitted = self._admitted(pod)
        for nodes, claims, requests in needs.variants:
            if excess := self.state.index(Allocator).excess(requests):
                return excess
            for claim, request in zip(claims, requests, strict=True):
                if error := unsupported_in(claim.spec) or self.state.index(Allocator).error(request, nodes & admitted):
                    return f"claim {claim.key}, {error}"
        return self._only_unmodelled_devices(needs, admitted)

    def refusal(self, pod: Pod) -> Refusal | None:
        if (needs := self.needs(pod)) is None:
            return None
        if needs.error:
            return Refusal(needs.error)
        if needs.backed and self._leftovers(pod):
            return Refusal("cannot schedule extended resource claim")
        for claim in needs.allocated:
            if len(claim.status.reserved_for) >= MOST_CONSUMERS and Consumer.of(pod) not in claim.status.reserved_for:
                return Refusal("resourceclaim in use")
        for claim, request in zip(*needs.variants[0][1:], strict=True) if needs.variants else ():
            if not claim.is_for_extended_resources and (fault := self._fault_in(claim, request)):
                return Refusal(fault)
        return None

    def objections(self, pod: Pod) -> Iterable[Objection]:
        needs = self.needs(pod)
        return self._objections(pod, needs, resume=False) if needs else ()

    def rejected(self, pod: Pod) -> Mask | None:
        needs = self.needs(pod)
        return nodes_of(self._objections(pod, needs, resume=True)) if needs else None

    def claims(self, pod: Pod, row: int) -> Sequence[Claim]:
        if (needs := self.needs(pod)) is None or needs.error:
            return ()
        _, waiting, requests = needs.variant_at(row)
        chosen = self.state.index(Allocator).choose(requests, row, best_fit=self._best_fit) if requests else []
        if chosen is None:
            return ()
        node = self.state.nodes.names[row]
        return [_reserved(claim, claim.status.allocation, pod) for claim in needs.allocated] + [
            _reserved(claim, allocation_of(self.state, claim, devices, node), pod)
            for claim, devices in zip(waiting, chosen, strict=True)
        ]

    def may_score(self, spec: PodSpec) -> bool:
        return bool(spec.resource_claims) and self.state.kubernetes_version.scores_device_preferences

    def score(self, pod: Pod, rows: Rows) -> Ints | None:
        """A `firstAvailable` request earns 8 points for its first option, and one less for each later one."""
        if not self.may_score(pod.spec) or (needs := self.needs(pod)) is None:
            return None
        points = np.full(len(rows), sum(map(_points_for_allocation, needs.allocated)))
        for nodes, _, requests in needs.variants:
            if lists := sum(options[0].is_subrequest for each in requests for options in each.alternatives if options):
                fallbacks = self.state.index(Allocator).fallbacks(requests)[rows]
                points += nodes[rows] * (_MOST_OPTIONS * lists - fallbacks)
        return share_of_best(np.maximum(points, 0)) if points.any() else None

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        return wants_devices(self.state, pod) and wants_devices(self.state, other)

    def depends_on_nodes(self, pod: Pod) -> bool:
        return wants_devices(self.state, pod)

    def set_aside(self, pod: Pod) -> None:
        """In a trial, gives a pod that waits for a node the devices that it will get there."""
        row = self.state.nodes.row_of[pod.nominated_node_name]
        if self.needs(pod) and not self.blind_spot(pod):
            release_unused(self.state, row, terminating=True)
            for claim in self.claims(pod, row):
                self.state.put(claim.after)

    def in_the_way(self, pod: Pod, reasons: Container[str]) -> tuple[ResourceClaim, ...]:
        """For a pod that fits nowhere: the claims that hold it back and that no other pod uses."""
        if (needs := self.needs(pod)) is None:
            return ()
        if needs.backed and (leftovers := self._leftovers(pod)):
            return leftovers
        unused = [claim for claim in needs.allocated if set(claim.status.reserved_for) <= {Consumer.of(pod)}]
        return tuple(filter(_rules_nodes_out, unused)) if _ELSEWHERE in reasons else ()

    def _objections(self, pod: Pod, needs: Needs, *, resume: bool) -> Iterator[Objection]:
        table = self.state.resources
        for resource in needs.backed:
            offered, amount = table.allocatable[resource], pod.requests.get(resource)
            short = (offered > 0) & (offered - table.requested[resource] < amount)
            yield Objection(f"Insufficient {resource}", short, curable=offered >= amount)
        for claim in needs.allocated:
            if claim.binding_failure:
                yield Objection(_ELSEWHERE, self.state.nodes.present)
            elif claim.status.allocation and (selector := claim.status.allocation.node_selector):
                yield Objection(_ELSEWHERE, self.state.index(NodeRules).outside(selector))
        for nodes, _, requests in needs.variants:
            if requests:
                feasibility = self.state.index(Allocator).feasibility(requests, resume=resume)
                lacking = nodes & ~feasibility.feasible & ~feasibility.undecided
                yield Objection(_NO_DEVICES, lacking, feasibility.possible)
                yield Objection(_OUT_OF_STEPS, nodes & feasibility.undecided, undecided=True)

    def _only_unmodelled_devices(self, needs: Needs, admitted: Mask) -> str | None:
        """Such devices are of no concern to a pod that can have others."""
        allocator = self.state.index(Allocator)
        if not allocator.allocated.usage.inventory.unmodelled:
            return None
        if any(
            (allocator.feasibility(each.requests).feasible & each.nodes & admitted).any() for each in needs.variants
        ):
            return None
        for nodes, claims, requests in needs.variants:
            for claim, request in zip(claims, requests, strict=True):
                if error := allocator.unmodelled(request, nodes & admitted):
                    return f"claim {claim.key}, {error}"
        return None

    def _admitted(self, pod: Pod) -> Mask:
        """Devices on nodes that the pod's selectors or tolerations rule out are none of its concern."""
        rules, admitted = self.state.index(NodeRules), self.state.nodes.present
        for excluded in (rules.unselected(pod), rules.untolerated(pod.spec.tolerations)):
            admitted = admitted if excluded is None else admitted & ~excluded
        return admitted

    def _fault_in(self, claim: ResourceClaim, request: ClaimRequest) -> str | None:
        for option in request.options:
            if self.state.get(DeviceClass, option.criteria.class_name) is None:
                return f"request {option.name}: device class {option.criteria.class_name} does not exist"
        least = sum(min(option.number or 1 for option in options) for options in request.alternatives)
        if least > MOST_DEVICES:
            return f"claim {claim.key}: number of requested devices {least} exceeds the claim limit of {MOST_DEVICES}"
        return None

    def _leftovers(self, pod: Pod) -> tuple[ResourceClaim, ...]:
        """Claims for its extended resources from an attempt that was cut short."""
        claims = (self.state.get(ResourceClaim, key) for key in self.state.index(AllocatedDevices).extended[pod.key])
        return tuple(claim for claim in claims if claim and claim.is_owned_by(pod) and not claim.synthetic)


def _rules_nodes_out(claim: ResourceClaim) -> bool:
    return bool(claim.binding_failure or (claim.status.allocation and claim.status.allocation.node_selector))


def _points_for_allocation(claim: ResourceClaim) -> int:
    granted = {grant.request for grant in claim.grants}
    ranked = (each for options in request_of(claim.spec).alternatives for each in enumerate(options))
    return sum(_MOST_OPTIONS - rank for rank, option in ranked if option.is_subrequest and option.name in granted)


def _reserved(claim: ResourceClaim, allocation: Allocation | None, pod: Pod) -> Claim:
    consumers = tuple(dict.fromkeys((*claim.status.reserved_for, Consumer.of(pod))))
    return Claim(claim, claim.with_status(allocation, consumers), {}, "status")
