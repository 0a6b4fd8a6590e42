"""How the template that a replacement is made from differs from the running pod.

A template lacks what admission adds, such as sidecars and default requests. So it is laid over a real pod.
"""

from collections.abc import Collection, Iterable
from functools import lru_cache, partial
from operator import attrgetter
from typing import TypeVar

from msgspec.structs import replace

from trimtab.objects.affinity import Affinity
from trimtab.objects.meta import shared_labels
from trimtab.objects.owner import REVISION
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import Container, PodSpec, Resources, shared_spec
from trimtab.objects.pod_volumes import Volume
from trimtab.objects.quantity import Quantity, thousandths
from trimtab.objects.requests import requests_of
from trimtab.objects.workloads import PriorityClass, StatefulSet, Workload, WorkloadTemplate
from trimtab.state.cluster import ClusterState
from trimtab.workloads.defaulting import Priorities
from trimtab.workloads.owners import owner_of
from trimtab.workloads.replicas import ordinal_of

NamedT = TypeVar("NamedT", bound=Container | Volume)

_MOST_SPECS = 256
"""One move asks about the same spec several times."""
_rules_of = attrgetter("node_selector", "topology_spread_constraints", "affinity")
_WHOLE_POD = "/"
"""Stands among the containers' names for the pod's own resources."""


def from_template(state: ClusterState, pod: Pod) -> Pod:
    """The pod where it is, with the spec and labels that its controller will give its replacement."""
    owner = owner_of(state, pod)
    if owner is None or not owner.spec.template.spec.containers:
        return pod
    template, made, revision = owner.spec.template, pod, next_revision(owner, pod)
    held_back = _is_held_back(owner, pod)
    if _has_unseen_change(owner) and not held_back:
        return _revised(state, pod, template)
    if revision and revision != pod.labels.get(REVISION, revision):
        model = _replica_of_revision(state, pod, revision)
        made = _modelled_on(pod, model) if model else pod if held_back else _revised(state, pod, template)
        made = replace(made, labels=shared_labels({**made.labels, REVISION: revision}))
    elif not isinstance(owner, StatefulSet) and not owner.controller:
        made = _with_spec(pod, _after_edits(pod.spec, template.spec))
    if held_back and (revision != owner.status.update_revision or _has_unseen_change(owner)):
        return made  # the template is of a later revision
    return _before_resize(state, made, template.spec)


def next_revision(owner: Workload, pod: Pod) -> str:
    """Empty if it is not known, or the owner is no StatefulSet."""
    return owner.status.current_revision if _is_held_back(owner, pod) else owner.status.update_revision


def why_template_unknown(state: ClusterState, pod: Pod) -> str | None:
    owner = owner_of(state, pod)
    if owner is None or not _is_held_back(owner, pod) or not (revision := owner.status.current_revision):
        return None
    if revision == pod.labels.get(REVISION, revision) or _replica_of_revision(state, pod, revision):
        return None
    return f"its StatefulSet's partition gives its replacement the revision {revision}, which no pod shows"


def _is_held_back(owner: Workload, pod: Pod) -> bool:
    """Whether a StatefulSet makes this ordinal from its current revision, and not from its newest."""
    strategy = owner.spec.update_strategy
    if not strategy.rolling_update and strategy.type != "RollingUpdate":
        return False
    position = ordinal_of(pod) - owner.spec.ordinals.start
    if strategy.rolling_update:
        return position < strategy.rolling_update.partition
    # By then the pod has left the count.
    left = owner.status.current_replicas - (pod.labels.get(REVISION) == owner.status.current_revision)
    return position < left


def _has_unseen_change(owner: Workload) -> bool:
    return isinstance(owner, StatefulSet) and 0 < owner.status.observed_generation < owner.metadata.generation


def _replica_of_revision(state: ClusterState, pod: Pod, revision: str) -> Pod | None:
    replicas = (each for each in state.replicas_of(pod) if each.labels.get(REVISION) == revision)
    return max(replicas, key=lambda each: (not each.synthetic, each.created_at, each.key), default=None)


def _modelled_on(pod: Pod, model: Pod) -> Pod:
    """The pod keeps the claims and labels that go with its ordinal."""
    claims = {each.name: each for each in pod.spec.volumes if _is_own_claim(each, pod)}
    volumes = (claims.get(each.name, each) for each in model.spec.volumes)
    own = {key: value for key, value in pod.labels.items() if value in (pod.name, str(ordinal_of(pod)))}
    own = {key: value for key, value in own.items() if model.labels.get(key) in (model.name, str(ordinal_of(model)))}
    spec = replace(model.spec, volumes=tuple(volumes), scheduling_gates=())
    return replace(_with_spec(pod, spec), labels=shared_labels({**model.labels, **own}))


def _is_own_claim(volume: Volume, pod: Pod) -> bool:
    source = volume.persistent_volume_claim
    return source is not None and source.claim_name == f"{volume.name}-{pod.name}"


