import socket

import pytest

from tests.support.commands import EXAMPLES, bindings, config_document, measured_policy
from tests.support.engine import low, policy_document
from tests.support.manifests import manifest, node, pod
from tests.support.storage import using

LOW = policy_document(low({"cpu": 20}, {"cpu": 50}))


def lopsided(**spec):
    return [node("hot"), node("cold"), *(pod(f"web-{i}", 2, on="hot", owner="web", **spec) for i in range(3))]


def test_the_example_plan_has_the_fields_of_the_contract(trimtab):
    plan = trimtab.json(
        "plan", "-f", EXAMPLES / "cluster.yaml", "--policy-config-file", EXAMPLES / "balance-requests.yaml"
    )
    assert plan["bindings"] == [{"pod": "shop/cart-1", "node": "node-3"}]
    assert plan["pending"][0]["message"].startswith(
        "0/4 nodes are available: 1 node(s) had untolerated taint(s), 3 Ins"
    )
    (eviction,) = plan["evictions"]
    assert [eviction[key] for key in ("pod", "strategy", "from", "to")] == [
        "shop/web-1",
        "LowNodeUtilization",
        "node-1",
        "node-2",
    ]


@pytest.mark.parametrize(
    ("scheduler", "flags", "landing", "command"),
    [
        ("default-scheduler", [], "predicted", "`trimtab run`"),
        ("trimtab", [], "held", "`trimtab run`"),
        ("trimtab", ["--steer=taint"], "held", "`trimtab run --steer=taint`"),
        ("default-scheduler", ["--config", config_document()], "held", "`trimtab run`"),
        (
            "default-scheduler",
            ["--config", config_document(), "--stand-for", "descheduler"],
            "predicted",
            "`trimtab descheduler`",
        ),
        ("default-scheduler", ["--config", config_document(), "--steer=taint"], "predicted", "descheduler --steer"),
        ("default-scheduler", ["--classic"], "unchecked", "`trimtab run --classic`"),
    ],
)
def test_the_landing_is_that_of_the_command_that_the_plan_stands_for(trimtab, scheduler, flags, landing, command):
    plan = trimtab.json("plan", "-f", lopsided(schedulerName=scheduler), "--policy-config-file", LOW, *flags)
    assert [(each["to"], each["landing"]) for each in plan["evictions"]] == [("cold", landing)]
    assert command in plan["mode"]


def test_an_unknown_destination_is_null_and_skips_are_totalled(trimtab):
    words = ["plan", "-f", lopsided(schedulerName="other"), "--policy-config-file", LOW]
    assert trimtab.json(*words, "--classic")["evictions"][0]["to"] is None
    assert trimtab.json(*words)["skippedByCause"] == {"landing unknown": 3}


def test_a_pod_that_the_plan_binds_is_not_evicted_by_it(trimtab):
    cluster = [node("a"), node("b"), pod("new", owner="web"), pod("old", on="a", owner="db")]
    by_name = policy_document(("PodLifeTime", {"maxPodLifeTimeSeconds": 1}))
    plan = trimtab.json("plan", "-f", cluster, "--policy-config-file", by_name)
    assert (list(bindings(plan)), [each["pod"] for each in plan["evictions"]]) == (["new"], ["default/old"])
    assert plan["skipped"] == []


def test_a_replica_that_was_just_bound_holds_back_the_moves_of_its_workload(trimtab):
    plan = trimtab.json("plan", "-f", [*lopsided(), pod("web-new", "100m", owner="web")], "--policy-config-file", LOW)
    assert plan["evictions"] == []
    assert "web-new" in plan["skipped"][0]["reason"]


def test_classic_decides_on_the_cluster_without_the_bindings(trimtab):
    words = ["plan", "-f", [*lopsided(), pod("filler", 5)], "--policy-config-file", LOW]
    assert (len(trimtab.json(*words)["evictions"]), len(trimtab.json(*words, "--classic")["evictions"])) == (0, 1)


