"""The time from a pod's creation to its binding, under steady work on one large cluster.

python -m benchmarks.latency [--nodes N] [--rate N]... [--seconds N] [--runs N] [CASE...]

The cases take turns: kube-scheduler, `trimtab scheduler`, and `trimtab run` while it plans and evicts. With few cores,
kube-scheduler may not keep up on 5,000 nodes, and its latency is then that of a growing queue. So the default has a
second, low rate, at which both keep up.
"""

import json
import math
import random
import threading
import time
import uuid
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from statistics import median
from typing import NamedTuple

import click

from benchmarks import live, workloads
from tests.support import manifests
from tests.support.scraping import Endpoint

CASES = ("kube-scheduler", "scheduler", "run")
_NODE_REPORT_SECONDS = 300
"""How often a kubelet writes a status that has not changed."""
_INTERVAL = "1s"
"""Less than a cycle takes, so that each plan follows straight on the evictions of the last."""
_WARM_UP_SECONDS = 2
_BEHIND_SECONDS = 2
_BOUND = "spec.nodeName!%3D"
_MERGE, _STRATEGIC = "application/merge-patch+json", "application/strategic-merge-patch+json"


class Result(NamedTuple):
    median: float
    p99: float
    p99_planning: float
    """Of the pods that waited while a plan was being made."""
    lag: float
    """The upper bound of the bucket that holds the event loop's longest lag."""


class Traffic:
    """Plays the ReplicaSet controller and the kubelets. Each request is sent when it is due, whatever is unanswered.

    An evicted pod's replacement is the next pod to be created, so that the rate is the same in every case.
    """

    def __init__(self, cluster, nodes, owners, rate):
        self._cluster, self._nodes, self._rate = cluster, nodes, rate
        self._owners = {owner["metadata"]["name"]: owner for owner in owners}
        self._prefix, self._chance = uuid.uuid4().hex[:6], random.Random(0)
        self._pool, self._requests = ThreadPoolExecutor(32), []
        self._to_replace, self._ending = deque(), False
        self.created_at, self.bound_at, self.evicted = {}, {}, set()
        version = live.pod_version(cluster)
        self._watches = [
            threading.Thread(target=follow, args=[live.pod_events(cluster, version, *events)], daemon=True)
            for follow, *events in ((self._follow_bindings, "ADDED", _BOUND), (self._follow_deletions, "DELETED"))
        ]
        for watch in self._watches:
            watch.start()

    def create_pod(self, due):
        app = self._to_replace.popleft() if self._to_replace else self._chance.choice(list(self._owners))
        name = f"{app}-{self._prefix}{len(self.created_at)}"
        self.created_at[name] = due
        self._send("POST", live.PODS, manifests.pod(name, owner=self._owners[app], **workloads.application(app)))
        return name

    def flow(self, seconds):
        """Returns the names of the new pods."""
        began, names, reports = time.monotonic(), [], 0
        for number in range(seconds * self._rate):
            due = began + number / self._rate
            time.sleep(max(0, due - time.monotonic()))
            names.append(self.create_pod(due))
            if reports < (due - began) * self._nodes / _NODE_REPORT_SECONDS:
                self._report_node(reports := reports + 1)
        return names

    def await_bindings(self, scheduler):
        scheduler.wait_until(lambda: self.created_at.keys() <= self.bound_at.keys(), timeout=600)

    def end(self):
        """Deletes the new pods. Call it once the scheduler has stopped."""
        self._ending = True
        for request in self._requests:
            if (error := request.exception()) and not (self.evicted and getattr(error, "status", 0) == 404):
                raise error
        self._cluster.create(manifests.pod(self._prefix, on="n0"))  # its two events end the watches
        self._cluster.delete("Pod", self._prefix)
        for watch in self._watches:
            watch.join()
        list(self._pool.map(lambda name: self._cluster.delete("Pod", name), self.created_at.keys() - self.evicted))
        self._pool.shutdown()

    def _follow_bindings(self, names):
        for name in names:
            if name == self._prefix:
                return
            self.bound_at[name] = time.monotonic()
            if not self._ending:
                self._send("PATCH", f"{live.PODS}/{name}/status", {"status": manifests.READY}, _MERGE)

    def _follow_deletions(self, names):
        for name in names:
            if name == self._prefix:
                return
            self.evicted.add(name)
            self._to_replace.append(name.partition("-")[0])

    def _report_node(self, number):
        ready = {"type": "Ready", "lastHeartbeatTime": manifests.timestamp(time.time())}
        path = f"/api/v1/nodes/n{number % self._nodes}/status"
        self._send("PATCH", path, {"status": {"conditions": [ready]}}, _STRATEGIC)

    def _send(self, *request):
        self._requests.append(self._pool.submit(self._call, *request))

    def _call(self, *request):
        self._cluster.call(*request)  # the answer is dropped, so that collecting garbage takes no time here


