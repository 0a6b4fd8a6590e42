"""Conditions of the whole cluster under which evicting stops."""

from collections.abc import Hashable

import numpy as np

from trimtab.objects.groups import group_of
from trimtab.objects.meta import seconds
from trimtab.objects.node import Node
from trimtab.objects.owner import belongs_to_node
from trimtab.objects.pod import Pod
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.guards.autoscalers import is_being_deleted
from trimtab.rebalance.guards.context import GuardContext, MoveCandidate
from trimtab.rebalance.plan import Blocked, Cause
from trimtab.state.cluster import ClusterState
from trimtab.state.pod_counts import PodCounts
from trimtab.workloads.owners import top_owner

_MISSES_COUNT_FOR = 1800.0
_LEAST_MISSED_SHARE = 0.25
_BOOT_SECONDS = 120.0
_MOST_DIAGNOSES = 500
_STUCK_AFTER = 1800.0


def paused(context: GuardContext, _: MoveCandidate | None = None) -> Blocked | None:
    if reason := context.history.paused:
        return Blocked(Cause.PAUSED, f"evictions are paused ({reason}); `trimtab resume` lifts this")
    return None


def outside_windows(context: GuardContext, _: MoveCandidate | None = None) -> Blocked | None:
    windows = context.settings.brakes.windows
    if windows and not any(window.holds(context.now) for window in windows):
        return Blocked(Cause.TIME_WINDOW, "it is outside every window of trimtab.brakes.windows")
    return None


def on_balance(context: GuardContext, move: MoveCandidate) -> Blocked | None:
    """A move that is made for Pending pods is not stopped by there being many of them."""
    blocked = context.once(unsettled_nodes) or context.once(missed_landings)
    return blocked or (None if move.for_pending else context.once(pending_pods))


def node_may_return(context: GuardContext, move: MoveCandidate) -> Blocked | None:
    """The pods of a silent node are marked as not Ready, which lifts their pacing, though they may still serve."""
    node = context.state.nodes.get(move.pod.node_name)
    if node is None or node.ready or move.pod.finished or move.pod.phase == "Pending":
        return None
    if node.ready_changed_at > context.now - context.settings.brakes.settle:
        return Blocked(Cause.NODE_IN_FLUX, "its node has only just become NotReady (trimtab.brakes.settle)")
    return context.once(unsettled_nodes)


def unsettled_nodes(context: GuardContext) -> Blocked | None:
    settings, nodes = context.settings.brakes, context.state.nodes
    count, most = _count_unsettled(context.state, context.now - settings.settle), settings.unsettled_nodes_percent
    if count > 1 and 100 * count > most * nodes.count:
        reason = f"{count} of {nodes.count} nodes are NotReady, draining or only just back, which is over {most:g}%"
        return Blocked(Cause.BRAKE_NODES, f"{reason} (trimtab.brakes.unsettledNodesPercent)")
    return None


def missed_landings(context: GuardContext) -> Blocked | None:
    since, least = context.now - _MISSES_COUNT_FOR, context.settings.brakes.missed_landings
    recent = [m for m in context.history.moves if m.at > since and not m.awaits_binding and m.certainty != "unchecked"]
    count = sum(move.missed or move.undone for move in recent)
    if least and count >= least and count >= _LEAST_MISSED_SHARE * len(recent):
        reason = f"{count} of the {len(recent)} moves of the last 30m missed their landing or were undone"
        return Blocked(Cause.BRAKE_LANDINGS, f"{reason} (trimtab.brakes.missedLandings)")
    return None


def pending_pods(context: GuardContext) -> Blocked | None:
    """In mid-plan, a pod that has a node is not Pending: the plan's own replacements take time to start."""
    state, settings, starting_too = context.state, context.settings.brakes, not context.mid_plan
    if context.mid_plan and len(state.pods) - sum(map(len, state.occupants.values())) <= settings.pending_pods:
        return None  # which spares a look at every pod
    pending = [pod for pod in state.pods.values() if not pod.node_name or (starting_too and pod.phase == "Pending")]
    pending = [p for p in pending if not (p.finished or p.terminating or p.spec.scheduling_gates or p.synthetic)]
    if len(pending) <= settings.pending_pods:
        return None
    most = max(settings.pending_pods, int(context.once(active_pods) * settings.pending_pods_percent / 100))
    if len(pending) > most and (count := _count_waiting(context.scheduler, pending, context.now)) > most:
        return Blocked(Cause.BRAKE_PENDING, f"{count} pods are Pending, which is over {most} (trimtab.brakes)")
    return None


def _count_waiting(scheduler: Scheduler, pending: list[Pod], now: float) -> int:
    """A gang waits as one. A pod that no node would take, however empty, says nothing of how the cluster is doing.

    A workload's pods that have long failed to start count as one, and not as none: many such point to a registry.
    """
    hopeless: dict[Hashable, bool] = {}
    waiting: set[Hashable] = set()
    for pod in pending:
        like = (pod.namespace, pod.owners, pod.spec)
        if pod.node_name:
            waiting.add(top_owner(scheduler.state, pod) if _is_stuck(pod, now) else pod.key)
            continue
        if like not in hopeless and len(hopeless) < _MOST_DIAGNOSES:
            hopeless[like] = _could_never_fit(scheduler, pod)
        if not hopeless.get(like):
            waiting.add(group_of(pod) or pod.key)
    return len(waiting)


def _is_stuck(pod: Pod, now: float) -> bool:
    return 0 < seconds(pod.status.start_time) < now - _STUCK_AFTER


def _could_never_fit(scheduler: Scheduler, pod: Pod) -> bool:
    framework = scheduler.framework_for(pod)
    if framework is None or framework.blind_spot(pod):
        return False
    # With no objection over room, which comes early, a full node still shows what else is wrong with it.
    diagnosis = framework.diagnose(pod, room=())
    possible = diagnosis.feasible | diagnosis.curable
    for resource, amount in framework.needs(pod):
        possible &= scheduler.state.resources.allocatable[resource] >= amount
    return not (possible.any() or diagnosis.undecided)


def active_pods(context: GuardContext) -> int:
    state = context.state
    placed = sum(sum(each.rows.values()) for each in state.index(PodCounts).classes if not each.terminating)
    if len(state.pods) == sum(map(len, state.occupants.values())):
        return placed
    return placed + sum(not (pod.finished or pod.terminating) for pod in state.pods.values() if not pod.node_name)


def _count_unsettled(state: ClusterState, recently: float) -> int:
    """By columns, since it is asked again before each eviction."""
    nodes = state.nodes
    unsettled, came_back = nodes.present > nodes.ready, nodes.column("came back", _came_back_at)
    if len(came_back.values) > 1:
        unsettled |= came_back.where(lambda at: at is not None and at > recently)
    closed = nodes.flag("closed", lambda node: node.unschedulable or is_being_deleted(node))
    draining = (not all(map(belongs_to_node, state.pods_on(row))) for row in (closed > unsettled).nonzero()[0].tolist())
    return int(np.count_nonzero(unsettled)) + sum(draining)


def _came_back_at(node: Node) -> float | None:
    return node.ready_changed_at if node.ready_changed_at > node.created_at + _BOOT_SECONDS else None
