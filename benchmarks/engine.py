"""The engine alone, with no API server. Times are this process's CPU time.

python -m benchmarks.engine [--nodes N] [--pods N] [--gang N] [--moves N] [--realistic] [PART...]
"""

import gc
import resource
import statistics
import time
import tracemalloc
from contextlib import contextmanager

import click

from benchmarks import workloads
from tests.support import manifests
from tests.support.engine import NOW, PREDICTED, load
from tests.support.manifests import decode
from trimtab.config.policy import load_policy
from trimtab.config.scheduler import DEFAULT_SCHEDULER, default_scheduler_config
from trimtab.controllers import heap
from trimtab.objects.pod import Pod
from trimtab.placement.cycle import plan_pending
from trimtab.placement.decisions import Binding, Preemption
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.history import History
from trimtab.rebalance.plan import Landing
from trimtab.rebalance.planner import plan_evictions
from trimtab.rebalance.recheck import Recheck
from trimtab.state.cluster import ClusterState

MIB = 2**20
MOST_MOVES, RUNS = 500, 3
PARTS = ("state", "placing", "preemption", "gang", "plan", "growth")
CONFIG = default_scheduler_config(DEFAULT_SCHEDULER)


@contextmanager
def long_lived():
    """As the commands do after their first lists, keeps the collector from walking what is made here."""
    gc.disable()
    yield
    heap.settle()


def timed(work):
    began = time.process_time()
    result = work()
    return result, time.process_time() - began


def peak_mib(work):
    """Tracing is slow, so this is never the run that is timed."""
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / MIB


def require(condition, fault):
    if not condition:
        raise click.ClickException(fault)


def busy_cluster(nodes, realistic, part=0):
    owners = workloads.replica_sets(nodes, realistic, part)
    with long_lived():
        parts = (workloads.nodes(nodes), owners, workloads.running(nodes, owners, realistic))
        return ClusterState(decode(manifest) for part in parts for manifest in part)


def measure_state(state):
    objects = state.everything()
    with long_lived():
        _, putting = timed(lambda: ClusterState(objects))
    fork, forking = timed(state.fork)
    _, building = timed(fork.build)
    size = peak_mib(lambda: ClusterState(objects))
    click.echo(f"state: {putting:.2f} s to put {len(objects):,} objects, {size:.0f} MiB besides the objects")
    click.echo(f"fork: {1000 * forking:.0f} ms to take, {1000 * building:.0f} ms to build")


def decide_all(state, arrivals):
    """Returns the decisions, the time for the first (which builds the indexes), and the mean for the others."""
    with long_lived():
        state, objects = state.copy(), list(map(decode, arrivals))
        for obj in objects:
            state.put(obj)
        scheduler = Scheduler(state, CONFIG)
        first, *others = (obj for obj in objects if isinstance(obj, Pod))
        probe = decode(manifests.pod("probe", topologySpreadConstraints=[manifests.spread("probe")]))
        _, warming = timed(lambda: (scheduler.framework_of(probe).choose(probe), scheduler.decide(first, NOW)))
    decisions, seconds = timed(lambda: [scheduler.decide(pod, NOW) for pod in others])
    return decisions, warming, seconds / len(others)


def report_rate(title, warming, each):
    click.echo(f"{title}: {1 / each:,.0f} pods/s, {each * 1e6:,.0f} µs a pod, after {warming:.2f} s for indexes")


def measure_placing(state, pods):
    for workload, classes in (("basic", 1), ("mixed", 300), ("mixed", 10_000)):
        classes = min(classes, pods)
        for owned in (False, True):
            decisions, *times = decide_all(state, workloads.pending(workload, pods, classes, owned=owned))
            require(all(isinstance(each, Binding) for each in decisions), "some pods found no node: lower --pods")
            report_rate(f"{classes:,} class(es){', in ReplicaSets' if owned else ''}", *times)


def measure_preemption(nodes, pods):
    """Each node is full of pods of three priorities, and each preemptor needs the room of two."""
    count = workloads.PODS_PER_NODE
    victims = (
        manifests.pod(f"low-{node}-{number}", on=f"n{node}", priority=number % 3)
        for node in range(nodes)
        for number in range(count)
    )
    with long_lived():
        state = ClusterState(decode(each) for part in (workloads.nodes(nodes, count), victims) for each in part)
    decisions, *times = decide_all(state, (manifests.pod(f"high-{n}", "2", priority=100) for n in range(pods)))
    require(all(isinstance(each, Preemption) and each.victims for each in decisions), "some pods preempted nothing")
    report_rate("preemption on a full cluster", *times)


def measure_gang(state, size):
    state = state.copy()
    group = {"labels": {"trimtab.io/group": "training"}, "annotations": {"trimtab.io/min-members": str(size)}}
    for number in range(size):
        state.put(decode(manifests.pod(f"worker-{number}", "2", "4Gi", **group)))
    scheduler, probe = Scheduler(state, CONFIG), decode(manifests.pod("probe"))
    scheduler.framework_of(probe).choose(probe)
    decisions, seconds = timed(lambda: plan_pending(scheduler, NOW))
    require(sum(isinstance(each, Binding) for each in decisions) == size, "the gang found no room: lower --gang")
    click.echo(f"a gang of {size:,}: {seconds:.2f} s")


