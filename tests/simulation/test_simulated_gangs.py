import pytest

from tests.support.engine import HELD, policy
from tests.support.gangs import GPU, gang, gpu_nodes
from tests.support.manifests import decode, pod
from trimtab.simulation import SimulatedCluster

ONE_GPU = {GPU: 1}


def full_cluster():
    pods = [pod(f"small-{n}", on=f"n{n}", extra=ONE_GPU) for n in range(3)]
    return SimulatedCluster(map(decode, [*gpu_nodes(3), *pods]), policy(), HELD)


def placed(cluster):
    return sum(each.name.startswith("g-") and bool(each.node_name) for each in cluster.state.pods.values())


@pytest.mark.parametrize("form", ["workload", "native"])
def test_a_stream_of_small_pods_does_not_starve_a_gang(form):
    cluster, seen = full_cluster(), []
    cluster.add(*map(decode, gang("g", 3, form=form, extra=ONE_GPU)))
    for n in range(3):
        cluster.advance(1)
        cluster.add(decode(pod(f"later-{n}", extra=ONE_GPU)))
        cluster.evict(cluster.state.pods[f"default/small-{n}"])
        cluster.advance(60)
        seen.append(placed(cluster))
    assert seen == [0, 0, 3]


@pytest.mark.parametrize(("size", "expected"), [(2, 2), (4, 0)])
def test_a_gang_preempts_only_if_it_then_runs(size, expected):
    cluster = full_cluster()
    cluster.add(*map(decode, gang("g", size, form="native", extra=ONE_GPU, priority=5)))
    cluster.advance(60)
    assert (placed(cluster), cluster.score.preempted) == (expected, expected)
