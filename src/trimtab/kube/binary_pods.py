"""Decodes a list of pods from protobuf while it arrives. The server writes that far faster than JSON."""

import sys
from collections.abc import Iterator
from typing import Any, TypeVar

import msgspec
from google.protobuf.message import DecodeError

from trimtab.errors import TrimtabError
from trimtab.kube import pod_schema
from trimtab.kube.protobuf import NotProtobufError, ObjectStream
from trimtab.kube.schema import Schema, read_time
from trimtab.objects.meta import Metadata
from trimtab.objects.pod import Pod, assemble_pod
from trimtab.objects.pod_spec import PodSpec, shared_spec
from trimtab.objects.pod_status import Condition, PodStatus

V = TypeVar("V")

_MOST_REMEMBERED = 16_384

_OWN, _SHARED = Schema(pod_schema.OWN, "proto3"), Schema(pod_schema.SHARED, "proto2")
_parse_own, _parse_shared = _OWN.parser("List"), _SHARED.parser("List")
_read_metadata, _read_spec, _read_status = map(_SHARED.reader, ("Metadata", "Spec", "Status"))


class BinaryPods:
    """Raises NotProtobufError for anything that it can't read, be it one pod. JSON can then say what is wrong."""

    def __init__(self) -> None:
        self._stream, self._version = ObjectStream(), ""
        self._specs: dict[bytes, PodSpec] = {}
        self._shared: dict[bytes, tuple[Metadata, PodSpec, PodStatus]] = {}
        self._templates: dict[tuple[bytes, bytes], Pod] = {}

    def feed(self, chunk: bytes) -> Iterator[Pod]:
        """The pods that are complete by now."""
        fields = self._stream.feed(chunk)
        try:
            own, shared = _parse_own(fields), _parse_shared(fields)
            shared.DiscardUnknownFields()  # so that replicas come out as the same bytes
            self._version = self._version or own.metadata.resourceVersion
            for its_own, rest in zip(own.items, shared.items, strict=True):
                template, metadata = self._template(rest, its_own.status), its_own.metadata
                yield msgspec.structs.replace(
                    template,
                    key=template.key + metadata.name,
                    uid=metadata.uid,
                    resource_version=metadata.resourceVersion,
                    node_name=sys.intern(its_own.spec.nodeName),
                    created_at=float(metadata.creationTimestamp.seconds),
                )
        except (DecodeError, ValueError, TypeError, ArithmeticError, msgspec.DecodeError, TrimtabError) as error:
            raise NotProtobufError(str(error)) from None

    def version(self) -> str:
        """Once all has been fed."""
        if not (self._stream.is_whole and self._version):
            raise NotProtobufError("the answer is cut short")
        return self._version

    def _template(self, pod: Any, progress: Any) -> Pod:
        """A pod with no name. Reading a message takes far longer than finding its bytes again."""
        if volumes := pod.spec.volumes:
            for position in reversed(range(len(volumes))):
                if not volumes[position].source.ByteSize():  # such as a token, whose name differs in each replica
                    del volumes[position]
        key = pod.SerializeToString(), progress.SerializeToString()
        if (template := self._templates.get(key)) is None:
            metadata, spec, status = self._shared.get(key[0]) or _remember(self._shared, key[0], self._read(pod))
            conditions = tuple(map(_read_condition, progress.conditions))
            status = msgspec.structs.replace(status, conditions=conditions, start_time=read_time(progress.startTime))
            template = _remember(self._templates, key, assemble_pod(metadata, spec, "", status))
        return template

    def _read(self, pod: Any) -> tuple[Metadata, PodSpec, PodStatus]:
        key = pod.spec.SerializeToString()
        if (spec := self._specs.get(key)) is None:
            spec = _remember(self._specs, key, shared_spec(msgspec.convert(_read_spec(pod.spec), PodSpec)))
        metadata = msgspec.convert({"name": "", **_read_metadata(pod.metadata)}, Metadata)
        return metadata, spec, msgspec.convert(_read_status(pod.status), PodStatus)


def _read_condition(each: Any) -> Condition:
    """Spelt out, since each pod has several of its own."""
    return Condition(each.type, each.status, each.reason, each.message, read_time(each.lastTransitionTime))


def _remember(known: dict[Any, V], key: object, value: V) -> V:
    if len(known) >= _MOST_REMEMBERED:
        known.clear()
    known[key] = value
    return value
