"""The pods that the upstream descheduler picks to even out topology domains.

`surplus` follows `balanceDomains` of the Kubernetes descheduler step for step. See NOTICE.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import ceil

import numpy as np

from trimtab.objects.affinity import NodeAffinity
from trimtab.objects.pod import Pod
from trimtab.placement.plugins.spread_rules import Spread
from trimtab.rebalance.node_fit import fits_elsewhere
from trimtab.rebalance.plan import Cause, Purpose
from trimtab.rebalance.strategies.topology_spread import RemovePodsViolatingTopologySpreadConstraint, SpreadRule
from trimtab.rebalance.strategy import Proposals


class ClassicTopologySpread(RemovePodsViolatingTopologySpreadConstraint):
    def proposals(self) -> Proposals:
        """Upstream picks the victims of all constraints before it evicts any."""
        members = self._members(self.pods_where(lambda pod: not pod.terminating and self._is_seen(pod)))
        victims = {
            pod.key: (pod, why) for rule in self._rules for pod, why in self._surplus(rule, members.get(rule, []))
        }
        for pod, why in victims.values():
            yield from self.propose(pod, Purpose.BALANCE, why)

    def _surplus(self, rule: SpreadRule, members: list[Pod]) -> Iterator[tuple[Pod, str]]:
        """For upstream, a pod on a node that isn't eligible still counts, and brings its domain with it."""
        column, eligible = self.state.nodes.label(rule.spread.key), self._eligible(rule, [rule.spread.key])
        domains: dict[int, list[Pod]] = {code: [] for code in column.codes[eligible].tolist()}
        for pod in members:
            if code := int(column.codes[self.row_of(pod)]):
                domains.setdefault(code, []).append(pod)
        counts, most = [len(pods) for pods in domains.values()], rule.spread.constraint.max_skew
        if not counts or max(counts) - (floor := min(counts)) <= most:
            return
        mean = sum(counts) / len(counts)
        short = eligible & np.isin(column.codes, [code for code, pods in domains.items() if len(pods) < mean])
        fits = partial(fits_elsewhere, self.state, among=short)
        for pod in surplus(list(domains.values()), most, fits):
            if fits(pod) or not self._args.topology_balance_node_fit:
                code = int(column.codes[self.row_of(pod)])
                yield pod, self._why(rule, code, len(domains[code]), floor)
            else:
                reason = "topologyBalanceNodeFit is on, and it fits no node of an emptier domain"
                self.skip(pod, Cause.NO_LANDING, reason)

    def _possible_holders(self) -> Iterator[Pod]:
        return self.context.pods()

    def _is_seen(self, pod: Pod) -> bool:
        """Upstream sees only the pods that it may evict."""
        return self.in_scope(pod) and not self.context.protections.against(pod)

    def _is_wanted(self, spread: Spread) -> bool:
        """For upstream, an empty selector counts every pod."""
        return spread.constraint.when_unsatisfiable in self._args.constraints


def surplus(domains: list[list[Pod]], max_skew: int, fits: Callable[[Pod], bool]) -> Iterator[Pod]:
    """Pairs the fullest domains with the emptiest, as if every pod went where it is wanted."""
    queues = [sorted(pods, key=_readiness) for pods in sorted(domains, key=len)]
    sizes = [len(pods) for pods in queues]
    mean = sum(sizes) / len(sizes)
    target, source = 0, len(sizes) - 1
    while target < source:
        source -= sizes[source] <= mean
        gap = sizes[source] - sizes[target] - max_skew
        count = min(ceil(sizes[source] - mean), ceil(mean - sizes[target]), ceil(gap / 2))
        if count <= 0:
            target += 1
            continue
        queues[source].sort(key=fits)
        yield from (queues[source].pop() for _ in range(count))
        sizes[source] -= count
        sizes[target] += count


def _readiness(pod: Pod) -> tuple[bool, float]:
    """The last goes first: one that any node suits and, oddly, the one of highest priority."""
    constrained = bool(pod.spec.node_selector) or pod.spec.node_affinity != NodeAffinity()
    return not constrained, float("-inf") if pod.spec.priority is None else pod.spec.priority
