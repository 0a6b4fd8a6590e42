import yaml

from tests.support.commands import EXAMPLES, config_document
from tests.support.engine import low, policy_document

POLICY = policy_document(low({"cpu": 20}, {"cpu": 50}), maxNoOfPodsToEvictTotal=3)


def test_files_are_told_apart_by_their_content(trimtab):
    config = config_document({"plugins": {"multiPoint": {"disabled": [{"name": "NodePorts"}]}}})
    answer = trimtab.json("check", config, POLICY)
    assert [each["kind"] for each in answer["files"]] == ["KubeSchedulerConfiguration", "DeschedulerPolicy"]
    assert "without NodePorts" in answer["files"][0]["enabled"][0]
    assert answer["files"][1]["enabled"][1] == "evictions in a cycle: at most 3 in all"
    assert answer["cluster"] is None


def test_a_policy_is_read_from_standard_input(trimtab):
    shown = trimtab.run("check", "-", stdin=(EXAMPLES / "kube-prometheus.yaml").read_text()).stdout
    assert "metric MetricResource from Prometheus, measured by pod" in shown


def test_every_bad_file_is_reported(trimtab):
    result = trimtab.run("check", POLICY | {"nodeFit": True}, POLICY, config_document(profile=1), status=2)
    assert (result.stdout.count("not valid"), result.stdout.count("a valid")) == (2, 1)
    assert len(result.stderr.splitlines()) == 2


def test_a_converted_policy_is_printed_in_a_form_that_passes_with_no_warning(trimtab):
    old = {
        "apiVersion": "descheduler/v1alpha1",
        "kind": "DeschedulerPolicy",
        "strategies": {"RemoveDuplicates": {"enabled": True}},
    }
    result = trimtab.run("check", old)
    assert "converted" in result.stderr
    converted = yaml.safe_load(result.stdout.partition("as descheduler/v1alpha2")[2])
    (file,) = trimtab.json("check", "--policy-config-file", converted)["files"]
    assert (file["warnings"], "RemoveDuplicates" in file["enabled"][0]) == ([], True)


def test_with_nothing_to_check_it_says_so(trimtab):
    assert "nothing to check" in trimtab.refusal("check")
