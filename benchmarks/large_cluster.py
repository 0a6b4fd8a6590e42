"""On one large, uneven cluster: a descheduling cycle, and the first list of pods as protobuf and as JSON.

python -m benchmarks.large_cluster [--nodes N] [--realistic] [--descheduler PATH] [PART...]
"""

import asyncio
import dataclasses
import gc
import itertools
import sys
import time
from contextlib import closing
from pathlib import Path
from statistics import median

import click

from benchmarks import live, workloads
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.client import ApiClient
from trimtab.kube.listing import Lister
from trimtab.objects.kinds import KINDS

PARTS = ("cycle", "list")
_ONE_CYCLE = ("--descheduling-interval=1h", "--client-connection-qps=1000", "--client-connection-burst=1000")
_FORMS = {"protobuf": KINDS["Pod"], "JSON": dataclasses.replace(KINDS["Pod"])}  # only the very kind goes as protobuf
_SETTLE_SECONDS = 5  # for the API server's caches to catch up


def measure_cycle(cluster, name, command, evictions):
    deletions = live.pod_events(cluster, live.pod_version(cluster), "DELETED")
    policy = live.write_policy(cluster, evictions)
    flags = [f"--kubeconfig={cluster.kubeconfig}", f"--policy-config-file={policy}", "--secure-port=0", *_ONE_CYCLE]
    began, process = time.monotonic(), cluster.start(name, [*command, *flags])
    with closing(deletions):
        evicted = set(itertools.islice(deletions, evictions))
    seconds, cpu, mib = time.monotonic() - began, live.cpu_seconds(process), live.memory_mib(process)
    process.destroy()
    click.echo(f"{name}: {seconds:.1f} s from its start to eviction {evictions:,}, {cpu:.1f} s of CPU, {mib:,.0f} MiB")
    return evicted, (seconds, cpu, mib)


def compare_cycles(cluster, nodes, descheduler, runs, restore):
    commands = {"descheduler": [descheduler]} if descheduler else {}
    commands["trimtab"] = [Path(sys.executable).with_name("trimtab"), "descheduler"]
    results = {name: [] for name in commands}
    for run, (name, command) in itertools.product(range(runs), commands.items()):
        time.sleep(_SETTLE_SECONDS)
        # With the last run's history, the restored pods would count as missed landings.
        flags = [f"--history-configmap=default/run-{run}"] if name == "trimtab" else []
        evicted, result = measure_cycle(cluster, name, [*command, *flags], nodes // 10)
        results[name].append(result)
        restore(evicted)
    medians = {name: [*map(median, zip(*each, strict=True))] for name, each in results.items()}
    for name, (seconds, cpu, mib) in medians.items():
        click.echo(f"{name}, median: {seconds:.1f} s, {cpu:.1f} s of CPU, {mib:,.0f} MiB")
    if descheduler:
        seconds, cpu, mib = (ours / theirs for theirs, ours in zip(*medians.values(), strict=True))
        click.echo(f"trimtab: {seconds:.2f} of the time, {cpu:.2f} of the CPU, {mib:.2f} of the memory")


async def compare_lists(kubeconfig, runs):
    """From the request to decoded pods."""
    gc.disable()  # as the commands do during their first lists
    async with ApiClient(load_connection(kubeconfig)) as api:
        for _, (form, kind) in itertools.product(range(runs), _FORMS.items()):
            began, cpu = time.monotonic(), time.process_time()
            batches = Lister(api, kind, {}).objects(cached=True)
            count = len([pod async for batch in batches for pod in batch])
            seconds, cpu = time.monotonic() - began, time.process_time() - cpu
            click.echo(f"{count:,} pods as {form}: {seconds:.1f} s, {cpu:.1f} s of Trimtab's CPU")


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(100), default=5000, show_default=True, help="Each holds 30 pods.")
@click.option("--realistic", is_flag=True, help="Pods with tokens, environments and a kubelet's status.")
@click.option("--descheduler", type=click.Path(exists=True, dir_okay=False, resolve_path=True), help="Upstream's.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="Of each, taken in turn.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(nodes, realistic, descheduler, runs, parts):
    with live.new_cluster() as cluster:
        began, owners = time.monotonic(), live.fill(cluster, nodes, realistic)
        click.echo(f"{nodes:,} nodes filled in {time.monotonic() - began:.0f} s")

        def restore(names):
            live.create(cluster, workloads.running(nodes, owners, realistic, only=names))

        if "cycle" in (parts or PARTS):
            compare_cycles(cluster, nodes, descheduler, runs, restore)
        if "list" in (parts or PARTS):
            asyncio.run(compare_lists(cluster.kubeconfig, runs))


if __name__ == "__main__":
    main()
