"""The memory of `trimtab run` over many rounds. In each, a workload never seen before arrives and the oldest one goes.

The descheduler plans every second meanwhile.

python -m benchmarks.churn [--nodes N] [--cycles N] [--pods N]
"""

import os
import re
import time
from collections import defaultdict
from contextlib import closing
from statistics import median

import click

from benchmarks import live, workloads
from tests.support import manifests
from tests.support.control_plane import Refused

_STARTING = 4
"""How many workloads start at once, so that the control plane never waits for the benchmark."""
_REPORTS = 30
_PREFIX = "churn"


class Churn:
    """It follows a watch and deletes pods by name, since a list by label would read every pod in etcd."""

    def __init__(self, cluster, pods):
        self._cluster, self._pods = cluster, pods
        self._started = live.pod_events(cluster, live.pod_version(cluster), "ADDED", "status.phase%3DRunning")
        self._running = defaultdict(list)
        self._last_gone = 0

    def close(self):
        self._started.close()

    def arrive(self, number):
        name = f"{_PREFIX}{number}"
        self._cluster.create(manifests.replica_set(name, self._pods, **workloads.application(name)))

    def await_running(self, number):
        while len(self._running[number]) < self._pods:
            name = next(self._started)
            if not name.startswith(_PREFIX):
                continue
            if (its_number := int(name.removeprefix(_PREFIX).partition("-")[0])) > self._last_gone:
                self._running[its_number].append(name)
            else:  # it replaces a pod that was evicted just before its workload went
                self._delete_pod(name)

    def leave(self, number):
        self._cluster.delete("ReplicaSet", f"{_PREFIX}{number}")
        self._last_gone = number
        for name in self._running.pop(number):
            self._delete_pod(name)

    def _delete_pod(self, name):
        try:
            self._cluster.delete("Pod", name)
        except Refused as refusal:
            if refusal.status != 404:  # or else it was evicted
                raise


def play(churn, rounds):
    """Yields each round's number once its workload runs and the one before it has gone."""
    for number in range(1, min(_STARTING, rounds + 1)):
        churn.arrive(number)
    for number in range(1, rounds + 1):
        if (latest := number + _STARTING - 1) <= rounds:
            churn.arrive(latest)
        churn.await_running(number)
        if number > 1:
            churn.leave(number - 1)
        yield number


def descheduling_done(process):
    evicted = [int(count) for count in re.findall(r"cycle done .* (\d+) evicted", process.log())]
    return f"{len(evicted)} plans, {sum(evicted)} evictions"


def report_growth(resident):
    """By medians at both ends, as a single sample is higher if it falls during a plan."""
    third, span = max(len(resident) // 3, 1), max(len(resident) // _REPORTS, 1)
    before, after = median(resident[:-third][-span:]), median(resident[-span:])
    click.echo(f"growth over the last {third} rounds: {after - before:+.1f} MiB, from {before:.1f} to {after:.1f}")


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(20), default=200, show_default=True, help="Each holds 30 pods.")
@click.option("--cycles", type=click.IntRange(2), default=3000, show_default=True, help="The number of rounds.")
@click.option("--pods", type=click.IntRange(1), default=12, show_default=True, help="In each workload.")
def main(nodes, cycles, pods):
    os.environ.setdefault("GOGC", "400")  # the control plane sets the pace, and so spends less of it collecting garbage
    with live.new_cluster() as cluster:
        live.fill(cluster, nodes)
        cluster.start_kubelets()
        # One worker reports a ReplicaSet's status less often, which leaves the API server more time for pods.
        cluster.start_controllers("replicaset", "--concurrent-replicaset-syncs=1")
        config, policy = cluster.scheduler_config(profiles=live.DEFAULT_PROFILE), live.write_policy(cluster, 5)
        flags = [f"--config={config}", f"--policy-config-file={policy}", "--descheduling-interval=1s"]
        process = cluster.start_trimtab("run", *flags)
        process.wait_for_log("cycle done", timeout=300)
        began, resident = time.monotonic(), []
        with closing(Churn(cluster, pods)) as churn:
            for number in play(churn, cycles):
                resident.append(live.memory_mib(process, "VmRSS"))
                if number in (1, cycles) or number % max(cycles // _REPORTS, 1) == 0:
                    progress = f"{time.monotonic() - began:.0f} s, {descheduling_done(process)}"
                    click.echo(f"round {number}: {resident[-1]:.1f} MiB resident ({progress})")
        click.echo(f"peak: {live.memory_mib(process):.1f} MiB")
        report_growth(resident)


if __name__ == "__main__":
    main()
