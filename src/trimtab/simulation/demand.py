"""What pods and nodes really use, whatever they request."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.objects.pod import Pod

RESOURCES = ("cpu", "memory")
PER_UNIT = {"cpu": 1000, "memory": 1}
"""From cores and bytes to the engine's integer amounts."""


class Use(NamedTuple):
    """Cores and bytes. None leaves a figure as it is: at first, a pod's request, or nothing for a node."""

    cpu: float | None = None
    memory: float | None = None

    def amounts(self) -> list[tuple[str, int]]:
        pairs = zip(RESOURCES, self, strict=True)
        return [(resource, round(value * PER_UNIT[resource])) for resource, value in pairs if value is not None]


@dataclass(frozen=True)
class Demand:
    pods: Mapping[str, Use] = field(default_factory=dict)
    """By `namespace/name`. A replacement uses what the pod that it replaces would have used."""
    nodes: Mapping[str, Use] = field(default_factory=dict)
    """By node name, load that no pod explains."""


Trace = Sequence[tuple[float, Demand]]
"""Changes of demand in order of time, each with its seconds from the start."""


class TrueLoad:
    """A pod carries its load from its binding until it is gone. Amounts are millicores and bytes."""

    def __init__(self) -> None:
        self.nodes: dict[str, defaultdict[str, int]] = {resource: defaultdict(int) for resource in RESOURCES}
        self.pods: dict[str, dict[str, int]] = {resource: {} for resource in RESOURCES}
        self.version = 0
        self._wanted: dict[tuple[str, str], int] = {}
        self._background: dict[tuple[str, str], int] = {}
        self._ancestor: dict[str, str] = {}
        self._running: defaultdict[str, dict[str, str]] = defaultdict(dict)
        """By ancestor, the node of each pod that now does its work."""

    def change(self, demand: Demand) -> None:
        self.version += 1
        for name, use in demand.nodes.items():
            for resource, amount in use.amounts():
                self.nodes[resource][name] += amount - self._background.get((resource, name), 0)
                self._background[resource, name] = amount
        for key, use in demand.pods.items():
            ancestor = self._ancestor.get(key, key)
            for resource, amount in use.amounts():
                self._wanted[resource, ancestor] = amount
                for heir, node in self._running[ancestor].items():
                    self._set(resource, heir, node, amount)

    def inherit(self, heir: Pod, pod: Pod) -> None:
        self._ancestor[heir.key] = self._ancestor.get(pod.key, pod.key)

    def start(self, pod: Pod) -> None:
        self.version += 1
        ancestor = self._ancestor.get(pod.key, pod.key)
        self._running[ancestor][pod.key] = pod.node_name
        for resource in RESOURCES:
            amount = self._wanted.get((resource, ancestor), pod.requests.get(resource))
            self._set(resource, pod.key, pod.node_name, amount)

    def stop(self, pod: Pod) -> None:
        if node := self._running[self._ancestor.get(pod.key, pod.key)].pop(pod.key, None):
            self.version += 1
            for resource in RESOURCES:
                self.nodes[resource][node] -= self.pods[resource].pop(pod.key)

    def _set(self, resource: str, key: str, node: str, amount: int) -> None:
        self.nodes[resource][node] += amount - self.pods[resource].get(key, 0)
        self.pods[resource][key] = amount
