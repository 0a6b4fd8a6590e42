import pytest

from tests.support.engine import NOW, state_of
from tests.support.manifests import node, pod
from trimtab.objects.usage import Metric, Reading
from trimtab.simulation import Demand
from trimtab.simulation.saved_usage import steady_demand

STATE = state_of([node("n1"), pod("a", "1", on="n1"), pod("b", "3", on="n1")])


@pytest.mark.parametrize(
    ("share", "samples", "expected"),
    [
        pytest.param(0.8, {}, [2, 6, 0], id="the node's load is shared by requests"),
        pytest.param(0.8, {"default/a": 5, "default/b": 1}, [5, 1, 2], id="what no pod explains stays on the node"),
        pytest.param(0.4, {"default/a": 4, "default/b": 1}, [3.2, 0.8, 0], id="the node's own figure wins"),
        pytest.param(1, {"default/a": 9, "default/b": 3}, [9, 3, 0], id="unless it is saturated"),
    ],
)
def test_a_reading_is_split_between_the_pods_and_their_node(share, samples, expected):
    metric = Metric(name="load", source="Prometheus", pod_query="pods" if samples else "")
    demand = steady_demand(STATE, {metric: Reading(taken_at=NOW, nodes={"n1": share}, pods=samples)})
    uses = [demand.pods["default/a"], demand.pods["default/b"], demand.nodes["n1"]]
    assert [use.cpu for use in uses] == pytest.approx(expected)
    assert {use.memory for use in uses} == {None}


def test_a_failed_reading_leaves_every_pod_at_its_request():
    usage = {Metric(name="load", source="Prometheus"): Reading(taken_at=NOW, error="refused")}
    assert steady_demand(STATE, usage) == Demand()
