"""Whether kube-scheduler would choose a good node by itself, or under taints, and what would help if not."""

from collections.abc import Callable

import numpy as np

from trimtab.config.settings import Settings
from trimtab.objects.owner import Owner
from trimtab.objects.pod import Pod
from trimtab.placement.framework.runtime import Framework
from trimtab.rebalance.guards.autoscalers import is_karpenters
from trimtab.rebalance.landing.independence import CLEAR_LEAD, is_small
from trimtab.rebalance.landing.late_replacement import worst_case
from trimtab.rebalance.landing.steering import with_taint
from trimtab.rebalance.landing.window import NodeOrder, WindowModel, fewest_leaders, surely_good, window_size
from trimtab.rebalance.plan import Blocked, Cause, Landing
from trimtab.state.arrays import Ints, Mask, Rows, span_of


class Prediction:
    def __init__(
        self, framework: Framework, old: Pod, replacement: Pod, feasible: Mask, good: Mask, settings: Settings
    ) -> None:
        self._framework, self._state, self._pod = framework, framework.state, replacement
        self._old, self._feasible, self._good, self._settings = old, feasible, good, settings
        self._order = self._state.index(NodeOrder).rows
        self._window = window_size(self._state.nodes.count, framework.profile.percentage_of_nodes_to_score)
        self._views = self._scored()
        self.totals, self._models = self._views[0][1], self._models_of(self._views)

    def landing(self, why_bad: Callable[[int], str], *, may_taint: bool, stronger: str) -> Landing | Blocked:
        """`stronger` is a flag that would choose the node outright, if one would for this pod."""
        if not self._models:
            return Landing("predicted", confidence=1.0)
        worst = min(self._models, key=lambda each: each.confidence)
        confidence = worst.confidence
        if confidence >= self._settings.moves.min_confidence:
            return Landing("predicted", confidence=confidence)
        bad_node, objection = self._state.nodes.names[worst.best_bad_node], why_bad(worst.best_bad_node)
        risk = f"its scheduler could put it on {bad_node}, {objection} (confidence {confidence:.2f})"
        if may_taint:
            if isinstance(tainted := self._under_taints(), Landing):
                return tainted
            risk += f", and {tainted}"
        elif not stronger and isinstance(self._under_taints(), Landing):
            stronger = "--steer=taint"
        remedy = f"{stronger} or `trimtab run`" if stronger else "`trimtab run`"
        cause = Cause.STEERING_NOT_ENOUGH if may_taint else Cause.LANDING_NOT_SURE
        return Blocked(cause, f"{risk}; {remedy} would choose a good node", remedy)

    def spare(self, ignored: Mask) -> int:
        """See `Landing.spare`. The `ignored` nodes count neither for nor against it."""
        if Owner.of(self._pod).may_be_late or not is_small(self._state, self._pod, self._feasible):
            return 0
        views = ((feasible > ignored, totals) for feasible, totals in self._views)
        leaders = min(fewest_leaders(self._order, *view, self._good, self._window, CLEAR_LEAD) for view in views)
        return max(0, leaders - 1)

    def _under_taints(self) -> Landing | str:
        """The steered landing, or why there is none."""
        nodes, settings = self._state.nodes, self._settings.steering
        if len(rows := self._nodes_to_taint(1.0)) > settings.max_taints:
            rows = self._nodes_to_taint(self._settings.moves.min_confidence)
        if len(rows) > settings.max_taints:
            return f"steering it takes {len(rows)} taints (trimtab.steering.maxTaints is {settings.max_taints})"
        # Karpenter takes the taint as a hard one, and may buy nodes because of it.
        allowed = rows if settings.taint_karpenter_nodes else rows[~nodes.flag("karpenter", is_karpenters)[rows]]
        if landing := self._with_taints(allowed):
            return landing
        if len(allowed) < len(rows) and self._with_taints(rows):
            return "steering it takes taints on Karpenter's nodes (trimtab.steering.taintKarpenterNodes allows them)"
        return "taints would not change that enough"

    def _nodes_to_taint(self, confidence: float) -> Rows:
        return np.unique(np.concatenate([each.nodes_to_taint(confidence) for each in self._models]))

    def _with_taints(self, rows: Rows) -> Landing | None:
        nodes = self._state.nodes
        with self._state.trial():
            for row in rows.tolist():
                self._state.put(with_taint(nodes[row]))
            confidence = min((each.confidence for each in self._models_of(self._scored())), default=1.0)
        if confidence < self._settings.moves.min_confidence:
            return None
        return Landing("steered", confidence=confidence, taints=tuple(nodes.names[row] for row in rows))

    def _scored(self) -> list[tuple[Mask, Ints]]:
        """The feasible nodes and their totals, in each view of the cluster that kube-scheduler may have."""
        feasible, totals = self._feasible, self._totals(self._feasible)
        if Owner.of(self._pod).may_be_late:
            feasible, totals = worst_case(self._framework, self._pod, feasible, totals, self._good)
        views = [(feasible, totals)]
        if not Owner.of(self._pod).after_deletion:
            # Its queue can get the replacement before its cache learns that the old pod is terminating, and so has
            # left spread counts (kubernetes#88389). If it then finds no node, it tries again.
            with self._state.trial():
                self._state.put(self._old)
                if (feasible := self._framework.feasible(self._pod)).any():
                    views.append((feasible, self._totals(feasible)))
        return views

    def _models_of(self, views: list[tuple[Mask, Ints]]) -> list[WindowModel]:
        """None if it plainly picks a good node in every view."""
        if all(surely_good(self._order, *view, self._good, self._window) for view in views):
            return []
        return [WindowModel(self._order, *view, self._good, self._window) for view in views]

    def _totals(self, feasible: Mask) -> Ints:
        rows, totals = self._framework.rows_of(feasible), np.zeros(len(feasible), np.int64)
        totals[span_of(rows) or rows] = self._framework.totals(self._pod, rows)
        return totals
