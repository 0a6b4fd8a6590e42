"""Pods that are read from protobuf equal those that are read from JSON."""

import contextlib
import random

import msgspec
import pytest

from tests.support.manifests import ZONE, pod, timestamp
from trimtab.kube import listing
from trimtab.kube.auth.kubeconfig import load_connection
from trimtab.kube.binary_pods import BinaryPods
from trimtab.kube.client import ApiClient
from trimtab.kube.listing import Lister, list_all
from trimtab.kube.protobuf import PROTOBUF, NotProtobufError
from trimtab.objects.kinds import KINDS
from trimtab.objects.pod_spec import PodSpec
from trimtab.objects.pod_status import PodStatus

PODS, PATH = KINDS["Pod"], "/api/v1/pods"
REQUIRED, PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
WHEN = "2026-01-02T03:04:05Z"
SIZE = {"requests": {"cpu": "1500m", "memory": "1Gi"}, "limits": {"cpu": "2", "memory": "2Gi"}}
IN = {"key": "tier", "operator": "In", "values": ["a", "b"]}
SELECTOR = {"matchLabels": {"app": "web"}, "matchExpressions": [IN]}
NODES = {"matchExpressions": [IN], "matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n1"]}]}
TERM = {"topologyKey": ZONE, "labelSelector": SELECTOR, "namespaces": ["team"], "namespaceSelector": {}}
TERM |= {"matchLabelKeys": ["revision"], "mismatchLabelKeys": ["tenant"]}
TERMS = {REQUIRED: [TERM], PREFERRED: [{"weight": 7, "podAffinityTerm": TERM}]}
CLAIM = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "selector": SELECTOR}
CLAIM |= {"storageClassName": "", "volumeAttributesClassName": "gold", "volumeMode": "Block", "volumeName": "pv"}
SOURCES = {
    "hostPath": {"path": "/data"},
    "emptyDir": {},
    "image": {"reference": "example.com/model:1"},
    "configMap": {"name": "settings"},
    "gcePersistentDisk": {"pdName": "gce", "readOnly": True},
    "awsElasticBlockStore": {"volumeID": "ebs", "readOnly": True},
    "iscsi": {"iqn": "iqn.2001-04.com.example:disk", "targetPortal": "portal", "lun": 1, "readOnly": True},
    "rbd": {"monitors": ["m1", "m2"], "image": "image", "pool": "pool", "readOnly": True},
    "cinder": {"volumeID": "cinder", "readOnly": True},
    "vsphereVolume": {"volumePath": "path"},
    "azureDisk": {"diskName": "disk", "diskURI": "https://example.com/disk", "readOnly": True},
    "portworxVolume": {"volumeID": "portworx", "readOnly": True},
    "csi": {"driver": "csi.example.com", "readOnly": True},
    "persistentVolumeClaim": {"claimName": "data"},
    "ephemeral": {"volumeClaimTemplate": {"metadata": {"annotations": {"a": "b"}}, "spec": CLAIM}},
}
PORT = {"containerPort": 80, "hostPort": 80, "hostIP": "10.0.0.1", "protocol": "UDP"}
RULE = {"action": "Restart", "exitCodes": {"operator": "In", "values": [3]}}
SPREAD = {"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": SELECTOR}
SPREAD |= {"minDomains": 2, "nodeAffinityPolicy": "Ignore", "nodeTaintsPolicy": "Honor", "matchLabelKeys": ["hash"]}
ENDED = {"name": "app", "restartCount": 4, "state": {"terminated": {"exitCode": -1, "reason": "Error"}}}
ENDED["lastState"] = {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}
ENDED |= {"resources": {"requests": {"cpu": "3"}}, "allocatedResources": {"cpu": "3"}}
WAITING = {"name": "side", "state": {"waiting": {"reason": "CrashLoopBackOff"}}}
STATUS = {
    "phase": "Running",
    "reason": "Some",
    "startTime": WHEN,
    "conditions": [{"type": "Ready", "status": "True", "reason": "Why", "message": "café", "lastTransitionTime": WHEN}],
    "containerStatuses": [ENDED],
    "initContainerStatuses": [WAITING],
    "ephemeralContainerStatuses": [WAITING | {"name": "debug"}],
    "resourceClaimStatuses": [{"name": "made", "resourceClaimName": "made-1"}],
}
NOT_IN_1_34 = {"workload_ref", "WorkloadRef", "scheduling_group", "SchedulingGroup", "eviction_responders"}
NOT_IN_1_34 |= {"volume_mounts", "Mount", "node_allocatable_resource_claim_statuses", "ClaimedResources"}
NOT_IN_1_34 |= {"ClaimedResource", "PodStatus.resources", "PodStatus.allocated_resources"}
NOT_IN_A_SHARED_SPEC = {"node_name", "volume_handle"}


