"""Decides for one pod, under its own profile."""

from collections.abc import Hashable, Iterable, Mapping

import numpy as np
from msgspec.structs import replace

from trimtab.config.scheduler import DEFAULT_SCHEDULER, SchedulerConfig, default_profile
from trimtab.objects.pod import Pod
from trimtab.objects.usage import Metric
from trimtab.placement.decisions import (
    EXTENDER,
    GATED,
    SCHEDULER_ERROR,
    Binding,
    Decision,
    ExtenderResult,
    Pending,
    PostFilterResult,
    Preemption,
)
from trimtab.placement.devices.allocated import AllocatedDevices
from trimtab.placement.devices.release import release_unused
from trimtab.placement.framework.diagnosis import Diagnosis
from trimtab.placement.framework.runtime import Framework
from trimtab.placement.plugin import Objection
from trimtab.placement.plugins.gang_reservation import ReservedResources
from trimtab.placement.plugins.load_aware import LoadTarget
from trimtab.placement.pod_group import GANG
from trimtab.placement.preemption import preemptor
from trimtab.placement.preemption.preemptor import Preemptor
from trimtab.placement.preemption.steps import Steps, finish
from trimtab.state.arrays import Mask
from trimtab.state.cluster import ClusterState

_RETRY_SECONDS = 5.0
_GATED_MESSAGE = "Scheduling is blocked due to non-empty scheduling gates"  # as the API server words it


