"""Spreads pods over topology domains."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from trimtab.config.plugin_args import PodTopologySpreadArgs
from trimtab.objects.affinity import HOSTNAME, Toleration
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.objects.selectors import EVERYTHING
from trimtab.objects.workloads import ReplicaSet, ReplicationController, Service, StatefulSet
from trimtab.placement.plugin import MAX_SCORE, NodeChange, Objection, Plugin
from trimtab.placement.plugins.node_rules import NodeRules, Selection, selecting_labels, selection_of
from trimtab.placement.plugins.spread_rules import Spread, SpreadRules
from trimtab.state.arrays import Floats, Grouping, Ints, Mask, Rows, Tally, at
from trimtab.state.cluster import ClusterState
from trimtab.state.memo import Memo
from trimtab.state.pod_counts import PodCounts

_SKEWED = "node(s) didn't match pod topology spread constraints"
_SAMPLE = 64


class Domains(NamedTuple):
    """One constraint's view of the cluster."""

    codes: Rows
    """Each node's domain; 0 where it lacks the label."""
    pods: Ints
    """By domain, the matching pods on the nodes that count."""
    eligible: Rows
    """The domains in which some node counts."""

    def floor(self, spread: Spread) -> int:
        """What skew is measured from."""
        counts = at(self.pods, self.eligible)
        return counts.item(counts.argmin()) if len(counts) >= (spread.constraint.min_domains or 1) else 0


class _Scope(NamedTuple):
    """What decides the nodes that count for a constraint."""

    key: str
    needed_keys: tuple[str, ...]
    selection: Selection | None
    tolerations: tuple[Toleration, ...] | None


