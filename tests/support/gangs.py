"""Gangs as manifests, in every format."""

from tests.support.engine import NOW
from tests.support.manifests import manifest, node, pod, timestamp

GPU = "example.com/gpu"
FORMATS = ["trimtab", "coscheduling", "volcano", "workload", "native"]
KEY = "trimtab.io/topology-key"


def gpu_nodes(count, gpus=1, prefix="n", **more):
    return [node(f"{prefix}{number}", extra={GPU: str(gpus)}, **more) for number in range(count)]


def group(form, name, minimum, **spec):
    """The objects that describe it. A minimum of 0 is the `basic` policy."""
    policy = {"gang": {"minCount": minimum}} if minimum else {"basic": {}}
    return {
        "trimtab": [],
        "coscheduling": [manifest("CoschedulingPodGroup", name, spec={"minMember": minimum, **spec})],
        "volcano": [manifest("VolcanoPodGroup", name, spec={"minMember": minimum, **spec})],
        "workload": [manifest("NativeWorkload", name, spec={"podGroups": [{"name": "workers", "policy": policy}]})],
        "native": [manifest("NativePodGroup", name, spec={"schedulingPolicy": policy, **spec})],
    }[form]


def member(name, gang, minimum=0, form="trimtab", *, key=None, age=None, **arguments):
    """`minimum` is for Trimtab's own format. Other keywords are those of `pod`."""
    made = pod(name, **arguments)
    meta, spec = made["metadata"], made["spec"]
    meta["annotations"] |= {KEY: key} if key else {}
    if form == "trimtab":
        meta["labels"]["trimtab.io/group"] = gang
        meta["annotations"]["trimtab.io/min-members"] = str(minimum)
    elif form == "coscheduling":
        meta["labels"]["scheduling.x-k8s.io/pod-group"] = gang
    elif form == "volcano":
        meta["annotations"]["scheduling.k8s.io/group-name"] = gang
    elif form == "workload":
        spec.setdefault("workloadRef", {"name": gang, "podGroup": "workers"})
    else:
        spec["schedulingGroup"] = {"podGroupName": gang}
    return made if age is None else aged(made, age)


def aged(made, seconds):
    made["metadata"]["creationTimestamp"] = timestamp(NOW - seconds)
    return made


def gang(name, size, minimum=None, form="trimtab", *, nodes=(), **arguments):
    """Its objects and its members `NAME-0` and so on, the first of which run on `nodes`."""
    minimum, places = size if minimum is None else minimum, [*nodes, *size * [None]]
    members = [member(f"{name}-{n}", name, minimum, form, on=places[n], **arguments) for n in range(size)]
    return [*group(form, name, minimum), *members]
