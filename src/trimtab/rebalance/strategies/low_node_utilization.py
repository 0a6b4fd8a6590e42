"""Moves pods off nodes that are over their targets."""

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from operator import itemgetter

import numpy as np

from trimtab.config import strategies as config
from trimtab.objects.pod import Pod
from trimtab.rebalance.guards.protections import PREFER_NO_EVICTION, importance
from trimtab.rebalance.plan import Cause, Purpose, Skip
from trimtab.rebalance.search.cooling import Cooling, CoolingSearch, Excess
from trimtab.rebalance.search.layout import Layout
from trimtab.rebalance.search.ordering import as_proposals
from trimtab.rebalance.strategy import Proposal, Proposals, Strategy, StrategyContext
from trimtab.rebalance.utilization.requested import SumLimit, Utilization, having_any, percent
from trimtab.rebalance.utilization.thresholds import Thresholds
from trimtab.state.arrays import Ints, Mask
from trimtab.state.load import Loads

_Ranks = dict[str, tuple[float, int, bool]]
"""The importance of pods, as far as it has been needed: it takes decoding their status."""
_MOST_NODE_NOTES = 5
_LEAST_RELIEF = 0.1
"""Where load that can't move keeps a node hot anyway, a pod goes only if it takes this share of the excess."""
_PACKED = 0.75
"""Room is scarce in a cluster that has more than this share of its CPU or memory requested."""
_AMPLY, _BARELY, _TOO_LITTLE = range(3)
"""How far a pod cools its node: to what a destination may carry, only until it is not hot, or not even that."""
_NEEDS = "would stay at or under its targets"


