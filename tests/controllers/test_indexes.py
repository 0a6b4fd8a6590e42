from tests.support.engine import NOW, scheduler_config, state_of
from tests.support.manifests import apart_from, decode, node, pod, spread
from trimtab.controllers.indexes import build_indexes
from trimtab.placement.decisions import Binding, Preemption
from trimtab.placement.scheduler import Scheduler
from trimtab.state.cluster import ClusterState, Index


async def test_placing_and_preempting_then_build_no_index_of_every_pod(monkeypatch):
    state = state_of([node("n1", "4", zone="a"), pod("old", "3", on="n1")])
    await build_indexes(state, moves=False, preempts=True)
    built = []
    follow = ClusterState._follow
    monkeypatch.setattr(ClusterState, "_follow", lambda *args: (built.append(args[1]), follow(*args)))
    scheduler = Scheduler(state, scheduler_config())
    rules = {"affinity": apart_from("web"), "topologySpreadConstraints": [spread("web")]}
    for manifest, outcome in ((pod("web", "1", **rules), Binding), (pod("urgent", "3", priority=10), Preemption)):
        state.put(new := decode(manifest))
        assert type(scheduler.decide(new, NOW)) is outcome
    passes = [type(each) for each in built if type(each).pod_changed is not Index.pod_changed]
    assert passes == []