class PlanCase:
    """A cycle as the descheduler runs it, on a fork that has no index yet. Moves are predicted for kube-scheduler."""

    def __init__(self, state, moves):
        self.state, self.moves = state, moves
        self.policy = load(load_policy, workloads.balancing_policy(moves))

    def plan(self, fork):
        plan = plan_evictions(Scheduler(fork, CONFIG), self.policy, {}, History(), NOW, PREDICTED)
        require(len(plan.evictions) == self.moves, f"the plan has {len(plan.evictions)} moves and not {self.moves}")
        return plan

    def fork_and_plan(self):
        return self.plan(self.state.fork().build())

    def seconds(self):
        """For a fork and its plan."""
        gc.collect()  # or this run pays for freeing the last one's fork
        return timed(self.fork_and_plan)[1]

    def times(self):
        """Of the fork, the plan, the first recheck (which builds the live state's indexes) and the others."""
        gc.collect()
        fork, forking = timed(lambda: self.state.fork().build())
        plan, planning = timed(lambda: self.plan(fork))
        recheck = Recheck(Scheduler(self.state.copy(), CONFIG), self.policy, PREDICTED, History, ())
        first, warming = timed(lambda: recheck.check(plan.evictions[0], (), NOW))
        others, checking = timed(lambda: [recheck.check(each, (), NOW) for each in plan.evictions[1:]])
        return forking, planning, warming, checking, sum(isinstance(each, Landing) for each in (first, *others))


def measure_plan(case):
    forking, planning, warming, checking, kept = map(
        statistics.median, zip(*(case.times() for _ in range(RUNS)), strict=True)
    )
    click.echo(
        f"plan on {case.state.nodes.count:,} nodes: {case.moves:,} moves in {planning:.2f} s, after {forking:.2f} s to "
        f"fork; rechecked in {checking:.2f} s, after {warming:.2f} s for indexes ({kept:,} stand); medians of {RUNS}"
    )


def measure_growth(parts, large):
    """Against the mean of ten small clusters that have the large one's applications between them. One alone is a poor
    sample: the moves that its plan has to refuse vary eightfold.

    The runs take turns and last about as long, so that a change in the machine's speed falls on both.
    """
    for case in (*parts, large):
        case.fork_and_plan()  # what a process does only once is no part of either
    seconds = [([each.seconds() for each in parts], large.seconds()) for _ in range(RUNS)]
    sizes = [([peak_mib(each.fork_and_plan) for each in parts], peak_mib(large.fork_and_plan))]
    click.echo(
        f"growth from {parts[0].state.nodes.count:,} nodes and {parts[0].moves:,} moves "
        f"to {large.state.nodes.count:,} and {large.moves:,}; the time is the median of {RUNS} runs:"
    )
    for title, unit, runs in (("time", "s", seconds), ("memory", "MiB", sizes)):
        small, after = sorted(runs, key=lambda run: run[1] / sum(run[0]))[len(runs) // 2]
        before, extremes = statistics.mean(small), f"{after / max(small):.1f} to {after / min(small):.1f}"
        click.echo(f"  {after / before:.1f} times the {title} ({extremes} for one): {before:.2f} to {after:.2f} {unit}")


@click.command(help=__doc__)
@click.option("--nodes", type=click.IntRange(100), default=5000, show_default=True, help="Each holds 30 pods.")
@click.option("--pods", type=click.IntRange(2), default=20_000, show_default=True, help="To place, in each case.")
@click.option("--preemptors", type=click.IntRange(2), default=100, show_default=True)
@click.option("--gang", type=click.IntRange(2), default=1000, show_default=True)
@click.option("--moves", type=click.IntRange(10), help="In a plan.  [default: one for ten nodes, and at most 500]")
@click.option("--realistic", is_flag=True, help="Gives each running pod its own status, as a kubelet would.")
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(nodes, pods, preemptors, gang, moves, realistic, parts):
    parts, state = parts or PARTS, busy_cluster(nodes, realistic)
    click.echo(f"{nodes:,} nodes that hold {len(state.pods):,} pods: {resident_mib()} MiB resident")
    if "state" in parts:
        measure_state(state)
    if "placing" in parts:
        measure_placing(state, pods)
    if "gang" in parts:
        measure_gang(state, gang)
    moves = moves or min(nodes // 10, MOST_MOVES)
    if "plan" in parts:
        measure_plan(PlanCase(state, moves))
    if "growth" in parts:
        small = [PlanCase(busy_cluster(nodes // 10, realistic, part), moves // 10) for part in range(10)]
        measure_growth(small, PlanCase(state, moves))
    if "preemption" in parts:
        measure_preemption(nodes, preemptors)
    click.echo(f"peak: {resident_mib()} MiB resident")


def resident_mib():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


if __name__ == "__main__":
    main()
