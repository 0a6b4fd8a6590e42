"""kube-scheduler and Trimtab in turn on one full cluster, where a burst of pods is pending and each needs victims.

python -m benchmarks.preemption [--nodes N] [--preemptors N] [--runs N] [--scheduler NAME]...
"""

import random
import time
from collections import Counter
from itertools import cycle, islice, product
from statistics import median

import click

from benchmarks import live, workloads
from benchmarks.throughput import SCHEDULERS, start
from tests.support import manifests

LOW, HIGH = (0, 10, 20), (1000, 2000)
_RUNNING_MILLICORES = (500, 1000, 1500)
_NODE_CPU = workloads.PODS_PER_NODE * sum(_RUNNING_MILLICORES) // len(_RUNNING_MILLICORES) // 1000
_PREEMPTOR_MILLICORES = (1500, 2000, 3000)
"""No less than any victim, so that what one preemption leaves over is never enough for another pod."""
_RULES = ("none", "zone", "anti", "spread")
_EVENTS = "/apis/events.k8s.io/v1/namespaces/default/events"
_STARTED = 1_700_000_000


def priority_classes():
    kind = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
    return [kind | {"metadata": {"name": f"p{value}"}, "value": value} for value in (*LOW, *HIGH)]


def replica(name, app, millicores, priority, **more):
    labels = {"app": app, "preemptor": str(priority in HIGH)}
    spec = {"priority": priority, "priorityClassName": f"p{priority}", "terminationGracePeriodSeconds": 0}
    return manifests.pod(name, f"{millicores}m", f"{2 * millicores}Mi", labels=labels, **spec, **more)


def running_pod(number, nodes):
    """Pods of three sizes take all of each node's CPU. An application's replicas share a size and a priority."""
    slot, host = divmod(number, nodes)
    app = f"app{slot}-{(host * 7 + slot * host // workloads.REPLICAS) % max(1, nodes // workloads.REPLICAS)}"
    started = manifests.timestamp(_STARTED + random.Random(number).randrange(10**6))
    size, priority = _RUNNING_MILLICORES[slot % len(_RUNNING_MILLICORES)], random.Random(app).choice(LOW)
    return replica(f"low-{number}", app, size, priority, on=f"n{host}", status=manifests.READY | {"startTime": started})


def preemptors(count):
    """Interleaved applications, one for each size, priority and rule."""
    kinds = list(enumerate(product(_PREEMPTOR_MILLICORES, HIGH, _RULES)))
    for number, (kind, (millicores, priority, rule)) in enumerate(islice(cycle(kinds), count)):
        app = f"urgent{kind}"
        rules = {
            "zone": {"nodeSelector": {manifests.ZONE: f"z{kind % workloads.ZONES}"}},
            "anti": {"affinity": manifests.apart_from(app)},
            "spread": {"topologySpreadConstraints": [manifests.spread(app)]},
        }
        yield replica(f"high-{number}", app, millicores, priority, **rules.get(rule, {}))


def number_of(name):
    return int(name.partition("-")[2])


def millicores_of(pod):
    amount = pod["spec"]["containers"][0]["resources"]["requests"]["cpu"]
    return int(amount[:-1]) if amount.endswith("m") else 1000 * int(amount)


def broken_rules(changes, bound, nodes):
    """Replays the bindings and deletions in order, so a node may not be over-committed even for a moment."""
    free, broken = Counter(), set()
    for kind, name in changes:
        if kind == "DELETED" and name.startswith("high"):
            return ["the order of priorities: it deleted a preemptor"]
        pod = bound[name] if kind == "ADDED" else running_pod(number_of(name), nodes)
        free[pod["spec"]["nodeName"]] += millicores_of(pod) * (-1 if kind == "ADDED" else 1)
        if free[pod["spec"]["nodeName"]] < 0:
            broken.add("a node's capacity")
    as_written = {pod["metadata"]["name"]: pod for pod in preemptors(len(bound))}
    for name, pod in as_written.items():
        pod["spec"]["nodeName"] = bound[name]["spec"]["nodeName"]
    return sorted(broken.union(workloads.broken_rules(as_written.values(), _NODE_CPU)))


