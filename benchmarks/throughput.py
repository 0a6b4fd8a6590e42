"""kube-scheduler and Trimtab in turn, each on a new API server where all the pods are already pending.

python -m benchmarks.throughput [--nodes N] [--pods N] [--runs N] [--scheduler NAME]... [WORKLOAD...]

The scheduler `ceiling` binds without deciding anything or writing events. That is all that the API server can take.
"""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, product
from statistics import median
from typing import NamedTuple

import click

from benchmarks import live, workloads
from benchmarks.device_workload import device_workload
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient

SIZES = {"basic": (5000, 5000), "spread": (5000, 5000), "anti": (5000, 2000), "mixed": (5000, 10_000)}
SIZES["devices"] = (500, 2500)
SCHEDULERS = ("kube-scheduler", "trimtab")
RUNNERS = ("ceiling", *SCHEDULERS)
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


async def bind_blindly(kubeconfig, names, nodes):
    async with ApiClient(load_connection(kubeconfig), qps=-1) as api:
        bodies = ({"metadata": {"name": name}, "target": {"name": f"n{at % nodes}"}} for at, name in enumerate(names))
        await asyncio.gather(*(api.create(f"{live.PODS}/{each['metadata']['name']}/binding", each) for each in bodies))


def measure_ceiling(workload, nodes, pods):
    with live.new_cluster() as cluster, ThreadPoolExecutor() as pool:
        populate(cluster, workload, nodes, pods)
        names = list(cluster.placements())
        time.sleep(2)  # for the API server's caches to catch up
        bindings = live.pod_events(cluster, live.pod_version(cluster), "ADDED", "spec.nodeName!%3D")
        pool.submit(asyncio.run, bind_blindly(cluster.kubeconfig, names, nodes))
        first, *_, last = (time.monotonic() for _ in islice(bindings, pods))
        bindings.close()
    click.echo(f"{workload}, {nodes:,} nodes, {pods:,} pods, ceiling: {(pods - 1) / (last - first):,.0f} pods/s")
    return Result((pods - 1) / (last - first), 0, 0)


def measure(workload, nodes, pods, scheduler):
    if scheduler == "ceiling":
        return measure_ceiling(workload, nodes, pods)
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


def compare(workload, medians):
    click.echo(f"{workload}, medians: " + ", ".join(f"{name} {each.rate:,.0f}/s" for name, each in medians.items()))
    if (ours := medians.get("trimtab")) and (theirs := medians.get("kube-scheduler")):
        rate, cpu, memory = (our / their for our, their in zip(ours, theirs, strict=True))
        click.echo(f"{workload}: {rate:.1f} times the rate, {cpu:.2f} of the CPU, {memory:.2f} of the memory")
    if ours and "ceiling" in medians:
        click.echo(f"{workload}: {ours.rate / medians['ceiling'].rate:.0%} of the ceiling")


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(3), help="Default: the workload's own.")
@click.option("--pods", type=click.IntRange(2), help="Default: the workload's own. They must all fit.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Of each, taken in turn.")
@click.option("--scheduler", "schedulers", type=click.Choice(RUNNERS), multiple=True, default=RUNNERS)
@click.argument("names", nargs=-1, type=click.Choice(list(SIZES)))
def main(nodes, pods, runs, schedulers, names):
    for workload in names or SIZES:
        size = nodes or SIZES[workload][0], pods or SIZES[workload][1]
        results = {scheduler: [] for scheduler in schedulers}
        for _, scheduler in product(range(runs), schedulers):
            results[scheduler].append(measure(workload, *size, scheduler))
        compare(workload, {name: Result(*map(median, zip(*each, strict=True))) for name, each in results.items()})


if __name__ == "__main__":
    main()