def start(cluster, case, nodes, endpoint):
    if case == "kube-scheduler":
        return cluster.start_kube_scheduler()
    flags = [f"--config={cluster.scheduler_config(profiles=live.DEFAULT_PROFILE)}", *endpoint.flags]
    if case == "run":
        flags += [f"--policy-config-file={live.write_policy(cluster, nodes // 20)}", "--logging-format=json"]
        flags += [f"--descheduling-interval={_INTERVAL}", f"--history-configmap=default/moves-{uuid.uuid4().hex}"]
    return cluster.start_trimtab(case, *flags)


def longest_lag(endpoint):
    samples = endpoint.families()["trimtab_event_loop_lag_seconds"].samples
    counts = {float(each.labels["le"]): each.value for each in samples if "le" in each.labels}
    return min(bound for bound, count in counts.items() if count == counts[math.inf])


def planning_times(process):
    """When each plan began and ended, on the monotonic clock."""
    offset = time.time() - time.monotonic()
    lines = (json.loads(line) for line in process.log().splitlines() if '"plan made in' in line)
    return [((end := line["ts"] / 1000 - offset) - line["seconds"], end) for line in lines]


def while_planning(process, traffic, names):
    """The pods that waited during a plan. The figures count only if plans were made and carried out."""
    plans = planning_times(process)
    during = [
        name
        for name in names
        if any(traffic.created_at[name] < end and began < traffic.bound_at[name] for began, end in plans)
    ]
    if not (during and traffic.evicted):
        causes = f"{len(during)} pods came during a plan, and {len(traffic.evicted)} were evicted"
        raise click.ClickException(f"{causes}: raise --seconds")
    return during


def p99(waits):
    return sorted(waits)[math.ceil(0.99 * len(waits)) - 1] if waits else math.nan


def measure(cluster, case, nodes, owners, rate, seconds):
    endpoint, traffic = Endpoint(cluster.plane.token), Traffic(cluster, nodes, owners, rate)
    process = start(cluster, case, nodes, endpoint)
    first = traffic.create_pod(time.monotonic())
    process.wait_until(lambda: first in traffic.bound_at, timeout=300)
    traffic.flow(_WARM_UP_SECONDS)
    traffic.await_bindings(process)
    cpu = live.cpu_seconds(process)
    names = traffic.flow(seconds)
    traffic.await_bindings(process)
    cpu = live.cpu_seconds(process) - cpu
    lag = math.nan if case == "kube-scheduler" else longest_lag(endpoint)
    process.destroy()
    traffic.end()
    live.create(cluster, _evicted_pods(traffic, nodes, owners))
    waits = {name: traffic.bound_at[name] - traffic.created_at[name] for name in names}
    during = while_planning(process, traffic, names) if case == "run" else []
    result = Result(median(waits.values()), p99(waits.values()), p99([waits[name] for name in during]), lag)
    notes = [f"longest {1000 * max(waits.values()):.0f} ms", f"{cpu:.1f} s of CPU"]
    notes += [f"{len(during):,} pods came during plans", f"{len(traffic.evicted):,} evictions"] if during else []
    if (behind := waits[names[-1]]) > _BEHIND_SECONDS:
        notes.append(f"did not keep up: the last pod waited {behind:.0f} s")
    click.echo(f"  {describe(case, result)}; {', '.join(notes)}")
    return result


def _evicted_pods(traffic, nodes, owners):
    """So that each run finds the same cluster."""
    return workloads.running(nodes, owners, only=traffic.evicted)


def describe(case, result):
    figures = f"median {1000 * result.median:.1f} ms, 99th percentile {1000 * result.p99:.1f} ms"
    if case == "kube-scheduler":
        return f"{case}: {figures}"
    planning = f" ({1000 * result.p99_planning:.1f} ms during plans)" if case == "run" else ""
    return f"trimtab {case}: {figures}{planning}, event loop's lag at most {1000 * result.lag:g} ms"


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(200), default=5000, show_default=True, help="Each holds 30 pods.")
@click.option("--rate", "rates", type=click.IntRange(1), multiple=True, default=(50, 5), help="New pods a second.")
@click.option("--seconds", type=click.IntRange(1), default=15, show_default=True, help="Of arrivals, in each run.")
@click.option("--runs", type=click.IntRange(1), default=3, show_default=True)
@click.argument("cases", nargs=-1, type=click.Choice(CASES))
def main(nodes, rates, seconds, runs, cases):
    with live.new_cluster() as cluster:
        owners = live.fill(cluster, nodes)
        for rate in rates:
            results = {case: [] for case in cases or CASES}
            for _, case in product(range(runs), results):
                results[case].append(measure(cluster, case, nodes, owners, rate, seconds))
            click.echo(f"{rate} pods a second on {nodes:,} nodes; the median of {runs} runs, and the worst lag:")
            for case, each in results.items():
                *figures, lags = zip(*each, strict=True)
                click.echo(describe(case, Result(*map(median, figures), max(lags))))


if __name__ == "__main__":
    main()
