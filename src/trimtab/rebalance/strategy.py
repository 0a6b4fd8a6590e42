"""The contract between the planner and a strategy."""

from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain
from typing import Any, ClassVar, NamedTuple

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.guards.autoscalers import steady_nodes
from trimtab.rebalance.guards.context import GuardContext
from trimtab.rebalance.guards.protections import Protections
from trimtab.rebalance.landing.check import LandingCheck
from trimtab.rebalance.plan import Cause, EvictionPlan, MadeRoom, Purpose, Skip
from trimtab.rebalance.utilization.requested import Accounting, SumLimit
from trimtab.state.arrays import Mask
from trimtab.state.cluster import ClusterState


class Proposal(NamedTuple):
    pod: Pod
    purpose: Purpose
    why: str
    """The fault, in a few words and figures."""
    destinations: Mask | None = None
    """The nodes on which the replacement cures or shrinks the fault; None for any. Not read under `--classic`."""
    needs: str = ""
    """What those nodes have, to finish the sentence "no node that fits it ...". """
    row: int | None = None
    """The one of them that a search has chosen. If need be, the move waits for the plan's earlier pods to leave it."""
    room: MadeRoom | None = None
    """The same for all of a batch, which is then made within one plan, and only if that room comes of it."""


Proposals = Generator[Proposal | list[Proposal], Skip | None, None]
"""Each `yield` gives back the refusal, or None if the proposal was taken. A list is taken whole or not at all.
What is taken may be carried out at once, so no trial must be open at a `yield`."""


@dataclass(frozen=True)
class StrategyContext:
    """What the strategies of one profile may look at."""

    scheduler: Scheduler
    nodes: Mask
    """The Ready nodes that the policy's nodeSelector admits."""
    protections: Protections
    guards: GuardContext
    """It also has the cycle's settings, history and time."""
    accounting: Accounting
    profile: str
    plan: EvictionPlan
    strategies: Sequence["Strategy"] = ()
    """Those of every profile."""

    @property
    def state(self) -> ClusterState:
        """With the plan so far applied: evicted pods are terminating or gone, and, except under `--classic`,
        their replacements are on their nodes."""
        return self.scheduler.state

    def pods(self) -> Iterator[Pod]:
        """The pods that hold room on `nodes`, node by node."""
        return chain.from_iterable(map(self.state.pods_on, np.flatnonzero(self.nodes).tolist()))

    @cached_property
    def landings(self) -> LandingCheck:
        return LandingCheck(self.scheduler, self.guards.mode, self.guards.settings, self.guards.now)

    @cached_property
    def open_nodes(self) -> Mask:
        """Those to which the profile may move pods."""
        nodes, evictor = self.state.nodes, self.protections.evictor
        allowed = nodes.ready & self.guards.once(steady_nodes)
        return allowed & nodes.labelled(evictor.node_selector) if evictor.node_fit else allowed


class Strategy:
    """Finds faults. It changes nothing: the planner checks each proposal and applies those that pass."""

    serves_pending: ClassVar[bool] = False
    """Whether its moves are made for Pending pods, and so go on when those surge."""

    def __init__(self, context: StrategyContext, args: Any) -> None:
        self.context, self.state, self.name, self._args = context, context.state, args.name, args

    def proposals(self) -> Proposals:
        yield from ()

    def violating_nodes(self, pod: Pod) -> Mask | None:
        """The nodes to which moving this running pod would make or worsen a fault that this strategy acts on,
        at either end. No balancing move goes to one, which is what makes repeated cycles settle."""
        return None

    def limits(self, mover: "Strategy") -> Sequence[SumLimit]:
        """The part of `violating_nodes` that a search can lift, by moving other pods off a node first."""
        return ()

    def objection(self, mover: "Strategy", pod: Pod) -> Mask | None:
        """The rest of `violating_nodes`, as far as it holds for that strategy's moves."""
        return self.violating_nodes(pod)

    def violations(self, pod: Pod, *, once_gone: bool = False) -> dict[str, Mask]:
        """For a move of its own: by strategy, the nodes on which the pod would give that one a new fault."""
        moved, violating = self.context.landings.replacer.resized(pod), dict[str, Mask]()
        for each in self.context.strategies:
            full = (limit.overfilled(moved, once_gone=once_gone) & self.context.nodes for limit in each.limits(self))
            for mask in (each.objection(self, moved), *full):
                if mask is not None:  # several profiles may run one strategy
                    violating[each.name] = mask | violating[each.name] if each.name in violating else mask
        return violating

    def conclude(self) -> None:
        """Called when its turn is over, which may be before it has proposed all that it would."""

    def movable(self, pod: Pod) -> bool:
        """Whether the profile's protections let a pod go. Ask only of pods that have a fault: a refusal is shown."""
        blocked = self.context.protections.against(pod)
        if blocked and not pod.terminating:
            self.skip(pod, *blocked)
        return blocked is None

    def skip(self, pod: Pod, cause: Cause, reason: str, remedy: str = "") -> Skip:
        self.context.plan.skipped.append(skip := Skip(pod, self.name, cause, reason, remedy))
        return skip

    def note(self, text: str) -> None:
        self.context.plan.notes.append(f"{self.name}: {text}")


def outside(nodes: Mask, violating: dict[str, Mask]) -> Mask:
    for mask in violating.values():
        nodes = nodes > mask  # `& ~mask` in one pass
    return nodes