@pytest.mark.parametrize(("policy", "victims"), [("PreemptLowerPriority", [["default/low"]]), ("Never", [])])
def test_priority_comes_from_the_class_as_admission_would_give_it(trimtab, policy, victims):
    high = manifest("PriorityClass", "high", value=10, preemptionPolicy=policy)
    plan = trimtab.json("plan", "-f", [high, node("n"), pod("low", 8, on="n"), pod("vip", 8, priorityClassName="high")])
    assert [each["victims"] for each in plan["preemptions"]] == victims


def test_what_the_files_lack_is_named_on_standard_error(trimtab):
    cluster = [node("n"), pod("p", owner="web", volumes=using("data"), priorityClassName="gold")]
    cluster.append({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}})
    warnings = trimtab.run("plan", "-f", cluster, "-o", "json").stderr
    for words in ("no ReplicaSet objects", "no PersistentVolumeClaim objects", "no PriorityClass gold", "1 Secret"):
        assert words in warnings


def test_a_pod_of_an_unknown_scheduler_is_listed_and_not_judged(trimtab):
    plan = trimtab.json("plan", "-f", [node("n"), pod("p", schedulerName="volcano")])
    assert "volcano, is unknown" in plan["pending"][0]["message"]


def test_measured_load_comes_from_prometheus_and_then_from_the_snapshot(trimtab, prometheus, tmp_path):
    prometheus.expose('node_load{instance="hot"} 0.9\nnode_load{instance="cold"} 0.1\n')
    policy = ["--policy-config-file", trimtab.file(measured_policy(prometheus.url))]
    plan = trimtab.json("plan", "-f", lopsided(), *policy)
    assert [(each["from"], each["to"]) for each in plan["evictions"]] == [("hot", "cold")]
    trimtab.run("snapshot", saved := tmp_path / "saved.json", "-f", lopsided(), *policy)
    prometheus.expose("")
    assert trimtab.json("plan", "-f", saved, *policy)["evictions"] == plan["evictions"]
    (level, *_) = trimtab.json("explain", "node/hot", "-f", saved, *policy)["nodes"][0]["levels"]
    assert (level["basis"], level["percent"], level["hot"]) == ("measured", 90, True)


def test_a_source_that_cannot_be_reached_fails_after_a_plan_with_no_eviction(trimtab):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        policy = measured_policy(f"http://127.0.0.1:{deaf.getsockname()[1]}")
        plan = trimtab.json("plan", "-f", [*lopsided(), pod("new")], "--policy-config-file", policy, status=1)
    assert (plan["evictions"], len(plan["bindings"])) == ([], 1)
    assert "`MetricResource` could not be read" in plan["errors"][0]


def test_long_tables_are_cut_and_equal_rows_are_grouped(trimtab):
    cluster = trimtab.file(
        [node("n"), *(pod(f"s{i}", "1m") for i in range(50)), *(pod(f"x{i}", 99) for i in range(30))]
    )
    shown = trimtab.run("plan", "-f", cluster).stdout
    assert "... and 30 more (--all shows them)" in shown
    assert "default/x0 and 29 more" in shown
    assert trimtab.run("plan", "-f", cluster, "--all").stdout.count("default/") == 80


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["-f", "-", "--config", "-"], "only once"),
        (["-f", "x", "--context", "c"], "not both"),
        (["--classic", "--steer=taint"], "can't be combined"),
        (["-f", LOW], "goes to --policy-config-file"),
        (["-f", config_document()], "goes to --config"),
        ([], "no cluster is configured"),
    ],
)
def test_flags_that_make_no_sense_are_refused(trimtab, words, cause):
    assert cause in trimtab.refusal("plan", *words)


def test_a_drain_of_a_dump_without_budgets_says_that_they_are_unknown(trimtab):
    notes = trimtab.json("plan", "-f", lopsided(), "--drain", "hot")["notes"]
    assert any("no PodDisruptionBudget" in note for note in notes)
