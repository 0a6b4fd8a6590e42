"""A pod, small enough to keep 150,000 of."""

import sys
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from functools import lru_cache
from itertools import repeat
from typing import Any

import msgspec

from trimtab.objects.meta import Labels, Metadata, OwnerReference, Part, seconds, shared_annotations, shared_labels
from trimtab.objects.pod_spec import PodSpec, shared_spec
from trimtab.objects.pod_status import Condition, PodStatus
from trimtab.objects.requests import Requests, qos_of, requests_of

_pack = msgspec.msgpack.Encoder().encode
_unpack_status = msgspec.msgpack.Decoder(PodStatus).decode

OPEN_TIME = datetime.fromtimestamp(1.5, UTC)
"""Stands for a time that `status_form` leaves open. The API's times are whole seconds."""


class Pod(msgspec.Struct, frozen=True, gc=False):
    """Only what tells a pod from its replicas is its own; the rest is shared with them."""

    key: str
    namespace: str
    uid: str
    resource_version: str
    labels: Labels
    annotations: Labels
    owners: tuple[OwnerReference, ...]
    spec: PodSpec
    requests: Requests
    node_name: str
    nominated_node_name: str
    phase: str
    ready: bool
    terminating: bool
    created_at: float
    started_at: float
    """0 until a kubelet has taken the pod."""
    packed_status: bytes
    synthetic: bool = False
    """It exists only in a plan, so nothing evicts it or waits for it."""

    def __repr__(self) -> str:
        return f"<Pod {self.key} on {self.node_name or 'no node'}>"

    @property
    def name(self) -> str:
        return self.key.partition("/")[2]

    @property
    def status(self) -> PodStatus:
        """Decoded on each call: it is large, and few readers need it."""
        return _unpack_status(self.packed_status)

    @property
    def priority(self) -> int:
        return self.spec.priority or 0

    @property
    def qos(self) -> str:
        return self.status.qos_class or qos_of(self.spec)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def controller(self) -> OwnerReference | None:
        for owner in self.owners:
            if owner.controller:
                return owner
        return None

    @property
    def claim_keys(self) -> list[str]:
        """The keys of its PersistentVolumeClaims, those made for ephemeral volumes included."""
        return [
            f"{self.namespace}/{volume.persistent_volume_claim.claim_name}"
            if volume.persistent_volume_claim
            else f"{self.key}-{volume.name}"
            for volume in self.spec.volumes
            if volume.persistent_volume_claim or volume.ephemeral
        ]

    def on(self, node_name: str) -> "Pod":
        return msgspec.structs.replace(self, node_name=node_name, nominated_node_name="")

    def with_spec(self, **fields: Any) -> "Pod":
        """For fields that leave its requests as they are."""
        return msgspec.structs.replace(self, spec=shared_spec(msgspec.structs.replace(self.spec, **fields)))

    def with_condition(self, condition: Condition) -> "Pod":
        status = self.status
        conditions = (*(each for each in status.conditions if each.type != condition.type), condition)
        return msgspec.structs.replace(
            self, packed_status=_pack(msgspec.structs.replace(status, conditions=conditions))
        )

    def stopping(self) -> "Pod":
        """This pod once it has been asked to go."""
        return msgspec.structs.replace(self, terminating=True)

    def successor(self, name: str, created_at: float, uid: str = "", *, synthetic: bool = False) -> "Pod":
        """The pending pod that a controller would make in this one's place."""
        key = f"{self.namespace}/{name}"
        return msgspec.structs.replace(
            self,
            key=key,
            uid=uid or f"{key}@{created_at}",
            resource_version="",
            requests=requests_of(self.spec),
            node_name="",
            nominated_node_name="",
            phase="Pending",
            ready=False,
            terminating=False,
            created_at=created_at,
            started_at=0.0,
            packed_status=_pack(PodStatus(phase="Pending")),
            synthetic=synthetic,
        )


class _ServedPod(Part, frozen=True):
    metadata: Metadata
    spec: PodSpec
    status: PodStatus = PodStatus()


_decode = msgspec.json.Decoder(_ServedPod).decode
_NO_LABELS = shared_labels({})


@lru_cache(maxsize=16384)
def _shared_owners(owners: tuple[OwnerReference, ...]) -> tuple[OwnerReference, ...]:
    return owners


def keep_shared_owners(pods: Iterable[Pod]) -> None:
    """Forgets all others, since a tuple can't be held weakly as labels and specs are."""
    _shared_owners.cache_clear()
    for pod in pods:
        _shared_owners(pod.owners)


def decode_pod(raw: bytes | msgspec.Raw) -> Pod:
    served = _decode(raw)
    return assemble_pod(served.metadata, shared_spec(served.spec), served.spec.node_name, served.status)


def assemble_pod(meta: Metadata, spec: PodSpec, node_name: str, status: PodStatus) -> Pod:
    """`spec` is a shared one."""
    namespace = sys.intern(meta.namespace or "default")
    ready = status.condition("Ready")
    return Pod(
        key=f"{namespace}/{meta.name}",
        namespace=namespace,
        uid=meta.uid,
        resource_version=meta.resource_version,
        labels=shared_labels(meta.labels) if meta.labels else _NO_LABELS,
        annotations=shared_annotations(meta.annotations) if meta.annotations else _NO_LABELS,
        owners=_shared_owners(meta.owner_references) if meta.owner_references else (),
        spec=spec,
        requests=requests_of(spec, status),
        node_name=sys.intern(node_name),
        nominated_node_name=status.nominated_node_name,
        phase=sys.intern(status.phase),
        ready=ready is not None and ready.status == "True",
        terminating=meta.deletion_timestamp is not None,
        created_at=seconds(meta.creation_timestamp),
        started_at=seconds(status.start_time),
        packed_status=_pack(status),
    )


def status_form(pod: Pod) -> bytes:
    """Its packed status, for `%` to put `packed_times` for each OPEN_TIME: its start's first, then its conditions'."""
    return pod.packed_status.replace(b"%", b"%%").replace(_pack(OPEN_TIME), b"%b")


def packed_times(unix_seconds: Iterable[int]) -> Iterator[bytes]:
    return map(_pack, map(datetime.fromtimestamp, unix_seconds, repeat(UTC)))
