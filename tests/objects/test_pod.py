from tests.support.manifests import decode, pod
from tests.support.storage import ephemeral, using


def replica(name, **more):
    token = {"name": f"kube-api-access-{name}", "projected": {"sources": []}}
    return decode(pod(name, owner="web", volumes=[token, {"name": "tmp", "emptyDir": {}}], **more))


def test_replicas_share_a_spec_whatever_their_nodes_and_token_volumes():
    first, second = replica("a", on="n1"), replica("b")
    assert first.spec is second.spec and first.labels is second.labels and first.requests is second.requests
    assert (first.node_name, second.node_name) == ("n1", "")
    assert [volume.name for volume in first.spec.volumes] == ["tmp"]
    assert replica("c", priority=5).spec is not first.spec


def test_an_ephemeral_volumes_claim_is_named_after_the_pod():
    made = decode(pod("p", namespace="shop", volumes=[*using("data"), ephemeral("tmp")]))
    assert made.claim_keys == ["shop/data", "shop/p-tmp"]


def test_a_successor_is_pending_and_has_the_size_in_its_spec():
    status = {"phase": "Running", "containerStatuses": [{"name": "app", "resources": {"requests": {"cpu": "4"}}}]}
    running = decode(pod("p", 1, on="n1", owner="web", status=status)).stopping()
    successor = running.successor("q", 5.0)
    assert (successor.key, successor.node_name, successor.phase, successor.terminating) == (
        "default/q",
        "",
        "Pending",
        False,
    )
    assert (running.requests.get("cpu"), successor.requests.get("cpu")) == (4000, 1000)
    assert successor.controller == running.controller and successor.uid != running.uid


def test_a_bare_manifest_gets_the_api_servers_defaults():
    bare = decode({"kind": "Pod", "metadata": {"name": "p", "creationTimestamp": None}, "spec": {}})
    assert (bare.key, bare.priority, bare.spec.scheduler_name, bare.ready) == (
        "default/p",
        0,
        "default-scheduler",
        False,
    )
