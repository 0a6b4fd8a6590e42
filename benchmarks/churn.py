"""The memory of `trimtab run` over many cycles. In each, a workload never seen before arrives and the last one goes.

python -m benchmarks.churn [--nodes N] [--cycles N] [--pods N]
"""

import click

from benchmarks import live, workloads
from tests.support import manifests


def arrive(cluster, process, name, pods):
    cluster.create(manifests.replica_set(name, pods, **workloads.application(name)))

    def is_running():
        return cluster.get("ReplicaSet", name)["status"].get("readyReplicas") == pods

    process.wait_until(is_running, timeout=120)


def leave(cluster, name):
    cluster.delete("ReplicaSet", name)
    cluster.call("DELETE", f"{live.PODS}?labelSelector=app%3D{name}")


def await_cycle(process):
    before = process.log().count("cycle done")
    process.wait_until(lambda: process.log().count("cycle done") > before, timeout=300)


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(20), default=200, show_default=True, help="Each holds 30 pods.")
@click.option("--cycles", type=click.IntRange(2), default=100, show_default=True)
@click.option("--pods", type=click.IntRange(1), default=50, show_default=True, help="In each workload.")
def main(nodes, cycles, pods):
    with live.new_cluster() as cluster:
        live.fill(cluster, nodes)
        cluster.start_kubelets()
        cluster.start_controllers("replicaset")
        config, policy = cluster.scheduler_config(profiles=live.DEFAULT_PROFILE), live.write_policy(cluster, 5)
        flags = [f"--config={config}", f"--policy-config-file={policy}", "--descheduling-interval=1s"]
        process = cluster.start_trimtab("run", *flags, "--secure-port=0")
        for cycle in range(1, cycles + 1):
            arrive(cluster, process, f"churn{cycle}", pods)
            if cycle > 1:
                leave(cluster, f"churn{cycle - 1}")
            await_cycle(process)
            if cycle in (1, cycles) or cycle % 10 == 0:
                click.echo(f"cycle {cycle}: {live.memory_mib(process, 'VmRSS'):.1f} MiB resident")
        click.echo(f"peak: {live.memory_mib(process):.1f} MiB, after {process.log().count('cycle done')} plans")


if __name__ == "__main__":
    main()
