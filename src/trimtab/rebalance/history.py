"""What earlier cycles did and how it turned out. Controllers store it in the cluster as JSON."""

from collections import Counter
from collections.abc import Iterable, Set
from typing import Literal
from zlib import crc32

import msgspec

from trimtab.errors import TrimtabError
from trimtab.objects.usage import Metric
from trimtab.rebalance.plan import Certainty, LoadEffect

VERSION = 1
_MOST_GOOD_NODES = 64


class _Record(msgspec.Struct, frozen=True, kw_only=True, rename="camel", omit_defaults=True):
    pass


class Move(_Record, frozen=True, kw_only=True):
    pod: str
    uid: str
    workload: str
    controller_uid: str = ""
    same_name: bool = False
    """Whether the replacement takes the pod's name."""
    strategy: str
    purpose: str
    source: str
    destination: str = ""
    certainty: Certainty
    good: Set[str] = frozenset()
    """Empty if any node but the source will do."""
    effects: tuple[LoadEffect, ...] = ()
    at: float
    waiting_since: float
    """When the present stage's time-out began."""
    newest_replica_at: float = 0.0
    newest_replicas: tuple[str, ...] = ()
    """These two tell the replacement from older replicas by the API server's clock alone."""
    stage: Literal["evicted", "bound", "done"] = "evicted"
    replacement: str = ""
    landed_on: str = ""
    missed: bool = False
    undone: bool = False
    was_finished: bool = False
    """Removing a pod that has finished disturbs nothing, so the hourly cap does not count it."""


class Backoff(_Record, frozen=True, kw_only=True):
    until: float
    misses: int


class History(_Record, frozen=True, kw_only=True):
    moves: tuple[Move, ...] = ()
    """Oldest first."""
    backoffs: dict[str, Backoff] = {}
    """By workload, or by `Node NAME` for a node from which moves were undone."""
    hot_streaks: dict[str, int] = {}
    """By `profile/node`, the number of cycles in a row that found the node hot."""
    earlier_evictions: dict[int, int] = {}
    """By the minute since the epoch, the evictions of the last hour that `moves` no longer lists."""
    paused: str = ""
    """Why an operator has stopped evictions. It is kept beside the history, not in its JSON."""

    def evictions_since(self, since: float) -> int:
        listed = sum(move.at > since and not move.was_finished for move in self.moves)
        return listed + sum(count for minute, count in self.earlier_evictions.items() if (minute + 1) * 60 > since)

    def keeping(self, moves: Iterable[Move]) -> "History":
        """With only these of its moves. The others still count toward the hourly cap."""
        moves = tuple(moves)
        kept, earlier = {(move.uid, move.at) for move in moves}, Counter(self.earlier_evictions)
        earlier.update(int(m.at // 60) for m in self.moves if (m.uid, m.at) not in kept and not m.was_finished)
        last_hour = {minute: count for minute, count in earlier.items() if minute > max(earlier) - 61}
        return msgspec.structs.replace(self, moves=moves, earlier_evictions=last_hour)


class _Header(msgspec.Struct):
    version: int


def metric_id(metric: Metric) -> str:
    return f"{metric.name}:{crc32(f'{metric.source} {metric.resource} {metric.query}'.encode()):08x}"


def encode_history(history: History) -> bytes:
    """A long list of good nodes is left out; after a restart only a return to the source then counts as a miss."""
    moves = tuple(
        msgspec.structs.replace(move, good=frozenset(move.good if len(move.good) <= _MOST_GOOD_NODES else ()))
        for move in history.moves
    )
    fields = msgspec.to_builtins(msgspec.structs.replace(history, moves=moves, paused=""), order="deterministic")
    return msgspec.json.encode({"version": VERSION, **fields})


def decode_history(data: bytes | str) -> History:
    try:
        version = msgspec.json.decode(data, type=_Header).version
        if version > VERSION:
            raise TrimtabError(f"the move history has format {version}, and this release reads up to {VERSION}")
        return msgspec.json.decode(data, type=History)
    except msgspec.DecodeError as error:
        raise TrimtabError(f"the move history can't be read: {error}") from error
