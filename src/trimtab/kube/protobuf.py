"""The API's binary form as bytes: cutting an answer into whole fields, and changing one field of an object."""

from collections.abc import Callable, Iterator
from contextlib import suppress

PROTOBUF = "application/vnd.kubernetes.protobuf"

_MAGIC = b"k8s\0"
_OBJECT, _METADATA, _RESOURCE_VERSION, _FINALIZERS = 2, 1, 6, 14
_VARINT, _BYTES = 0, 2
_LONGEST_HEAD = 1024


class NotProtobufError(ValueError):
    pass


class ObjectStream:
    """Unwraps one object, such as a list, whose fields are all messages."""

    def __init__(self) -> None:
        self._buffer = b""
        self._left: int | None = None

    @property
    def is_whole(self) -> bool:
        return self._left == 0

    def feed(self, chunk: bytes) -> bytes:
        """The fields that are complete by now, which can be parsed as an object of their own."""
        self._buffer += chunk
        if self._left is None and not self._unwrap():
            return b""
        assert self._left is not None
        buffer, whole = self._buffer, 0
        size = min(len(buffer), self._left)
        with suppress(NotProtobufError, IndexError):
            while whole < size:
                if (low := buffer[whole + 1]) >= 0x80 and (high := buffer[whole + 2]) < 0x80:  # the usual length
                    end = whole + 3 + (low & 0x7F | high << 7)
                else:
                    end = sum(_read_varint(buffer, whole + 1))
                if end > size:
                    break
                whole = end
        self._buffer, self._left = buffer[whole:size], self._left - whole
        return buffer[:whole]

    def _unwrap(self) -> bool:
        """The wrapper names the object's kind, and then gives its length."""
        if not _MAGIC.startswith(self._buffer[: len(_MAGIC)]):
            raise NotProtobufError("the answer is not in protobuf")
        try:
            after_kind = sum(_read_varint(self._buffer, len(_MAGIC) + 1))
            self._left, start = _read_varint(self._buffer, after_kind + 1)
        except NotProtobufError:
            if len(self._buffer) > _LONGEST_HEAD:
                raise
            return False
        self._buffer = self._buffer[start:]
        return True


def with_finalizers(encoded: bytes, finalizers: tuple[str, ...], resource_version: str) -> bytes:
    """Raises NotProtobufError if `encoded` is not an object."""
    if not encoded.startswith(_MAGIC):
        raise NotProtobufError("the answer is not in protobuf")

    def edit(metadata: bytes) -> bytes:
        kept = [whole for number, whole, _ in _fields(metadata) if number not in (_RESOURCE_VERSION, _FINALIZERS)]
        added = [_field(_FINALIZERS, each.encode()) for each in finalizers]
        return b"".join([*kept, _field(_RESOURCE_VERSION, resource_version.encode()), *added])

    return _MAGIC + _edited(encoded[len(_MAGIC) :], _OBJECT, lambda obj: _edited(obj, _METADATA, edit))


def _edited(message: bytes, wanted: int, edit: Callable[[bytes], bytes]) -> bytes:
    return b"".join(
        _field(number, edit(value)) if number == wanted else whole for number, whole, value in _fields(message)
    )


def _fields(message: bytes) -> Iterator[tuple[int, bytes, bytes]]:
    """Each field's number, all of its bytes, and those of its value."""
    start = 0
    while start < len(message):
        tag, after_tag = _read_varint(message, start)
        length, value_start = _read_varint(message, after_tag)
        end = value_start + (length if tag & 7 == _BYTES else 0)
        if tag & 7 not in (_VARINT, _BYTES) or end > len(message):
            raise NotProtobufError("the answer is not a Kubernetes object")
        yield tag >> 3, message[start:end], message[value_start:end]
        start = end


def _read_varint(message: bytes, start: int) -> tuple[int, int]:
    value = 0
    for offset, byte in enumerate(message[start : start + 10]):
        value |= (byte & 0x7F) << 7 * offset
        if byte < 0x80:
            return value, start + offset + 1
    raise NotProtobufError("the answer is cut short")


def _field(number: int, value: bytes) -> bytes:
    return _varint(number << 3 | _BYTES) + _varint(len(value)) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
