import random

import pytest

from tests.support.engine import state_of
from tests.support.manifests import decode, node, pod, replica_set
from trimtab.placement.gangs.forecast import LASTING, NODE_BOUND, Lifetimes


@pytest.mark.parametrize("seed", range(5))
def test_lifetimes_are_the_same_whether_filled_at_once_or_followed(seed):
    draw = random.Random(seed)
    kinds = ("ReplicaSet", "ReplicaSet", "DaemonSet", "Job")
    owners = [None, *(replica_set("a") | {"kind": kind} for kind in kinds)]
    filled, followed = (state_of([node("n1"), node("n2")]) for _ in "ab")
    followed.index(Lifetimes)
    for number in range(60):
        spec = draw.choice([{}, {}, {"activeDeadlineSeconds": 9}, {"status": {"phase": "Succeeded"}}])
        made = decode(pod(f"p{number}", number, on=draw.choice(["n1", "n2", None]), owner=draw.choice(owners), **spec))
        made = made.stopping() if draw.random() < 0.2 else made
        filled.put(made)
        followed.put(made)

    def contents(state):
        index = state.index(Lifetimes)
        return index.with_deadline, [index.held(each, "cpu").tolist() for each in (LASTING, NODE_BOUND)]

    assert contents(filled) == contents(followed)
    assert any(contents(filled)[1][0])
