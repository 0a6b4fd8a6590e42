"""Reads chosen fields of Kubernetes' protobuf messages, in the shape that they have as JSON."""

import re
from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any, Literal

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

Reader = Callable[[Any], Any]

_Field = descriptor_pb2.FieldDescriptorProto
_FIELD = re.compile(r"(\w+)=(\d+)(?::(\w+))?(\[\]|\{\}|\?|\*|)")
_SCALARS = {"": _Field.TYPE_STRING, "int": _Field.TYPE_INT64, "bool": _Field.TYPE_BOOL}
COMMON = {
    "Time": "seconds=1:int",
    "Quantity": "text=1",
    "Entry": "key=1 value=2",
    "QuantityEntry": "key=1 value=2:Quantity",
}
"""What a `reader` needs for times, quantities and maps."""


class Schema:
    """Each message is a list of `name=number`, with `:Type` unless it is a string, and then perhaps a mark.

    `[]` is a list, `{}` a map, `?` a string that counts even when it is empty, and `*` a message that JSON inlines.
    A type that is not described is left as bytes.
    """

    def __init__(self, messages: Mapping[str, str], syntax: Literal["proto2", "proto3"]) -> None:
        """With proto2 a zero differs from no value. With proto3 the parser refuses a string that is not UTF-8."""
        self._fields = {name: _FIELD.findall(text) for name, text in messages.items()}
        file = descriptor_pb2.FileDescriptorProto(name="schema.proto", syntax=syntax)
        for message, fields in self._fields.items():
            described = file.message_type.add(name=message)
            for name, number, kind, mark in fields:
                label = _Field.LABEL_REPEATED if mark in ("[]", "{}") else _Field.LABEL_OPTIONAL
                field = described.field.add(name=name, number=int(number), label=label)
                if (held := f"{kind}Entry" if mark == "{}" else kind) in messages:
                    field.type, field.type_name = _Field.TYPE_MESSAGE, f".{held}"
                else:
                    field.type = _SCALARS.get(held, _Field.TYPE_BYTES)
        self._pool = descriptor_pool.DescriptorPool()
        self._pool.Add(file)

    def parser(self, message: str) -> Callable[[bytes], Any]:
        return message_factory.GetMessageClass(self._pool.FindMessageTypeByName(message)).FromString

    def reader(self, message: str) -> Reader:
        """Turns a parsed message into dicts, lists and scalars."""
        if message == "Time":
            return _read_time
        if message == "Quantity":
            return lambda quantity: quantity.text
        described = self._pool.FindMessageTypeByName(message).fields_by_name
        steps = {
            described[name]: (name, self._field_reader(kind, mark), mark)
            for name, _, kind, mark in self._fields[message]
        }

        def read(parsed: Any) -> dict[str, Any]:
            found: dict[str, Any] = {}
            for field, value in parsed.ListFields():
                name, convert, mark = steps[field]
                if convert is None:
                    if value != "" or mark:  # Go sends every string that is not a pointer
                        found[name] = value
                elif mark == "*":
                    found |= convert(value)
                else:
                    found[name] = convert(value)
            return found

        return read

    def _field_reader(self, kind: str, mark: str) -> Reader | None:
        if mark == "{}":
            return _read_quantities if kind == "Quantity" else _read_strings
        if kind in _SCALARS:
            return list if mark == "[]" else None
        read = self.reader(kind)
        return (lambda items: [read(each) for each in items]) if mark == "[]" else read


def _read_time(time: Any) -> datetime | None:
    return datetime.fromtimestamp(time.seconds, UTC) if time.HasField("seconds") else None


def _read_strings(entries: Any) -> dict[str, str]:
    return {entry.key: entry.value for entry in entries}


def _read_quantities(entries: Any) -> dict[str, str]:
    return {entry.key: entry.value.text for entry in entries}
