"""kube-scheduler and Trimtab in turn, each on a new API server where all the pods are already pending.

python -m benchmarks.throughput [--nodes N] [--pods N] [--scheduler NAME]... [WORKLOAD...]
"""

import time
from itertools import islice
from typing import NamedTuple

import click

from benchmarks import live, workloads
from benchmarks.device_workload import device_workload

SIZES = {"basic": (5000, 5000), "spread": (5000, 5000), "anti": (5000, 2000), "mixed": (5000, 10_000)}
SIZES["devices"] = (500, 2500)
SCHEDULERS = ("kube-scheduler", "trimtab")
_NODE_CPU = 4
_EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
_QUIET_SECONDS = 10


class Result(NamedTuple):
    rate: float
    cpu_per_pod: float
    mib: float


def populate(cluster, workload, nodes, pods):
    if workload == "devices":
        parts = device_workload(nodes, pods=pods)
    else:
        parts = workloads.nodes(nodes, _NODE_CPU, "32Gi"), workloads.pending(workload, pods)
    for part in parts:
        live.create(cluster, part)


def start(cluster, scheduler):
    if scheduler == "kube-scheduler":
        return cluster.start_kube_scheduler()
    config = cluster.scheduler_config(profiles=live.DEFAULT_PROFILE)
    return cluster.start_trimtab("scheduler", f"--config={config}", "--secure-port=0")


def await_events(cluster, wanted):
    """Returns when the last event landed. A scheduler may drop some, so a long silence ends the wait too."""
    count, changed_at = -1, time.monotonic()
    while count < wanted and time.monotonic() < changed_at + _QUIET_SECONDS:
        page = cluster.call("GET", f"{_EVENTS}?limit=1")
        if (now := len(page["items"]) + page["metadata"].get("remainingItemCount", 0)) != count:
            count, changed_at = now, time.monotonic()
        time.sleep(0.2)
    return changed_at


def broken_claims(cluster):
    hosts, taken, broken = cluster.placements(), set(), set()
    for claim in cluster.list("ResourceClaim"):
        grants = claim["status"].get("allocation", {}).get("devices", {}).get("results", [])
        devices = {(grant["pool"], grant["device"]) for grant in grants}
        if [pool for pool, _ in devices] != [hosts[claim["metadata"]["name"]]]:
            broken.add("a claim, which lacks its one device on its pod's node")
        if devices & taken:
            broken.add("a device's single use")
        taken |= devices
    return sorted(broken)


def measure(workload, nodes, pods, scheduler):
    with live.new_cluster() as cluster:
        populate(cluster, workload, nodes, pods)
        time.sleep(2)  # for the API server's caches to catch up
        bindings = live.pod_events(cluster, live.pod_version(cluster), "ADDED", "spec.nodeName!%3D")
        began, process = time.monotonic(), start(cluster, scheduler)
        first, *_, last = (time.monotonic() for _ in islice(bindings, pods))
        bindings.close()
        events_done = await_events(cluster, pods)
        result = Result((pods - 1) / (last - first), live.cpu_seconds(process) / pods, live.memory_mib(process))
        events = sum(event["reason"] == "Scheduled" for event in cluster.list("Event", "default"))
        devices = workload == "devices"
        if broken := broken_claims(cluster) if devices else workloads.broken_rules(cluster.list("Pod"), _NODE_CPU):
            raise click.ClickException(f"{scheduler} broke {' and '.join(broken)}")
    click.echo(
        f"{workload}, {nodes:,} nodes, {pods:,} pods, {scheduler}: {result.rate:,.0f} pods/s, "
        f"{1000 * result.cpu_per_pod:.2f} ms of CPU a pod, {result.mib:.0f} MiB; from its start, first binding "
        f"{first - began:.1f} s, last {last - began:.1f} s, last of {events:,} events {events_done - began:.1f} s"
    )
    return result


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(3), help="Default: the workload's own.")
@click.option("--pods", type=click.IntRange(2), help="Default: the workload's own. They must all fit.")
@click.option("--scheduler", "schedulers", type=click.Choice(SCHEDULERS), multiple=True, default=SCHEDULERS)
@click.argument("names", nargs=-1, type=click.Choice(list(SIZES)))
def main(nodes, pods, schedulers, names):
    for workload in names or SIZES:
        size = nodes or SIZES[workload][0], pods or SIZES[workload][1]
        results = {scheduler: measure(workload, *size, scheduler) for scheduler in schedulers}
        if len(results) == len(SCHEDULERS):
            pairs = zip(results["trimtab"], results["kube-scheduler"], strict=True)
            rate, cpu, memory = (ours / theirs for ours, theirs in pairs)
            click.echo(f"{workload}: {rate:.1f} times the rate, {cpu:.2f} of the CPU, {memory:.2f} of the memory")


if __name__ == "__main__":
    main()
