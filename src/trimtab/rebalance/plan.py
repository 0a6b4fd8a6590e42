"""What a descheduling cycle decides."""

from collections.abc import Set
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Literal, NamedTuple

from trimtab.errors import InputError
from trimtab.objects.device_claims import ResourceClaim
from trimtab.objects.groups import GroupId
from trimtab.objects.pod import Pod
from trimtab.objects.selectors import EVERYTHING, Selector

Certainty = Literal["held", "nominated", "enforced", "steered", "predicted", "unchecked"]
EXACT = ("held", "nominated", "enforced")
"""The landings in which Trimtab names the very node."""
Method = Literal["evict", "surge"]
Steer = Literal["", "taint", "binding"]


@dataclass(frozen=True, kw_only=True)
class DrainOptions:
    """Each field is the flag of that name."""

    pod_selector: Selector = EVERYTHING
    ignore_daemonsets: bool = False
    delete_emptydir_data: bool = False
    force: bool = False
    disable_eviction: bool = False
    allow_downtime: bool = False
    ignore_do_not_disrupt: bool = False
    allow_pending: bool = False
    expect_autoscaler: bool = False
    max_surges: int = 25

    def overrides(self, cause: "Cause") -> bool:
        return cause in OVERRIDES and getattr(self, OVERRIDES[cause])


@dataclass(frozen=True)
class Mode:
    classic: bool = False
    """Decide as the upstream descheduler does."""
    steer: Steer = ""
    surge: bool = False
    surge_namespaces: frozenset[str] | None = None
    """None for all."""
    own_schedulers: frozenset[str] = frozenset()
    """The scheduler names that this process serves, and so can hold room for."""
    drain: DrainOptions | None = None

    def __post_init__(self) -> None:
        if self.classic and (self.steer or self.surge):
            flag = f"--steer={self.steer}" if self.steer else "--surge"
            raise InputError(f"{flag} can't be combined with --classic, which does not choose landings")

    def surges_in(self, namespace: str) -> bool:
        return self.surge and (self.surge_namespaces is None or namespace in self.surge_namespaces)


class Purpose(StrEnum):
    CLEAN_UP = "clean-up"
    """The pod itself is the fault, so it needs no better node."""
    REPAIR = "repair"
    """The pod breaks a hard rule where it is."""
    BALANCE = "balance"
    """The pod may stay where it is, but the cluster would be better if it didn't."""
    DRAIN = "drain"
    """An operator has asked for its node to be emptied."""


class Cause(StrEnum):
    """Skips are totalled by these. The values are in JSON and in metric labels, so they never change."""

    TERMINATING = "terminating"
    PROTECTED = "protected"
    ALREADY_MOVED = "already moved"
    PAUSED = "paused"
    TIME_WINDOW = "time window"
    MARKED = "marked"
    RUNNING_JOB = "running Job"
    HOLDS_DEVICE = "holds a device"
    NODE_IN_FLUX = "node in flux"
    BRAKE_NODES = "brake: nodes"
    BRAKE_LANDINGS = "brake: landings"
    BRAKE_PENDING = "brake: Pending pods"
    MISSED_LANDING = "missed landing"
    ONLY_REPLICA = "only replica"
    ONE_AT_A_TIME = "one replica at a time"
    COOLDOWN = "cool-down"
    WORKLOAD_NOT_STEADY = "workload not steady"
    EVICTION_LIMIT = "eviction limit"
    DISRUPTION_BUDGET = "disruption budget"
    GANG_MINIMUM = "gang minimum"
    HOURLY_CAP = "hourly cap"
    NO_LOAD_DATA = "no load data"
    QUOTA = "quota"
    WOULD_NOT_START = "would not start"
    NO_LANDING = "no landing"
    LANDING_UNKNOWN = "landing unknown"
    LANDING_NOT_SURE = "landing not sure"
    STEERING_NOT_ENOUGH = "steering not enough"
    CLUSTER_CHANGED = "cluster changed"
    STEERING = "steering"
    CANNOT_SURGE = "cannot surge"
    STOPPED = "stopped"
    SURGE_FAILED = "surge failed"
    EVICTION_REFUSED = "eviction refused"
    DAEMON_SET = "DaemonSet"
    LOCAL_DATA = "emptyDir data"
    NO_CONTROLLER = "no controller"


