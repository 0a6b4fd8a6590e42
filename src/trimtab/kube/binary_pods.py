"""Decodes a list of pods from protobuf while it arrives. The server writes that far faster than JSON.

Reading a message into Python takes far longer than finding its bytes again. So the C runtime splits each pod into the
few values that are its own, and bytes that are the same in all its replicas, which are read once.
"""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from msgspec.structs import replace

from trimtab.errors import TrimtabError
from trimtab.kube import pod_schema
from trimtab.kube.protobuf import NotProtobufError, ObjectStream
from trimtab.kube.schema import Schema
from trimtab.objects.meta import Metadata
from trimtab.objects.pod import OPEN_TIME, Pod, assemble_pod, status_packer
from trimtab.objects.pod_spec import PodSpec, shared_spec
from trimtab.objects.pod_status import PodStatus

_MOST_REMEMBERED = 16_384
_BAD_INPUT = (DecodeError, ValueError, TypeError, ArithmeticError, LookupError, msgspec.DecodeError, TrimtabError)

_SHARED = Schema(pod_schema.SHARED, "proto2")
_parse_own = Schema(pod_schema.OWN, "proto3").parser("List")
_parse_outline = Schema(pod_schema.OUTLINE, "proto2").parser("List")
_parse_parts = Schema(pod_schema.PARTS, "proto2").parser("List")
_FORMS = {name: (_SHARED.parser(name), _SHARED.reader(name)) for name in ("Metadata", "Spec", "Status")}


class _Template(NamedTuple):
    pod: Pod
    """It has no name."""
    starts: int
    """1 if it has a start time."""
    transitions: int
    """How many of its conditions have a time."""
    pack_status: Callable[[Iterable[int]], bytes]


class BinaryPods:
    """Raises NotProtobufError for anything that it can't read, be it one pod. JSON can then say what is wrong."""

    def __init__(self) -> None:
        self._stream, self._version = ObjectStream(), ""
        remembered = lru_cache(_MOST_REMEMBERED)
        metadata_of, spec_of, status_of = remembered(_metadata), remembered(_spec), remembered(_status)
        self._volumes = remembered(_volumes)
        self._template = remembered(
            lambda metadata, spec, volumes, status: _template(
                metadata_of(metadata), spec_of(spec, volumes), status_of(status)
            )
        )

    def feed(self, chunk: bytes) -> list[Pod]:
        """The pods that are complete by now."""
        fields = self._stream.feed(chunk)
        try:
            own, outline = _parse_own(fields), _parse_outline(fields)
            outline.DiscardUnknownFields()
            self._version = self._version or own.metadata.resourceVersion
            return list(self._pods(own.items, _parse_parts(outline.SerializeToString()).items))
        except (*_BAD_INPUT, OSError) as error:  # which is the C library's word for a time that is out of range
            raise NotProtobufError(str(error)) from None

    def version(self) -> str:
        """Once all has been fed."""
        if not (self._stream.is_whole and self._version):
            raise NotProtobufError("the answer is cut short")
        return self._version

    def _pods(self, own: Any, shared: Any) -> Iterator[Pod]:
        """Go sends each string even if it is empty, so the lists are in step. Each must be used up exactly."""
        volume_names, first_volume = own.spec.volumes.name[:], 0
        starts = iter(own.status.startTime.seconds[:])
        transitions = iter(own.status.conditions.lastTransitionTime.seconds[:])
        meta = own.metadata
        columns = (meta.name, meta.uid, meta.resourceVersion, meta.creationTimestamp.seconds, own.spec.nodeName)
        rows = zip(*(each[:] for each in (*columns, shared.metadata, shared.spec, shared.status)), strict=True)
        for name, uid, version, created, node, metadata, spec, status in rows:
            volumes: tuple[str, ...] = ()
            if volume_names:
                count, kept = self._volumes(spec)
                volumes = tuple([volume_names[first_volume + each] for each in kept])
                first_volume += count
            pod, started, changed, pack_status = self._template(metadata, spec, volumes, status)
            times = (*islice(starts, started), *islice(transitions, changed)) if started or changed else ()
            yield replace(
                pod,
                key=pod.key + name,
                uid=uid,
                resource_version=version,
                node_name=sys.intern(node),
                created_at=float(created),
                started_at=float(times[0]) if started else 0.0,
                packed_status=pack_status(times) if started or changed else pod.packed_status,
            )
        if first_volume != len(volume_names) or [*starts, *transitions]:
            raise NotProtobufError("some values belong to no pod")


def _read(message: str, data: bytes) -> dict[str, Any]:
    parse, read = _FORMS[message]
    found: dict[str, Any] = read(parse(data))
    return found


def _metadata(data: bytes) -> Metadata:
    return msgspec.convert({"name": "", **_read("Metadata", data)}, Metadata)


def _volumes(spec: bytes) -> tuple[int, list[int]]:
    """How many there are, and the places of those that matter. A token does not, and its name differs in each pod."""
    volumes = _FORMS["Spec"][0](spec).volumes
    return len(volumes), [place for place, each in enumerate(volumes) if each.source.ByteSize()]


def _spec(data: bytes, volume_names: tuple[str, ...]) -> PodSpec:
    spec = _read("Spec", data)
    sources = filter(None, spec.get("volumes", ()))
    spec["volumes"] = [source | {"name": name} for source, name in zip(sources, volume_names, strict=True)]
    return shared_spec(msgspec.convert(spec, PodSpec))


def _status(data: bytes) -> PodStatus:
    status = _read("Status", data)
    for part, name in ((status, "startTime"), *((each, "lastTransitionTime") for each in status.get("conditions", ()))):
        part[name] = OPEN_TIME if part.get(name) else None
    return msgspec.convert(status, PodStatus)


def _template(metadata: Metadata, spec: PodSpec, status: PodStatus) -> _Template:
    pod = assemble_pod(metadata, spec, "", status)
    transitions = sum(each.last_transition_time is not None for each in status.conditions)
    return _Template(pod, status.start_time is not None, transitions, status_packer(pod))
