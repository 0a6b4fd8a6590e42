"""Runs a policy's strategies, checks each move that they propose, and returns the plan."""

from collections.abc import Callable, Iterator, Set
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from functools import partial

from trimtab.config.policy import Policy
from trimtab.objects import workloads
from trimtab.objects.argo import Rollout
from trimtab.objects.owner import Owner
from trimtab.objects.pod import Pod
from trimtab.objects.quota import ResourceQuota
from trimtab.objects.storage import PersistentVolumeClaim
from trimtab.objects.usage import Usage
from trimtab.objects.vpa import VerticalPodAutoscaler
from trimtab.placement.devices.release import remove_pod
from trimtab.placement.plugins.gang_reservation import ReservedResources
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.guards.autoscalers import steady_nodes
from trimtab.rebalance.guards.brakes import paused
from trimtab.rebalance.guards.context import GuardContext, MoveCandidate
from trimtab.rebalance.guards.limits import is_exhausted, spend
from trimtab.rebalance.guards.pacing import awaiting_replacement
from trimtab.rebalance.history import History
from trimtab.rebalance.landing.check import WITHOUT_LANDING, LandingCheck
from trimtab.rebalance.landing.made_room import why_no_use
from trimtab.rebalance.landing.objections import objection_to
from trimtab.rebalance.plan import (
    Blocked,
    Cause,
    Eviction,
    EvictionPlan,
    Landing,
    Method,
    Mode,
    Prerequisite,
    Purpose,
    Skip,
)
from trimtab.rebalance.rules import rules_for
from trimtab.rebalance.strategies.make_room import MakeRoom
from trimtab.rebalance.strategy import Proposal, Strategy, StrategyContext, outside
from trimtab.rebalance.utilization.metrics_lag import effects_of, expect_recent_moves
from trimtab.rebalance.utilization.thresholds import load_targets
from trimtab.state.arrays import Mask
from trimtab.state.disposal import take_apart
from trimtab.state.load import Loads
from trimtab.workloads.owners import is_last_ready, workload_of
from trimtab.workloads.surge import why_not_surge
from trimtab.workloads.virtual_machines import migrates_live

KINDS_READ: tuple[type, ...] = (
    workloads.Namespace,
    workloads.PriorityClass,
    workloads.PodDisruptionBudget,
    workloads.ReplicaSet,
    workloads.StatefulSet,
    workloads.Deployment,
    workloads.Service,
    PersistentVolumeClaim,
    ResourceQuota,
    Rollout,
    VerticalPodAutoscaler,
)
"""Besides pods, nodes and what the scheduler's plugins read. The planner can do without any of them."""

_RESTORED = (Cause.DISRUPTION_BUDGET, Cause.ONLY_REPLICA)
"""What one replica's move uses up, and its replacement gives back."""

Stopwatch = Callable[[str, str], AbstractContextManager[object]]
"""Takes the names of a strategy and its profile, and encloses that strategy's turn."""
OnAccepted = Callable[[list[Eviction]], object]
"""Is given the plan's moves in order, as they are decided. Those that go together come together."""


def plan_evictions(
    scheduler: Scheduler,
    policy: Policy,
    usage: Usage,
    history: History,
    now: float,
    mode: Mode,
    stopwatch: Stopwatch = lambda _strategy, _profile: nullcontext(),
    spared: Set[str] = frozenset(),
    on_accepted: OnAccepted = lambda _: None,
) -> EvictionPlan:
    """One descheduling cycle. The scheduler's state takes the readings, and is otherwise left as it was.

    The `spared` pods stay, and yet hold back the moves of their replicas, as any pod that is not Ready does.
    """
    state = scheduler.state
    state.index(Loads).measure(usage, policy.settings.load.lag)
    expect_recent_moves(state, history, now - policy.settings.load.lag)
    with state.trial():
        planner = Planner(scheduler, policy, history, now, mode, spared)
        plan = planner.run(stopwatch, on_accepted)
    if not planner.rules.checks_landings:  # so they are worked out afterwards, to be shown
        with state.trial():
            plan.evictions = [each._replace(landing=planner.landings.forecast(each.pod)) for each in plan.evictions]
    planner.close()
    return plan


