from tests.support.engine import NOW, scheduler_config, scores_by_node, state_of
from tests.support.manifests import decode, node, pod
from tests.support.tables import table
from trimtab.objects.usage import Metric, Reading
from trimtab.placement.plugins.load_aware import LoadTarget
from trimtab.placement.scheduler import Scheduler
from trimtab.state.load import Loads

CPU = Metric(name="cpu", source="Prometheus", query="node_cpu")


def measured(**shares):
    state = state_of([node("cool"), node("hot"), node("third")])
    state.index(Loads).measure({CPU: Reading(taken_at=NOW, nodes=shares)}, 0)
    return Scheduler(state, scheduler_config(), {CPU: LoadTarget(10, above_mean=True)})


@table(
    "lose",
    {
        "been deleted": lambda state: state.remove(state.nodes.get("third")),
        "come to offer nothing": lambda state: state.put(decode(node("third", cpu=0))),
    },
)
def test_the_mean_leaves_out_a_node_that_has_since(lose):
    scheduler = measured(cool=0.1, hot=0.7, third=0.4)
    lose(scheduler.state)
    scores = scores_by_node(scheduler, pod("p"), "LoadAware")
    without = scores_by_node(measured(cool=0.1, hot=0.7), pod("p"), "LoadAware")
    assert (scores["cool"], scores["hot"]) == (without["cool"], without["hot"])
    assert scores["hot"] < scores["cool"] / 4
