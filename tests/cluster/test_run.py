"""`trimtab run` and `trimtab scheduler`, as a user runs them."""

import asyncio

from tests.support.descheduling import (
    BY_REQUESTS,
    add_workload,
    crowd_n1_with_pods_that_prefer_it,
    evicted,
    write_policy,
)
from tests.support.devices import claim, device_class, devices
from tests.support.gangs import member
from tests.support.manifests import node, on_nodes, pod
from tests.support.scheduling import condition, priority_classes, ranked
from tests.support.waiting import until
from tests.usage.support import Gateway, series, serving


def holder_of(cluster, lease):
    return (cluster.get("Lease", lease, "kube-system") or {"spec": {}})["spec"].get("holderIdentity")


async def test_it_cools_a_measured_node_with_a_token_that_comes_late_and_rotates(cluster, prometheus):
    cluster.create(node("n1"), node("n2"), node("n3"))
    # Left to their preference, the pods would go to n3, which has nothing but load that no pod explains.
    prefers_n3 = on_nodes("kubernetes.io/hostname", "n3", weight=100)
    add_workload(cluster, "web", ["n1", "n1"], cpu="1", affinity=prefers_n3)
    prometheus.expose(series("load", 0.4, 0.1, 0.6))
    cluster.start_kubelets()
    cluster.start_controllers("replicaset")
    gateway = Gateway(prometheus, {"Authorization": "Bearer first"})
    limits = {"thresholds": {"MetricResource": 20}, "targetThresholds": {"MetricResource": 70}}
    measured = {"source": "Prometheus", "prometheus": {"query": "load"}}

    async with serving(gateway.handle) as url:
        token = {"secretReference": {"namespace": "default", "name": "token"}}
        provider = {"source": "Prometheus", "prometheus": {"url": url, "authToken": token}}
        strategies = {"LowNodeUtilization": {**limits, "metricsUtilization": measured}}
        policy = write_policy(cluster.folder, strategies, metricsProviders=[provider])
        flags = [f"--config={cluster.scheduler_config()}", "--leader-elect", "--descheduling-interval=200ms"]
        process = cluster.start_trimtab("run", f"--policy-config-file={policy}", "--secure-port=0", *flags)
        await until(lambda: "the Secret default/token, which does not exist" in process.log())

        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "token"}}
        cluster.create(secret | {"stringData": {"prometheusAuthToken": "first"}})
        await until(lambda: gateway.requests)
        gateway.required["Authorization"] = "Bearer second"
        await until(lambda: "denied access" in process.log())
        prometheus.expose(series("load", 0.8, 0.1, 0.6))
        assert cluster.placements() == {"web-0": "n1", "web-1": "n1"}

        cluster.patch("Secret", "token", {"stringData": {"prometheusAuthToken": "second"}})
        await until(lambda: "landing kept" in process.log())
        assert sorted(cluster.placements().values()) == ["n1", "n2"]
        assert process.log().count("landing held on n2") == 1
        assert holder_of(cluster, "kube-scheduler")
        assert holder_of(cluster, "descheduler")

        assert process.stop() == 0
    assert not holder_of(cluster, "kube-scheduler")
    assert not holder_of(cluster, "descheduler")
    assert "Bearer" not in process.log()


def test_it_places_pods_and_gangs_with_devices_but_evicts_none_while_a_descheduler_holds_its_lease(cluster):
    crowd_n1_with_pods_that_prefer_it(cluster)
    held = {"holderIdentity": "the-old-one", "leaseDurationSeconds": 600}
    named = {"name": "descheduler", "namespace": "kube-system"}
    cluster.create({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": named, "spec": held})
    policy = write_policy(cluster.folder, BY_REQUESTS, {"moves": {"landingTimeout": "1s"}})
    flags = [f"--config={cluster.scheduler_config()}", "--leader-elect=true", "--leader-elect-retry-period=200ms"]
    process = cluster.start_trimtab("run", f"--policy-config-file={policy}", "--secure-port=0", *flags)

    process.wait_for_log("is held by the-old-one")
    cluster.create(pod("small", "100m"))
    process.wait_until(lambda: cluster.placements()["small"])
    cluster.create(device_class(), devices("n2", 2), *map(claim, "abc"))
    claims = {name: [{"name": "own", "resourceClaimName": name}] for name in "abc"}
    cluster.create(member("a", "g", 2, cpu=None, resourceClaims=claims["a"]))
    process.wait_until(lambda: condition(cluster, "a").get("reason") == "WaitingForGang")
    cluster.create(*(member(name, "g", 2, cpu=None, resourceClaims=claims[name]) for name in "bc"))
    process.wait_until(lambda: condition(cluster, "c").get("reason") == "Unschedulable")
    process.wait_until(lambda: [cluster.placements()[name] for name in "abc"] == ["n2", "n2", None])
    assert evicted(cluster) == []

    cluster.delete("Lease", "descheduler", "kube-system")
    process.wait_until(lambda: evicted(cluster))
    # No controller makes the replacement, so its room is free again only when the hold runs out.
    cluster.create(pod("large", "9"))
    process.wait_until(lambda: cluster.placements()["large"] == "n2")


def test_without_a_configuration_the_scheduler_is_named_trimtab_and_so_is_its_lease(cluster):
    cluster.create(node("n1"), pod("theirs"), pod("ours", schedulerName="trimtab"))

    process = cluster.start_trimtab("scheduler", "--secure-port=0", "--profiling=false", "--v=2")

    process.wait_until(lambda: cluster.placements()["ours"] == "n1")
    assert holder_of(cluster, "trimtab")
    assert process.stop() == 0
    assert cluster.placements()["theirs"] is None
    assert not holder_of(cluster, "kube-scheduler")


async def test_a_scheduler_in_a_dry_run_says_what_it_would_do_and_writes_nothing(cluster, proxy):
    ours = {"schedulerName": "trimtab"}
    cluster.create(*priority_classes(100), node("n1"), node("n2", 2), pod("victim", 10, on="n1"))
    cluster.create(pod("fits", 2, **ours), ranked("urgent", 10, 100, **ours), pod("huge", 20, **ours))
    flags = [f"--kubeconfig={proxy.kubeconfig}", "--dry-run"]

    process = cluster.start_trimtab("scheduler", "--secure-port=0", *flags)

    await until(lambda: "would bind pod default/fits to node n2" in process.log())
    await until(lambda: "would preempt pod default/victim on node n1 for default/urgent" in process.log())
    assert await asyncio.to_thread(process.stop) == 0
    assert {method for method, _ in proxy.requests} == {"GET"}
