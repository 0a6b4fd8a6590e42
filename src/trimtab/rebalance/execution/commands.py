"""What the executor asks of a driver, and what a driver tells it."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import Enum, StrEnum
from typing import NamedTuple

from trimtab.objects.affinity import Taint
from trimtab.objects.meta import KubeObject
from trimtab.objects.pod import Pod
from trimtab.objects.workloads import ReplicaSet
from trimtab.rebalance.history import Move, MoveId, Phase
from trimtab.rebalance.landing.steering import STEERING_TAINT
from trimtab.rebalance.plan import Blocked, Eviction, EvictionPlan, Landing, MadeRoom


class Save(NamedTuple):
    """Store `Executor.record`, and `load` what was stored."""

    move: None = None


class Reserve(NamedTuple):
    """Keep room for the replacement in Trimtab's own state."""

    move: Move
    pod: Pod
    """With the size that its replacement will have."""
    landing: Landing


class Release(NamedTuple):
    move: Move


class KeepRoom(NamedTuple):
    """Hold it for its Pending pods, in Trimtab's own state."""

    room: MadeRoom


class FreeRoom(NamedTuple):
    room: MadeRoom


class Promise(NamedTuple):
    """Nominate the node on which room is being made for a Pending pod of another scheduler. No node takes it back."""

    move: MoveId | None
    pod: Pod
    node: str


class SetTaints(NamedTuple):
    """Put one of Trimtab's taints on these nodes, or take it off. It is done once the watch shows it."""

    move: MoveId | None
    nodes: tuple[str, ...]
    on: bool
    taint: Taint = STEERING_TAINT
    why: str = ""


class Evict(NamedTuple):
    """The pod must be terminating in the state before the next step. Answered by `Answer`."""

    move: MoveId
    eviction: Eviction


class Hold(NamedTuple):
    """Have the API server refuse any other node for pods of this name. It is done once that is proven."""

    move: MoveId
    namespace: str
    name: str
    generated: bool
    """Whether five random letters follow the name."""
    node: str
    until: float


class Unhold(NamedTuple):
    move: MoveId
    hold: Hold


class Nominate(NamedTuple):
    move: MoveId
    pod: Pod
    node: str


class CreateCopy(NamedTuple):
    """Make a gated pod from the ReplicaSet's template, nominated for the landing's node, that expires by itself."""

    move: MoveId
    copy: str
    """Its key."""
    eviction: Eviction
    replica_set: ReplicaSet
    maker: str
    until: float


class Ungate(NamedTuple):
    move: MoveId
    copy: Pod


class TryEviction(NamedTuple):
    """Ask the eviction API as a dry run, so that budgets and webhooks have their say."""

    move: MoveId
    pod: Pod


class Commit(NamedTuple):
    """Make the old pod the first to be deleted, and give the copy to the ReplicaSet."""

    move: MoveId
    eviction: Eviction
    copy: Pod
    replica_set: ReplicaSet


class EndSurge(NamedTuple):
    """Restore the old pod's deletion cost, and remove the timer, and the copy unless its ReplicaSet has or needs it."""

    move: MoveId | None
    copy: str
    pod: str
    """Either key may be empty."""


class Warn(NamedTuple):
    """Show on a workload why its surge was given up."""

    workload: KubeObject
    note: str


Call = Save | SetTaints | Hold | Unhold | Nominate | Promise | CreateCopy | Ungate | TryEviction | Commit | EndSurge
"""The commands that are answered by `Done`."""
Command = Call | Reserve | Release | KeepRoom | FreeRoom | Evict | Warn


class Done(NamedTuple):
    call: Call
    error: str = ""


class Outcome(Enum):
    EVICTED = "evicted"
    IN_BACKGROUND = "being evicted in the background"
    IN_DOUBT = "in doubt"
    """No reply came, so it may have been evicted."""
    REFUSED = "refused"
    """By a budget or a webhook, or the pod was gone."""
    FAILED = "failed"


class Answer(NamedTuple):
    move: MoveId
    outcome: Outcome
    message: str = ""


class PodChanged(NamedTuple):
    """As the server shows it, without what Trimtab assumes. A pod that has gone is given as terminating."""

    pod: Pod


@dataclass(frozen=True)
class Resync:
    """Look at every move again, and apply the time-outs."""


class Sweep(NamedTuple):
    """Between plans: remove from the cluster what a crash has left."""

    marked: Collection[str]
    """The keys of the pods that surges have marked."""
    nodes: Collection[str] | None = None
    """Only what the moves from these nodes have left, and no taints."""


class PlanGrew(NamedTuple):
    """The plan that is being carried out, with more moves after those that it had. It must free no node."""

    plan: EvictionPlan


class Stop(NamedTuple):
    """Skip the rest of the plan, and undo what was prepared."""

    why: Blocked


Event = Done | Answer | PodChanged | Resync | Sweep | PlanGrew | Stop


class LandingOutcome(StrEnum):
    """The values are in logs and metric labels."""

    KEPT = "kept"
    MISSED = "missed"
    UNCHECKED = "unchecked"


class Transition(NamedTuple):
    before: Phase
    move: Move
    blocked: Blocked | None = None
    """Why a move of this process's plan was skipped, or its surge has failed."""

    @property
    def landing(self) -> LandingOutcome | None:
        """None unless this transition ends the wait for a binding."""
        if self.before not in (Phase.EVICTED, Phase.SURGING) or self.move.phase is Phase.SKIPPED:
            return None
        if self.move.missed:
            return LandingOutcome.MISSED
        if self.move.certainty == "unchecked":
            return LandingOutcome.UNCHECKED
        return LandingOutcome.KEPT if self.move.landed_on else None


class Step(NamedTuple):
    commands: list[Command]
    """To be begun in this order."""
    transitions: list[Transition]
    wake_at: float
    """When to step again if nothing happens first."""
