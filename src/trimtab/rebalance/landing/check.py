"""Where a pod's replacement would land, and how sure that is."""

from collections.abc import Callable, Mapping

from trimtab.config.plugin_sets import LOAD_AWARE_WEIGHT
from trimtab.config.settings import Settings
from trimtab.objects.device_claims import ResourceClaim
from trimtab.objects.owner import Owner
from trimtab.objects.pod import Pod
from trimtab.objects.usage import Metric
from trimtab.placement.devices.release import remove_pod
from trimtab.placement.framework.runtime import Framework, best_of
from trimtab.placement.plugins.load_aware import LoadAware, LoadTarget
from trimtab.placement.scheduler import Scheduler, assume
from trimtab.placement.volumes.shared import shared_volumes_of
from trimtab.rebalance.guards.gangs import gang_domain
from trimtab.rebalance.landing.dependents import dependents_of
from trimtab.rebalance.landing.late_replacement import affinity_still_met
from trimtab.rebalance.landing.prediction import Prediction
from trimtab.rebalance.landing.steering import replacement_name
from trimtab.rebalance.plan import Blocked, Cause, Certainty, Landing, Method, Mode
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.node_sets import NodeSet
from trimtab.workloads.claims import gets_volume_before_node
from trimtab.workloads.owners import owner_of
from trimtab.workloads.quotas import charge_quotas
from trimtab.workloads.refusals import lost_priority_class, stuck_stateful_set
from trimtab.workloads.replacement import Replacer
from trimtab.workloads.templates import why_template_unknown
from trimtab.workloads.virtual_machines import migrates_live
from trimtab.workloads.vpa import is_resized_unseen

WITHOUT_LANDING = " (trimtab.moves.evictWithoutLanding evicts it anyway)"
_TOO_FAR = "which does not suit its gang's topology, or a pod affinity to it or of its own"


def fits(scheduler: Scheduler, pod: Pod, node: str) -> bool:
    """Whether its scheduler would now take this node for a real pending pod. It sees none of Trimtab's placeholders."""
    state, framework = scheduler.state, scheduler.framework_for(pod)
    if framework is None or (row := state.nodes.row_of.get(node)) is None:
        return False
    with state.trial():
        for placeholder in [each for each in state.pods_on(row) if each.synthetic]:
            state.remove(placeholder)
        return framework.fits(pod, row)


def may_preempt(scheduler: Scheduler, pod: Pod, now: float) -> bool:
    """Whether a pending pod would take another's place rather than wait. One whose scheduler is unknown might."""
    return scheduler.framework_for(pod) is None or bool(scheduler.post_filter(pod, now).candidates)