class PodTopologySpread(Plugin):
    name = "PodTopologySpread"
    reads = (Service, ReplicaSet, StatefulSet, ReplicationController)

    def __init__(self, state: ClusterState, args: PodTopologySpreadArgs) -> None:
        super().__init__(state, args)
        self.rules = SpreadRules(state, args)
        self._node_rules = state.index(NodeRules)
        self._lacking = Memo(self._find_lacking, lambda: state.nodes.version)
        self._groupings = Memo(self._find_grouping, lambda: state.nodes.version)

    def filters(self, spec: PodSpec) -> bool:
        return self.rules.may_be_hard(spec)

    def domains(self, pod: Pod, spread: Spread, among: tuple[Spread, ...]) -> Domains:
        """A node counts only if it has the label of every constraint `among` those of the same hardness."""
        counted = self._counted(pod, spread, among)
        return Domains(self.state.nodes.label(spread.key).codes, self._pods(spread).sums(counted).copy(), counted.used)

    def objections(self, pod: Pod) -> Iterable[Objection]:
        hard = self.rules.of(pod).hard
        for spread in hard:
            domains = self.domains(pod, spread, hard)
            most = domains.floor(spread) + spread.constraint.max_skew - spread.selector.matches(pod.labels)
            if (unlabelled := self._lacking((spread.key,))) is not None:
                yield Objection(f"{_SKEWED} (missing required label)", unlabelled)
            yield Objection(_SKEWED, (domains.pods > most).take(domains.codes, mode="clip"), curable=True)

    def score(self, pod: Pod, rows: Rows) -> Ints | int | None:
        _, soft, lenient = self.rules.of(pod)
        if not soft:
            return None
        among = () if lenient else soft
        lacking = self._lacking(tuple(spread.key for spread in among))
        if lacking is None or (labelled := ~lacking[rows]).all():
            return self._score_labelled(pod, soft, among, rows)
        scores = np.zeros(len(rows), np.int64)
        if labelled.any():
            scores[labelled] = self._score_labelled(pod, soft, among, rows[labelled])
        return scores

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        hard = self.rules.of(pod).hard
        return other.namespace == pod.namespace and any(spread.selector.matches(other.labels) for spread in hard)

    def depends_on_nodes(self, pod: Pod) -> Mask | bool:
        masks = [self._pods(spread).mask(self.state.nodes.size) for spread in self.rules.of(pod).hard]
        return bool(masks) and np.logical_or.reduce(masks)

    def hint_node_changed(self, pod: Pod, change: NodeChange) -> bool:
        hard = self.rules.of(pod).hard
        if change.old.taints != change.new.taints and any(s.constraint.node_taints_policy == "Honor" for s in hard):
            return True
        return not change.labels.isdisjoint([*(spread.key for spread in hard), *selecting_labels(pod.spec)])

    def _score_labelled(self, pod: Pod, soft: tuple[Spread, ...], among: tuple[Spread, ...], rows: Rows) -> Ints | int:
        cost = self._cost(pod, soft[0], among, rows)
        for spread in soft[1:]:
            cost += self._cost(pod, spread, among, rows)
        cost += 0.5
        lowest, highest = int(cost.item(cost.argmin())), int(cost.item(cost.argmax()))
        if highest == lowest:
            return MAX_SCORE
        points = cost.astype(np.int64)
        if highest >= len(rows):
            return MAX_SCORE * (highest + lowest - points) // highest
        # With fewer costs than nodes, dividing once for each cost is quicker.
        return (MAX_SCORE * (highest + lowest - np.arange(highest + 1)) // highest).take(points, mode="clip")

    def _cost(self, pod: Pod, spread: Spread, among: tuple[Spread, ...], rows: Rows) -> Floats:
        nodes, pods, slack = self.state.nodes, self._pods(spread), spread.constraint.max_skew - 1
        unlabelled = self._lacking((spread.key,))
        if spread.key == HOSTNAME:
            cost: Floats = at(pods.array(nodes.size), rows).astype(np.float64)
            cost *= math.log(len(rows) + 2)
            cost += slack
            return cost if unlabelled is None else cost * ~unlabelled[rows]
        column = nodes.label(spread.key)
        codes = at(column.codes, rows)
        domain_count = _count_distinct(codes, most=len(column.grouping.used) + (unlabelled is not None))
        if (blank := column.code_of("")) and blank in codes and 0 in codes:
            domain_count -= 1
        cost = pods.sums(self._counted(pod, spread, among)) * math.log(domain_count + 2) + slack
        cost[0] = 0
        return cost.take(codes, mode="clip")

    def _pods(self, spread: Spread) -> Tally:
        if spread.selector == EVERYTHING:  # kube-scheduler counts no pod for an empty selector
            return Tally()
        return self.state.index(PodCounts).tally(spread.query)

    def _counted(self, pod: Pod, spread: Spread, among: tuple[Spread, ...]) -> Grouping:
        constraint = spread.constraint
        selection = selection_of(pod.spec) if constraint.node_affinity_policy == "Honor" else None
        tolerations = pod.spec.tolerations if constraint.node_taints_policy == "Honor" else None
        return self._groupings(_Scope(spread.key, tuple([each.key for each in among]), selection, tolerations))

    def _find_grouping(self, scope: _Scope) -> Grouping:
        column = self.state.nodes.label(scope.key)
        codes = column.codes.copy()
        if blank := column.code_of(""):  # kube-scheduler makes one domain of a blank label and a missing one
            codes[codes == 0] = blank
        for left_out in (
            ~self.state.nodes.present,
            self._lacking(scope.needed_keys),
            None if scope.selection is None else self._node_rules.failing(scope.selection),
            None if scope.tolerations is None else self._node_rules.untolerated(scope.tolerations),
        ):
            if left_out is not None:
                codes[left_out] = 0
        return Grouping(codes, len(column.values))

    def _find_lacking(self, keys: tuple[str, ...]) -> Mask | None:
        """The nodes without one of these labels; None if every node has them all."""
        nodes = self.state.nodes
        mask = np.zeros(nodes.size, bool)
        for key in keys:
            mask |= nodes.label(key).codes == 0
        return mask if (mask & nodes.present).any() else None


def _count_distinct(codes: Rows, most: int) -> int:
    """A few nodes from across the cluster usually show every zone."""
    if most < _SAMPLE and len(set(codes[:: len(codes) // _SAMPLE | 1].tolist())) == most:
        return most
    return int(np.count_nonzero(np.bincount(codes)))
