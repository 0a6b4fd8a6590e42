"""The ConfigMap that holds the move history and the pause switch."""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from urllib.parse import quote

from msgspec.structs import replace

from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient, Json
from trimtab.kube.errors import ApiError, printable
from trimtab.kube.retry import retry_on_conflict
from trimtab.rebalance.history import History, decode_history, encode_history

log = logging.getLogger(__name__)

HISTORY_KEY, PAUSE_KEY = "history.json", "paused"
MOST_BYTES = 900_000
"""A ConfigMap holds 1 MiB, and its other keys need some of that."""

_EMPTY = encode_history(History()).decode()


class MoveStore:
    """Where the role does not allow the ConfigMap, it says so once and does nothing."""

    def __init__(self, api: ApiClient, namespace: str, name: str) -> None:
        self.paused = ""
        """Why evictions are paused, as of the last `read`."""
        self._api = api
        self._metadata = {"namespace": namespace, "name": name}
        self._title = f"the ConfigMap {namespace}/{name}"
        self._collection = f"/api/v1/namespaces/{quote(namespace, safe='')}/configmaps"
        self._path = f"{self._collection}/{quote(name, safe='')}"
        self._stored: Json | None = None
        self._text = _EMPTY
        self._warned = False

    @property
    def exists(self) -> bool:
        """As of the last `read`."""
        return self._stored is not None and "resourceVersion" in self._stored["metadata"]

    async def read(self) -> History | None:
        """The stored history, unless this process has seen it before. Raises TrimtabError if it can't be used."""
        self._stored = None
        try:
            stored = await self._api.get(self._path)
        except ApiError as error:
            if error.status != 404:
                self._do_without(error, "the move history is kept in memory only, and `trimtab pause` has no effect")
                return None
            stored = {"metadata": self._metadata}
        data = stored.get("data") or {}
        switch = printable(data.get(PAUSE_KEY, ""))
        self.paused = "" if switch.lower() == "false" else switch
        text = data.get(HISTORY_KEY, "").strip() or _EMPTY
        try:
            history = None if text == self._text else decode_history(text)
        except TrimtabError as error:
            cure = f"remove the key {HISTORY_KEY} from {self._title} to start afresh"
            raise TrimtabError(f"evictions are stopped, as {error}; {cure}") from error
        self._stored, self._text = stored, text
        return history

    async def write(self, history: History) -> None:
        """Over what was last read, if that was usable. Call it, after `read`, through `retrying`."""
        if self._stored is None or self._api.dry_run:
            return
        if (text := await asyncio.to_thread(_bounded, history)) == self._text:
            return
        body = self._stored | {"data": (self._stored.get("data") or {}) | {HISTORY_KEY: text}}
        exists = "resourceVersion" in body["metadata"]
        try:
            self._stored = await (
                self._api.put(self._path, body) if exists else self._api.create(self._collection, body)
            )
        except ApiError as error:
            if exists and error.status == 404:
                raise
            self._do_without(error, "the move history is kept in memory only")
        else:
            self._text = text

    async def retrying(self, read_and_write: Callable[[bool], Awaitable[None]]) -> None:
        """Another process may write the ConfigMap, or delete it, in between."""
        await retry_on_conflict(read_and_write, retriable=lambda error: error.status in (404, 409))

    def _do_without(self, error: ApiError, cost: str) -> None:
        if error.status not in (403, 404):
            raise error
        if not self._warned:
            self._warned = True
            log.warning("%s; grant get, create and update on %s: %s", cost, self._title, error.message)


async def history_namespaces(api: ApiClient, name: str) -> list[str]:
    """Those that have the ConfigMap, or else the one that the descheduler would use."""
    try:
        found = await api.get("/api/v1/configmaps", {"fieldSelector": f"metadata.name={name}"})
    except ApiError as error:
        if error.status != 403:
            raise
        found = {}
    return [item["metadata"]["namespace"] for item in found.get("items") or ()] or [api.connection.namespace]


def _bounded(history: History) -> str:
    """Gives up what matters least until it fits: the good nodes, then finished moves, then the oldest of the rest."""
    if len(data := encode_history(history)) <= MOST_BYTES:
        return data.decode()
    moves = [replace(move, good=frozenset()) for move in sorted(history.moves, key=lambda move: move.is_open)]
    backoffs = sorted(history.backoffs.items(), key=lambda entry: entry[1].until)
    streaks = sorted(history.hot_streaks.items(), key=lambda entry: entry[1])
    while True:
        kept = history.keeping(sorted(moves, key=lambda move: move.at))
        data = encode_history(replace(kept, backoffs=dict(backoffs), hot_streaks=dict(streaks)))
        if len(data) <= MOST_BYTES:
            return data.decode()
        if 10 * len(moves) >= len(backoffs) + len(streaks):  # a move takes about ten times the room of the others
            del moves[: len(moves) // 8 + 1]
        else:
            del backoffs[: len(backoffs) // 8], streaks[: len(streaks) // 8]