class LowNodeUtilization(Strategy):
    def __init__(self, context: StrategyContext, args: config.LowNodeUtilizationArgs) -> None:
        super().__init__(context, args)
        self._args = args
        self._nodes = context.nodes.copy()
        self._causes: set[str] = set()
        self._remedies: set[str] = set()
        """Both of the skips on the node that is being cooled."""
        self._taken = Counter[str]()
        """By node, the pods that this has taken off it."""
        utilizations = {key: self._utilization(key) for key in args.thresholds}
        self._thresholds = [
            Thresholds(key, utilization, args, self._nodes, context.accounting.slack)
            for key, utilization in utilizations.items()
            if utilization
        ]
        self._limits = [SumLimit(each.key, each.utilization, each.limit) for each in self._thresholds]
        if len(self._thresholds) < len(utilizations):
            self._nodes[:] = False
            self._note_missing_metric()

    def _note_missing_metric(self) -> None:
        self.note("until it can, no other balancing move is made either, as any could make a node hot")

    def _utilization(self, key: str) -> Utilization | None:
        if key not in self._args.metrics:
            return self.context.accounting.requests(self.state, key)
        load = self.state.index(Loads).by_metric.get(self._args.metrics[key])
        if load is None or load.reading.error:
            self.note(f"no load-based move, as `{key}` could not be read: {load.reading.error if load else 'no data'}")
            return None
        for warning in load.reading.warnings:
            self.note(warning)
        missing = [self.state.nodes.names[row] for row in np.flatnonzero(self._nodes & ~load.usable)]
        self._note_each([f"{name} is left out: {load.left_out.get(name, f'no sample of `{key}`')}" for name in missing])
        self._nodes &= load.usable
        return load

    def _note_each(self, notes: list[str]) -> None:
        for text in notes[:_MOST_NODE_NOTES]:
            self.note(text)
        if len(notes) > _MOST_NODE_NOTES:
            self.note(f"and so on for {len(notes) - _MOST_NODE_NOTES} more nodes")

    def proposals(self) -> Proposals:
        if not self._nodes.any():
            return
        hot = self._hot_for_long_enough(
            self._nodes & self._any(lambda threshold: threshold.over(self._as_source(threshold)))
        )
        cold = self._open_nodes() & ~self._any(lambda t: ~t.under(self._as_destination(t)))
        if hot.any() and self._has_enough(cold, hot):
            yield from self._relieve(hot, cold)

    def skip(self, pod: Pod, cause: Cause, reason: str, remedy: str = "") -> Skip:
        self._causes.add(cause)
        self._remedies.add(remedy)
        return super().skip(pod, cause, reason, remedy)

    def violating_nodes(self, pod: Pod) -> Mask:
        """Load that can't be seen can't be shown to stay under its target."""
        violating = ~self._nodes
        for limit in self._limits:
            violating |= limit.overfilled(pod)
        return self.context.nodes & violating

    def limits(self, mover: Strategy) -> list[SumLimit]:
        return self._limits

    def objection(self, mover: Strategy, pod: Pod) -> Mask:
        return self.context.nodes & ~self._nodes

    @cached_property
    def _search(self) -> CoolingSearch:
        return CoolingSearch(Layout(self, self._may_make_room), self._nodes, scarce=self._is_room_scarce())

    def _may_make_room(self, pod: Pod) -> bool:
        measured = all(each.utilization.evidence_for(pod) is not None for each in self._thresholds)
        return measured and self._args.evictable_namespaces.admits(pod.namespace)

    def _is_room_scarce(self) -> bool:
        """Then a pod takes the tightest place that it fits, and not the one that its scheduler likes best."""
        table, nodes = self.state.resources, self._nodes
        packed = (
            table.requested[key][nodes].sum() > _PACKED * table.allocatable[key][nodes].sum()
            for key in ("cpu", "memory")
        )
        return any(packed) or any(each.name == config.HighNodeUtilizationArgs.name for each in self.context.strategies)

    def _open_nodes(self) -> Mask:
        """Those that count as underused if they are under every threshold."""
        return self._nodes & ~self.state.nodes.unschedulable & having_any(t.utilization for t in self._thresholds)

    def _relieve(self, hot: Mask, cold: Mask) -> Proposals:
        heat = np.max(
            [percent(b.utilization.as_source, b.utilization.capacity) - b.target for b in self._thresholds], axis=0
        )
        notes: list[str] = []
        for row in sorted(np.flatnonzero(hot).tolist(), key=lambda row: (-heat[row], self.state.nodes.names[row])):
            yield from self._cool(row, notes)
        self._note_each(notes)

    def _any(self, test: Callable[[Thresholds], Mask]) -> Mask:
        found = np.zeros(len(self._nodes), bool)
        for threshold in self._thresholds:
            found |= test(threshold)
        return found

    def _as_destination(self, threshold: Thresholds) -> Ints:
        return self.context.accounting.as_destination(threshold.utilization)

    def _as_source(self, threshold: Thresholds) -> Ints:
        return self.context.accounting.as_source(threshold.utilization)

    def _needs_underused_nodes(self) -> bool:
        return self.context.guards.settings.load.require_underused_nodes

    def _hot_for_long_enough(self, hot: Mask) -> Mask:
        needed, lasting, notes = self.context.guards.settings.load.hot_for_cycles, hot.copy(), []
        for row in np.flatnonzero(hot).tolist() if needed > 1 else ():
            key = f"{self.context.profile}/{self.state.nodes.names[row]}"
            streak = self.context.plan.hot_streaks[key] = min(
                self.context.guards.history.hot_streaks.get(key, 0) + 1, needed
            )
            if streak < needed:
                lasting[row] = False
                notes.append(
                    f"{self.state.nodes.names[row]} has been hot for {streak} of {needed} cycles (hotForCycles)"
                )
        self._note_each(notes)
        return lasting

    def _has_enough(self, cold: Mask, hot: Mask) -> bool:
        count, needed = int(cold.sum()), self._args.number_of_nodes + 1
        if count >= needed or not self._needs_underused_nodes():
            return True
        self.note(
            f"{hot.sum()} node(s) over a target, but {count} under every threshold and it takes {needed} "
            "(trimtab.load.requireUnderusedNodes: false lifts this)"
        )
        others = self._open_nodes() & ~hot & ~cold
        levels = [
            (threshold, self._as_destination(threshold), ~threshold.under(self._as_destination(threshold)))
            for threshold in self._thresholds
        ]
        near = []
        for row in np.flatnonzero(others).tolist():
            keys = [
                threshold.describe(amounts, row, threshold.low) for threshold, amounts, above in levels if above[row]
            ]
            subject = f"only {keys[0]} keeps" if len(keys) == 1 else f"{' and '.join(keys)} keep"
            near.append((len(keys), f"{subject} {self.state.nodes.names[row]} from being a destination"))
        self._note_each([text for _, text in sorted(near, key=lambda each: each[0])])
        return False

    def _candidates(self, row: int) -> list[Pod]:
        admitted = self._args.evictable_namespaces.admits
        pods = sorted(self.state.pods_on(row), key=lambda pod: pod.key)
        return [pod for pod in pods if admitted(pod.namespace) and not pod.synthetic and self.movable(pod)]

    def _fault(self, row: int) -> str:
        levels = ((threshold, self._as_source(threshold)) for threshold in self._thresholds)
        over = [each.describe(level, row, each.target) for each, level in levels if each.is_over(level, row)]
        return f"{self.state.nodes.names[row]} is hot on {' and '.join(over)}"

    def _cool(self, row: int, notes: list[str]) -> Proposals:
        """Moves the fewest pods that bring the node under its targets."""
        self._causes, self._remedies = set(), {""}
        pods = [pod for pod in self._candidates(row) if self._is_measured(pod)]
        ranks: _Ranks = {}
        allowed = self._args.eviction_limits.node
        name, (excess, why, room) = self.state.nodes.names[row], self._assess(row)
        (search := self._search).begin_node()
        queue = self._best_first(row, excess, pods, ranks)
        next_best: Cooling | None = None
        while queue and self._taken[name] != allowed and _worth_going_on(excess, queue):
            cheapest, next_best = next_best or search.cheapest(queue, excess), None
            # A pod that the search has passed over for want of room is still proposed, so that the plan says why.
            pod = cheapest.pods[0] if cheapest.pods and not search.found_no_room(queue[0]) else queue[0]
            batch = self._moves(search, Proposal(pod, Purpose.BALANCE, why, room, _NEEDS), chosen=pod in cheapest.pods)
            if over := self._past_node_limit(batch):
                search.rule_out(over)
                continue
            refusal = yield batch
            if refusal and refusal.pod is not pod:
                search.rule_out(refusal.pod)
                continue
            if refusal and refusal.cause is Cause.NO_LANDING and search.finds_chain(pod):
                continue
            queue.remove(pod)
            if refusal is None:
                search.moved([each.pod for each in batch])
                self._taken.update(each.pod.node_name for each in batch)
                excess, why, room = self._assess(row)
                queue = self._best_first(row, excess, queue, ranks)
            elif refusal.cause is Cause.ONE_AT_A_TIME:
                next_best = search.cheapest(queue, excess)
                if cheapest.cost < next_best.cost:
                    search.reserve(cheapest.pods)
                    break  # its turn will come, and waiting for it costs less than evicting several other pods
        if excess:
            causes = sorted(self._causes)
            causes += ["evictionLimits.node"] if self._taken[name] == allowed else []
            remedy = max(sorted(self._remedies), key=len)  # the longest names the most modes
            advice = f". A good node exists: {remedy} can move a pod there" if remedy else ""
            reasons = ", ".join(causes) or "no pod that may move carries enough of its load"
            notes.append(f"{why} and stays so: {reasons}{advice}")

    def _moves(self, search: CoolingSearch, proposal: Proposal, *, chosen: bool) -> list[Proposal]:
        pod = proposal.pod
        if chosen and (steps := search.steps_for(pod)):
            return as_proposals(search.layout, steps, proposal._replace(destinations=self._nodes))
        arriving = self.context.landings.replacer.resized(pod)
        room = self._nodes if proposal.destinations is None else proposal.destinations
        for limit in self._limits:
            room = room > limit.overfilled(arriving)  # `& ~` in one pass
        return [proposal._replace(destinations=room & search.layout.unreserved(pod) if search.has_reserved else room)]

    def _past_node_limit(self, chain: list[Proposal]) -> Pod | None:
        """A pod that `evictionLimits.node` does not let make room."""
        if (allowed := self._args.eviction_limits.node) is None:
            return None
        taken = Counter(each.pod.node_name for each in chain)
        over = (name for name in taken if self._taken[name] + taken[name] > allowed)
        name = next(over, None)
        return next((each.pod for each in chain if each.pod.node_name == name), None)

    def _is_measured(self, pod: Pod) -> bool:
        for threshold in self._thresholds:
            if threshold.utilization.evidence_for(pod) is None:
                self.skip(pod, Cause.NO_LOAD_DATA, f"neither it nor a replica has a sample of `{threshold.key}`")
                return False
        return True

    def _assess(self, row: int) -> tuple[Excess, str, Mask]:
        """A node's excess, that in words, and the nodes that are under their targets. Only a move changes them."""
        levels = {threshold: threshold.utilization.as_source for threshold in self._thresholds}
        excess = [
            (threshold, int(level[row] - threshold.ceiling[row]))
            for threshold, level in levels.items()
            if threshold.is_over(level, row)
        ]
        room = self._nodes & ~self._any(lambda threshold: threshold.over(threshold.utilization.as_destination))
        return excess, self._fault(row), room

    def _best_first(self, row: int, excess: Excess, pods: list[Pod], ranks: _Ranks) -> list[Pod]:
        """First the pods that cool the node alone, least important and smallest first; then the largest."""
        if not excess:
            return []
        stages, totals, useful = [_AMPLY] * len(pods), [0.0] * len(pods), [0.0] * len(pods)
        for threshold, amount in excess:
            amply = amount + threshold.ceiling.item(row) - threshold.limit.item(row)
            for index, relief in enumerate(self._search.reliefs(threshold, pods)):
                totals[index] += (share := relief / amount)
                if share < 1:
                    useful[index] += share
                    stages[index] = _TOO_LITTLE
                else:
                    useful[index] += 1
                    stages[index] = stages[index] or (_BARELY if relief < amply else _AMPLY)
        tied = {used for used, next_used in pairwise(sorted(useful)) if used == next_used}
        ranked: list[tuple[tuple[object, ...], Pod]] = []
        for pod, stage, total, used in zip(pods, stages, totals, useful, strict=True):
            if not total:
                continue
            order: tuple[object, ...] = (PREFER_NO_EVICTION in pod.annotations, stage, -used)
            if stage != _TOO_LITTLE or used in tied:
                rank = ranks.get(pod.key) or ranks.setdefault(pod.key, importance(pod))
                order += (rank,) if stage == _TOO_LITTLE else (rank, total)
            ranked.append((order, pod))
        return [pod for _, pod in sorted(ranked, key=itemgetter(0))]


def _worth_going_on(excess: Excess, queue: list[Pod]) -> bool:
    for threshold, amount in excess:
        if not threshold.is_measured:
            return True
        reliefs = [threshold.utilization.of(pod) for pod in queue]
        if sum(reliefs) >= amount or max(reliefs) >= _LEAST_RELIEF * amount:
            return True
    return False
