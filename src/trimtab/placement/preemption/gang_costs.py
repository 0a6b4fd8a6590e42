"""What gangs lose to a preemption. A gang that falls under its minimum is lost whole, whichever member goes."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np

from trimtab.objects.groups import GroupId, group_of, role_of
from trimtab.objects.pod import Pod
from trimtab.placement.devices.counts import devices_held
from trimtab.placement.pod_group import Gang, gang_of
from trimtab.placement.preemption.steps import Steps
from trimtab.state.arrays import Ints, Mask
from trimtab.state.cluster import ClusterState

_MOST_WEIGHT = 2**16
"""Of one member, since some extended resources count bytes."""


class Stake(NamedTuple):
    gang: Gang
    spare: int
    spare_of_role: Mapping[str, int]
    weight: int
    """How many victims it counts as: one for each device, and for each member that has none."""
    priority: int
    """The highest among its members."""


class GangCosts:
    """For a preemptor of one priority. It does not follow changes to the state."""

    def __init__(self, state: ClusterState, priority: int) -> None:
        self._state, self._priority = state, priority
        self._stakes: dict[GroupId, Stake | None] = {}

    def needed(self, pods: Iterable[Pod]) -> dict[str, Stake]:
        """Were they all to go in this order, those that their gangs can't spare, by key."""
        needed, gone = dict[str, Stake](), Counter[object]()
        for pod, stake in self._at_stake(pods):
            group, role = stake.gang.group, role_of(pod)
            gone.update([group, (group, role)])
            if gone[group] > stake.spare or gone[group, role] > stake.spare_of_role.get(role, stake.spare):
                needed[pod.key] = stake
        return needed

    def broken_by(self, victims: Iterable[Pod]) -> list[Stake]:
        return list({stake.gang.group: stake for stake in self.needed(victims).values()}.values())

    def is_free(self, pod: Pod) -> bool:
        """Whether no gang has anything to lose by it, whoever else goes."""
        return not any(self._at_stake([pod]))

    def must_stay(self, pod: Pod) -> bool:
        """Whether it can go only with its whole gang, of which some member is no less important than the preemptor."""
        stakes = (stake for _, stake in self._at_stake([pod]))
        return any(each.gang.terms.disrupted_whole and each.priority >= self._priority for each in stakes)

    def least_weights(self, spare: Mapping[str, Ints], admitted: Mask) -> Steps[Ints]:
        """For each node on which a gang looks sure to be broken, the weight of the lightest there; otherwise 0."""
        state, lightest = self._state, np.zeros(self._state.nodes.size, np.int64)
        left, has_claims = {resource: amounts.copy() for resource, amounts in spare.items()}, lightest > 0
        for group in state.groups():
            yield
            stake = self._stake_of(group) if state.members_of(group) else None
            if stake is None or stake.spare:
                continue
            for pod in stake.gang.placed:
                if pod.priority >= self._priority or (row := state.nodes.row_of.get(pod.node_name)) is None:
                    continue
                lightest[row] = min(lightest[row] or stake.weight, stake.weight)
                has_claims[row] |= bool(pod.spec.resource_claims)
                for resource, amounts in left.items():
                    amounts[row] -= pod.requests.get(resource)
        return np.asarray(lightest * np.logical_or.reduce([has_claims & ~admitted, *(a < 0 for a in left.values())]))

    def _at_stake(self, pods: Iterable[Pod]) -> Iterator[tuple[Pod, Stake]]:
        for pod in pods:
            if not pod.terminating and (group := group_of(pod)) and (stake := self._stake_of(group)):
                yield pod, stake

    def _stake_of(self, group: GroupId) -> Stake | None:
        if group not in self._stakes:
            self._stakes[group] = _stake_in(self._state, gang_of(self._state, group))
        return self._stakes[group]


def _stake_in(state: ClusterState, gang: Gang) -> Stake | None:
    """None for a group that has nothing to lose: no member needs another, or it is broken already."""
    terms, counted = gang.terms, [*gang.placed, *gang.succeeded]
    if not gang.placed or not (terms.disrupted_whole or (terms.minimum > 1 and not gang.lacking)):
        return None
    roles = Counter(map(role_of, counted)) if terms.role_minimums else Counter()
    spare_of_role = {role: roles[role] - least for role, least in terms.role_minimums}
    weight = sum(_weight_of(state, pod) for pod in gang.placed)
    spare = 0 if terms.disrupted_whole else len(counted) - terms.minimum
    return Stake(gang, spare, spare_of_role, weight, max(pod.priority for pod in gang.placed))


def _weight_of(state: ClusterState, pod: Pod) -> int:
    devices = sum(amount for name, amount in pod.requests.amounts if "/" in name) or devices_held(state, pod)
    return min(max(devices, 1), _MOST_WEIGHT)
