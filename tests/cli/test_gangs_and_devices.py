"""Gangs and device claims through `plan` and `explain`."""

from tests.support.commands import bindings
from tests.support.devices import ask, claim, device_class, devices, template, user
from tests.support.gangs import gang
from tests.support.manifests import node, pod

OWN_DEVICE = {"resourceClaims": [{"name": "own", "resourceClaimTemplateName": "one"}]}


def hardware(names):
    """Each node has one device."""
    return [device_class(), template("one"), *(each for name in names for each in (node(name), devices(name, 1)))]


def test_of_two_gangs_that_claim_devices_one_is_bound_and_the_other_is_told_why_not(trimtab):
    gangs = [*gang("a", 3, age=9, **OWN_DEVICE), *gang("b", 3, age=1, **OWN_DEVICE)]
    cluster = trimtab.file([*hardware("wxyz"), *gangs])
    plan = trimtab.json("plan", "-f", cluster)
    assert (sorted(bindings(plan)), len(set(bindings(plan).values()))) == (["a-0", "a-1", "a-2"], 3)
    assert [each["pod"] for each in plan["pending"]] == ["default/b-0", "default/b-1", "default/b-2"]
    assert {each["message"] for each in plan["pending"]} == {
        "0/4 nodes are available: 4 cannot allocate all claims. "
        "gang: default/b needs 3 more member(s) at once, and there is room for 1."
    }
    assert "default/b-0" in trimtab.run("plan", "-f", cluster).stdout


def test_explain_says_that_a_member_would_fit_alone_but_its_gang_does_not(trimtab):
    cluster = trimtab.file([*hardware("xy"), node("plain"), *gang("g", 3, **OWN_DEVICE)])
    (answer,) = trimtab.json("explain", "default/g-0", "-f", cluster)["pods"]
    assert {each["node"] for each in answer["nodes"] if each["feasible"]} == {"x", "y"}
    assert answer["message"].endswith("needs 3 more member(s) at once, and there is room for 2.")
    assert "It would fit alone" in trimtab.run("explain", "default/g-0", "-f", cluster).stdout


def test_a_claim_for_one_device_too_many_is_refused_and_the_pod_behind_it_is_bound(trimtab):
    cluster = trimtab.file([*hardware("x"), claim("two", ask(count=2)), user("greedy", "two"), pod("plain")])
    assert bindings(trimtab.json("plan", "-f", cluster)) == {"plain": "x"}
    (answer,) = trimtab.json("explain", "default/greedy", "-f", cluster)["pods"]
    assert answer["nodes"][0]["reasons"] == [{"plugin": "DynamicResources", "reason": "cannot allocate all claims"}]


def test_a_selector_that_fails_is_shown_by_both_commands(trimtab):
    cluster = trimtab.file([*hardware("x"), claim("odd", ask("device.nonsense")), user("p", "odd")])
    (pending,) = trimtab.json("plan", "-f", cluster)["pending"]
    (answer,) = trimtab.json("explain", "-f", cluster)["pods"]
    assert "claim default/odd" in pending["message"]
    assert "selector #0: CEL" in pending["message"]
    assert answer["message"] == pending["message"]
