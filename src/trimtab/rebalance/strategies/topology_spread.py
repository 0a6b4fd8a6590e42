"""Moves pods out of topology domains that have more of them than a spread constraint allows."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial

import numpy as np

from trimtab.config import strategies as config
from trimtab.config.plugin_args import PodTopologySpreadArgs
from trimtab.objects.meta import Labels
from trimtab.objects.pod import Pod
from trimtab.objects.selectors import EVERYTHING
from trimtab.placement.plugins.node_rules import NodeRules
from trimtab.placement.plugins.spread_rules import Spread, SpreadRules
from trimtab.rebalance.guards.protections import importance
from trimtab.rebalance.plan import Purpose
from trimtab.rebalance.strategies.scoped import ScopedStrategy
from trimtab.rebalance.strategies.skew import Skew
from trimtab.rebalance.strategy import Proposals, StrategyContext
from trimtab.state.arrays import Grouping, Mask
from trimtab.state.matching import SelectorIndex
from trimtab.state.memo import Memo
from trimtab.state.pod_counts import PodClass, PodCounts
from trimtab.workloads.replicas import admitting

_MOST_SCOPES = 64


@dataclass(eq=False)
class SpreadRule:
    """A constraint, once for all the pods that have it and that suit the same nodes."""

    spread: Spread
    holder: Pod
    keys: frozenset[str]
    """kube-scheduler counts a node only if it has the label of each of the holder's constraints of this hardness."""

    @property
    def hard(self) -> bool:
        return self.spread.constraint.when_unsatisfiable == "DoNotSchedule"

    @property
    def scope(self) -> Hashable:
        """Equal for rules that see the same nodes in the same domains."""
        terms, spec = self.spread.constraint, self.holder.spec
        policies = (terms.node_affinity_policy, terms.node_taints_policy)
        return terms.topology_key, self.keys, policies, spec.node_labels, spec.node_affinity.required, spec.tolerations


