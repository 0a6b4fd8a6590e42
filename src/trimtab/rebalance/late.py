"""Replacements that are made only once the old pod has gone. By then the other terminating pods may have too."""

import numpy as np

from trimtab.objects.pod import Pod
from trimtab.placement.devices.release import vacate
from trimtab.placement.placer import Placer
from trimtab.placement.ranks import Ranks
from trimtab.state.arrays import Ints, Mask

_PROMPT_CONTROLLERS = ("ReplicaSet", "ReplicationController")


def may_be_replaced_late(pod: Pod) -> bool:
    """A StatefulSet waits for the old pod to go, and so do many operators."""
    return pod.controller is not None and pod.controller.kind not in _PROMPT_CONTROLLERS


def at_their_worst(placer: Placer, replacement: Pod, feasible: Mask, totals: Ints, good: Mask) -> tuple[Mask, Ints]:
    """The feasible nodes and their totals, with or without the terminating pods: whichever suits `good` less."""
    state = placer.state
    leaving = [state.pods[key] for key in state.index(Ranks).terminating]
    if not leaving:
        return feasible, totals
    with state.trial():
        for pod in leaving:
            vacate(state, pod)
        open_later, later = placer.feasible(replacement), np.zeros_like(totals)
        if len(rows := np.flatnonzero(open_later)):
            later[rows] = placer.totals(replacement, rows)
    return feasible | open_later, np.where(good, np.minimum(totals, later), np.maximum(totals, later))
