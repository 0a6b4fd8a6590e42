"""Holds a pod to the node that its spec names."""

from collections.abc import Iterable

from trimtab.objects.pod import Pod
from trimtab.placement.plugin import Objection, Plugin


class NodeName(Plugin):
    name = "NodeName"

    def objections(self, pod: Pod) -> Iterable[Objection]:
        if not pod.node_name:
            return ()
        return [Objection("node(s) didn't match the requested node name", ~self.state.nodes.named([pod.node_name]))]