OVERRIDES = {
    Cause.DAEMON_SET: "ignore_daemonsets",
    Cause.LOCAL_DATA: "delete_emptydir_data",
    Cause.NO_CONTROLLER: "force",
    Cause.MARKED: "ignore_do_not_disrupt",
    Cause.DISRUPTION_BUDGET: "disable_eviction",
    Cause.NO_LANDING: "allow_pending",
    Cause.ONE_AT_A_TIME: "allow_pending",
    Cause.ONLY_REPLICA: "allow_downtime",
    Cause.GANG_MINIMUM: "allow_downtime",
    Cause.WOULD_NOT_START: "allow_downtime",
    Cause.QUOTA: "allow_downtime",
}
"""The field of `DrainOptions` with which a drain goes ahead despite each cause."""


class Blocked(NamedTuple):
    """Why a pod stays."""

    cause: Cause
    reason: str
    remedy: str = ""
    """A mode in which the pod would move, if that is known."""


class Landing(NamedTuple):
    certainty: Certainty
    node: str = ""
    """The likeliest node; empty if there is no replacement, or it would stay Pending, or nobody can tell."""
    confidence: float = 0.0
    """The chance of a node in `good`."""
    good: Set[str] = frozenset()
    """Every node on which the move has done its job; empty if any will do."""
    taints: tuple[str, ...] = ()
    """The nodes to steer away from."""
    devices: tuple[ResourceClaim, ...] = ()
    """The new claims that the replacement would have, allocated on `node`."""
    spare: int | None = None
    """How many of its best nodes other pods could take with a `predicted` landing still as sure. Only the check just
    before the move counts them."""


class LoadEffect(NamedTuple):
    """The shares of a metric at which a move leaves its two nodes."""

    metric: str
    source: float
    destination: float
    amount: int


class Prerequisite(NamedTuple):
    """An earlier move of the same plan, and how far it must have come."""

    pod: str
    """The key of the pod that it moves."""
    until: Literal["evicted", "gone", "ready"] = "evicted"
    """Its pod is terminating, its pod has freed its room, or its replacement is Ready too."""


class MadeRoom(NamedTuple):
    """What some moves of a plan are made for."""

    holder: GroupId | str
    """A gang, or a single pod's key."""
    pods: tuple[Pod, ...]
    """Those that wait, each nominated for its node."""
    leaving: tuple[Pod, ...]
    held: bool
    """Whether this process is their scheduler."""

    @property
    def nodes(self) -> set[str]:
        return {pod.nominated_node_name for pod in self.pods}

    def __str__(self) -> str:
        return self.holder if isinstance(self.holder, str) else f"the gang {self.holder}"


class Eviction(NamedTuple):
    pod: Pod
    strategy: str
    profile: str
    purpose: Purpose
    why: str
    landing: Landing
    effects: tuple[LoadEffect, ...] = ()
    after: tuple[Prerequisite, ...] = ()
    """It waits for these, and is skipped if one of them is not made."""
    for_pending: bool = False
    """Whether it makes room for a Pending pod."""
    method: Method = "evict"
    downtime: bool = False
    """Whether its workload has no Ready pod until the replacement is."""
    room: MadeRoom | None = None


class Skip(NamedTuple):
    pod: Pod
    strategy: str
    cause: Cause
    reason: str
    remedy: str = ""


class FreedNode(NamedTuple):
    """A node that consolidation empties."""

    node: str
    later: tuple[str, ...] = ()
    """The keys of its pods that have a place to go, but wait for a later cycle. With none, this plan empties it."""


class KeptNode(NamedTuple):
    """A node in use that consolidation leaves so."""

    node: str
    reason: str
    pod: str = ""
    """The key of the pod that keeps it, if one does."""
    cause: Cause | None = None


class HotNode(NamedTuple):
    name: str
    stuck: str = ""
    """Why no pod leaves it in this cycle; empty if one does."""


@dataclass
class EvictionPlan:
    evictions: list[Eviction] = field(default_factory=list)
    """In order: each was checked with those before it applied."""
    skipped: list[Skip] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """What kept a strategy or a node out, and warnings."""
    hot_streaks: dict[str, int] = field(default_factory=dict)
    """For `History.hot_streaks`."""
    hot: list[HotNode] | None = None
    """Hottest first, once a running process has counted them. None where that can't be told."""
    freed: list[FreedNode] = field(default_factory=list)
    kept: list[KeptNode] = field(default_factory=list)
    is_whole: bool = True
    """If not, it has only the first evictions of a plan that is still being made."""
