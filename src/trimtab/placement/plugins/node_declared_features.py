"""Keeps a pod that needs a new kubelet feature to the nodes that declare it."""

from collections.abc import Iterable
from typing import Any

from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.placement.plugin import Objection, Plugin
from trimtab.state.arrays import Mask
from trimtab.state.cluster import ClusterState
from trimtab.state.memo import Memo


class NodeDeclaredFeatures(Plugin):
    name = "NodeDeclaredFeatures"

    def __init__(self, state: ClusterState, args: Any) -> None:
        super().__init__(state, args)
        self._lacking = Memo(self._find_lacking, lambda: state.nodes.version)

    def filters(self, spec: PodSpec) -> bool:
        return bool(spec.node_features)

    def objections(self, pod: Pod) -> Iterable[Objection]:
        needed = pod.spec.node_features
        return [Objection("node(s) didn't match Pod's required features", self._lacking(needed))] if needed else ()

    def _find_lacking(self, needed: frozenset[str]) -> Mask:
        declared = self.state.nodes.column("declared features", lambda node: node.declared_features or None)
        return declared.where(lambda features: not needed.issubset(features or ()))
