"""The plugins that compare a pod with the node alone."""

import pytest

from tests.support.engine import feasible_nodes, message_for, scheduler_for
from tests.support.manifests import ZONE, node, on_nodes, pod, taint
from tests.support.plugins import curable_nodes, reasons_by_node, weighted_scores
from tests.support.tables import table

ZONED = [node("a", zone="a", labels={"cores": "4"}), node("b", zone="b", labels={"cores": "16"}), node("none")]


def requiring(*terms):
    return {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": list(terms)}}}


def named(*names):
    return {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]} for name in names]}


@table(
    "spec, feasible",
    {
        "a selector needs the label": ({"nodeSelector": {ZONE: "a"}}, {"a"}),
        "NotIn admits a node without the label": ({"affinity": on_nodes(ZONE, "a", operator="NotIn")}, {"b", "none"}),
        "Exists": ({"affinity": on_nodes(ZONE, operator="Exists")}, {"a", "b"}),
        "DoesNotExist": ({"affinity": on_nodes(ZONE, operator="DoesNotExist")}, {"none"}),
        "Gt compares numbers and not text": ({"affinity": on_nodes("cores", "8", operator="Gt")}, {"b"}),
        "selector and affinity must both hold": ({"nodeSelector": {ZONE: "a"}, "affinity": on_nodes(ZONE, "b")}, set()),
        "any one term is enough": ({"affinity": requiring(named("a"), named("none"))}, {"a", "none"}),
        "an empty term matches nothing": ({"affinity": requiring({})}, set()),
        "nodeName admits that node alone": ({"nodeName": "b"}, {"b"}),
    },
)
def test_node_affinity_admits(spec, feasible):
    assert feasible_nodes(scheduler_for(ZONED), pod("p", **spec)) == feasible


def test_a_term_that_names_two_nodes_is_refused_outright():
    message = message_for(scheduler_for(ZONED), pod("p", affinity=requiring(named("a", "b"))))
    assert message == "0/3 nodes are available: pod affinity terms conflict."


def test_nodes_that_a_pod_does_not_name_are_not_tried():
    message = message_for(scheduler_for(ZONED), pod("p", 11, affinity=requiring(named("a"))))
    assert message == "0/3 nodes are available: 1 Insufficient cpu, 2 node(s) didn't satisfy plugin(s) [NodeAffinity]."


def test_the_profiles_affinity_has_its_own_reason():
    args = {"addedAffinity": on_nodes(ZONE, "a", "b")["nodeAffinity"]}
    assert reasons_by_node("NodeAffinity", ZONED, pod("p", nodeSelector={ZONE: "a"}), args) == {
        "b": "node(s) didn't match Pod's node affinity/selector",
        "none": "node(s) didn't match scheduler-enforced node affinity",
    }


def test_preferences_of_the_pod_and_the_profile_share_one_scale():
    args = {"addedAffinity": on_nodes(ZONE, "b", weight=10)["nodeAffinity"]}
    assert weighted_scores("NodeAffinity", ZONED, pod("p", affinity=on_nodes(ZONE, "a", weight=40)), args) == [
        200,
        50,
        0,
    ]


@table(
    "toleration, admitted",
    {
        "the same key and value": ({"key": "team", "value": "db"}, True),
        "another value": ({"key": "team", "value": "web"}, False),
        "any value": ({"key": "team", "operator": "Exists"}, True),
        "any key": ({"operator": "Exists"}, True),
        "another effect": ({"operator": "Exists", "effect": "NoExecute"}, False),
    },
)
def test_a_taint_is_tolerated_by(toleration, admitted):
    nodes = [node("n", taints=[taint("team", value="db")])]
    reasons = reasons_by_node("TaintToleration", nodes, pod("p", tolerations=[toleration]))
    assert reasons == ({} if admitted else {"n": "node(s) had untolerated taint(s)"})


@pytest.mark.parametrize("kind", ["memory", "disk", "pid"])
def test_a_best_effort_pod_stays_off_a_node_under_pressure_and_preempting_is_no_cure(kind):
    nodes = [node("pressed", taints=[taint(f"node.kubernetes.io/{kind}-pressure")]), node("calm")]
    assert feasible_nodes(scheduler_for(nodes), pod("p", cpu=None)) == {"calm"}
    assert curable_nodes(nodes, pod("p", cpu=None)) == set()


def test_each_soft_taint_that_is_not_tolerated_lowers_the_score():
    soft = [taint(key, "PreferNoSchedule") for key in "xyz"]
    nodes = [node(f"n{count}", taints=soft[:count]) for count in range(4)]
    probe = pod("p", tolerations=[{"key": "x", "operator": "Exists"}])
    assert weighted_scores("TaintToleration", nodes, probe) == [300, 300, 150, 0]


def test_a_cordoned_node_takes_only_pods_that_tolerate_it():
    nodes = [node("n", unschedulable=True)]
    assert reasons_by_node("NodeUnschedulable", nodes, pod("p")) == {"n": "node(s) were unschedulable"}
    tolerant = pod("p", tolerations=[{"key": "node.kubernetes.io/unschedulable", "operator": "Exists"}])
    assert reasons_by_node("NodeUnschedulable", nodes, tolerant) == {}


def with_status(name, **status):
    made = node(name)
    made["status"] |= status
    return made


@table(
    "image, scores",
    {
        "a large image counts by the share of nodes that have it": ("big:1", [48, 0]),
        "no tag means latest": ("registry:5000/plain", [48, 0]),
        "a small image gains nothing": ("small:1", [0, 0]),
        "nor does an absent one": ("big:2", [0, 0]),
    },
)
def test_image_locality(image, scores):
    images = [
        {"names": ["big:1", "registry:5000/plain:latest"], "sizeBytes": 1000 * 2**20},
        {"names": ["small:1"], "sizeBytes": 40 * 2**20},
    ]
    probe = pod("p", containers=[{"name": "app", "image": image}])
    assert weighted_scores("ImageLocality", [with_status("n1", images=images), node("n2")], probe) == scores


def test_an_image_has_the_size_that_the_first_node_by_name_reports():
    sizes = {"n2": 1000, "n1": 500}
    nodes = [with_status(name, images=[{"names": ["a:1"], "sizeBytes": size * 2**20}]) for name, size in sizes.items()]
    assert weighted_scores("ImageLocality", nodes, pod("p", containers=[{"name": "app", "image": "a:1"}])) == [48, 48]


def restarting(action):
    return [{"name": "app", "restartPolicy": "Never", "restartPolicyRules": [{"action": action}]}]


@table(
    "spec, rejected",
    {
        "a plain pod needs nothing": ({}, set()),
        "nor does one that restarts a single container": ({"containers": restarting("Restart")}, set()),
        "nor a user namespace alone": ({"hostUsers": False}, set()),
        "restarting all containers": ({"initContainers": restarting("RestartAllContainers")}, {"old"}),
        "a user namespace on the host's network": ({"hostUsers": False, "hostNetwork": True}, {"old", "new"}),
    },
)
def test_declared_features(spec, rejected):
    nodes = [node("old"), with_status("new", declaredFeatures=["Other", "RestartAllContainersOnContainerExits"])]
    reasons = reasons_by_node("NodeDeclaredFeatures", nodes, pod("p", **spec))
    assert reasons == dict.fromkeys(rejected, "node(s) didn't match Pod's required features")
