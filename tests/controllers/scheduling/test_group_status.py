import pytest

from tests.support.gangs import group, member
from tests.support.manifests import decode
from trimtab.controllers.scheduling.group_status import status_changes

REFUSED = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "full"}]}


def members(*phases):
    """None is for one that waits."""
    statuses = [{"on": "n", "status": {"phase": phase}} if phase else {"status": REFUSED} for phase in phases]
    return [decode(member(f"p{n}", "g", **status)) for n, status in enumerate(statuses)]


def with_status(form, status):
    return decode(group(form, "g", 2)[0] | {"status": status})


@pytest.mark.parametrize(
    ("phases", "coscheduling", "volcano"),
    [
        ((None, None), "Pending", "Inqueue"),
        (("Running", None), "Unknown", "Unknown"),
        (("Running", "Pending"), "Scheduling", "Running"),
        (("Running", "Succeeded"), "Running", "Running"),
        (("Running", "Failed"), "Failed", "Unknown"),
        (("Succeeded", "Succeeded"), "Finished", "Completed"),
    ],
)
def test_a_phase_follows_the_members_and_is_written_once(phases, coscheduling, volcano):
    for form, phase in {"coscheduling": coscheduling, "volcano": volcano}.items():
        changes = status_changes(with_status(form, {}), members(*phases), "")
        assert (changes["phase"], changes.get("running", 0)) == (phase, phases.count("Running"))
        assert status_changes(with_status(form, changes), members(*phases), "") == {}


@pytest.mark.parametrize(
    ("version", "name"), [("v1alpha2", "PodGroupScheduled"), ("v1beta1", "PodGroupInitiallyScheduled")]
)
def test_the_native_condition_turns_true_for_good_and_leaves_others_alone(version, name):
    status, seen = {"conditions": [{"type": "DisruptionTarget", "status": "False"}]}, []
    for phases in [(None, None), ("Pending", "Pending"), (None, None)]:
        status |= status_changes(with_status("native", status), members(*phases), f"scheduling.k8s.io/{version}")
        other, own = status["conditions"]
        seen.append((other["type"], own["type"], own["status"], own["message"]))
    assert seen == [("DisruptionTarget", name, *each) for each in [("False", "full"), ("True", ""), ("True", "")]]