def follow(watch, count):
    """The deletions and bindings, until `count` pods are bound."""
    for kind, name in watch:
        if kind in ("ADDED", "DELETED"):
            yield kind, name
        if not (count := count - (kind == "ADDED")):
            return


def restore(cluster, watch, changes, count, nodes):
    """Returns every victim, with those that went after the last binding: the watch shows them before the preemptors."""
    victims = [name for kind, name in changes if kind == "DELETED"]
    cluster.call("DELETE", f"{live.PODS}?labelSelector=preemptor%3DTrue", {"gracePeriodSeconds": 0})
    for kind, name in watch:
        if kind == "DELETED" and name.startswith("low"):
            victims.append(name)
        elif kind == "DELETED" and not (count := count - 1):
            break
    watch.close()
    live.create(cluster, (running_pod(number_of(name), nodes) for name in victims))
    return victims


def count_events(cluster):
    page = cluster.call("GET", f"{_EVENTS}?limit=1")
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def read_meters(cluster, process):
    """The time, and the CPU time of the scheduler and of the control plane."""
    plane = live.cpu_seconds(cluster.plane.apiserver) + live.cpu_seconds(cluster.plane.etcd)
    return time.monotonic(), live.cpu_seconds(process), plane


def measure(cluster, nodes, count, scheduler):
    """From the first victim's deletion to the last binding, which leaves out reading the cluster."""
    live.create(cluster, preemptors(count))
    time.sleep(2)  # for the API server's caches to catch up
    watch = live.pod_changes(cluster, live.pod_version(cluster), "spec.nodeName!%3D")
    events, began, process = count_events(cluster), time.monotonic(), start(cluster, scheduler)
    following = follow(watch, count)
    first, before = next(following), read_meters(cluster, process)
    changes, after = [first, *following], read_meters(cluster, process)
    process.destroy()
    seconds, own_cpu, plane_cpu = (end - beginning for beginning, end in zip(before, after, strict=True))
    events = count_events(cluster) - events
    listed = cluster.list("Pod", "default", labelSelector="preemptor=True", resourceVersion=live.pod_version(cluster))
    if broken := broken_rules(changes, {pod["metadata"]["name"]: pod for pod in listed}, nodes):
        raise click.ClickException(f"{scheduler} broke {' and '.join(broken)}")
    victims = restore(cluster, watch, changes, count, nodes)
    click.echo(
        f"{scheduler}: {count / seconds:,.1f} preemptors/s; for each, {len(victims) / count:.2f} victims, "
        f"{events / count:.1f} events written by then, {1000 * own_cpu / count:.1f} ms of its CPU and "
        f"{1000 * plane_cpu / count:.1f} ms of the control plane's; from its start, first victim "
        f"{before[0] - began:.1f} s, last binding {after[0] - began:.1f} s"
    )
    return count / seconds


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(100), default=5000, show_default=True, help="Each holds 30 pods.")
@click.option("--preemptors", "count", type=click.IntRange(2), default=240, show_default=True)
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True, help="For each scheduler.")
@click.option("--scheduler", "schedulers", type=click.Choice(SCHEDULERS), multiple=True, default=SCHEDULERS)
def main(nodes, count, runs, schedulers):
    rates = {scheduler: [] for scheduler in schedulers}
    click.echo(f"{nodes:,} full nodes, {nodes * workloads.PODS_PER_NODE:,} pods, {count:,} preemptors")
    with live.new_cluster() as cluster:
        live.create(cluster, [*priority_classes(), *workloads.nodes(nodes, _NODE_CPU)])
        live.preload(cluster, (running_pod(number, nodes) for number in range(nodes * workloads.PODS_PER_NODE)))
        for _, scheduler in product(range(runs), schedulers):
            rates[scheduler].append(measure(cluster, nodes, count, scheduler))
    medians = {scheduler: median(each) for scheduler, each in rates.items()}
    click.echo("medians: " + ", ".join(f"{scheduler} {rate:,.1f} preemptors/s" for scheduler, rate in medians.items()))
    if len(medians) == len(SCHEDULERS):
        click.echo(f"{medians['trimtab'] / medians['kube-scheduler']:.1f} times the rate")


if __name__ == "__main__":
    main()
