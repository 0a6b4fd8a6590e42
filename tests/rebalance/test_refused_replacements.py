"""Replacements that admission refuses, or that their controller does not make as the old pod was."""

import pytest

from tests.support.engine import moves, plan_for, policy, reasons
from tests.support.hot_nodes import by_requests, one_move
from tests.support.manifests import manifest, taint
from tests.support.tables import table

MOVED = [("web-1", "n2")]
TAINTED = {"taints": [taint("retiring")]}
TOO_OLD = ("PodLifeTime", {"maxPodLifeTimeSeconds": 60, "states": ["Running"]})
ANYWAY = {"moves": {"evictWithoutLanding": True}}
EVERY_PURPOSE = table(
    "rule",
    {
        "balance": by_requests(moves={"waitForRollouts": False}),
        "repair": policy("RemovePodsViolatingNodeTaints"),
        "repair without a landing": policy("RemovePodsViolatingNodeTaints", trimtab=ANYWAY),
        "clean-up": policy(TOO_OLD),
        "clean-up without a landing": policy(TOO_OLD, trimtab=ANYWAY),
    },
)


def priority_class(name):
    return manifest("PriorityClass", name, value=100)


@EVERY_PURPOSE
def test_a_pod_whose_priority_class_was_deleted_stays(rule):
    cluster = [*one_move(hot=TAINTED, priorityClassName="gold", priority=100), priority_class("system-node-critical")]
    assert moves(plan_for([*cluster, priority_class("gold")], rule)) == MOVED
    assert "its PriorityClass, gold, is gone" in reasons(plan_for(cluster, rule))["web-1"]


@pytest.mark.parametrize("others", [[], [priority_class("silver")]])
def test_files_that_lack_the_built_in_priority_classes_prove_nothing(others):
    assert moves(plan_for([*one_move(priorityClassName="gold", priority=100), *others], by_requests())) == MOVED
