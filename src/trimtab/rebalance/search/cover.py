"""The cheapest few pods that add up to enough."""

import math

import numpy as np

from trimtab.state.arrays import Floats

_ROUNDING = 1e-12


def cheapest_cover(shares: Floats, costs: Floats) -> list[int]:
    """`shares` has a row for each pod, with its part of each need. Empty if all of them are too little.

    It takes the pods that give most for their cost, and at each turn notes the cheapest that would finish the job.
    Ties go to the earlier pod.
    """
    if shares.shape[1] == 1 and (costs == 1).all():
        return fewest(shares[:, 0].tolist())
    costs, left = costs.copy(), np.ones(shares.shape[1])
    taken, spent, best, least = list[int](), 0.0, list[int](), math.inf
    while len(costs) and spent + costs.min() < least:
        finishing = np.where((shares >= left - _ROUNDING).all(axis=1), costs, math.inf)
        if spent + finishing.min() < least:
            best, least = [*taken, int(finishing.argmin())], spent + finishing.min()
        gains = np.where(finishing < math.inf, 0, np.minimum(shares, left).sum(axis=1) / costs)
        if not gains.max() > 0:
            break
        taken.append(index := int(gains.argmax()))
        spent, left, costs[index] = spent + costs[index], np.maximum(left - shares[index], 0), math.inf
    return best


def fewest(shares: list[float]) -> list[int]:
    """The same answer for one need and equal costs, which is the usual case, in a tenth of the time."""
    largest, left = sorted(range(len(shares)), key=shares.__getitem__, reverse=True), 1.0
    for count, index in enumerate(largest):
        if shares[index] >= left - _ROUNDING:
            enough = left - _ROUNDING
            return [*largest[:count], min([each for each in largest[count:] if shares[each] >= enough])]
        left -= shares[index]
    return []
