"""Checks a planned eviction again just before it is made, against the cluster as it is now."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

from trimtab.config.policy import Policy
from trimtab.config.strategies import HighNodeUtilizationArgs
from trimtab.objects.pod import Pod
from trimtab.placement.plugins.gang_reservation import ReservedResources
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.guards.autoscalers import leaving_nodes
from trimtab.rebalance.guards.brakes import missed_landings, pending_pods
from trimtab.rebalance.guards.context import GuardContext, MoveCandidate, Scope
from trimtab.rebalance.guards.limits import spend
from trimtab.rebalance.guards.protections import Protections
from trimtab.rebalance.guards.spot import LAST_OFF_SPOT, forbidden_spot_nodes
from trimtab.rebalance.history import History
from trimtab.rebalance.landing.check import LandingCheck
from trimtab.rebalance.landing.made_room import why_no_use
from trimtab.rebalance.plan import EXACT, Blocked, Cause, Eviction, Landing, Mode, Purpose
from trimtab.rebalance.rules import rules_for

_COUNT_SECONDS = 1.0
"""How long the brakes' counts hold, since they go through every pod and every move."""


class Recheck:
    """For the moves of one plan. The state is left as it was."""

    def __init__(
        self, scheduler: Scheduler, policy: Policy, mode: Mode, history: Callable[[], History], leaving: Iterable[Pod]
    ) -> None:
        """`history` gives the moves so far, this plan's too. `leaving` are being evicted in the background."""
        self._scheduler, self._state, self._policy = scheduler, scheduler.state, policy
        self._mode, self._rules, self._history = mode, rules_for(mode), history
        self._guards = GuardContext(self._rules.guards, scheduler, policy, mode, History(), 0, mid_plan=True)
        self._protections: dict[str, Protections] = {}
        self._count_expires = 0.0
        for pod in leaving:  # the plan knows nothing of them
            self.spend(pod)

    def spend(self, pod: Pod, count: int = 1) -> None:
        """Counts an eviction toward the policy's limits. A negative count gives it back."""
        spend(self._guards, pod, count=count)

    def note_failure(self) -> None:
        """A landing went wrong, so the brakes count again."""
        self._count_expires = 0.0

    def check(self, eviction: Eviction, avoid: Collection[str], now: float) -> Landing | Blocked:
        """`avoid` names the nodes whose share of the plan has not gone as planned."""
        pod = self._state.pods.get(eviction.pod.key)
        if pod is None or pod.uid != eviction.pod.uid or pod.terminating:
            return Blocked(Cause.CLUSTER_CHANGED, "it has gone since the plan was made")
        if not self._rules.checks_landings:
            return self._ask_guards(eviction, pod, now) or eviction.landing
        # The plan spares a pod that is not Ready some checks, and its state may have been the very fault.
        if pod.ready and not eviction.pod.ready:
            return Blocked(Cause.CLUSTER_CHANGED, "it has become Ready since the plan was made")
        if pod.phase != eviction.pod.phase:
            return Blocked(Cause.CLUSTER_CHANGED, f"its phase has become {pod.phase} since the plan was made")
        if blocked := self._ask_guards(eviction, pod, now):
            return blocked
        if eviction.room and (blocked := why_no_use(self._scheduler, eviction.room)):
            return blocked
        with self._state.trial(), self._state.index(ReservedResources).without(eviction.room and eviction.room.holder):
            return self._landing(pod, eviction, avoid, now)

    def protects(self, eviction: Eviction, pod: Pod, now: float) -> Blocked | None:
        """For a surge whose copy is Ready, which may be minutes after the last check: the pod may be marked by now."""
        return self._ask_guards(eviction, pod, now, "permanent")

    def _ask_guards(self, eviction: Eviction, pod: Pod, now: float, scope: Scope | None = None) -> Blocked | None:
        name, settings = eviction.profile, self._policy.settings
        if name not in self._protections:
            evictor = next(profile.evictor for profile in self._policy.profiles if profile.name == name)
            self._protections[name] = self._rules.protections(self._state, evictor, now, settings)
        fresh = now < self._count_expires
        self._guards.advance(self._history(), now, keep=(missed_landings, pending_pods) if fresh else ())
        self._count_expires = self._count_expires if fresh else now + _COUNT_SECONDS
        return self._guards.check(
            MoveCandidate(pod, eviction.purpose, self._protections[name], eviction.for_pending, eviction.method), scope
        )

    def _landing(self, pod: Pod, eviction: Eviction, avoid: Collection[str], now: float) -> Landing | Blocked:
        nodes, planned, mode = self._state.nodes, eviction.landing, self._mode
        if eviction.purpose is Purpose.DRAIN and not planned.node:  # it was let go with no node in sight
            return planned
        if mode.steer == "binding" and planned.certainty == "predicted":  # no hold could be had for it
            mode = replace(mode, steer="")
        landings = LandingCheck(self._scheduler, mode, self._policy.settings, now)
        if planned.certainty == "unchecked":
            outcome = landings.anywhere(pod) if pod.ready else planned
            return outcome if isinstance(outcome, Blocked) else planned
        exact = planned.certainty in EXACT  # later moves count on this very node
        if exact and planned.node in avoid:
            return Blocked(Cause.CLUSTER_CHANGED, f"an earlier move to or from {planned.node} did not go as planned")
        wanted, avoided = nodes.named([planned.node] if exact else planned.good), nodes.named(avoid)
        good = wanted & ~avoided & nodes.ready
        if self._policy.settings.autoscalers.avoid_leaving_nodes:
            good &= ~leaving_nodes(self._state)
        if eviction.strategy == HighNodeUtilizationArgs.name:  # the replica that the plan counted on may have gone
            spot = forbidden_spot_nodes(self._state, self._policy.settings, pod)
            if good.any() and not (good := good & ~spot).any():
                return Blocked(Cause.CLUSTER_CHANGED, LAST_OFF_SPOT)
        landing = landings.check(pod, good, lambda _: "the room that was planned for it is gone", eviction.method)
        if isinstance(landing, Blocked):
            return landing
        if landing.certainty == "predicted" and landings.prediction:
            # A good node that has taken one pod unplanned is avoided, but a landing there is no miss.
            landing = landing._replace(spare=landings.prediction.spare(wanted & avoided))
        return landing._replace(good=planned.good)