class RemovePodsViolatingTopologySpreadConstraint(ScopedStrategy):
    def __init__(self, context: StrategyContext, args: config.RemovePodsViolatingTopologySpreadConstraintArgs) -> None:
        super().__init__(context, args)
        self._args = args
        self._about: dict[tuple[str, Labels], list[SpreadRule]] = {}
        self._alike: dict[Hashable, SpreadRule] = {}
        """By scope, the rule that stands for all that have it. Thousands of workloads have a few between them."""
        self._domains = Memo(self._find_domains, lambda: self.state.nodes.version, _MOST_SCOPES)
        self._skew = Memo(self._find_skew, self._version, _MOST_SCOPES)
        self._violating = Memo(self._find_violating, self._version, _MOST_SCOPES)

    def _version(self) -> Hashable:
        """A refusal mostly leaves the state as it was, and the next replica then needs the same answers."""
        return self.state.resources.version, self.state.nodes.version

    def proposals(self) -> Proposals:
        skewed = [rule for rule in self._rules if self._skew(rule).crowded().any()]
        members = self._members(self._pods_under(set(skewed))) if skewed else {}
        for rule in sorted(skewed, key=lambda rule: not rule.hard):
            yield from self._even_out(rule, members.get(rule, []))

    def violating_nodes(self, pod: Pod) -> Mask | None:
        if not (rules := self._rules_about(pod)):
            return None
        row = self.row_of(pod)
        return self._violating(tuple([(rule, self._skew(rule).codes.item(row)) for rule in rules]))

    def _find_violating(self, sources: tuple[tuple[SpreadRule, int], ...]) -> Mask:
        """For a pod in this domain of each rule. A soft constraint gives way where a hard one gains."""
        hard_worse, hard_better, soft_worse = np.zeros((3, self.state.nodes.size), bool)
        for rule, domain in sources:
            change = self._skew(rule).change(domain)
            if rule.hard:
                hard_worse |= change > 0
                hard_better |= change < 0
            else:
                soft_worse |= change > 0
        return np.asarray(hard_worse | (soft_worse & ~hard_better))

    @cached_property
    def _rules(self) -> list[SpreadRule]:
        holders: dict[Hashable, Pod] = {}
        for pod in self._possible_holders():
            if pod.spec.topology_spread_constraints:
                kind = (pod.namespace, id(pod.labels), pod.spec)
                if kind not in holders and self._is_seen(pod):
                    holders[kind] = pod
        compiler, rules = SpreadRules(self.state, PodTopologySpreadArgs()), dict[Hashable, SpreadRule]()
        for pod in holders.values():
            spreads = compiler.of(pod)
            for group in (spreads.hard, spreads.soft):
                keys = frozenset(spread.key for spread in group)
                for spread in filter(self._is_wanted, group):
                    rule = SpreadRule(spread, pod, keys)
                    rules.setdefault((spread.query, spread.constraint.max_skew, rule.hard, rule.scope), rule)
        return list(rules.values())

    def _possible_holders(self) -> Iterable[Pod]:
        """Node by node. Pods that are alike are all seen or all not, so the first node that has one will do."""
        admitted, classes = self.context.nodes.tolist().__getitem__, self.state.index(PodCounts).classes
        constrained = (each for each in classes if each.spec.topology_spread_constraints)
        rows = {min(filter(admitted, each.rows), default=-1) for each in constrained} - {-1}
        return (pod for row in sorted(rows) for pod in self.state.pods_on(row))

    def _is_seen(self, pod: Pod) -> bool:
        return self.in_scope(pod)

    def _is_wanted(self, spread: Spread) -> bool:
        """For an empty selector kube-scheduler counts no pod."""
        return spread.constraint.when_unsatisfiable in self._args.constraints and spread.selector != EVERYTHING

    @cached_property
    def _by_namespace(self) -> dict[str, SelectorIndex[int]]:
        indexes: dict[str, SelectorIndex[int]] = {}
        for number, rule in enumerate(self._rules):
            indexes.setdefault(rule.holder.namespace, SelectorIndex()).add(number, rule.spread.selector)
        return indexes

    def _rules_about(self, pod: Pod | PodClass) -> list[SpreadRule]:
        rules = self._about.get((pod.namespace, pod.labels))
        if rules is None:
            index = self._by_namespace.get(pod.namespace)
            candidates = [self._rules[number] for number in index.candidates(pod.labels)] if index else []
            rules = [rule for rule in candidates if rule.spread.selector.matches(pod.labels)]
            self._about[pod.namespace, pod.labels] = rules
        return rules

    def _pods_under(self, rules: set[SpreadRule]) -> list[Pod]:
        """At least those that the rules count. Most pods are passed over by their shared labels alone."""
        classes = self.state.index(PodCounts).classes
        labels = {each.labels for each in classes if not rules.isdisjoint(self._rules_about(each))}
        return self.pods_where(lambda pod: pod.labels in labels and not pod.terminating)

    def _members(self, pods: Iterable[Pod]) -> dict[SpreadRule, list[Pod]]:
        members: dict[SpreadRule, list[Pod]] = {}
        for pod in pods:
            for rule in self._rules_about(pod):
                members.setdefault(rule, []).append(pod)
        return members

    def _eligible(self, rule: SpreadRule, keys: Iterable[str]) -> Mask:
        node_rules, terms, eligible = self.state.index(NodeRules), rule.spread.constraint, self.context.nodes
        for key in keys:
            eligible = eligible & (self.state.nodes.label(key).codes != 0)
        for policy, rejected in (
            (terms.node_affinity_policy, node_rules.unselected(rule.holder)),
            (terms.node_taints_policy, node_rules.untolerated(rule.holder.spec.tolerations)),
        ):
            if policy == "Honor" and rejected is not None:
                eligible = eligible & ~rejected
        return eligible

    def _find_skew(self, rule: SpreadRule) -> Skew:
        domains, is_open = self._domains(self._alike.setdefault(rule.scope, rule))
        pods = self.state.index(PodCounts).tally(rule.spread.query).sums(domains).copy()
        return Skew(domains.codes, pods, is_open, rule.spread.constraint.max_skew)

    def _find_domains(self, rule: SpreadRule) -> tuple[Grouping, Mask]:
        """The nodes that count, by domain, and the domains that have a node which takes the rule's pods."""
        nodes, eligible = self.state.nodes, self._eligible(rule, rule.keys)
        column = nodes.label(rule.spread.key)
        is_open = np.zeros(len(column.values), bool)
        is_open[column.codes[eligible & admitting(self.state, rule.holder) & ~nodes.unschedulable]] = True
        return Grouping(column.codes * eligible, len(column.values)), is_open

    def _even_out(self, rule: SpreadRule, members: list[Pod]) -> Proposals:
        """From the fullest domain to the emptiest, which takes the fewest moves."""
        skew = self._skew(rule)
        crowded = skew.crowded()
        ranks = {pod.key: importance(pod) for pod in members if crowded[skew.codes[self.row_of(pod)]]}
        queue = self._best_last(rule, skew, [pod for pod in members if pod.key in ranks], ranks)
        while queue:
            pod = queue.pop()
            floor, domain = skew.floor, int(skew.codes[self.row_of(pod)])
            if skew.pods[domain] - floor <= skew.most:
                return
            if self.state.pods.get(pod.key) is not pod:  # another constraint has moved it
                continue
            why, needs = self._why(rule, domain, int(skew.pods[domain]), floor), f"evens out {rule.spread.key}"
            if (yield from self.propose(pod, Purpose.BALANCE, why, partial(self._emptier, pod, skew), needs)):
                skew = self._skew(rule)
                queue = self._best_last(rule, skew, queue, ranks)

    def _best_last(
        self, rule: SpreadRule, skew: Skew, pods: list[Pod], ranks: dict[str, tuple[float, int, bool]]
    ) -> list[Pod]:
        """Of a domain's pods, those go first that their other constraints have too many of as well. Emptying one node
        would lower the floor of a spread over hosts, and kube-scheduler would then refuse every other node."""
        skew_of = cache(lambda other: skew if other is rule else self._skew(other))
        on_node = self.state.index(PodCounts).tally(rule.spread.query).rows

        def order(pod: Pod) -> tuple[object, ...]:
            row, hard, soft = self.row_of(pod), 0, 0
            for other in self._rules_about(pod):
                if other.hard:
                    hard += skew_of(other).surplus(row)
                else:
                    soft += skew_of(other).surplus(row)
            return -skew.surplus(row), -hard, -soft, ranks[pod.key], -on_node.get(row, 0), pod.key

        return sorted(pods, key=order, reverse=True)

    def _emptier(self, pod: Pod, skew: Skew) -> Iterator[Mask]:
        helpful, emptiest = skew.emptier(skew.codes.item(self.row_of(pod)))
        violating = self.violating_nodes(pod)
        for nodes in (emptiest, helpful):
            yield nodes if violating is None else nodes > violating  # `& ~` in one pass

    def _why(self, rule: SpreadRule, domain: int, count: int, floor: int) -> str:
        key, most = rule.spread.key, rule.spread.constraint.max_skew
        name = self.state.nodes.label(key).values[domain]
        return f"{key}={name} has {count} matching pods and another domain {floor} (maxSkew {most})"
