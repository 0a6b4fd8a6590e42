"""What each node costs."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping
from statistics import median
from typing import Literal, NamedTuple, Self

import numpy as np

from trimtab.config.prices import PriceSettings
from trimtab.objects.instances import CapacityType, capacity_type_of, instance_type_of, is_price
from trimtab.objects.node import Node
from trimtab.state.arrays import Floats
from trimtab.state.cluster import ClusterState, Index

HOURLY_PRICE = "trimtab.io/hourly-price"
HOURS_IN_A_MONTH = 730

PriceSource = Literal["annotation", "table", "OpenCost"]

_BYTES_PER_CORE = 8 * 2**30
"""The large clouds charge about as much for this much memory as for a core."""
_CORES_PER_GPU = 25
"""For a mid-range one. The cheapest cost as much as 10, and the dearest over 100."""


class ReportedPrices(Index):
    """OpenCost's latest hourly prices."""

    def __init__(self, state: ClusterState) -> None:
        super().__init__(state)
        self.by_node: Mapping[str, float] = {}

    def fill(self) -> None:
        pass

    def inheritance(self) -> Callable[[ClusterState], None]:
        by_node = self.by_node
        return lambda fork: setattr(fork.index(ReportedPrices), "by_node", by_node)


class NodeCosts(NamedTuple):
    hourly: Floats
    """By row. A node with no price has an estimate."""
    sources: dict[str, PriceSource]
    """For the nodes that have a price. If none has, `hourly` is their size, in no currency."""


class _Offer(NamedTuple):
    """What decides a node's cost, OpenCost aside. Most nodes share theirs."""

    annotated_price: float | None
    capacity_type: CapacityType
    instance_type: str
    size: float

    @classmethod
    def of(cls, node: Node) -> Self:
        return cls(_annotated_price(node), capacity_type_of(node), instance_type_of(node), _size_of(node))

    @property
    def peer_groups(self) -> tuple[Hashable, ...]:
        """The nodes whose prices say something of this one's, the most alike first."""
        return (self.capacity_type, self.instance_type), (self.capacity_type,), ()


def node_costs(state: ClusterState, settings: PriceSettings) -> NodeCosts:
    reported = state.index(ReportedPrices).by_node if settings.open_cost else {}
    column, names = state.nodes.column("offer", _Offer.of), state.nodes.names
    offers = {row: offer for row, code in enumerate(column.codes.tolist()) if (offer := column.values[code])}
    hourly, sources = np.zeros(state.nodes.size), dict[str, PriceSource]()
    rates: defaultdict[Hashable, list[float]] = defaultdict(list)
    for row, offer in offers.items():
        if found := _price_of(offer, settings, reported.get(names[row])):
            price, sources[names[row]] = found
            hourly[row] = price
            for peers in offer.peer_groups if price and offer.size else ():
                rates[peers].append(price / offer.size)
    typical = {peers: median(each) for peers, each in rates.items()}
    for row, offer in offers.items():
        if names[row] not in sources:
            rate = next((typical[peers] for peers in offer.peer_groups if peers in typical), 1.0) if typical else 1.0
            hourly[row] = rate * offer.size
    return NodeCosts(hourly, sources if typical or len(sources) == state.nodes.count else {})


def price_warnings(state: ClusterState, settings: PriceSettings) -> Iterator[str]:
    if bad := [node for node in state.nodes if HOURLY_PRICE in node.annotations and _annotated_price(node) is None]:
        first = min(bad, key=lambda node: node.name)
        yield (
            f"{HOURLY_PRICE} is ignored on {_and_others(first.name, len(bad))}: "
            f"{first.annotations[HOURLY_PRICE][:40]!r} is not a price for one hour, such as 0.096"
        )
    sources = node_costs(state, settings).sources
    if (sources or settings.instance_types) and (rest := [node for node in state.nodes if node.name not in sources]):
        first = min(rest, key=lambda node: node.name)
        name = f"{first.name} ({instance_type_of(first) or 'no instance type'}, {capacity_type_of(first)})"
        instead = "is estimated from the nodes that have one" if sources else "goes by size"
        yield f"no price is known for {_and_others(name, len(rest))}, so cost there {instead}"


def is_spot(node: Node) -> bool:
    return capacity_type_of(node) == "spot"


def _price_of(offer: _Offer, settings: PriceSettings, reported: float | None) -> tuple[float, PriceSource] | None:
    if offer.annotated_price is not None:
        return offer.annotated_price, "annotation"
    listed = settings.instance_types.get(offer.instance_type)
    if listed and (price := listed.price(offer.capacity_type)) is not None:
        return price, "table"
    return None if reported is None else (reported, "OpenCost")


def _annotated_price(node: Node) -> float | None:
    try:
        price = float(node.annotations.get(HOURLY_PRICE, ""))
    except ValueError:
        return None
    return price if is_price(price) else None


def _size_of(node: Node) -> float:
    cores = node.allocatable.get("cpu", 0) / 1000 + node.allocatable.get("memory", 0) / _BYTES_PER_CORE
    return cores + _CORES_PER_GPU * _gpus_of(node)


def _gpus_of(node: Node) -> int:
    """The label counts cards, where time-slicing, MIG or device claims make `allocatable` say otherwise."""
    if (cards := node.labels.get("nvidia.com/gpu.count", "")).isdecimal():
        return int(cards)
    return sum(count for resource, count in node.allocatable.items() if resource.endswith("/gpu"))


def _and_others(first: str, count: int) -> str:
    return f"node {first}" + f" and {count - 1:,} more" * (count > 1)
