"""Which pods must leave one node so that a pod fits there."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np

from trimtab.objects.groups import group_of
from trimtab.objects.limits import rules_about_others
from trimtab.objects.pod import Pod
from trimtab.objects.workloads import PodDisruptionBudget
from trimtab.placement.decisions import NO_VICTIM, Candidate
from trimtab.placement.devices.allocator import Allocator
from trimtab.placement.devices.release import remove_pod
from trimtab.placement.framework.runtime import Framework
from trimtab.placement.plugin import Objection
from trimtab.placement.plugins.node_resources_fit import shortage_of
from trimtab.placement.preemption.device_victims import sparing_orders
from trimtab.placement.preemption.gang_costs import GangCosts
from trimtab.placement.preemption.ranks import Ranks, importance, is_leaving
from trimtab.state.budgets import Budgets

Order = Callable[[Pod], tuple[object, ...]]

_USUAL_RULES, _MOST_CHECKS = 16, 25_000
"""For a pod with more rules than usual, no further node is tried once they have been checked so often in all."""
_MOST_DEVICE_STEPS = 1_000_000
"""For all trials together, each of which searches for devices anew."""
_ONLY_WHOLE = "node(s) had pods whose gang can be preempted only whole, and has a member of no lower priority"
_NOT_TRIED = "node(s) were not tried, as the pod has too many rules to check"
_OUT_OF_STEPS = "node(s) were not tried, as the search for the pod's devices takes too long"


class VictimSearch:
    """For one pod. Once the state has changed, what it finds is only a guess.

    Resources are plain arithmetic. Only the pods that matter to another filter are really taken out of the state.
    """

    def __init__(self, framework: Framework, pod: Pod, *, strict: bool) -> None:
        self._framework, self._state, self._pod = framework, framework.state, pod
        self._ranks, self._budgets = self._state.index(Ranks), self._state.index(Budgets)
        self._covering: dict[object, list[PodDisruptionBudget]] = {}
        self._spent: dict[object, list[PodDisruptionBudget]] = {}
        self.gangs, self._has_groups = GangCosts(self._state, pod.priority), self._state.has_groups
        self._devices = framework.devices.needs(pod) if framework.devices else None
        self._allocator = self._state.index(Allocator) if self._devices else None
        self._steps_before = self._allocator.steps if self._allocator else 0
        self._best: Candidate | None = None
        others = (each for each in framework.filters if each.name != "NodeResourcesFit")
        self._filters = [each for each in others if each.pod_events and each.filters(pod.spec)]
        self._related: dict[object, bool] = {}
        self.may_be_related = np.zeros(self._state.nodes.size, bool)
        """No pod on any other node matters to a filter other than that on resources."""
        for plugin in self._filters:
            self.may_be_related |= plugin.depends_on_nodes(pod)
        self._rules, self._checks = rules_about_others(pod.spec), 0
        self.admitted = framework.passing(pod, room=False)
        """The nodes that, as they are, pass every filter but that on resources."""
        self.spare = {
            resource: left + self._ranks.held_below(pod.priority, resource)
            for resource, left in framework.left_beside(pod).items()
        }
        """What each node has left of each resource with the pod on it, and no pod of lower priority."""
        self.short = [Objection(shortage_of(resource), spare < 0) for resource, spare in self.spare.items()]
        self._uncounted = self._count_leaving() if strict else Counter()
        self.reasons: Counter[str] = Counter()
        """The reasons against the nodes on which `on` found no way."""
        self.plugins: set[str] = set()

    def on(self, row: int, order: Order = importance) -> Candidate | None:
        """Takes all pods of lower priority away, then spares those that fit: first those that budgets need."""
        if self._rules > _USUAL_RULES and self._checks > _MOST_CHECKS:
            self.reasons[_NOT_TRIED] += 1
            return None
        if self._gives_up():
            return None
        lower = sorted(self._lower(row), key=order)
        needed = self.gangs.needed(reversed(lower)) if self._has_groups else {}
        weights = {key: -stake.weight for key, stake in needed.items()}
        if (best := self._sparing(row, lower, weights)) is None:
            return None
        stakes = self.gangs.broken_by(best.victims) if self._has_groups and len(best.victims) > 1 else ()
        if broken := {each.gang.group for each in stakes}:
            # The other members of a gang that is lost anyway cost nothing more.
            weights |= {pod.key: 1 for pod in lower if group_of(pod) in broken}
            best = _cheaper(best, self._sparing(row, lower, weights))
        if self._devices and not self._devices.error and self._could_win(best):
            for ranks in sparing_orders(self._state, self._devices, row, lower):
                both = {key: (weights.get(key, 0), ranks[key]) for key in ranks}
                best = _cheaper(best, self._sparing(row, lower, both))
                if len(best.victims) < 2:
                    break
        self._best = _cheaper(best, self._best)
        return best

    def _could_win(self, candidate: Candidate) -> bool:
        """Whether it is worth looking for fewer victims on its node."""
        alone = candidate._replace(victims=candidate.victims[:1], violations=0, lost_with_them=0)
        return len(candidate.victims) > 1 and (self._best is None or alone.cost < self._best.cost)

    def _sparing(self, row: int, lower: list[Pod], ranks: Mapping[str, Any]) -> Candidate | None:
        """Of pods of one priority, those of the lowest rank are spared first. A pod without one has rank 0."""
        left = {resource: int(spare[row]) for resource, spare in self.spare.items()}
        if self._has_groups and not self._leaves_room_beside_gangs(row, left):
            return None
        related = {pod.key for pod in lower if self._is_related(pod)} if self.may_be_related[row] else ()
        protected = self._protected(lower)
        with self._state.trial():
            returns = {key: remove_pod(self._state, self._state.pods[key]) for key in related}
            admitted = self._admits(row) if related or self._framework.waiting(self._pod, row) else self.admitted[row]
            if self._gives_up():
                return None
            if not admitted or min(left.values(), default=0) < 0:
                self._note_reasons(row)
                return None
            in_turn = _in_turn(lower, protected, ranks)
            victims = [pod for pod in in_turn if not self._spares(pod, left, row, returns.get(pod.key))]
        # Once out of steps it spares no one, so these may be more victims than are needed.
        return None if self._gives_up() else self._candidate(row, victims, protected)

    def _out_of_steps(self) -> bool:
        return self._allocator is not None and self._allocator.steps - self._steps_before > _MOST_DEVICE_STEPS

    def _gives_up(self) -> bool:
        if out := self._out_of_steps():
            self.reasons[_OUT_OF_STEPS] += 1
        return out

    def _leaves_room_beside_gangs(self, row: int, left: dict[str, int]) -> bool:
        """Takes from `left` what is held by pods of lower priority that must stay all the same."""
        for pod in self._state.pods_on(row):
            if pod.priority < self._pod.priority and self.gangs.must_stay(pod):
                left.update({resource: amount - pod.requests.get(resource) for resource, amount in left.items()})
                if min(left.values(), default=0) < 0:
                    self.reasons[_ONLY_WHOLE] += 1
                    self.plugins.add("NodeResourcesFit")
                    return False
        return True

    def without(self, row: int, victims: Iterable[Pod]) -> Candidate | None:
        """For victims that someone else chose. None unless they rank lower and their going makes room."""
        lower = sorted(self._lower(row), key=importance)
        chosen = {victim.key for victim in victims}
        gone = [pod for pod in lower if pod.key in chosen or is_leaving(pod)]
        with self._state.trial():
            for pod in gone:
                remove_pod(self._state, pod)
            fits = self._framework.fits(self._pod, row)
        return self._candidate(row, gone, self._protected(gone)) if fits else None

    def fewest_violations(self, row: int) -> int:
        """At least so many of the node's victims would break a budget. It is far cheaper than `on`."""
        guarded = [pod.requests for pod in self._lower(row) if not pod.terminating and self._has_spent_budget(pod)]
        fewest = 0
        for resource, spare in self.spare.items():
            sizes = [each.get(resource) for each in guarded]
            if sizes and (short := sum(sizes) - max(int(spare[row]), 0)) > 0:
                fewest = max(fewest, -(-short // max(sizes)))
        return fewest

    def has_related_pod_on(self, row: int) -> bool:
        """Whether some pod of lower priority there matters to a filter other than that on resources."""
        return any(map(self._is_related, self._lower(row)))

    def _is_related(self, other: Pod) -> bool:
        kind = (other.namespace, other.labels, other.spec)
        if kind not in self._related:
            self._related[kind] = any(plugin.depends_on(self._pod, other) for plugin in self._filters)
        return self._related[kind]

    def _lower(self, row: int) -> list[Pod]:
        priority = self._pod.priority
        lower = [pod for pod in self._state.occupants.get(row, {}).values() if pod.priority < priority]
        return [pod for pod in lower if not self.gangs.must_stay(pod)] if self._has_groups else lower

    def _admits(self, row: int) -> bool:
        self._checks += self._rules
        return not self._out_of_steps() and self._framework.fits(self._pod, row, room=False)

    def _spares(self, pod: Pod, left: dict[str, int], row: int, bring_back: Callable[[], None] | None) -> bool:
        for resource, size in pod.requests.amounts:
            if size > left.get(resource, size):
                return False
        if bring_back:
            bring_back()
            if not self._admits(row):
                remove_pod(self._state, pod)
                return False
        for resource, size in pod.requests.amounts:
            if resource in left:
                left[resource] -= size
        return True

    def _note_reasons(self, row: int) -> None:
        diagnosis = self._framework.diagnose(self._pod, np.arange(self._state.nodes.size) == row, room=self.short)
        self.reasons += diagnosis.counts
        self.plugins |= diagnosis.plugins

    def _candidate(self, row: int, victims: list[Pod], protected: dict[str, list[str]]) -> Candidate:
        victims = sorted((victim for victim in victims if not is_leaving(victim)), key=importance)
        stakes = self.gangs.broken_by(victims) if self._has_groups else []
        if whole := [pod for each in stakes if each.gang.terms.disrupted_whole for pod in each.gang.placed]:
            victims = sorted({pod.key: pod for pod in (*victims, *whole)}.values(), key=importance)
            protected = protected | self._protected(victims)
        broken = [protected[victim.key] for victim in victims if victim.key in protected]
        budgets = tuple(sorted({key for keys in broken for key in keys}))
        groups = {each.gang.group for each in stakes}
        counted = sum(not pod.terminating and group_of(pod) in groups for pod in victims) if stakes else 0
        lost = sum(each.weight for each in stakes) - counted, max((s.priority for s in stakes), default=NO_VICTIM)
        return Candidate(self._state.nodes.names[row], tuple(victims), len(broken), budgets, *lost)

    def _protected(self, pods: list[Pod]) -> dict[str, list[str]]:
        """Were they all to go in this order, the pods that would overdraw a budget, each with the budgets."""
        protected: dict[str, list[str]] = {}
        if self._state.all(PodDisruptionBudget):
            drawn = self._uncounted.copy()
            for pod in pods:
                for budget in () if is_leaving(pod) else self._charged_for(pod):
                    drawn[budget.key] += 1
                    if drawn[budget.key] > budget.status.disruptions_allowed:
                        protected.setdefault(pod.key, []).append(budget.key)
        return protected

    def _has_spent_budget(self, pod: Pod) -> bool:
        kind = (pod.namespace, pod.labels)
        if (spent := self._spent.get(kind)) is None:
            covering = self._budgets.covering(pod)
            spent = [each for each in covering if each.status.disruptions_allowed <= self._uncounted[each.key]]
            self._spent[kind] = spent
        return any(not (counted := each.status.disrupted_pods) or pod.name not in counted for each in spent)

    def _charged_for(self, pod: Pod) -> list[PodDisruptionBudget]:
        kind = (pod.namespace, pod.labels)
        if kind not in self._covering:
            self._covering[kind] = self._budgets.covering(pod)
        return [budget for budget in self._covering[kind] if pod.name not in (budget.status.disrupted_pods or ())]

    def _count_leaving(self) -> Counter[str]:
        """A budget's status may not show earlier victims yet, so they count against it until they are gone."""
        leaving = filter(is_leaving, (self._state.pods[key] for key in self._ranks.terminating))
        return Counter(budget.key for pod in leaving for budget in self._charged_for(pod))


def _in_turn(lower: list[Pod], protected: Collection[str], ranks: Mapping[str, Any]) -> list[Pod]:
    if not protected and not ranks:  # every `Order` puts those that are leaving last, and goes by priority next
        return lower
    return sorted(
        lower, key=lambda pod: (pod.key not in protected, is_leaving(pod), -pod.priority, ranks.get(pod.key, 0))
    )


def _cheaper(first: Candidate, other: Candidate | None) -> Candidate:
    return other if other and other.cost < first.cost else first
