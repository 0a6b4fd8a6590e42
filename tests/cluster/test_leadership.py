"""`trimtab scheduler` beside the real kube-scheduler, and beside another replica."""

import math

from tests.support.manifests import node, pod
from tests.support.scraping import Endpoint
from tests.support.waiting import until

ELECTION = {"leaderElect": True, "leaseDuration": "5m", "renewDeadline": "4m", "retryPeriod": "200ms"}
"""The lease outlasts the test, so that it passes on only by being released."""


def start_scheduler(cluster, *flags, **election):
    config, endpoint = cluster.scheduler_config(leaderElection=ELECTION | election), Endpoint(cluster.plane.token)
    process = cluster.start_trimtab("scheduler", f"--config={config}", *endpoint.flags, *flags)
    process.endpoint = endpoint
    return process


def bound_by_trimtab(process):
    return process.endpoint.total("scheduler_schedule_attempts_total", result="scheduled")


def place(cluster, process, name):
    cluster.create(pod(name))
    process.wait_until(lambda: cluster.placements()[name], 90)


def test_the_lease_passes_from_kube_scheduler_to_trimtab_and_back(cluster):
    cluster.create(node("n1"))
    upstream = cluster.start_kube_scheduler({"leaderElection": ELECTION})
    place(cluster, upstream, "first")
    trimtab = start_scheduler(cluster)
    trimtab.wait_for_log("is held by")
    place(cluster, upstream, "second")
    assert [trimtab.endpoint.status(path) for path in ("/livez", "/readyz")] == [200, 200]
    assert trimtab.endpoint.total("leader_election_master_status") == bound_by_trimtab(trimtab) == 0

    upstream.stop()
    place(cluster, trimtab, "third")
    upstream = cluster.start_kube_scheduler({"leaderElection": ELECTION})
    upstream.wait_for_log("attempting to acquire leader lease")
    place(cluster, trimtab, "fourth")
    trimtab.wait_until(lambda: bound_by_trimtab(trimtab) == 2)
    assert trimtab.endpoint.total("leader_election_master_status", name="kube-scheduler") == 1
    assert "acquired lease" not in upstream.log()

    assert trimtab.stop() == 0
    place(cluster, upstream, "fifth")


async def test_a_leader_that_cannot_renew_is_not_live_and_ends(cluster, proxy):
    cluster.create(node("n1"), pod("slow"))
    binding = proxy.hold("POST", "/binding")  # the process stays until this has ended
    process = start_scheduler(cluster, f"--kubeconfig={proxy.kubeconfig}", leaseDuration="5s", renewDeadline="4s")
    await until(lambda: proxy.count("POST", "/binding"), 90)
    assert process.endpoint.status("/livez") == 200

    proxy.refuse("PUT", "/leases", 500, times=math.inf)

    await until(lambda: "[-]leaderElection-kube-scheduler failed" in process.endpoint.get("/livez")[1])
    binding.set()
    await until(lambda: process.poll() == 1)
    assert "Error: lost the lease kube-system/kube-scheduler" in process.log()


async def test_a_standby_with_an_old_view_catches_up_before_it_binds(cluster, proxy):
    held = {"holderIdentity": "the-leader", "leaseDurationSeconds": 600}
    named = {"name": "kube-scheduler", "namespace": "kube-system"}
    lease = {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": named, "spec": held}
    cluster.create(node("n1"), pod("waiting", "6"), lease)
    process = start_scheduler(cluster, f"--kubeconfig={proxy.kubeconfig}")
    await until(lambda: "is held by" in process.log() and proxy.count("GET", "/pods?"), 90)
    await until(lambda: process.endpoint.status("/readyz") == 200 and _watches_pods(proxy))

    proxy.freeze_open_replies()
    cluster.create(pod("the-leaders-last", "6", on="n1"))
    cluster.patch("Lease", "kube-scheduler", {"spec": {"holderIdentity": ""}}, "kube-system")

    await until(lambda: cluster.get("Pod", "waiting")["status"].get("conditions"), 90)
    assert cluster.placements()["waiting"] is None


def _watches_pods(proxy):
    return any("/pods?" in url and "watch=1" in url for _, url in proxy.requests)
