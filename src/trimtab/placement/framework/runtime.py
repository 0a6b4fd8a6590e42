"""One profile's plugins, run over all nodes."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import compress
from typing import Any
from zlib import crc32

import numpy as np

from trimtab.config.plugin_sets import LOAD_AWARE_WEIGHT
from trimtab.config.scheduler import Profile
from trimtab.objects.limits import excess_of
from trimtab.objects.pod import Pod
from trimtab.objects.requests import Requests
from trimtab.objects.usage import Metric
from trimtab.placement.devices.extended import ExtendedResources
from trimtab.placement.framework.diagnosis import Diagnosis
from trimtab.placement.framework.dispatch import Dispatch, StaticResult, overriding
from trimtab.placement.framework.registry import plugin_named
from trimtab.placement.framework.resource_scores import ResourceScores, is_resource_scorer
from trimtab.placement.plugin import Claim, Objection, Plugin
from trimtab.placement.plugins.dynamic_resources import DynamicResources
from trimtab.placement.plugins.gang_reservation import GangReservation
from trimtab.placement.plugins.load_aware import LoadAware, LoadTarget
from trimtab.placement.plugins.node_resources_fit import NodeResourcesFit
from trimtab.state.arrays import Ints, Mask, Rows, at
from trimtab.state.cluster import ClusterState
from trimtab.state.disposal import take_apart


class Framework:
    def __init__(
        self, state: ClusterState, profile: Profile, load_targets: Mapping[Metric, LoadTarget] | None = None
    ) -> None:
        """`load_targets`, which may be filled later, turn LoadAware on unless the profile has metrics of its own."""
        self.state, self.profile = state, profile
        weights = dict(profile.scores)
        if LoadAware.name in weights and (own := profile.args[LoadAware.name].targets()):
            load_targets = {metric: LoadTarget(percent) for metric, percent in own.items()}
        if load_targets is not None:
            weights.setdefault(LoadAware.name, LOAD_AWARE_WEIGHT)
        args: dict[str, Any] = {**profile.args, LoadAware.name: {} if load_targets is None else load_targets}
        self.plugins = {name: plugin_named(name)(state, args.get(name)) for name in (*profile.filters, *weights)}
        self.filters = filters = [self.plugins[name] for name in profile.filters]
        self._fit = next((plugin for plugin in filters if type(plugin) is NodeResourcesFit), None)
        self.devices = next((plugin for plugin in filters if isinstance(plugin, DynamicResources)), None)
        for plugin in filters:
            if self.devices and isinstance(plugin, NodeResourcesFit):
                plugin.own_part = state.index(ExtendedResources).rest
        self._scorers = [(p, weights[p.name]) for p in overriding((self.plugins[name] for name in weights), "score")]
        by_resources = [(plugin, weight) for plugin, weight in self._scorers if is_resource_scorer(plugin)]
        self._resource_scores = ResourceScores(state.resources, self._fit, by_resources)
        others = [each for each in self._scorers if each not in by_resources]
        self._dispatch = Dispatch(state, [*filters, GangReservation(state, None)], others, apart=self._fit)
        self._filter_set = self._dispatch.of
        self._last_rows: tuple[bytes, Rows] = (b"", np.zeros(0, np.intp))

    def close(self) -> None:
        take_apart([*self.plugins.values(), self._dispatch, self._resource_scores])

    def blind_spot(self, pod: Pod) -> str | None:
        """Why the pod can't be evaluated. No node is feasible for such a pod."""
        for plugin in self._filter_set(pod).with_blind_spots:
            if reason := plugin.blind_spot(pod):
                return reason
        return None

    def choose(self, pod: Pod, among: Mask | None = None, bonus: Ints | None = None) -> int | None:
        """The best node's row, with `bonus` added to the scores. A feasible nominated node is taken unscored."""
        static = self._dispatch.static(pod)
        if static.filters is self._dispatch.too_large:
            return None
        combined = self._resource_scores.combined(pod.requests)
        feasible = static.filters.passing(pod, static.admitted) & combined.astype(bool)
        if among is not None:
            feasible &= among
        nominated = self.state.nodes.row_of.get(pod.nominated_node_name)
        if nominated is not None and feasible[nominated] and self.respects_promises(pod, nominated):
            return nominated
        with_room: Mask | None = None
        while len(rows := self.rows_of(feasible)):
            row = rows.item(0) if len(rows) == 1 else self._best(pod, static, rows, combined, bonus)
            if not self.state.promised or self.respects_promises(pod, row):  # costly, so checked for winners alone
                return row
            feasible[row] = False
            if with_room is None:
                with_room = self._with_room_beside_promises(pod)
            if not (feasible & with_room).any():
                break
        return None

    def rows_of(self, mask: Mask) -> Rows:
        """Replicas mostly find the same nodes feasible, and comparing masks takes a tenth as long as listing one."""
        if (key := mask.tobytes()) != self._last_rows[0]:
            self._last_rows = key, mask.nonzero()[0]
        return self._last_rows[1]

    def _best(self, pod: Pod, static: StaticResult, rows: Rows, combined: Ints, bonus: Ints | None) -> int:
        totals, others = at(combined, rows), static.varying_scores(pod, rows)[1]
        if others is not None:
            totals = others + totals
        return best_of(pod, rows, totals if bonus is None else totals + bonus[rows])

    def needs(self, pod: Pod) -> list[tuple[str, int]]:
        """The amounts that a node must have free."""
        return self._fit.needs(pod.requests) if self._fit else []

    def has_room_somewhere(self, pod: Pod) -> bool:
        if excess_of(pod):
            return False
        return self._fit is None or bool((self.state.nodes.present & ~self._fit.rejected(pod)).any())

    def passing(self, pod: Pod, *, room: bool = True) -> Mask:
        """The nodes that pass every filter, not counting room that is promised to other pods.

        With `room` off, resources are not looked at.
        """
        static = self._dispatch.static(pod)
        passing = static.filters.passing(pod, static.admitted)
        if room and self._fit and static.filters is not self._dispatch.too_large:
            return passing & ~self._fit.rejected(pod)
        return passing.copy()

    def feasible(self, pod: Pod) -> Mask:
        """Room is read from the resource scores, which its callers go on to need."""
        static = self._dispatch.static(pod)
        if static.filters is self._dispatch.too_large:
            return np.zeros_like(static.admitted)
        has_room: Mask = self._resource_scores.briefly(pod.requests).astype(bool)
        mask = static.filters.passing(pod, static.admitted) & has_room
        if promised := self.promised_rows(mask):
            with_room = self._with_room_beside_promises(pod)
            filters = [plugin for plugin in static.filters.members if plugin.pod_events]
            for row in promised:
                only_room = all(self._only_takes_room(pod, other, filters) for other in self.waiting(pod, row))
                mask[row] = with_room[row] if only_room else self.respects_promises(pod, row)
        return mask

    def _with_room_beside_promises(self, pod: Pod) -> Mask:
        with_room = self.state.nodes.present.copy()
        for left in self.left_beside(pod).values():
            with_room &= left >= 0
        return with_room

    def _only_takes_room(self, pod: Pod, promised: Pod, filters: list[Plugin]) -> bool:
        """Whether a sum tells as much as a trial. A StatefulSet's hold also takes the place of the pod of its name."""
        namesake, arrived = self.state.pods.get(promised.key), promised.on(promised.nominated_node_name)
        return not (namesake and namesake.node_name) and not any(each.depends_on(pod, arrived) for each in filters)

    def fits(self, pod: Pod, row: int, *, room: bool = True) -> bool:
        """`feasible`, for one node."""
        return bool(self.passing(pod, room=room)[row]) and self.respects_promises(pod, row, room=room)

    def free(self, pod: Pod, resource: str) -> Ints:
        """What each node has left, less the room that is promised to pods that rank no lower."""
        return self._free(pod, [resource])[resource]

    def left_beside(self, pod: Pod) -> dict[str, Ints]:
        """Of each resource that the pod needs, what would be `free` once it is on each node."""
        needs = dict(self.needs(pod))
        return {resource: free - needs[resource] for resource, free in self._free(pod, needs).items()}

    def _free(self, pod: Pod, resources: Iterable[str]) -> dict[str, Ints]:
        table = self.state.resources
        free = {resource: table.allocatable[resource] - table.requested[resource] for resource in resources}
        rows_by_requests = defaultdict[Requests, list[int]](list)
        for row in self.promised_rows():
            by_key = {other.key: other for other in self.waiting(pod, row)}  # one that is held may be nominated too
            for other in by_key.values():
                rows_by_requests[other.requests].append(row)
        for requests, rows in rows_by_requests.items():
            for resource, amount in requests.amounts:
                if resource in free:
                    np.subtract.at(free[resource], rows, amount)
        return free

    def respects_promises(self, pod: Pod, row: int, *, room: bool = True) -> bool:
        """Whether the pod still fits once the pods that wait for this node, and rank no lower, have arrived."""
        if not (waiting := self.waiting(pod, row)):
            return True
        with self._arrived(waiting):
            return bool(self.passing(pod, room=room)[row])

    def scores(self, pod: Pod, rows: Rows) -> dict[str, Ints | int]:
        """Each plugin's weighted score for the feasible `rows`, of which there must be some."""
        scores = ((plugin.name, plugin.score(pod, rows), weight) for plugin, weight in self._scorers)
        return {name: score if weight == 1 else score * weight for name, score, weight in scores if score is not None}

    def totals(self, pod: Pod, rows: Rows) -> Ints:
        """The sum of `scores`, for rows that have room."""
        combined = at(self._resource_scores.briefly(pod.requests), rows).astype(np.int64)
        constant, totals = self._dispatch.static(pod).varying_scores(pod, rows)
        combined += constant - 1
        return combined if totals is None else combined + totals

    def claims(self, pod: Pod, row: int) -> list[Claim]:
        claims: list[Claim] = []
        for plugin in self._dispatch.static(pod).filters.with_claims:
            claims += plugin.claims(pod, row)
        return claims

    def diagnose(
        self, pod: Pod, among: Mask | None = None, *, room: Sequence[Objection] | None = None, brief: bool = False
    ) -> Diagnosis:
        """Agrees with `feasible`, and gives the reasons. `room` takes the place of the objections over resources.

        If `brief`, a node's `reasons` may lack those that it is not counted under, which saves most trials.
        """
        present = self.state.nodes.present if among is None else among
        diagnosis = Diagnosis(present)
        if refused := self._refusal(pod):
            name, diagnosis.overall, curable = refused
            diagnosis.add(name, [Objection(diagnosis.overall, present, curable)])
            return diagnosis
        narrowed = {
            p.name: mask for p in self._filter_set(pod).with_candidates if (mask := p.candidates(pod)) is not None
        }
        if narrowed:
            outside = ~np.logical_and.reduce(list(narrowed.values()))
            reason = f"node(s) didn't satisfy plugin(s) [{' '.join(sorted(narrowed))}]"
            diagnosis.add(min(narrowed), [Objection(reason, outside)])
            diagnosis.plugins.update(narrowed)
        to_try = present
        if brief and room is None and self.state.promised and (short := self._short_of_promised_room(pod)):
            room, to_try = short, present & ~np.logical_or.reduce([each.nodes for each in short])
        for row in self.promised_rows(to_try):
            if waiting := self.waiting(pod, row):
                with self._arrived(waiting):
                    self._add_objections(pod, diagnosis, np.arange(len(present)) == row, room)
        self._add_objections(pod, diagnosis, present, room)
        return diagnosis

    def _short_of_promised_room(self, pod: Pod) -> list[Objection]:
        """The objections over resources once the waiting pods have arrived; none if an earlier filter sees them too."""
        filters = self._filter_set(pod).with_objections
        if not self._fit or self._fit not in filters or any(p.pod_events for p in filters[: filters.index(self._fit)]):
            return []
        pairs = zip(self._fit.objections(pod), self.left_beside(pod).values(), strict=True)
        return [objection._replace(nodes=left < 0) for objection, left in pairs]

    def _refusal(self, pod: Pod) -> tuple[str, str, bool] | None:
        filters = self._filter_set(pod)
        for plugin in filters.with_blind_spots:
            if reason := plugin.blind_spot(pod):
                return plugin.name, reason, False
        refusals = [(plugin.name, *refusal) for plugin in filters.with_refusals if (refusal := plugin.refusal(pod))]
        return min(refusals, key=lambda refusal: refusal[2], default=None)

    def _add_objections(self, pod: Pod, diagnosis: Diagnosis, nodes: Mask, room: Sequence[Objection] | None) -> None:
        for plugin in self._filter_set(pod).with_objections:
            found = room if room is not None and plugin is self._fit else plugin.objections(pod)
            objections = (each._replace(nodes=each.nodes & nodes) for each in found)
            diagnosis.add(plugin.name, objections, every_reason=plugin.gives_every_reason)

    def promised_rows(self, among: Mask | None = None) -> list[int]:
        row_of = self.state.nodes.row_of
        rows = [row_of[name] for name in self.state.promised if name in row_of]
        return rows if among is None or not rows else list(compress(rows, among[rows].tolist()))

    def waiting(self, pod: Pod, row: int) -> list[Pod]:
        """The holds and nominated pods whose room on this node the pod must respect."""
        promised = self.state.promised.get(self.state.nodes.names[row])
        if not promised:
            return []
        return [other for other in promised.values() if _goes_before(other, pod.priority, pod.key)]

    @contextmanager
    def _arrived(self, waiting: list[Pod]) -> Iterator[None]:
        with self.state.trial():
            for other in waiting:
                if self.devices:
                    self.devices.set_aside(other)
                self.state.put(other.on(other.nominated_node_name))
            yield


def _goes_before(promised: Pod, priority: int, key: str) -> bool:
    """A finalizer may keep a deleted pod, which will never arrive."""
    return promised.priority >= priority and promised.key != key and not promised.terminating


def best_of(pod: Pod, rows: Rows, totals: Ints) -> int:
    """Ties are broken by the pod's name: as even as chance, and the same in a dry run."""
    ties = (totals == totals[totals.argmax()]).nonzero()[0]
    return rows.item(ties.item(crc32(pod.key.encode()) % len(ties)))
