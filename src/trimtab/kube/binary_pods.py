"""Decodes a list of pods from protobuf while it arrives. The server writes that far faster than JSON.

Reading a message into Python takes far longer than finding its bytes again. So the C runtime splits each pod into the
few values that are its own, and bytes that are the same in all its replicas, which are read once.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from itertools import compress, islice, repeat
from operator import add
from typing import Any, NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from msgspec.structs import astuple

from trimtab.errors import TrimtabError
from trimtab.kube import pod_schema
from trimtab.kube.protobuf import NotProtobufError, ObjectStream
from trimtab.kube.schema import Schema
from trimtab.objects.meta import Metadata
from trimtab.objects.pod import OPEN_TIME, Pod, assemble_pod, packed_times, status_form
from trimtab.objects.pod_spec import PodSpec, shared_spec
from trimtab.objects.pod_status import PodStatus

_MOST_REMEMBERED = 16_384
_BAD_INPUT = (DecodeError, ValueError, TypeError, ArithmeticError, LookupError, msgspec.DecodeError, TrimtabError)

_SHARED = Schema(pod_schema.SHARED, "proto2")
_PARTS = Schema(pod_schema.PARTS, "proto2")
_parse_own = Schema(pod_schema.OWN, "proto3").parser("List")
_parse_outline = Schema(pod_schema.OUTLINE, "proto2").parser("List")
_parse_items, _parse_parts = _PARTS.parser("List"), _PARTS.parser("Pod")
_FORMS = {name: (_SHARED.parser(name), _SHARED.reader(name)) for name in ("Metadata", "Spec", "Status")}


class _OpenTimes(NamedTuple):
    """The times that a packed status lacks."""

    form: bytes
    starts: int
    """1 if it has a start time."""
    transitions: int
    """How many of its conditions have a time."""


_Template = tuple[Any, ...]
"""The fields of a pod that has no name, and last its `_OpenTimes` if it has any."""


class BinaryPods:
    """Raises NotProtobufError for anything that it can't read, be it one pod. JSON can then say what is wrong."""

    def __init__(self) -> None:
        self._stream, self._version = ObjectStream(), ""
        remembered = lru_cache(_MOST_REMEMBERED)
        metadata_of, spec_of, status_of = remembered(_metadata), remembered(_spec), remembered(_status)
        volumes_of = remembered(_volumes_that_matter)

        def template(shared: bytes, volume_names: tuple[str, ...]) -> _Template:
            parts = _parse_parts(shared)
            return _template(metadata_of(parts.metadata), spec_of(parts.spec, volume_names), status_of(parts.status))

        self._template = remembered(template)
        self._volumes = remembered(lambda shared: volumes_of(_parse_parts(shared).spec))

    def feed(self, chunk: bytes) -> list[Pod]:
        """The pods that are complete by now."""
        fields = self._stream.feed(chunk)
        try:
            own, outline = _parse_own(fields), _parse_outline(fields)
            outline.DiscardUnknownFields()
            self._version = self._version or own.metadata.resourceVersion
            shared = _parse_items(outline.SerializeToString()).items[:]
            templates = list(map(self._template, shared, self._volume_names(shared, own.items.spec.volumes.name[:])))
            return _pods(templates, own.items) if templates else []
        except (*_BAD_INPUT, OSError) as error:  # which is the C library's word for a time that is out of range
            raise NotProtobufError(str(error)) from None

    def version(self) -> str:
        """Once all has been fed."""
        if not (self._stream.is_whole and self._version):
            raise NotProtobufError("the answer is cut short")
        return self._version

    def _volume_names(self, shared: list[bytes], names: list[str]) -> Iterable[tuple[str, ...]]:
        """For each pod, of its volumes that matter."""
        if not names:
            return repeat(())
        volumes, unread = list(map(self._volumes, shared)), iter(names)
        _require_count(sum(map(len, volumes)), names)
        return [tuple(compress(islice(unread, len(matter)), matter)) for matter in volumes]


def _pods(templates: list[_Template], own: Any) -> list[Pod]:
    """Field by field, which leaves the loops to C. Go sends each string even if it is empty, so lists are in step."""
    *shared, open_times = zip(*templates, strict=True)
    fields: dict[str, Iterable[Any]] = dict(zip(Pod.__struct_fields__, shared, strict=True))
    meta, column = own.metadata, partial(_require_count, len(templates))
    fields["key"] = map(add, fields["key"], column(meta.name[:]))
    fields["uid"], fields["resource_version"] = column(meta.uid[:]), column(meta.resourceVersion[:])
    fields["node_name"] = map(sys.intern, column(own.spec.nodeName[:]))
    fields["created_at"] = map(float, column(meta.creationTimestamp.seconds[:]))
    timed = list(filter(None, open_times))
    starts = _require_count(sum([each.starts for each in timed]), own.status.startTime.seconds[:])
    changes = own.status.conditions.lastTransitionTime.seconds[:]
    _require_count(sum([each.transitions for each in timed]), changes)
    if timed:
        fields["packed_status"] = _statuses(fields["packed_status"], open_times, starts, changes)
        unread = iter(starts)
        fields["started_at"] = [float(next(unread)) if each and each.starts else 0.0 for each in open_times]
    return list(map(Pod, *fields.values()))


def _statuses(
    packed: Iterable[bytes], open_times: Iterable[_OpenTimes | None], starts: list[int], transitions: list[int]
) -> Iterator[bytes]:
    started, changed = packed_times(starts), packed_times(transitions)
    for status, times in zip(packed, open_times, strict=True):
        yield times.form % (*islice(started, times.starts), *islice(changed, times.transitions)) if times else status


def _require_count(count: int, values: list[Any]) -> list[Any]:
    if len(values) != count:
        raise NotProtobufError("some values belong to no pod, or are missing")
    return values


def _read(message: str, data: bytes) -> dict[str, Any]:
    parse, read = _FORMS[message]
    found: dict[str, Any] = read(parse(data))
    return found


def _metadata(data: bytes) -> Metadata:
    return msgspec.convert({"name": "", **_read("Metadata", data)}, Metadata)


def _volumes_that_matter(spec: bytes) -> list[bool]:
    """For each volume, whether it does. A token does not, and its name differs in each pod."""
    return [each.source.ByteSize() > 0 for each in _FORMS["Spec"][0](spec).volumes]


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
    starts = int(status.start_time is not None)
    return *astuple(pod), _OpenTimes(status_form(pod), starts, transitions) if starts or transitions else None
