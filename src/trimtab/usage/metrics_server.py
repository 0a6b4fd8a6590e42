"""Reads CPU and memory from the resource metrics API, which metrics-server serves."""

import asyncio
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime

import msgspec

from trimtab.kube.client import ApiClient
from trimtab.kube.errors import ApiError
from trimtab.kube.long_list import ListSplitter
from trimtab.objects.node import Node
from trimtab.objects.quantity import Quantity, parse_quantity
from trimtab.objects.usage import Metric, Reading
from trimtab.usage.answers import amount, share_of_allocatable
from trimtab.usage.failures import Refused, Unreachable, printable
from trimtab.usage.freshness import staleness
from trimtab.usage.history import FEWEST_SAMPLES, SampleWindow

_API = "/apis/metrics.k8s.io/v1beta1"
_PAGE_SIZE = "5000"
_CHUNK_BYTES = 1 << 18


class _Metadata(msgspec.Struct, gc=False):
    name: str = ""
    namespace: str = ""
    next_page: str = msgspec.field(default="", name="continue")

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


class _Container(msgspec.Struct, gc=False):
    usage: dict[str, Quantity] | None = None


class _Item(msgspec.Struct, gc=False):
    """NodeMetrics, which has `usage`, or PodMetrics, which has `containers`."""

    metadata: _Metadata
    timestamp: datetime | None = None
    usage: dict[str, Quantity] | None = None
    containers: tuple[_Container, ...] | None = None

    def used(self, resource: str) -> float | None:
        """Cores or bytes; nothing unless every part has a sound value."""
        parts = [container.usage for container in self.containers] if self.containers else [self.usage]
        try:
            values = [float(parse_quantity((part or {})[resource])) for part in parts]
        except (KeyError, ValueError, OverflowError):
            return None
        return sum(values) if min(values) >= 0 else None

    def why_unusable(self, now: float, max_age: float) -> str:
        return staleness(now - self.time, max_age) if self.timestamp else "its sample has no timestamp"

    @property
    def time(self) -> float:
        return self.timestamp.timestamp() if self.timestamp else 0.0


class _Page(msgspec.Struct):
    items: list[_Item] | None
    metadata: _Metadata | None = None


_decode_item = msgspec.json.Decoder(_Item).decode


@dataclass(frozen=True)
class _Measurements:
    taken_at: float
    nodes: dict[str, _Item]
    pods: dict[str, _Item]


class MetricsServer:
    def __init__(self, api: ApiClient) -> None:
        self._api = api
        self._histories: dict[Metric, SampleWindow] = {}
        self._histories_lock = threading.Lock()

    async def read(self, metrics: Sequence[Metric], nodes: Sequence[Node]) -> list[Reading]:
        """One fetch serves all the metrics. A failure is a TrimtabError."""
        node_items, pod_items = await self._list("nodes"), await self._list("pods")
        if not node_items:
            raise Refused("metrics-server has a sample for no node")
        measurements = _Measurements(time.time(), node_items, pod_items)
        return await asyncio.to_thread(self._readings, metrics, measurements, nodes)

    def _readings(self, metrics: Sequence[Metric], measurements: _Measurements, nodes: Sequence[Node]) -> list[Reading]:
        with self._histories_lock:  # the scheduler and the descheduler may read at once
            for metric, history in list(self._histories.items()):
                history.forget_old(measurements.taken_at, metric.max_age)
                if not history:
                    del self._histories[metric]
            readings = [_reading(metric, measurements, nodes, self._history(metric)) for metric in metrics]
        while measurements.pods:  # freeing them all at once would keep the GIL from the event loop
            measurements.pods.popitem()
        return readings

    def _history(self, metric: Metric) -> SampleWindow | None:
        return self._histories.setdefault(metric, SampleWindow(metric.window)) if metric.window else None

    async def _list(self, plural: str) -> dict[str, _Item]:
        items: dict[str, _Item] = {}
        seen: set[str] = set()
        token = ""
        while token not in seen:
            seen.add(token)
            if not (token := await self._add_page(plural, token, items)):
                return items
        raise Refused(f"metrics-server's list of {plural} never ends")

    async def _add_page(self, plural: str, token: str, items: dict[str, _Item]) -> str:
        parameters = {"limit": _PAGE_SIZE} | ({"continue": token} if token else {})
        try:
            body = await self._api.request("GET", f"{_API}/{plural}", query=parameters)
            return await asyncio.to_thread(_add_items, body, items)
        except ApiError as error:
            causes = {
                403: f"metrics-server's {plural} may not be read: grant `list` on {plural} in the group metrics.k8s.io",
                404: "the cluster does not serve metrics.k8s.io/v1beta1: install metrics-server",
            }
            raise Unreachable(causes.get(error.status, f"metrics-server is unavailable: {error}")) from None
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Refused(f"metrics-server's list of {plural} is malformed: {printable(str(error))}") from None


def _add_items(body: bytes, items: dict[str, _Item]) -> str:
    """Returns the next page's token. metrics-server ignores `limit`, and one call to decode would hold the GIL."""
    splitter = ListSplitter()
    for start in range(0, len(body), _CHUNK_BYTES):
        for item in map(_decode_item, splitter.feed(body[start : start + _CHUNK_BYTES])):
            items[item.metadata.key] = item
    rest = msgspec.json.decode(splitter.rest(), type=_Page)
    items.update((item.metadata.key, item) for item in rest.items or ())
    return rest.metadata.next_page if rest.metadata else ""


def _reading(
    metric: Metric, measurements: _Measurements, nodes: Sequence[Node], history: SampleWindow | None
) -> Reading:
    now = measurements.taken_at

    def load(key: str, item: _Item | None) -> float | str:
        """Cores or bytes, or why there are none."""
        if item is None or (used := item.used(metric.resource)) is None:
            return f"metrics-server has no {metric.resource} sample for it"
        if reason := item.why_unusable(now, metric.max_age):
            return reason
        if history is None:
            return used
        history.add(key, item.time, used)
        return history.smoothed(key, metric.percentile)

    uncovered = (
        f"its samples do not yet cover the {metric.window:g}s smoothing window: metrics-server keeps no history, "
        f"so Trimtab must run for that long and read it at least {FEWEST_SAMPLES} times a window"
    )
    shares: dict[str, float] = {}
    left_out: dict[str, str] = {}
    for node in nodes:
        used = load(node.name, measurements.nodes.get(node.name))
        if isinstance(used, str):
            left_out[node.name] = used
        elif not amount(node.allocatable, metric.resource):
            left_out[node.name] = f"it has no allocatable {metric.resource}"
        elif history is not None and not history.covers_window(node.name):
            left_out[node.name] = uncovered
        else:
            shares[node.name] = share_of_allocatable(node, metric.resource, used)
    pods = {key: used for key, item in measurements.pods.items() if not isinstance(used := load(key, item), str)}
    warnings = () if pods else ("metrics-server gives no pod's load",)
    return Reading(taken_at=now, nodes=shares, pods=pods, left_out=left_out, warnings=warnings)
