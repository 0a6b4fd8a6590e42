"""The test cluster itself, which all other cluster tests rely on."""

from tests.support.manifests import manifest, node, pod, replica_set
from tests.support.waiting import eventually


def test_a_wipe_removes_even_objects_with_finalizers(cluster):
    held = pod("held", on="n1", namespace="team")
    held["metadata"]["finalizers"] = ["example.com/hold"]
    cluster.create(manifest("Namespace", "team"), node("n1"), held)
    cluster.patch("Namespace", "default", {"metadata": {"labels": {"changed": "yes"}}})

    cluster.plane.wipe()

    assert cluster.list("Pod") == cluster.list("Node") == []
    assert cluster.get("Namespace", "team") is None
    assert "changed" not in cluster.get("Namespace", "default")["metadata"]["labels"]


def test_the_servers_own_service_outlasts_a_wipe_and_its_events_are_not_listed(private_cluster):
    cluster = private_cluster()
    service = eventually(lambda: cluster.get("Service", "kubernetes"))

    cluster.plane.wipe()

    assert cluster.get("Service", "kubernetes") == service
    cluster.delete("IPAddress", service["spec"]["clusterIP"])
    cluster.plane.restart_apiserver()  # which looks for what to repair
    eventually(lambda: cluster.call("GET", cluster.path("Event"))["items"])
    assert cluster.list("Event") == []


def test_a_deleted_replica_is_replaced_scheduled_and_started(cluster):
    def running():
        return {each["metadata"]["name"] for each in cluster.list("Pod", fieldSelector="status.phase=Running")}

    cluster.create(node("n1"), replica_set("web", 1))
    cluster.start_controllers("replicaset")
    cluster.start_kube_scheduler()
    kubelets = cluster.start_kubelets(stop_delay=3600)
    (first,) = eventually(running)

    cluster.delete("Pod", first, grace_seconds=None)
    eventually(lambda: len(running()) == 2)
    kubelets.stop_delay = 0

    eventually(lambda: first not in running())
    assert list(cluster.placements().values()) == ["n1"]