class LandingCheck:
    """Its methods change the state as the move would, so call them inside a trial."""

    def __init__(
        self,
        scheduler: Scheduler,
        mode: Mode,
        settings: Settings,
        now: float,
        load_targets: Mapping[Metric, LoadTarget] | None = None,
    ) -> None:
        self._scheduler, self._state, self._mode = scheduler, scheduler.state, mode
        self._settings, self._now, self._load_targets = settings, now, load_targets or {}
        self.replacer = Replacer(self._state, settings.moves, now)
        self.prediction: Prediction | None = None
        """The last that `check` has made."""

    def check(
        self,
        pod: Pod,
        good: Mask,
        why_no_node: Callable[[Mask], str],
        method: Method = "evict",
        preferred: int | None = None,
        why_bad: Callable[[int], str] = lambda _: "which its plan has ruled out",
    ) -> Landing | Blocked:
        """Moves the pod if its replacement is sure to land on a `good` node. `why_no_node` says why none of the given
        feasible nodes is good, and `why_bad` why one row is not.
        Where Trimtab names the node, it names the `preferred` one if that is good."""
        if unknown := self._why_unknown(pod):
            return Blocked(Cause.LANDING_UNKNOWN, unknown)
        if volumes := shared_volumes_of(self._state, pod):
            return Blocked(Cause.WOULD_NOT_START, volumes[0].reason)
        if blocked := self._not_made(pod):
            return blocked
        if refusal := self.charge_quotas(pod, pod_is_gone=Owner.of(pod).after_deletion):
            return refusal
        framework, replacement = self._framework(pod), self.replacer.evict(pod)
        if unknown := framework.blind_spot(replacement):
            return Blocked(Cause.LANDING_UNKNOWN, f"its landing can't be worked out: {unknown}")
        feasible = framework.feasible(replacement)
        if not feasible.any():
            return Blocked(
                Cause.NO_LANDING, f"its replacement would stay Pending: {framework.diagnose(replacement).message}"
            )
        good = helpful = good & feasible
        if not good.any():
            return Blocked(Cause.NO_LANDING, why_no_node(feasible))
        if method == "surge" or migrates_live(self._state, pod):  # the time with two pods must hold too
            with self._state.trial():
                self._state.put(pod)
                if not (good := good & framework.feasible(replacement)).any():
                    return Blocked(Cause.NO_LANDING, "on every node that would help, its copy can't run beside it")
        if not (good := affinity_still_met(framework, replacement, good)).any():
            return Blocked(
                Cause.NO_LANDING, "on every node that would help, the pods that it must be near are terminating"
            )
        if (domain := gang_domain(self._state, replacement)) is not None and not (good := good & domain).any():
            return Blocked(Cause.NO_LANDING, "every node that would help is outside the topology domain of its gang")
        for dependent, beside in dependents_of(self._state, pod, replacement):
            if (good & beside).any():
                good = good & beside
            elif not self._state.nodes.unschedulable[self._state.nodes.row_of[pod.node_name]]:  # or it must go anyway
                reason = f"the required affinity of {dependent.key} rests on it, and no node that would help is near"
                return Blocked(Cause.NO_LANDING, reason)
        rows = good.nonzero()[0]
        if certainty := self._exact_landing(pod, method):
            if preferred is None or not good[preferred]:
                preferred = best_of(replacement, rows, self._totals_with_load(framework, replacement, rows))
            return self._bind(framework, replacement, preferred, Landing(certainty, confidence=1.0), good)
        prediction = self.prediction = Prediction(framework, pod, replacement, feasible, good, self._settings)
        stronger = "--steer=binding" if self._mode.steer != "binding" and replacement_name(pod) else ""
        landing = prediction.landing(
            lambda row: _TOO_FAR if helpful[row] else why_bad(row),
            may_taint=self._mode.steer == "taint",
            stronger=stronger,
        )
        if isinstance(landing, Blocked):
            return landing
        return self._bind(framework, replacement, best_of(replacement, rows, prediction.totals[rows]), landing, good)

    def _totals_with_load(self, framework: Framework, replacement: Pod, rows: Rows) -> Ints:
        """Where Trimtab names the node, it prefers one with load to spare, as its own scheduler would."""
        totals = framework.totals(replacement, rows)
        if LoadAware.name in framework.plugins:
            return totals
        by_load = LoadAware(self._state, self._load_targets).score(replacement, rows)
        return totals if by_load is None else totals + LOAD_AWARE_WEIGHT * by_load

    def _exact_landing(self, pod: Pod, method: Method) -> Certainty | None:
        """How Trimtab can name the very node, if it can."""
        if method == "surge":
            return "nominated"
        if pod.spec.scheduler_name in self._mode.own_schedulers:
            return "held"
        return "enforced" if self._mode.steer == "binding" and replacement_name(pod) else None

    def forecast(self, pod: Pod, *, once_gone: bool = False) -> Landing:
        """Moves the pod to wherever its scheduler would put it."""
        if self._why_unknown(pod):
            self.stop(pod)
            return Landing("unchecked")
        framework, replacement = self._framework(pod), self.replacer.evict(pod)
        domain = gang_domain(self._state, replacement)
        row = framework.choose(replacement, domain)
        if row is None and once_gone:
            remove_pod(self._state, pod)
            row = framework.choose(replacement, domain)
        if row is None:
            return Landing("unchecked")
        return Landing("unchecked", assume(framework, replacement, row).node)

    def anywhere(self, pod: Pod) -> Landing | Blocked:
        """A clean-up may bring the pod back to its own node, but must not turn a working pod into a Pending one."""
        predictable = self.can_predict(pod)
        if blocked := self.permanent_block(pod):
            return blocked
        landing = self.forecast(pod, once_gone=True)
        if landing.node or not (predictable and pod.ready) or self._settings.moves.evict_without_landing:
            return landing
        return Blocked(Cause.NO_LANDING, f"its replacement would stay Pending{WITHOUT_LANDING}")

    def permanent_block(self, pod: Pod) -> Blocked | None:
        """For a move with no sure landing: a new node would not help a replacement that is never made or started."""
        if not pod.ready:
            return None
        for volume in shared_volumes_of(self._state, pod) if pod.controller else ():
            if volume.nodes != {pod.node_name} or not self._must_return(pod):
                return Blocked(Cause.WOULD_NOT_START, volume.reason)
        return self._not_made(pod) or self.charge_quotas(pod, pod_is_gone=True)

    def charge_quotas(self, pod: Pod, *, pod_is_gone: bool) -> Blocked | None:
        if not self._settings.moves.respect_quotas:
            return None
        refusal = charge_quotas(self._state, pod, self.replacer.resized(pod), pod_is_gone=pod_is_gone)
        return Blocked(Cause.QUOTA, refusal) if refusal else None

    def can_predict(self, pod: Pod) -> bool:
        return not self._why_unknown(pod) and not self._framework(pod).blind_spot(pod)

    def stop(self, pod: Pod) -> None:
        self._state.put(pod.stopping())

    def _framework(self, pod: Pod) -> Framework:
        framework = self._scheduler.framework_for(pod)
        assert framework is not None
        return framework

    def _not_made(self, pod: Pod) -> Blocked | None:
        stuck_before = self._now - self._settings.moves.ready_timeout
        replacement = self.replacer.resized(pod)
        reason = lost_priority_class(self._state, replacement) or stuck_stateful_set(self._state, pod, stuck_before)
        return Blocked(Cause.WOULD_NOT_START, reason) if reason else None

    def _must_return(self, pod: Pod) -> bool:
        """Whether its own node is the only one for its replacement. One that is merely full may not stay so."""
        if (owner := owner_of(self._state, pod)) and owner.spec.template.spec.node_name:
            return owner.spec.template.spec.node_name == pod.node_name
        if (framework := self._scheduler.framework_for(pod)) is None:
            return False
        with self._state.trial():
            replacement = self.replacer.evict(pod, gone=True)
            return bool((framework.passing(replacement, room=False) == self._state.nodes.named([pod.node_name])).all())

    def _why_unknown(self, pod: Pod) -> str | None:
        if pod.controller is None or pod.finished:
            return "no controller would replace it"
        if self._scheduler.framework_for(pod) is None:
            return f"its scheduler, {pod.spec.scheduler_name}, is unknown (--config can describe it)"
        if (owner := owner_of(self._state, pod)) and owner.spec.template.spec.node_name:
            return "its template names its node"
        if unknown := why_template_unknown(self._state, pod):
            return unknown
        if gets_volume_before_node(self._state, pod):
            return "it gets a new ephemeral volume before it gets a node, and nobody can tell where that will be"
        if self._settings.moves.use_vertical_autoscalers and is_resized_unseen(self._state, pod):
            return "a VerticalPodAutoscaler sets its requests, and those can't be read"
        if self._scheduler.manages(pod) and any(each.concerns(pod) for each in self._scheduler.config.extenders):
            return "a scheduler extender has a say in where it lands"
        return None

    def _bind(self, framework: Framework, replacement: Pod, row: int, landing: Landing, good: Mask) -> Landing:
        binding = assume(framework, replacement, row)
        claims = (each.after for each in binding.claims)
        devices = tuple(each for each in claims if isinstance(each, ResourceClaim) and each.synthetic)
        return landing._replace(node=binding.node, good=NodeSet(self._state.nodes.row_names, good), devices=devices)
