"""The contract between the engine and a plugin."""

from collections.abc import Iterable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from trimtab.objects.meta import KubeObject
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState

MAX_SCORE = 100


class Objection(NamedTuple):
    """One reason against some nodes."""

    reason: str
    nodes: Mask
    curable: Mask | bool = False
    """Whether removing pods from a node could lift it."""
    undecided: bool = False
    """The plugin ran out of time, so the pod is tried again and not called unschedulable."""


class Refusal(NamedTuple):
    """A reason against every node, found from the pod alone."""

    reason: str
    curable: bool = False


class Claim(NamedTuple):
    """A change to another object that must be written before the pod is bound."""

    before: KubeObject
    after: KubeObject
    """Stands in the state from the moment that the pod is placed."""
    patch: dict[str, Any]
    """A JSON merge patch that turns `before` into `after`."""
    subresource: str = ""


class NodeChange(NamedTuple):
    old: Node
    new: Node
    row: int
    labels: set[str]
    """The keys of those that changed."""


class Plugin:
    """Evaluates all nodes at once. Override the methods that apply.

    No method changes the state, and callers never write to an array that a method returns, so it may come from a
    cache. Masks have `state.nodes.size` entries; those of rows that hold no node are ignored.
    """

    name: ClassVar[str]
    reads: ClassVar[tuple[type, ...]] = ()
    """The kinds that it reads besides Pod and Node."""
    gives_every_reason: ClassVar[bool] = False
    """Whether a node's reasons are all the objections to it, and not just the first."""
    is_static: ClassVar[bool] = False
    """Whether its answers follow from the pod's spec and the Node objects alone. They are then remembered, but for
    a score that is an array: one number, or None, must hold for any rows."""
    pod_events: ClassVar[tuple[str, ...]] = ("added", "removed")
    """What must happen to another pod before it could lift an objection. Empty if it never looks at other pods."""

    def __init__(self, state: ClusterState, args: Any) -> None:
        self.state = state

    def filters(self, spec: PodSpec) -> bool:
        """False if, whatever the state, it has no blind spot, objection or claim for pods of this spec.

        It only saves time: the answer is remembered, and the plugin may be asked about such a pod all the same.
        """
        return True

    def blind_spot(self, pod: Pod) -> str | None:
        """Why this plugin can't evaluate the pod. Such a pod is neither placed nor moved."""
        return None

    def refusal(self, pod: Pod) -> Refusal | None:
        return None

    def candidates(self, pod: Pod) -> Mask | None:
        """The only nodes worth trying, when the pod names them. Preemption looks at no others."""
        return None

    def objections(self, pod: Pod) -> Iterable[Objection]:
        return ()

    def rejected(self, pod: Pod) -> Mask | None:
        """The nodes of all objections together. Override it only where that can be had faster."""
        return nodes_of(self.objections(pod))

    def may_score(self, spec: PodSpec) -> bool:
        """False if it has no opinion on any pod of this spec. Like `filters`, it only saves time."""
        return True

    def score(self, pod: Pod, rows: Rows) -> Ints | int | None:
        """0 to 100 for each of the feasible `rows`, one number for them all, or None for no opinion."""
        return None

    def claims(self, pod: Pod, row: int) -> Sequence[Claim]:
        """What else the pod takes when it is placed on this node."""
        return ()

    def depends_on(self, pod: Pod, other: Pod) -> bool:
        """Whether the other pod can change its objections. Preemption, retries and promises skip all others."""
        return True

    def depends_on_nodes(self, pod: Pod) -> Mask | bool:
        """The only nodes whose pods can change its objections; True for any node, False for none. It saves time."""
        return True

    # Queueing hints: whether a change that the state already shows could help a pod that this plugin rejected.

    def hint_pod_added(self, pod: Pod, added: Pod) -> bool:
        return self.depends_on(pod, added)

    def hint_pod_removed(self, pod: Pod, removed: Pod) -> bool:
        return self.depends_on(pod, removed)

    def hint_node_changed(self, pod: Pod, change: NodeChange) -> bool:
        return True

    def hint_object_changed(self, pod: Pod, obj: KubeObject) -> bool:
        return type(obj) in self.reads


def nodes_of(objections: Iterable[Objection]) -> Mask | None:
    mask = None
    for objection in objections:
        mask = objection.nodes if mask is None else mask | objection.nodes
    return mask


def share_of_best(points: Ints) -> Ints:
    """Scales points so that the highest is 100."""
    best = int(points.max())
    return MAX_SCORE * points // best if best else np.zeros_like(points)