class Planner:
    def __init__(
        self, scheduler: Scheduler, policy: Policy, history: History, now: float, mode: Mode, spared: Set[str]
    ) -> None:
        self._scheduler, self._state, self._policy = scheduler, scheduler.state, policy
        self._now, self._spared = now, spared
        self.rules = rules_for(mode)
        self.landings = LandingCheck(scheduler, mode, policy.settings, now, load_targets(policy))
        self._guards = GuardContext(self.rules.guards, scheduler, policy, mode, history, now)
        self._nodes = self._state.nodes.labelled(policy.node_selector) & self._state.nodes.ready
        self._plan = EvictionPlan()
        self._evictions: dict[str, Eviction] = {}
        self._strategies: list[Strategy] = []
        self._left: dict[str, tuple[Pod, ...]] = {}
        """By node, the pods that this plan takes off it."""
        self._awaited: dict[str, tuple[Prerequisite, ...]] = {}
        """By node, what a move to it must wait for, as the plan has given away the room of pods that left it."""

    def run(self, stopwatch: Stopwatch, on_accepted: OnAccepted) -> EvictionPlan:
        plan = self._plan
        if self._nodes.sum() <= 1:
            plan.notes.append("fewer than two Ready nodes are in scope, so nothing is evicted")
            return plan
        if pause := paused(self._guards):
            plan.notes.append(pause.reason)
        plan.notes += self.rules.notes(self._guards)
        self._strategies += self._enabled()
        for strategy in self._strategies:
            with stopwatch(strategy.name, strategy.context.profile):
                self._run_strategy(strategy, on_accepted)
                strategy.conclude()
        if is_exhausted(self._guards):
            plan.notes.append(f"maxNoOfPodsToEvictTotal ({self._policy.max_evictions_total}) ended the cycle")
        last = {(skip.pod.key, skip.strategy): skip for skip in plan.skipped if not skip.pod.synthetic}
        skipped = [skip for (key, _), skip in last.items() if key not in self._evictions and key not in self._spared]
        evictions = list(self._evictions.values())
        freed = {each.node for each in plan.freed}  # one profile may free a node that another keeps
        kept = list({each.node: each for each in plan.kept if each.node not in freed}.values())
        return replace(plan, evictions=evictions, skipped=skipped, kept=kept, notes=list(dict.fromkeys(plan.notes)))

    def close(self) -> None:
        take_apart([*self._strategies, self._guards])

    def _enabled(self) -> Iterator[Strategy]:
        """As upstream orders them: every profile's `deschedule` strategies, then every profile's `balance` ones."""
        contexts, settings, classes = [], self._policy.settings, self.rules.strategies
        for profile in self._policy.profiles:
            protections = self.rules.protections(self._state, profile.evictor, self._now, settings, self._spared)
            if protections.fault:
                self._plan.notes.append(f"the profile {profile.name} did not run: {protections.fault}")
                continue
            context = StrategyContext(
                scheduler=self._scheduler,
                nodes=self._nodes,
                protections=protections,
                guards=self._guards,
                accounting=self.rules.accounting,
                profile=profile.name,
                plan=self._plan,
                strategies=self._strategies,
            )
            contexts.append((profile, context))
        yield from (classes[args.name](context, args) for profile, context in contexts for args in profile.deschedule)
        if settings.moves.make_room and contexts and MakeRoom.name in classes:
            yield MakeRoom(contexts[0][1])
        yield from (classes[args.name](context, args) for profile, context in contexts for args in profile.balance)

    def _run_strategy(self, strategy: Strategy, on_accepted: OnAccepted = lambda _: None) -> None:
        proposals, refusal = strategy.proposals(), None
        while not is_exhausted(self._guards):
            try:
                proposal = proposals.send(refusal)
            except StopIteration:
                return
            batch = proposal if isinstance(proposal, list) else [proposal]
            room = batch[0].room if batch else None
            with self._state.index(ReservedResources).without(room.holder) if room else nullcontext():
                refusal = self._consider(strategy, batch)
            if refusal is None:
                on_accepted([self._evictions[each.pod.key] for each in batch if each.pod.key in self._evictions])

    def _consider(self, strategy: Strategy, batch: list[Proposal]) -> Skip | None:
        """Takes all of the proposals or none. Of two replicas in one batch, the second keeps its landing and waits.

        All that a move changes is in the state's trial, so a trial around this call undoes it.
        """
        state, guards, paced = self._state, self._guards, self._policy.settings.moves.one_replica_at_a_time
        protections, for_pending = strategy.context.protections, strategy.serves_pending
        moves = [MoveCandidate(p.pod, p.purpose, protections, for_pending, guards.method_for(p.pod)) for p in batch]
        moved = Blocked(Cause.ALREADY_MOVED, "this plan has moved it already")
        objections = [moved if m.pod.key in self._evictions or m.pod.synthetic else guards.check(m) for m in moves]
        for proposal, move, blocked in zip(batch, moves, objections, strict=True):
            if blocked:
                return strategy.skip(move.pod, *self._with_remedy(blocked, strategy, proposal, move))
        after: tuple[Prerequisite, ...] = ()
        moving, waiting = dict[str, str](), list[Skip]()
        with state.trial() as keep:
            for proposal, move in zip(batch, moves, strict=True):
                pod, workload = move.pod, workload_of(state, move.pod)
                waits = paced and workload in moving
                # One that waits for a later cycle draws on that cycle's budgets.
                blocked = guards.check(move, "cumulative") if after and not waits else None
                downtime = not waits and is_last_ready(state, pod) and not migrates_live(state, pod)
                if waits and proposal.room:  # half of the room is of no use, so it has its turn in this plan
                    objections_then = (
                        each for each in guards.objections(move, "cumulative") if each.cause not in _RESTORED
                    )
                    blocked, waits = next(objections_then, None), False
                    after = (*after, Prerequisite(moving[workload], "ready"))
                outcome = (
                    self._with_remedy(blocked, strategy, proposal, move)
                    if blocked
                    else self._land_best(strategy, proposal, move)
                )
                if isinstance(outcome, Blocked):
                    return strategy.skip(pod, *outcome)
                if waits:
                    waiting.append(Skip(pod, strategy.name, *awaiting_replacement(moving[workload])))
                    continue
                if pod.ready:
                    moving[workload] = pod.key
                    state.assign(guards.moving, workload, pod.key)
                after = tuple(dict.fromkeys((*self._awaited.get(outcome.node, ()), *after)))
                eviction = self._eviction(strategy, proposal, outcome, after)
                state.assign(self._left, pod.node_name, (*self._left.get(pod.node_name, ()), pod))
                if outcome.certainty == "nominated":
                    eviction = eviction._replace(method="surge")
                spend(guards, pod, eviction.method)
                state.assign(
                    self._evictions, pod.key, eviction._replace(downtime=downtime and eviction.method == "evict")
                )
                after = (Prerequisite(pod.key),)
            if batch and (room := batch[0].room) and (blocked := why_no_use(self._scheduler, room)):
                return strategy.skip(batch[-1].pod, Cause.NO_LANDING, blocked.reason)
            keep()
        self._plan.skipped += waiting
        return None

    def _eviction(
        self, strategy: Strategy, proposal: Proposal, landing: Landing, after: tuple[Prerequisite, ...]
    ) -> Eviction:
        (pod, purpose, why, *_), profile = proposal, strategy.context.profile
        effects = effects_of(self._state, pod, landing.node) if self.rules.checks_landings else ()
        eviction = Eviction(pod, strategy.name, profile, purpose, why, landing, effects, after, strategy.serves_pending)
        return eviction._replace(room=proposal.room)

    def _land_best(self, strategy: Strategy, proposal: Proposal, move: MoveCandidate) -> Landing | Blocked:
        """A pod whose copy has nowhere to go may yet be evicted, if that leaves its service up."""
        surge = self._land(strategy, proposal, "surge") if move.method == "surge" else None
        if isinstance(surge, Landing) or (surge and self._guards.check(move._replace(method="evict"))):
            return surge
        return self._land(strategy, proposal, "evict")

    def _with_remedy(self, blocked: Blocked, strategy: Strategy, proposal: Proposal, move: MoveCandidate) -> Blocked:
        """Advises `--surge` only after trying it."""
        if blocked.cause is not Cause.ONLY_REPLICA or why_not_surge(self._state, move.pod):
            return blocked
        with self._state.trial():
            outcome = self._guards.check(move._replace(method="surge")) or self._land(strategy, proposal, "surge")
        if isinstance(outcome, Blocked):
            return blocked
        remedy = f"--surge in the namespace {move.pod.namespace}" if self._guards.mode.surge else "--surge"
        return Blocked(blocked.cause, f"{blocked.reason}; {remedy} would move it with none", remedy)

    def _land(self, strategy: Strategy, proposal: Proposal, method: Method) -> Landing | Blocked:
        if not self.rules.checks_landings:
            self.landings.stop(proposal.pod)
            return Landing("unchecked")
        if proposal.purpose is Purpose.CLEAN_UP and method == "evict":
            return self.landings.anywhere(proposal.pod)
        helpful_nodes = self._destinations(strategy.context, proposal)
        if landing := self._land_after_others(strategy, proposal, helpful_nodes, method):
            return landing
        violating = strategy.violations(proposal.pod)
        harmless = outside(helpful_nodes, violating)
        why_no_node = partial(self._why_no_node, proposal, helpful_nodes, violating)
        why_bad = partial(self._why_bad, proposal, violating)
        outcome = self._try_landing(proposal.pod, harmless, why_no_node, method, proposal.row, why_bad)
        if isinstance(outcome, Landing) or proposal.purpose is Purpose.BALANCE:
            return outcome
        if (harmless != helpful_nodes).any():  # a hard rule outranks balance
            outcome = self._try_landing(proposal.pod, helpful_nodes, why_no_node, method, why_bad=why_bad)
        if isinstance(outcome, Landing) or method == "surge":
            return outcome
        if self._policy.settings.moves.evict_without_landing:
            return self.landings.permanent_block(proposal.pod) or self.landings.forecast(proposal.pod)
        advice = "" if outcome.cause is Cause.WOULD_NOT_START else WITHOUT_LANDING
        return outcome._replace(reason=outcome.reason + advice)

    def _land_after_others(self, mover: Strategy, proposal: Proposal, helpful: Mask, method: Method) -> Landing | None:
        """On the node that a search has chosen, if the plan takes pods off it. Their room is theirs until they have
        gone, and until their replacements are Ready: if one fails, it must be able to come back."""
        state, pod = self._state, proposal.pod
        if proposal.row is None or not (left := self._left.get(node := state.nodes.names[proposal.row])):
            return None
        # The state has already dropped a pod whose replacement comes only after it, so nothing shows the need to wait.
        for waits in (True,) if any(Owner.of(each).after_deletion for each in left) else (False, True):
            with state.trial() as keep:
                if waits:
                    self._vacate(node, left)
                violating = mover.violations(pod, once_gone=waits)
                good = outside(helpful & state.nodes.named([node]), violating)
                if good.any() and isinstance(landing := self._try_landing(pod, good, lambda _: "", method), Landing):
                    keep()
                    return landing
        return None

    def _vacate(self, node: str, left: tuple[Pod, ...]) -> None:
        state, awaited = self._state, []
        for pod in left:
            if (stopping := state.pods.get(pod.key)) and stopping.uid == pod.uid:
                remove_pod(state, stopping)
            awaited += [Prerequisite(pod.key, "gone"), *[Prerequisite(pod.key, "ready")] * pod.ready]
        state.assign(self._awaited, node, tuple(awaited))

    def _try_landing(
        self,
        pod: Pod,
        good: Mask,
        why_no_node: Callable[[Mask], str],
        method: Method,
        preferred: int | None = None,
        why_bad: Callable[[int], str] = lambda _: "",
    ) -> Landing | Blocked:
        with self._state.trial() as keep:
            outcome = self.landings.check(pod, good, why_no_node, method, preferred, why_bad)
            if isinstance(outcome, Landing):
                keep()
                return outcome
        difference = "" if outcome.cause is Cause.LANDING_UNKNOWN else self.landings.replacer.difference(pod)
        return outcome._replace(reason=f"{outcome.reason} ({difference})") if difference else outcome

    def _destinations(self, context: StrategyContext, proposal: Proposal) -> Mask:
        allowed = context.open_nodes
        if proposal.purpose is not Purpose.CLEAN_UP:
            allowed = allowed & ~self._state.nodes.named([proposal.pod.node_name])
        return allowed if proposal.destinations is None else allowed & proposal.destinations

    def _why_bad(self, proposal: Proposal, violating: dict[str, Mask], row: int) -> str:
        names = [name for name, mask in violating.items() if mask[row]]
        return objection_to(self._guards, proposal.pod, row, fault=proposal.why, strategies=names, needs=proposal.needs)

    def _why_no_node(self, proposal: Proposal, helpful_nodes: Mask, violating: dict[str, Mask], feasible: Mask) -> str:
        if not (helpful_nodes & feasible).any():
            helpful = feasible if proposal.destinations is None else feasible & proposal.destinations
            if (helpful & ~self._guards.once(steady_nodes)).any():
                return "the nodes that would help may be deleted soon, or have only just started (trimtab.autoscalers)"
            return f"no other node that fits it {proposal.needs or 'is available'}"
        names = " or ".join(name for name, mask in violating.items() if (mask & helpful_nodes & feasible).any())
        return f"on every node that would help, it would give {names} a new fault to act on"