def with_everything():
    app = {"name": "app", "image": "app:1", "resources": SIZE, "ports": [PORT]}
    app["volumeMounts"] = [{"name": "emptydir", "mountPath": "/scratch"}]
    running = pod(
        "running",
        on="n1",
        owner="web",
        annotations={"short": "", "long": "x" * 5000},
        status=STATUS,
        containers=[app | {"restartPolicy": "Never", "restartPolicyRules": [RULE]}],
        initContainers=[{"name": "side", "image": "side:1", "restartPolicy": "Always"}],
        resources=SIZE,
        runtimeClassName="boxed",
        nodeSelector={"b": "1", "a": "2"},
        affinity={
            "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [NODES]}, PREFERRED: [{"weight": 3, "preference": NODES}]},
            "podAffinity": TERMS,
            "podAntiAffinity": TERMS,
        },
        tolerations=[{"key": "team", "operator": "Equal", "value": "ml", "effect": "NoSchedule"}],
        topologySpreadConstraints=[SPREAD],
        volumes=[{"name": name.lower(), name: source} for name, source in SOURCES.items()],
        resourceClaims=[{"name": "made", "resourceClaimTemplateName": "t"}, {"name": "had", "resourceClaimName": "c"}],
        schedulerName="other",
        priorityClassName="humble",
        restartPolicy="OnFailure",
        activeDeadlineSeconds=9,
        hostNetwork=True,
    )
    gated = pod("gated", schedulingGates=[{"name": "example.com/gate"}], hostUsers=False)
    humble = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "humble"}}
    return [humble | {"value": -5, "preemptionPolicy": "Never"}, running, gated]


def plain(each):
    return msgspec.structs.replace(each, spec=msgspec.to_builtins(each.spec))


def fields_set(value):
    """The name of each field that is not at its default, in structs at any depth."""
    if isinstance(value, tuple):
        for each in value:
            yield from fields_set(each)
    elif isinstance(value, msgspec.Struct):
        for field in msgspec.structs.fields(value):
            if (held := getattr(value, field.name)) != field.default:
                yield type(value), field.name
                yield from fields_set(held)


def fields_declared(shape):
    for inner in getattr(shape, "types", None) or filter(None, [getattr(shape, "item_type", None)]):
        yield from fields_declared(inner)
    for field in getattr(shape, "fields", ()):
        yield shape.cls, field.name
        yield from fields_declared(field.type)


async def binary_list(api):
    return await api.request("GET", PATH, content_type=PROTOBUF)


def read(chunks):
    pods = BinaryPods()
    return [each for chunk in chunks for each in pods.feed(chunk)], pods.version()


def _field(number, value):
    return _varint(number << 3 | 2) + _varint(len(value)) + value


def _varint(value):
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _time(seconds):
    return b"\x08" + _varint(seconds) + b"\x10\x00"


def _bare_pod(name=b"\x0a\x01p", volumes=b"", status=b""):
    metadata = name + _field(5, b"uid") + _field(6, b"1") + _field(8, _time(1))
    return _field(2, _field(1, metadata) + _field(2, volumes + _field(10, b"n1")) + _field(3, status))


def _list_of(*pods):
    return b"k8s\0" + _field(1, b"") + _field(2, _field(1, _field(2, b"1")) + b"".join(pods))


async def test_every_field_that_is_read_comes_out_as_from_json(private_cluster):
    cluster = private_cluster("--feature-gates=ContainerRestartRules=true,ImageVolume=true")
    boxed = {"metadata": {"name": "boxed"}, "handler": "box", "overhead": {"podFixed": {"cpu": "10m"}}}
    cluster.call("POST", "/apis/node.k8s.io/v1/runtimeclasses", boxed)
    cluster.create(*with_everything(), pod("nominated", status={"nominatedNodeName": "n1"}))
    cluster.create(pod("going", on="n1", terminationGracePeriodSeconds=600))
    cluster.delete("Pod", "going", grace_seconds=None)
    async with ApiClient(load_connection(cluster.kubeconfig)) as api:
        expected, (found, _) = [each async for each in list_all(api, PODS)], read([await binary_list(api)])

    assert list(map(plain, found)) == list(map(plain, expected))
    assert found == expected  # so they share specs with the pods that the watch brings
    assert [each.name for each in found if each.terminating] == ["going"]
    declared = {each for kind in (PodSpec, PodStatus) for each in fields_declared(msgspec.inspect.type_info(kind))}
    untried = declared - set(fields_set(tuple(part for each in found for part in (each.spec, each.status))))
    assert {
        name for kind, name in untried if not {kind.__name__, name, f"{kind.__name__}.{name}"} & NOT_IN_1_34
    } == NOT_IN_A_SHARED_SPEC


