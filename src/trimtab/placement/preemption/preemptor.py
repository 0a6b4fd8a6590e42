"""Chooses the node on which to make room for a pod that fits nowhere."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np
from msgspec.structs import replace

from trimtab.config.plugin_args import DefaultPreemptionArgs
from trimtab.objects.limits import excess_of
from trimtab.objects.meta import seconds
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import (
    EXTENDER,
    NO_VICTIM,
    PRIORITY_SHIFT,
    UNSCHEDULABLE,
    Candidate,
    Pending,
    PostFilterResult,
)
from trimtab.placement.framework.diagnosis import Diagnosis, availability
from trimtab.placement.framework.runtime import Framework
from trimtab.placement.preemption.ranks import Ranks, as_leaving, importance, is_leaving
from trimtab.placement.preemption.steps import Steps
from trimtab.placement.preemption.victims import VictimSearch
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.budgets import Budgets
from trimtab.state.cluster import ClusterState

NAME = "DefaultPreemption"
_MOST_TRIALS_FOR_MESSAGE = 100
_TRIALS_PER_STEP = 16
_NO_CANDIDATE = "no candidate node for preemption"
_WORST = 2**31
_MOST_EQUALS = 16
"""How many equally good nodes are searched for victims that can run elsewhere."""


class Preemptor:
    """For one pod that fits nowhere. No method changes the state, and none yields within a trial."""

    def __init__(
        self, framework: Framework, framework_for: Callable[[Pod], Framework | None], pending: Pending
    ) -> None:
        self._pending = pending
        self._framework, self._framework_for, self._state = framework, framework_for, framework.state
        self._args: DefaultPreemptionArgs = framework.profile.args[NAME]
        self._has_room: dict[object, bool] = {}

    def evaluate(self, diagnosis: Diagnosis, now: float | None) -> Steps[PostFilterResult]:
        """Without `now`, as if the wait for an autoscaler were over."""
        pod = self._pending.pod
        if pod.spec.preemption_policy == "Never":
            return self._failed("not eligible due to preemptionPolicy=Never.")
        incurable = self._state.nodes.count - int(diagnosis.curable.sum())
        reasons = Counter({"Preemption is not helpful for scheduling": incurable})
        potential = diagnosis.curable
        if potential.any():
            potential = potential & self._state.index(Ranks).with_pods_below(pod.priority)
        reasons["No preemption victims found for incoming pod"] = int((diagnosis.curable & ~potential).sum())
        if not potential.any():
            return self._failed(availability(self._state.nodes.count, reasons))
        search = VictimSearch(self._framework, pod, strict=self._args.strict_budgets)
        if self._awaits_victims(pod, potential, search):
            why_not = "not eligible due to a terminating pod on the nominated node."
            return self._failed(why_not, node=pod.nominated_node_name)
        found = yield from self._search(pod, potential, search, reasons)
        return self._after_autoscaler(pod, found, now) if found.candidates else found

    def amended(self, victims: Mapping[str, Iterable[Pod]]) -> PostFilterResult:
        """For the nodes and victims that extenders returned, checked against the state as it now is."""
        nodes = self._state.nodes
        search = VictimSearch(self._framework, self._pending.pod, strict=self._args.strict_budgets)
        found = (search.without(nodes.row_of[name], pods) for name, pods in victims.items() if nodes.get(name))
        allowed = [each for each in found if each and not self._forbidden(each)]
        ranked = tuple(sorted(allowed, key=lambda each: (each.cost, each.start_order, each.node)))
        return PostFilterResult(self._pending, ranked) if ranked else self._failed(_NO_CANDIDATE, [EXTENDER])

    def _failed(
        self, why: str, plugins: Iterable[str] = (), node: str = "", retry_at: float | None = None
    ) -> PostFilterResult:
        """`plugins` would stand in the way even after preemption. The pod still waits for victims on `node`."""
        # kube-scheduler's words, which say that no device claim could be given up to help.
        devices = "no new claims to deallocate, " if "DynamicResources" in self._framework.profile.post_filter else ""
        pod, message, before, *_ = self._pending
        message = f"{message} {devices}preemption: {why}"
        return PostFilterResult(Pending(pod, message, before.union(plugins), nominated_node=node, retry_at=retry_at))

    def _awaits_victims(self, pod: Pod, potential: Mask, search: VictimSearch) -> bool:
        """Unlike kube-scheduler, it does not wait for room that a more important pod has since taken."""
        row = self._state.nodes.row_of.get(pod.nominated_node_name)
        if row is None or not potential[row] or not any(map(is_leaving, self._state.pods_on(row))):
            return False
        return search.without(row, ()) is not None

    def _after_autoscaler(self, pod: Pod, found: PostFilterResult, now: float | None) -> PostFilterResult:
        wait = self._args.wait_for_autoscaler
        if now is None or not wait or not found.candidates[0].victims:
            return found
        since = pod.created_at
        if condition := pod.status.condition("PodScheduled"):
            since = seconds(condition.last_transition_time) if condition.reason == UNSCHEDULABLE else now
        if now >= since + wait:
            return found
        return self._failed(f"waiting up to {wait:g}s for an autoscaler to add a node.", retry_at=since + wait)

    def _search(
        self, pod: Pod, potential: Mask, search: VictimSearch, reasons: Counter[str]
    ) -> Steps[PostFilterResult]:
        stuck = potential & ~search.admitted
        for row in np.flatnonzero(stuck & search.may_be_related).tolist():
            stuck[row] = not search.has_related_pod_on(row)
            yield
        too_full = potential & ~stuck & np.logical_or.reduce([each.nodes for each in search.short])
        found = yield from self._trials(pod, np.flatnonzero(potential & ~stuck & ~too_full), search)
        if allowed := [each for each in found if not self._forbidden(each)]:
            return PostFilterResult(self._pending, (yield from self._ranked(allowed, search)))
        # A filter that runs before that on resources may still be the reason. Only the message depends on it.
        for row in np.flatnonzero(too_full & ~search.admitted)[:_MOST_TRIALS_FOR_MESSAGE].tolist():
            search.on(row)
            too_full[row] = False
            yield
        plugins = {NAME} if found else set()
        for nodes in self._in_parts(stuck):
            unresolvable = self._framework.diagnose(pod, nodes, room=search.short)
            reasons += unresolvable.counts
            plugins |= unresolvable.plugins
            yield
        too_small = Diagnosis(too_full)
        too_small.add("NodeResourcesFit", search.short, every_reason=True)
        reasons += too_small.counts + search.reasons
        reasons.update(map(_budget_reason, found))
        return self._failed(
            availability(self._state.nodes.count, reasons), plugins | too_small.plugins | search.plugins
        )

    def _in_parts(self, nodes: Mask) -> Iterator[Mask]:
        """Diagnosing a node that is promised to other pods takes a trial, so each part has few of those."""
        promised = self._framework.promised_rows(nodes)
        for start in range(0, len(promised), _TRIALS_PER_STEP):
            part = np.zeros_like(nodes)
            part[promised[start : start + _TRIALS_PER_STEP]] = True
            nodes = nodes & ~part
            yield part
        yield nodes

    def _forbidden(self, candidate: Candidate) -> bool:
        unknown = "PodDisruptionBudget" in self._state.unseen and bool(candidate.victims)
        return self._args.strict_budgets and (unknown or candidate.violations > 0)

    def _trials(self, pod: Pod, rows: Rows, search: VictimSearch) -> Steps[list[Candidate]]:
        """Tries the nodes that look best first, where kube-scheduler starts at random. Like it, goes on until some
        node breaks no budget, and then to `minCandidateNodes`; but not when no node that is left looks better.
        Past that number, nodes that are sure to break budgets no less than the best so far are not tried."""
        args, ranks = self._args, self._state.index(Ranks)
        enough = max(len(rows) * args.min_candidate_nodes_percentage // 100, args.min_candidate_nodes_absolute)
        highest, total, started = ranks.estimate(pod, search.spare, rows)
        # Where another filter objects, someone must go though resources ask for no one.
        unsure = (highest == NO_VICTIM) & ~search.admitted[rows] & (not ranks.terminating)
        highest = np.where(unsure, ranks.lowest(rows), highest)
        total = np.where(unsure, highest + PRIORITY_SHIFT, total)
        exhaustive = len(rows) <= args.min_candidate_nodes_absolute
        if not exhaustive and self._state.has_groups:
            weights = (yield from search.gangs.least_weights(search.spare, search.admitted))[rows]
            total = np.where(highest == NO_VICTIM, total, np.maximum(total, weights * (highest + PRIORITY_SHIFT)))
        best, found = (_WORST, 0, 0), list[Candidate]()
        for index in _best_first(highest, total, started):
            count = len(found)
            settled = not exhaustive and count >= _MOST_EQUALS and best <= (0, highest[index], total[index])
            if settled or (count >= enough and best[0] == 0):
                break
            yield
            if not self._state.nodes.present[row := int(rows[index])]:  # it went between two steps
                continue
            if count >= enough and search.fewest_violations(row) >= (1 if args.strict_budgets else best[0]):
                search.reasons["node(s) would break a disruption budget"] += 1
                search.plugins.add(NAME)
            elif candidate := search.on(row):
                best = min(best, candidate.cost[:3])
                found.append(candidate)
        return found

    def _ranked(self, found: list[Candidate], search: VictimSearch) -> Steps[tuple[Candidate, ...]]:
        """Where the harm is equal, victims that can run elsewhere go before those that would be left Pending."""
        found.sort(key=lambda each: (each.cost, each.start_order, each.node))
        equals = [each for each in found[:_MOST_EQUALS] if each.cost == found[0].cost]
        row_of, known = self._state.nodes.row_of, dict[object, set[int]]()

        def movable(victim: Pod) -> bool:
            kind = (victim.namespace, victim.labels, victim.spec, victim.requests)
            if kind not in known:
                known[kind] = self._some_other_nodes(victim)
            return bool(known[kind] - {row_of.get(victim.node_name)})

        def order(victim: Pod) -> tuple[object, ...]:
            leaving, priority, *age = importance(victim)
            return leaving, priority, priority >= highest_first and movable(victim), *age

        def stranded(candidate: Candidate) -> int:
            return sum(not movable(victim) for victim in candidate.victims)

        highest_first = -found[0].cost[1]  # pods above the victims' priority are spared anyway
        for index, candidate in enumerate(equals):
            yield
            if (row := row_of.get(candidate.node)) is None or not stranded(candidate):
                continue
            rivals = (pod for pod in self._state.pods_on(row) if -pod.priority >= highest_first)
            if any(map(movable, rivals)) and (other := search.on(row, order)):
                equals[index] = min(candidate, other, key=lambda each: (each.cost, stranded(each)))
        equals.sort(key=lambda each: (each.cost, stranded(each), each.start_order))
        return (*equals, *found[len(equals) :])

    def _some_other_nodes(self, victim: Pod) -> set[int]:
        """Two are enough to tell whether any replica has one besides its own node."""
        framework = self._framework_for(victim)
        if framework is None or excess_of(victim):
            return set()
        if (kind := (framework, victim.requests)) not in self._has_room:
            self._has_room[kind] = framework.has_room_somewhere(victim)
        if not self._has_room[kind]:
            return set()
        return set(np.flatnonzero(framework.passing(victim.on("")))[:2].tolist())


def _best_first(highest: Ints, total: Ints, started: Ints) -> Iterator[int]:
    """Most searches end among the nodes that tie for the least harm, so the others are sorted only when needed."""
    if not len(highest):
        return
    ties = np.flatnonzero(highest == highest.min())
    ties = ties[total[ties] == total[ties].min()]
    yield from ties[np.argsort(-started[ties], kind="stable")].tolist()
    yield from np.lexsort((-started, total, highest))[len(ties) :].tolist()


def _budget_reason(candidate: Candidate) -> str:
    if not candidate.budgets:
        return "node(s) have victims whose disruption budgets can't be read"
    return f"node(s) would break disruption budget {' and '.join(candidate.budgets)}"


def mark_preempted(state: ClusterState, victim: Pod) -> None:
    """Marks a victim as leaving, and draws on its budgets as an eviction would, until their controller catches up."""
    state.put(as_leaving(victim))
    for budget in state.index(Budgets).covering(victim) if victim.ready and not victim.terminating else ():
        disrupted = {**(budget.status.disrupted_pods or {}), victim.name: None}
        allowed = max(budget.status.disruptions_allowed - 1, 0)
        state.put(replace(budget, status=replace(budget.status, disruptions_allowed=allowed, disrupted_pods=disrupted)))
