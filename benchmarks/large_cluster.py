"""On one large, uneven cluster: a descheduling cycle, and what else `trimtab run` does while it plans one.

python -m benchmarks.large_cluster [--nodes N] [--descheduler PATH] [PART...]
"""

import http.client
import itertools
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import click

from benchmarks import live, workloads
from tests.support import manifests
from tests.support.processes import free_port

PARTS = ("cycle", "responsiveness")
_ONE_CYCLE = ("--descheduling-interval=1h", "--client-connection-qps=1000", "--client-connection-burst=1000")
_LEASE = {"leaderElect": True, "retryPeriod": "250ms"}
_POLL_SECONDS = 0.02


def measure_cycle(cluster, name, command, policy, evictions):
    deletions = live.pod_events(cluster, live.pod_version(cluster), "DELETED")
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--policy-config-file={policy}", "--secure-port=0", *_ONE_CYCLE]
    began, process = time.monotonic(), cluster.start(name, [*command, *flags])
    with closing(deletions):
        evicted = set(itertools.islice(deletions, evictions))
    seconds, cpu, mib = time.monotonic() - began, live.cpu_seconds(process), live.memory_mib(process)
    process.destroy()
    click.echo(f"{name}: {seconds:.1f} s from its start to eviction {evictions:,}, {cpu:.1f} s of CPU, {mib:,.0f} MiB")
    return evicted, seconds, mib


def compare_cycles(cluster, nodes, owners, policy, descheduler):
    commands = {"descheduler": [descheduler]} if descheduler else {}
    commands["trimtab"] = [Path(sys.executable).with_name("trimtab"), "descheduler"]
    results = []
    for name, command in commands.items():
        evicted, *result = measure_cycle(cluster, name, command, policy, nodes // 10)
        results.append(result)
        live.create(cluster, (pod for pod in workloads.running(nodes, owners) if pod["metadata"]["name"] in evicted))
        time.sleep(5)
    if descheduler:
        seconds, mib = (ours / theirs for theirs, ours in zip(*results, strict=True))
        click.echo(f"trimtab: {seconds:.2f} of the time, {mib:.2f} of the memory")


class Probes:
    """Each asks one thing of the running process, and returns once it has happened."""

    def __init__(self, cluster, port):
        self._cluster, self._port, self._numbers = cluster, port, itertools.count()
        self._tls = cluster.plane.authority.client_context()

    def binding(self):
        name = f"probe-{next(self._numbers)}"
        self._cluster.create(manifests.pod(name, "1m", terminationGracePeriodSeconds=0))
        _await(lambda: self._cluster.get("Pod", name)["spec"].get("nodeName"), "a binding")

    def renewal(self):
        def renewed_at():
            return self._cluster.get("Lease", "kube-scheduler", "kube-system")["spec"]["renewTime"]

        before = renewed_at()
        _await(lambda: renewed_at() != before, "a renewal of the lease")

    def health(self):
        with closing(http.client.HTTPSConnection("127.0.0.1", self._port, context=self._tls, timeout=30)) as connection:
            connection.request("GET", "/healthz")
            if (status := connection.getresponse().status) != 200:
                raise click.ClickException(f"/healthz answered {status}")


def _await(check, what):
    """Polls more often than the tests do, since the wait is what is measured."""
    deadline = time.monotonic() + 30
    while not check():
        if time.monotonic() > deadline:
            raise click.ClickException(f"{what} did not come within 30 s")
        time.sleep(_POLL_SECONDS)


def repeat(probe, done):
    waits = []
    while not waits or not done.wait(_POLL_SECONDS):
        began = time.monotonic()
        probe()
        waits.append(time.monotonic() - began)
    return waits


def measure_responsiveness(cluster, policy):
    """From the moment that the process places pods, which is when it starts to plan, until its first eviction."""
    port, (certificate, key) = free_port(), cluster.plane.authority.issue("trimtab")
    config = cluster.scheduler_config(profiles=live.DEFAULT_PROFILE, leaderElection=_LEASE)
    serving = ["--bind-address=127.0.0.1", f"--secure-port={port}"]
    serving += [f"--tls-cert-file={certificate}", f"--tls-private-key-file={key}"]
    planning = [f"--policy-config-file={policy}", "--descheduling-interval=1h", "--history-configmap=default/probed"]
    deletions = live.pod_events(cluster, live.pod_version(cluster), "DELETED")
    process = cluster.start_trimtab("run", f"--config={config}", *planning, *serving)
    process.wait_for_log("placing the pods", timeout=300)
    began, probes, done = time.monotonic(), Probes(cluster, port), threading.Event()
    kinds = {"bindings": probes.binding, "lease renewals": probes.renewal, "health checks": probes.health}
    with ThreadPoolExecutor() as pool, closing(deletions):
        running = {name: pool.submit(repeat, probe, done) for name, probe in kinds.items()}
        try:
            next(deletions)
        finally:
            done.set()
        click.echo(f"while a plan was made, in {time.monotonic() - began:.1f} s:")
    for name, future in running.items():
        waits = sorted(future.result())
        click.echo(f"  {len(waits)} {name}: median {waits[len(waits) // 2]:.2f} s, longest {waits[-1]:.2f} s")


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(20), default=5000, show_default=True, help="Each holds 30 pods.")
@click.option("--descheduler", type=click.Path(exists=True, dir_okay=False, resolve_path=True), help="Upstream's.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(nodes, descheduler, parts):
    with live.new_cluster() as cluster:
        began = time.monotonic()
        owners, policy = live.fill(cluster, nodes), live.write_policy(cluster, nodes // 10)
        click.echo(f"{nodes:,} nodes filled in {time.monotonic() - began:.0f} s")
        time.sleep(5)  # for the API server's caches to catch up
        if "cycle" in (parts or PARTS):
            compare_cycles(cluster, nodes, owners, policy, descheduler)
        if "responsiveness" in (parts or PARTS):
            measure_responsiveness(cluster, policy)


if __name__ == "__main__":
    main()