async def test_the_start_of_1970_is_a_time_like_any_other(cluster, api):
    for name, time in enumerate([None, "1969-12-31T23:59:59Z", "1970-01-01T00:00:00Z", "0001-01-01T00:00:00Z"]):
        condition = {"type": "Ready", "status": "False", "lastTransitionTime": time}
        cluster.create(pod(f"p{name}", on="n1", status={"startTime": time, "conditions": [condition]}))
    found, _ = read([await binary_list(api)])
    assert [each.status for each in found] == [each.status async for each in list_all(api, PODS)]


@pytest.mark.parametrize("seconds", [1 << 40, 1 << 60, 1 << 63])
def test_a_time_outside_the_calendar_is_left_to_json(seconds):
    with pytest.raises(NotProtobufError, match=r"range|year|large"):
        read([_list_of(_bare_pod(status=_field(7, _time(seconds))))])


@pytest.mark.parametrize(
    "odd",
    [
        {"name": b""},
        {"status": _field(7, b"\x08\x01")},
        {"status": _field(7, b"\x10\x00")},
        {"status": _field(2, _field(1, b"Ready") + _field(4, b"\x10\x00"))},
        {"volumes": _field(1, _field(2, _field(2, b"")))},
    ],
    ids=["no name", "no nanoseconds", "no seconds", "none in a condition", "no volume name"],
)
def test_a_pod_that_lacks_what_go_always_sends_never_takes_the_values_of_the_next(odd):
    usual = _bare_pod(status=_field(7, _time(5)), volumes=_field(1, _field(1, b"v") + _field(2, _field(2, b""))))
    assert [each.started_at for each in read([_list_of(usual, usual)])[0]] == [5, 5]
    with pytest.raises(NotProtobufError):
        read([_list_of(_bare_pod(**odd), usual)])


async def test_replicas_keep_their_own_times_and_volume_names(cluster, api):
    draw = random.Random(0)

    def replica(number):
        def time():
            return draw.choice([None, timestamp(draw.randrange(2**33))])

        conditions = [{"type": f"c{each}", "status": "True", "message": "100%b"} for each in range(draw.randrange(3))]
        status = {"startTime": time(), "conditions": [each | {"lastTransitionTime": time()} for each in conditions]}
        sources = draw.choices([{"emptyDir": {}}, {"projected": {"sources": []}}], k=draw.randrange(4))
        volumes = [{"name": f"v{place}-{draw.randrange(2)}"} | each for place, each in enumerate(sources)]
        return pod(f"p{number}", on="n1", owner="web", status=status, volumes=volumes)

    cluster.create_all(map(replica, range(60)))
    assert read([await binary_list(api)])[0] == [each async for each in list_all(api, PODS)]


async def test_replicas_share_what_they_have_in_common_however_the_answer_is_cut(cluster, api):
    tokens = ([{"name": f"kube-api-access-{name}", "projected": {"sources": []}}] for name in "abc")
    cluster.create(*(pod(name, on=f"n-{name}", owner="web", volumes=next(tokens)) for name in "abc"))
    answer, draw = await binary_list(api), random.Random(0)
    whole = read([answer])
    assert whole[0] == [each async for each in list_all(api, PODS)]
    assert len({id(each.packed_status) for each in whole[0]}) == 1
    for size in (1, 7, 500):
        assert read(answer[start : start + size] for start in range(0, len(answer), size)) == whole
    for length in draw.sample(range(len(answer) - 8), 50):
        with pytest.raises(NotProtobufError):
            read([answer[:length]])
    for position in draw.sample(range(len(answer)), 300):
        with contextlib.suppress(NotProtobufError):  # and never another error
            read([answer[:position] + bytes([draw.randrange(256)]) + answer[position + 1 :]])


async def test_a_long_first_list_of_pods_comes_as_protobuf(cluster, api, monkeypatch):
    api.page_size = 1
    monkeypatch.setattr(listing, "_LONG_LIST", 1)
    last = cluster.create(*map(pod, "abcd"))[-1]
    cluster.patch("Pod", "a", {"metadata": {"labels": {"newest": "yes"}}})  # the cache must reach the first page
    lister = Lister(api, PODS, {})
    found = [each async for batch in lister.objects(cached=True) for each in batch]
    assert found == [each async for each in list_all(api, PODS)]
    assert found[1].packed_status is found[2].packed_status
    assert int(lister.version) > int(last["metadata"]["resourceVersion"])
