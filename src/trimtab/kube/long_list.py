"""Takes the items out of a JSON list while it is still arriving, so that the whole answer is never in memory."""

import re

import msgspec

_ITEMS = b'"items":['
_FIRST_KEY = re.compile(rb'\{"\w+":')
_BATCH_BYTES = 1 << 18

_decode_items = msgspec.json.Decoder(list[msgspec.Raw]).decode


class ListSplitter:
    """A cut is guessed from how items begin, and proved by the part before it being whole JSON."""

    def __init__(self) -> None:
        self._head = b""
        self._buffer = bytearray()
        self._try_at = _BATCH_BYTES

    def feed(self, chunk: bytes) -> list[msgspec.Raw]:
        """Some of the items that are complete by now."""
        buffer = self._buffer
        buffer += chunk
        if len(buffer) < self._try_at:
            return []
        self._try_at = 2 * len(buffer)  # so that an answer that can't be cut is not parsed over and over
        if not self._head and (start := buffer.find(_ITEMS + b"{")) >= 0:
            self._head = bytes(buffer[: start + len(_ITEMS)])
            del buffer[: len(self._head)]
        if not self._head or not (first := _FIRST_KEY.match(buffer)):
            return []
        cut = buffer.rfind(b"," + first[0])
        try:
            items = _decode_items(b"[" + buffer[:cut] + b"]") if cut > 0 else []
        except (msgspec.DecodeError, RecursionError):  # the cut is inside an item
            return []
        if items:
            del buffer[: cut + 1]
            self._try_at = _BATCH_BYTES
        return items

    def rest(self) -> bytes:
        """Once all has been fed: the list, holding only the items that `feed` has not returned."""
        return self._head + self._buffer
