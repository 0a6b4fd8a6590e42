"""Holds a pod to the node that its spec names."""

from collections.abc import Iterable

from trimtab.objects.pod import Pod
from trimtab.placement.plugin import Objection, Plugin
from trimtab.state.arrays import Mask


class NodeName(Plugin):
    name = "NodeName"

    def rejected(self, pod: Pod) -> Mask | None:
        return super().rejected(pod) if pod.node_name else None

    def objections(self, pod: Pod) -> Iterable[Objection]:
        if not pod.node_name:
            return ()
        return [Objection("node(s) didn't match the requested node name", ~self.state.nodes.named([pod.node_name]))]
