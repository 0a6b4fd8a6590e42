"""The engine on manifests, with no cluster."""

import json
import tempfile
from pathlib import Path

import numpy as np

from tests.support.manifests import decode
from trimtab.config.policy import load_policy
from trimtab.config.scheduler import load_scheduler_config
from trimtab.config.strategies import STRATEGIES
from trimtab.objects.version import KubernetesVersion
from trimtab.placement.scheduler import Scheduler
from trimtab.rebalance.history import History
from trimtab.rebalance.plan import Mode
from trimtab.rebalance.planner import plan_evictions
from trimtab.rebalance.recheck import Recheck
from trimtab.state.cluster import ClusterState

NOW = 1_800_000_000.0
HELD = Mode(own_schedulers=frozenset(["default-scheduler"]))
PREDICTED, STEERED, CLASSIC = Mode(), Mode(steer="taint"), Mode(classic=True)
ENFORCED, SURGED = Mode(steer="binding"), Mode(steer="binding", surge=True)


def load(loader, document):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "file.json")
        path.write_text(json.dumps(document))
        return loader(path)


def scheduler_config(*profiles, **settings):
    header = {"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration"}
    return load(load_scheduler_config, {**header, "profiles": list(profiles), **settings})


def with_args(**args):
    """A profile with these plugins' arguments."""
    return {"pluginConfig": [{"name": name, "args": value} for name, value in args.items()]}


def state_of(manifests, unseen=(), version="1.34"):
    return ClusterState(map(decode, manifests), unseen, KubernetesVersion.parse(version))


def scheduler_for(manifests, *profiles, unseen=(), version="1.34"):
    return Scheduler(state_of(manifests, unseen, version), scheduler_config(*profiles))


def feasible_nodes(scheduler, manifest):
    """Also checks that the fast path and the one that gives reasons agree."""
    pod = decode(manifest)
    framework = scheduler.framework_for(pod)
    mask = framework.feasible(pod)
    assert (mask == framework.diagnose(pod).feasible).all()
    return {scheduler.state.nodes.names[row] for row in np.flatnonzero(mask)}


def scores_by_node(scheduler, manifest, plugin):
    pod = decode(manifest)
    framework = scheduler.framework_for(pod)
    rows = np.flatnonzero(framework.feasible(pod))
    scores = np.broadcast_to(framework.scores(pod, rows).get(plugin, 0), len(rows))
    return {scheduler.state.nodes.names[row]: int(score) for row, score in zip(rows, scores, strict=True)}


def message_for(scheduler, manifest):
    pod = decode(manifest)
    return scheduler.framework_for(pod).diagnose(pod).message


def policy(*strategies, evictor=None, trimtab=None, **top):
    """A policy of one profile. Each strategy is a name, or a name and its arguments."""
    return load(load_policy, policy_document(*strategies, evictor=evictor, trimtab=trimtab, **top))


def policy_document(*strategies, evictor=None, trimtab=None, **top):
    pairs = [(each, {}) if isinstance(each, str) else each for each in strategies]
    points = {}
    for name, _ in pairs:
        points.setdefault(STRATEGIES[name].extension_point, {"enabled": []})["enabled"].append(name)
    config = [{"name": name, "args": args} for name, args in [("DefaultEvictor", evictor or {}), *pairs]]
    profile = {"name": "p", "plugins": points, "pluginConfig": config}
    header = {"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy"}
    return {**header, "profiles": [profile], "trimtab": trimtab or {}, **top}


def low(thresholds, targets, **args):
    return "LowNodeUtilization", {"thresholds": thresholds, "targetThresholds": targets, **args}


def plan_for(manifests, policy, mode=HELD, *, usage=None, history=None, profiles=(), unseen=()):
    scheduler = scheduler_for(manifests, *profiles, unseen=unseen)
    accepted, history = [], history or History()
    plan = plan_evictions(scheduler, policy, usage or {}, history, NOW, mode, on_accepted=accepted.extend)
    assert mode.classic or accepted == plan.evictions, "a move that may have begun must stay in the plan as it was"
    return plan


def moves(plan):
    return [(eviction.pod.name, eviction.landing.node) for eviction in plan.evictions]


def reasons(plan):
    return {skip.pod.name: skip.reason for skip in plan.skipped}


def recheck(scheduler, policy, eviction, avoid, now, mode, history=None):
    return Recheck(scheduler, policy, mode, lambda: history or History(), ()).check(eviction, avoid, now)