def _revised(state: ClusterState, pod: Pod, template: WorkloadTemplate) -> Pod:
    """What the template lacks may have been injected, or removed. It is kept where that asks more of a node."""
    old, new = pod.spec, template.spec
    automatic = (each for each in old.tolerations if each.key.startswith("node.kubernetes.io/"))
    claims = [each for each in old.volumes if _is_own_claim(each, pod)]
    spec = replace(
        _with_rules(old, new),
        containers=_overlaid(old.containers, _with_defaults(new.containers, old.containers)),
        init_containers=_overlaid(old.init_containers, _with_defaults(new.init_containers, old.init_containers)),
        resources=new.resources,
        tolerations=tuple(dict.fromkeys((*new.tolerations, *automatic))),
        volumes=_overlaid(_overlaid(old.volumes, new.volumes), claims),
        resource_claims=new.resource_claims or old.resource_claims,
        host_network=new.host_network,
        priority_class_name=new.priority_class_name or old.priority_class_name,
        priority=None,
    )
    labels = shared_labels({**pod.labels, **(template.metadata.labels or {})})
    made = Priorities(state.all(PriorityClass)).admit(replace(_with_spec(pod, spec), labels=labels))
    same_class = spec.priority_class_name == old.priority_class_name
    return made.with_spec(priority=old.priority) if same_class else made


@lru_cache(_MOST_SPECS)
def _after_edits(spec: PodSpec, template: PodSpec) -> PodSpec:
    """The template may have been edited. No revision tells that from admission, so the pod's own affinity stands."""
    edited = _with_rules(spec, template)
    return spec if edited is spec else _with_rules(edited, replace(spec, node_selector=None))


def _with_rules(old: PodSpec, new: PodSpec) -> PodSpec:
    """With the template's rules on where to run, for each kind of rule that it has."""
    if _rules_of(old) == _rules_of(new):
        return old
    was, now, none = old.affinity, new.affinity, Affinity()
    rules = {
        "node_selector": {**(old.node_selector or {}), **new.node_selector} if new.node_selector else old.node_selector,
        "topology_spread_constraints": new.topology_spread_constraints or old.topology_spread_constraints,
        "affinity": Affinity(
            was.node_affinity if now.node_affinity == none.node_affinity else now.node_affinity,
            was.pod_affinity if now.pod_affinity == none.pod_affinity else now.pod_affinity,
            was.pod_anti_affinity if now.pod_anti_affinity == none.pod_anti_affinity else now.pod_anti_affinity,
        ),
    }
    return old if all(getattr(old, name) == value for name, value in rules.items()) else replace(old, **rules)


def _overlaid(old: Iterable[NamedT], new: Iterable[NamedT]) -> tuple[NamedT, ...]:
    return tuple({each.name: each for each in (*old, *new)}.values())


def _with_defaults(new: Iterable[Container], old: Iterable[Container]) -> list[Container]:
    """An amount that the template leaves out may come from a LimitRange."""
    had = {each.name: each.resources for each in old}
    return [replace(each, resources=_over(had.get(each.name, Resources()), each.resources)) for each in new]


def _over(old: Resources, new: Resources) -> Resources:
    return Resources({**_requests(old), **_requests(new)} or None, {**(old.limits or {}), **(new.limits or {})} or None)


def _before_resize(state: ClusterState, pod: Pod, template: PodSpec) -> Pod:
    """With the template's requests. Where every replica asks for more, admission may have raised them."""
    if not (changed := _resized_parts(pod.spec, template)):
        return pod
    written, running = _sizes(template), _sizes(pod.spec)
    revision = pod.labels.get(REVISION)
    specs = {pod.spec, *(each.spec for each in state.replicas_of(pod) if each.labels.get(REVISION) == revision)}
    replicas = [_sizes(spec) for spec in specs]
    for name in changed:
        running[name] = _at_creation(running[name], written[name], [each[name] for each in replicas if name in each])
    containers, init_containers = (
        tuple(replace(each, resources=running[each.name]) for each in group)
        for group in (pod.spec.containers, pod.spec.init_containers)
    )
    spec = replace(pod.spec, containers=containers, init_containers=init_containers, resources=running[_WHOLE_POD])
    return _with_spec(pod, spec)


@lru_cache(_MOST_SPECS)
def _resized_parts(spec: PodSpec, template: PodSpec) -> tuple[str, ...]:
    written, running = _sizes(template), _sizes(spec)
    return tuple(name for name in written if name in running and _differs(running[name], written[name]))


def _at_creation(running: Resources, written: Resources, replicas: Collection[Resources]) -> Resources:
    requests, limits = _requests(running), dict(running.limits or {})
    for resource in _requests(written):
        amount, model = partial(_amount, resource), written
        if amount(running) > amount(written):
            model = min((each for each in (running, *replicas) if amount(each) >= amount(written)), key=amount)
        requests[resource] = _requests(model)[resource]
        if model.limits and resource in model.limits:
            limits[resource] = model.limits[resource]
    return Resources(requests, limits or None)


def _amount(resource: str, resources: Resources) -> int:
    return thousandths(_requests(resources).get(resource, 0))


def _differs(running: Resources, written: Resources) -> bool:
    return running != written and any(_amount(name, running) != _amount(name, written) for name in _requests(written))


def _sizes(spec: PodSpec) -> dict[str, Resources]:
    sizes = {each.name: each.resources for each in (*spec.init_containers, *spec.containers)}
    return sizes | {_WHOLE_POD: spec.resources}


def _requests(resources: Resources) -> dict[str, Quantity]:
    """The API server fills absent requests from limits in a pod, but not in a template."""
    return {**(resources.limits or {}), **(resources.requests or {})}


def _with_spec(pod: Pod, spec: PodSpec) -> Pod:
    if spec is pod.spec or (spec := shared_spec(spec)) is pod.spec:
        return pod
    return replace(pod, spec=spec, requests=requests_of(spec))