class Scheduler:
    """Every method that takes a pod, but for `manages` and `framework_for`, needs one whose scheduler is known."""

    def __init__(
        self, state: ClusterState, config: SchedulerConfig, load_targets: Mapping[Metric, LoadTarget] | None = None
    ) -> None:
        self.state, self.config = state, config
        self._frameworks = {
            profile.scheduler_name: Framework(state, profile, load_targets) for profile in config.profiles
        }
        self._reserved = state.index(ReservedResources)
        self._managed = frozenset(self._frameworks)
        if DEFAULT_SCHEDULER not in self._frameworks:
            self._frameworks[DEFAULT_SCHEDULER] = Framework(state, default_profile(DEFAULT_SCHEDULER))

    def close(self) -> None:
        """Frees what its plugins have kept. It can't be used afterwards."""
        for framework in self._frameworks.values():
            framework.close()

    def manages(self, pod: Pod) -> bool:
        """Whether the configuration has a profile for the pod."""
        return pod.spec.scheduler_name in self._managed

    def framework_for(self, pod: Pod) -> Framework | None:
        """None if the pod's scheduler is unknown. `default-scheduler` is kube-scheduler unless a profile says so."""
        return self._frameworks.get(pod.spec.scheduler_name)

    def framework_of(self, pod: Pod) -> Framework:
        return self._frameworks[pod.spec.scheduler_name]

    def is_gated(self, pod: Pod) -> bool:
        return bool(pod.spec.scheduling_gates) and "SchedulingGates" in self.framework_of(pod).profile.pre_enqueue

    def class_of(self, pod: Pod) -> Hashable | None:
        """Equal for pods that fail alike in one state. None for a pod that has something of its own."""
        spec = pod.spec
        if pod.nominated_node_name or spec.resource_claims or any(volume.ephemeral for volume in spec.volumes):
            return None
        if self.hold_for(pod) or self.state.index(AllocatedDevices).extended[pod.key]:
            return None
        kept_out_by = self._reserved.against(pod) if self._reserved.held else ()
        return pod.namespace, pod.labels, pod.annotations, pod.owners, spec, pod.requests, kept_out_by

    def decide(self, pod: Pod, now: float) -> Decision:
        """Decides for a pod that is in no group, and applies the decision to the state."""
        if binding := self.place(pod):
            return binding
        result = self.post_filter(pod, now)
        for claim in result.pending.gives_up:
            if claim.is_for_extended_resources:
                self.state.remove(claim)
            else:
                self.state.put(claim.with_status(None))
        return self.decide(pod, now) if result.pending.gives_up else self.conclude(result)

    def message_for(self, pod: Pod, now: float | None = None) -> str:
        """The whole text that its `PodScheduled` condition would have. Changes nothing."""
        return self.post_filter(pod, now).pending.message

    def place(
        self, pod: Pod, from_extenders: ExtenderResult | None = None, among: Mask | None = None
    ) -> Binding | None:
        """Takes the room for the pod, if some node has it. A replacement's hold is used up either way."""
        if self.is_gated(pod):
            return None
        framework, seeker = self.framework_of(pod), pod
        if hold := self.hold_for(pod):
            if not is_own_hold(hold, pod):
                self.state.release(hold.key)
            seeker = replace(pod, nominated_node_name=hold.nominated_node_name)
        if from_extenders is None:
            row = framework.choose(seeker, among)
        else:
            bonus = np.array([from_extenders.points.get(name, 0) for name in self.state.nodes.names], np.int64)
            accepted = self.state.nodes.named(from_extenders.points)
            row = framework.choose(seeker, accepted if among is None else accepted & among, bonus)
        if hold and row is not None:
            self.state.release(hold.key)
        return None if row is None else assume(framework, pod, row, hold)

    def post_filter(
        self, pod: Pod, now: float | None, from_extenders: ExtenderResult | None = None, among: Mask | None = None
    ) -> PostFilterResult:
        """Why the pod can't be placed, and what preemption could do about it. Changes nothing."""
        return finish(self.post_filter_in_steps(pod, now, from_extenders, among))

    def post_filter_in_steps(
        self,
        pod: Pod,
        now: float | None,
        from_extenders: ExtenderResult | None = None,
        among: Mask | None = None,
        *,
        victims_on: Mask | None = None,
    ) -> Steps[PostFilterResult]:
        """The state may change between steps, but for `nodes.size`. The candidates then only say where to look again,
        which `victims_on` is for."""
        diagnosis = self._diagnose(pod, now, from_extenders, among)
        if isinstance(diagnosis, Pending):
            return PostFilterResult(diagnosis)
        if victims_on is not None:
            diagnosis.curable &= victims_on
        framework, pending = self.framework_of(pod), Pending(pod, diagnosis.message, frozenset(diagnosis.plugins))
        if preemptor.NAME in framework.profile.post_filter and self.state.nodes.count and not diagnosis.feasible.any():
            return (yield from Preemptor(framework, self.framework_for, pending).evaluate(diagnosis, now))
        return PostFilterResult(pending)

    def why_pending(self, pod: Pod, now: float, from_extenders: ExtenderResult | None, among: Mask | None) -> Pending:
        """Like `post_filter`, with no thought of preemption."""
        found = self._diagnose(pod, now, from_extenders, among)
        return found if isinstance(found, Pending) else Pending(pod, found.message, frozenset(found.plugins))

    def _diagnose(
        self, pod: Pod, now: float | None, from_extenders: ExtenderResult | None, among: Mask | None
    ) -> Diagnosis | Pending:
        """A Pending where preemption is out of the question. `among` is the topology domain of the pod's gang."""
        if self.is_gated(pod):
            return Pending(pod, _GATED_MESSAGE, frozenset({"SchedulingGates"}), GATED)
        framework = self.framework_of(pod)
        diagnosis = framework.diagnose(pod, brief=True)
        if blind_spot := framework.blind_spot(pod):
            message = f"Trimtab leaves this pod alone: {blind_spot}."
            return Pending(pod, message, frozenset(diagnosis.plugins), SCHEDULER_ERROR)
        if from_extenders:
            self._add_extender_reasons(from_extenders, diagnosis)
        if among is not None:
            diagnosis.add(GANG, [Objection("node(s) were outside the gang's topology domain", ~among)])
            diagnosis.curable &= among
        return self._deferred(pod, diagnosis, now) or diagnosis

    def amend(self, result: PostFilterResult, victims: Mapping[str, Iterable[Pod]]) -> PostFilterResult:
        """A result that had candidates, with only these nodes and victims instead."""
        return Preemptor(self.framework_of(result.pending.pod), self.framework_for, result.pending).amended(victims)

    def conclude(self, result: PostFilterResult) -> Preemption | Pending:
        """Applies the best candidate to the state: victims become terminating, and nominations change."""
        pending, pod = result.pending, result.pending.pod
        if not result.candidates:
            self._nominate(pod, pending.nominated_node)
            return pending
        node, victims, *_ = result.candidates[0]
        displaced = tuple(other for other in self.nominees(node) if other.priority < pod.priority)
        for victim in victims:
            preemptor.mark_preempted(self.state, victim)
        for other in displaced:
            self._nominate(other, "")
        self._nominate(pod, node)
        return Preemption(pod, node, victims, pending.message, pending.plugins, displaced)

    def nominees(self, node: str) -> list[Pod]:
        """The pending pods that are nominated to a node."""
        waiting = self.state.promised.get(node, {}).values()
        return [pod for pod in waiting if self.state.holds.get(pod.key) is not pod]

    def hold_for(self, pod: Pod) -> Pod | None:
        """The room that was kept for this pod, if any was."""
        if not self.state.holds:
            return None
        if (own := self.state.holds.get(pod.key)) and is_own_hold(own, pod):
            return own
        if not (controller := pod.controller):
            return None
        for hold in self.state.holds.values():
            if (other := self.state.pods.get(hold.key)) and is_own_hold(hold, other):
                continue
            # A StatefulSet's pods keep their names, and each has its own volumes.
            named = controller.kind != "StatefulSet" or hold.key == pod.key
            if named and (hold.namespace, hold.controller) == (pod.namespace, controller):
                return hold
        return None

    def _deferred(self, pod: Pod, diagnosis: Diagnosis, now: float | None) -> Pending | None:
        """When the pod may yet fit with no one preempted."""
        framework = self.framework_of(pod)
        if diagnosis.feasible.any():
            return None
        if not (diagnosis.undecided or (framework.devices and framework.devices.needs(pod))):
            return None
        retry_at = None if now is None else now + _RETRY_SECONDS
        pending = Pending(pod, diagnosis.message, frozenset(diagnosis.plugins), retry_at=retry_at)
        if diagnosis.undecided:
            return pending._replace(reason=SCHEDULER_ERROR, nominated_node=pod.nominated_node_name)
        may_free = "DynamicResources" in framework.profile.post_filter
        if may_free and framework.devices and (claims := framework.devices.in_the_way(pod, diagnosis.counts)):
            message = f"{pending.message} deallocation of ResourceClaim completed"
            return pending._replace(message=message, gives_up=claims)
        row = self.state.nodes.row_of.get(pod.nominated_node_name)
        with self.state.trial():  # a victim's claim outlives it by a moment, in which no other must be preempted
            if row is None or not release_unused(self.state, row):
                return None
            release_unused(self.state, row, terminating=True)
            if not framework.passing(pod, room=False)[row]:
                return None
        message = f"{pending.message} preemption: waiting for the devices of pods that have left the nominated node."
        return pending._replace(message=message, nominated_node=pod.nominated_node_name)

    def _add_extender_reasons(self, from_extenders: ExtenderResult, diagnosis: Diagnosis) -> None:
        nodes, by_reason = self.state.nodes, dict[str, list[str]]()
        for name, reason in from_extenders.rejected.items():
            by_reason.setdefault(reason, []).append(name)
        objections = [Objection(reason, nodes.named(names)) for reason, names in by_reason.items()]
        diagnosis.add(EXTENDER, [*objections, Objection("node(s) were refused by an extender", nodes.present)])

    def _nominate(self, pod: Pod, node: str) -> None:
        if pod.nominated_node_name != node:
            self.state.put(replace(pod, nominated_node_name=node))


def is_own_hold(hold: Pod, pod: Pod) -> bool:
    """Whether moves are making room for this very pod, rather than for a controller's next one."""
    return hold.key == pod.key and hold.uid == pod.uid and not pod.node_name


def assume(framework: Framework, pod: Pod, row: int, hold: Pod | None = None) -> Binding:
    """Puts the pod on a node in the state, with all that it claims."""
    state = framework.state
    binding = Binding(pod, state.nodes.names[row], tuple(framework.claims(pod, row)), hold)
    for claim in binding.claims:
        state.put(claim.after)
    state.put(pod.on(binding.node))
    return binding
