"""The cluster: every object that the engine reads, with the arrays derived from them."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, TypeVar, cast

from msgspec.structs import replace

from trimtab.objects.groups import GroupId, group_of
from trimtab.objects.meta import KubeObject
from trimtab.objects.node import Node
from trimtab.objects.pod import Pod
from trimtab.objects.version import DEFAULT_VERSION, KubernetesVersion
from trimtab.objects.workloads import Namespace
from trimtab.state.disposal import take_apart
from trimtab.state.foreign_index import ForeignIndex
from trimtab.state.grouped import Grouped
from trimtab.state.nodes import NodeTable
from trimtab.state.resources import ResourceTable

T = TypeVar("T", bound=KubeObject)
IndexT = TypeVar("IndexT", bound="Index")


class Index:
    """Something derived from the state. `ClusterState.index` builds it on first use, then tells it of every change.

    A trial is rolled back through the same calls, so an index needs no undo for what it derives.
    """

    fill_kinds: ClassVar[tuple[type[KubeObject], ...]] = ()
    """The kinds whose objects `fill` passes to `object_changed`."""

    def __init__(self, state: "ClusterState") -> None:
        self.state = state

    def fill(self) -> None:
        """Take in what the state already holds."""
        if type(self).pod_changed is not Index.pod_changed:
            for row, pods in self.state.occupants.items():
                for pod in pods.values():
                    self.pod_changed(pod, row, +1)
        for kind in self.fill_kinds:
            for obj in self.state.all(kind):
                self.object_changed(None, obj)

    def pod_changed(self, pod: Pod, row: int, sign: int) -> None:
        """A pod began (+1) or ceased (-1) to occupy a row. An update is one of each, unless only its status
        or annotations changed: so keep keys, not pods."""

    def node_changed(self, row: int, old: Node | None, new: Node | None) -> None:
        pass

    def object_changed(self, old: KubeObject | None, new: KubeObject | None) -> None:
        """For every kind but Pod and Node."""

    def prune(self) -> None:
        """Drop what is kept only in case it is asked for again. Only Trimtab's own indexes are told to."""

    def inheritance(self) -> Callable[["ClusterState"], None] | None:
        """What a fork must be told because it can't derive it from the objects, or only slowly."""
        return None


@dataclass(frozen=True)
class Fork:
    """A state's contents at one moment. It shares nothing that changes, so `build` may run in another thread."""

    contents: "ClusterState"
    inheritances: list[Callable[["ClusterState"], None]]

    @property
    def objects(self) -> list[KubeObject]:
        return self.contents.everything()

    def build(self) -> "ClusterState":
        """Call it once."""
        for inherit in self.inheritances:
            inherit(self.contents)
        return self.contents


class ClusterState:
    def __init__(
        self,
        objects: Iterable[KubeObject] = (),
        unseen: Iterable[str] = (),
        kubernetes_version: KubernetesVersion = DEFAULT_VERSION,
    ) -> None:
        self.kubernetes_version = kubernetes_version
        """The release whose kube-scheduler the plugins follow. `set_kubernetes_version` changes it."""
        self.unseen = set(unseen)
        """Kinds that could not be read, so that having none of them proves nothing."""
        self.nodes = NodeTable()
        self.resources = ResourceTable()
        self.pods: dict[str, Pod] = {}
        """Every pod: pending and finished ones too."""
        self.occupants: Grouped[int, str, Pod] = Grouped()
        """By row, the pods that hold room there: bound and not finished."""
        self.holds: dict[str, Pod] = {}
        """Replacements that don't exist yet, and Pending pods that moves are made for, each with room kept on its
        `nominated_node_name`."""
        self.promised: Grouped[str, int, Pod] = Grouped()
        """By node name, the holds and the nominated pods that wait for it."""
        self.versions: defaultdict[type, int] = defaultdict(int)
        """The number of changes to each kind but Pod and Node."""
        self.prunings = 0
        """The number of calls to `prune`, for a cache that no change to a node would empty."""
        self._objects: defaultdict[type, dict[str, Any]] = defaultdict(dict)
        self._by_namespace: Grouped[tuple[type, str], str, Any] = Grouped()
        self._by_controller: Grouped[tuple[str, str], str, Pod] = Grouped()
        self._by_group: Grouped[GroupId, str, Pod] = Grouped()
        self._by_operators_group: Grouped[GroupId, str, Pod] = Grouped()
        self._indexes: dict[type, Index] = {}
        self.foreign_indexes: list[ForeignIndex] = []
        """Those of other packages."""
        self._followers: list[Index | ForeignIndex] = []
        self._pod_indexes: list[Index | ForeignIndex] = []
        self._undo: list[Callable[[], None]] | None = None
        self._node_undo_at = 0
        # Nodes first, so that rows follow the order of the nodes and not that of the pods.
        for obj in sorted(objects, key=lambda obj: type(obj) is not Node):
            self.put(obj)

    def set_kubernetes_version(self, version: KubernetesVersion) -> None:
        """As when the control plane is upgraded. Scores that plugins have kept no longer hold."""
        self.kubernetes_version = version
        self.nodes.version += 1
        self.resources.generation += 1

    def prune(self) -> None:
        """Empties the caches, since much in them may be about objects that have gone. No later answer differs."""
        self.prunings += 1
        self.nodes.prune()
        self.resources.prune()
        for index in self._followers:
            if isinstance(index, Index):
                index.prune()

    def get(self, kind: type[T], key: str) -> T | None:
        if kind is Pod:
            return cast("T | None", self.pods.get(key))
        return cast("T | None", self.nodes.get(key) if kind is Node else self._objects[kind].get(key))

    def all(self, kind: type[T]) -> Collection[T]:
        """For every kind but Pod and Node, as is `within`."""
        return self._objects[kind].values()

    def within(self, kind: type[T], namespace: str) -> Collection[T]:
        return self._by_namespace.get((kind, namespace), {}).values()

    def pods_on(self, row: int) -> list[Pod]:
        return list(self.occupants.get(row, {}).values())

    def replicas_of(self, pod: Pod) -> Collection[Pod]:
        """The pods that have this pod's controller, in any phase."""
        controller = pod.controller
        return self.controlled_by(pod.namespace, controller.identity) if controller else ()

    def controlled_by(self, namespace: str, identity: str) -> Collection[Pod]:
        return self._by_controller.get((namespace, identity), {}).values()

    def replica_groups(self) -> Iterator[Collection[Pod]]:
        """The pods of each controller."""
        return (pods.values() for pods in self._by_controller.values())

    @property
    def has_groups(self) -> bool:
        return bool(self._by_group)

    def members_under_any_scheduler(self, group: GroupId) -> Collection[Pod]:
        """For an operator's group."""
        return self._by_operators_group.get(group._replace(scheduler=""), {}).values()

    def groups(self) -> list[GroupId]:
        """Those that have a member."""
        return list(self._by_group)

    def members_of(self, group: GroupId) -> Collection[Pod]:
        """In any phase."""
        return self._by_group.get(group, {}).values()

    def namespace_labels(self, name: str) -> Mapping[str, str]:
        namespace = self.get(Namespace, name)
        return {"kubernetes.io/metadata.name": name, **(namespace.labels if namespace else {})}

    def index(self, kind: type[IndexT]) -> IndexT:
        index = self._indexes.get(kind)
        if index is None:
            index = kind(self)
            follower = self._follower(index)
            follower.fill()
            self._follow(index, follower)
        return index  # type: ignore[return-value]  # `cast` is a call, and this is a hot path

    def adopt(self, index: Index) -> None:
        """For the first index of its kind, which must be up to date."""
        self._follow(index, self._follower(index))

    def _follower(self, index: Index) -> Index | ForeignIndex:
        return index if type(index).__module__.startswith("trimtab.") else ForeignIndex(index, self)

    def _follow(self, index: Index, follower: Index | ForeignIndex) -> None:
        self._indexes[type(index)] = index
        self._followers.append(follower)
        if type(index).pod_changed is not Index.pod_changed:
            self._pod_indexes.append(follower)
        if isinstance(follower, ForeignIndex):
            self.foreign_indexes.append(follower)

    def put(self, obj: KubeObject) -> None:
        """Add an object, or replace the one that has its kind and key."""
        self._replace(type(obj), obj.key, obj)

    def put_pods(self, pods: Iterable[Pod]) -> None:
        """As `put` for each, and quicker for the usual pod of a first list: one that is new and holds room."""
        is_followed, row_of = self._undo is not None or self._pod_indexes, self.nodes.row_of
        taken = []
        for pod in pods:
            key, name = pod.key, pod.node_name
            if is_followed or not name or key in self.pods or pod.finished or pod.requests.by_pod or group_of(pod):
                self.put(pod)
                continue
            self.pods[key] = pod
            if controller := pod.controller:
                self._by_controller.put((pod.namespace, controller.identity), key, pod)
            self.occupants.put(row := row_of.get(name) or self._row(name), key, pod)
            taken.append((row, pod.requests))
        self.resources.take_all(taken)

    def remove(self, obj: KubeObject) -> None:
        self._replace(type(obj), obj.key, None)

    def hold(self, replacement: Pod) -> None:
        self._replace_hold(replacement.key, replacement)

    def release(self, key: str) -> None:
        self._replace_hold(key, None)

    def assign(self, entries: dict[Any, Any], key: object, value: object) -> None:
        """Sets an entry of a caller's own table, so that a trial undoes that too."""
        if self._undo is not None:
            self._undo.append(partial(_set, entries, key, entries.get(key)))
        _set(entries, key, value)

    def after_node_undo(self, step: Callable[[], None]) -> None:
        """For an index that drops something in `node_changed` and can't derive it again. Should a trial undo that
        change, `step` runs next."""
        if self._undo is not None:
            self._undo.insert(self._node_undo_at, step)

    @contextmanager
    def trial(self) -> Iterator[Callable[[], None]]:
        """Undoes the changes made inside it, unless the function that it gives is called to keep them. It nests."""
        outer = self._undo
        undo = self._undo = []

        def keep() -> None:
            if outer is not None:
                outer.extend(undo)
            undo.clear()

        try:
            yield keep
        finally:
            self._undo = None
            for step in reversed(undo):
                step()
            self._undo = outer

    def everything(self) -> list[KubeObject]:
        others = (obj for of_kind in self._objects.values() for obj in of_kind.values())
        return [*self.nodes, *others, *self.pods.values()]

    def fork(self) -> Fork:
        return Fork(self.copy(), [inherit for index in self._followers if (inherit := index.inheritance())])

    def copy(self) -> "ClusterState":
        """Without the indexes. Copying the tables is far quicker than putting each object again."""
        clone = ClusterState((), self.unseen, self.kubernetes_version)
        clone.nodes, clone.resources, clone.versions = self.nodes.copy(), self.resources.copy(), self.versions.copy()
        clone.pods, clone.holds = self.pods.copy(), self.holds.copy()
        clone.occupants, clone.promised = self.occupants.copy(), self.promised.copy()
        clone._by_namespace, clone._by_controller = self._by_namespace.copy(), self._by_controller.copy()
        clone._by_group, clone._by_operators_group = self._by_group.copy(), self._by_operators_group.copy()
        clone._objects.update({kind: objects.copy() for kind, objects in self._objects.items()})
        return clone

    def close(self) -> None:
        """Frees a built fork, which can't be used afterwards."""
        take_apart([*self._followers, self])

    def _replace(self, kind: type, key: str, new: Any) -> None:
        old: Any = self.pods.get(key) if kind is Pod else self.get(kind, key)
        if old is new:
            return
        if self._undo is not None:
            self._undo.append(partial(self._replace, kind, key, old))
        if kind is Pod:
            self._replace_pod(key, old, new)
        elif kind is Node:
            self._replace_node(key, old, new)
        else:
            self._by_namespace.put((kind, (new or old).namespace), key, new)
            _set(self._objects[kind], key, new)
            self.versions[kind] += 1
            for index in self._followers:
                index.object_changed(old, new)

    def _replace_node(self, name: str, old: Node | None, new: Node | None) -> None:
        row = self._row(name)
        self._node_undo_at = len(self._undo) - 1 if self._undo else 0
        if self.nodes.set(row, new):
            self.resources.offer(row, new.allocatable if new else None)
            for index in self._followers:
                index.node_changed(row, old, new)
        self._free_if_unused(row)

    def _replace_pod(self, key: str, old: Pod | None, new: Pod | None) -> None:
        if new and new.requests.by_pod and self.kubernetes_version.counts_resizes_by_pod:
            new = replace(new, requests=new.requests.by_pod)
        _set(self.pods, key, new)
        if old and self._by_group and (group := group_of(old)):
            self._file_in(group, key, None)
        if new and (group := group_of(new)):
            self._file_in(group, key, new)
        if old and new and _occupy_alike(old, new):  # most events only report progress
            self.occupants.put(self.nodes.row_of[new.node_name], key, new)
            if controller := new.controller:
                self._by_controller.put((new.namespace, controller.identity), key, new)
            return
        if old and (old.node_name or old.owners or old.nominated_node_name):
            self._account(old, -1)
        if new:
            self._account(new, +1)

    def _file_in(self, group: GroupId, key: str, pod: Pod | None) -> None:
        self._by_group.put(group, key, pod)
        if group.scheduler:
            self._by_operators_group.put(group._replace(scheduler=""), key, pod)

    def _account(self, pod: Pod, sign: int) -> None:
        entry = pod if sign > 0 else None
        if pod.owners and (controller := pod.controller):
            self._by_controller.put((pod.namespace, controller.identity), pod.key, entry)
        if pod.finished:
            return
        if pod.node_name:
            row = self._row(pod.node_name)
            self.occupants.put(row, pod.key, entry)
            self.resources.take(row, pod.requests, sign)
            for index in self._pod_indexes:
                index.pod_changed(pod, row, sign)
            if sign < 0:
                self._free_if_unused(row)
        elif pod.nominated_node_name:
            self.promised.put(pod.nominated_node_name, id(pod), entry)

    def _replace_hold(self, key: str, new: Pod | None) -> None:
        old = self.holds.get(key)
        if self._undo is not None:
            self._undo.append(partial(self._replace_hold, key, old))
        _set(self.holds, key, new)
        if old:
            self.promised.put(old.nominated_node_name, id(old), None)
        if new:
            self.promised.put(new.nominated_node_name, id(new), new)

    def _row(self, name: str) -> int:
        row = self.nodes.row_of.get(name)
        if row is None:
            row = self.nodes.claim_row(name)
            if self.resources.size != self.nodes.size:
                self.resources.grow(self.nodes.size)
        return row

    def _free_if_unused(self, row: int) -> None:
        if self.nodes.objects[row] is None and row not in self.occupants:
            self.nodes.free_row(row)


def _occupy_alike(old: Pod, new: Pod) -> bool:
    return (
        old.node_name == new.node_name != ""
        and old.uid == new.uid
        and old.spec is new.spec
        and old.labels is new.labels
        and old.requests == new.requests
        and old.owners == new.owners
        and old.terminating == new.terminating
        and not old.finished
        and not new.finished
    )


def _set(entries: dict[Any, Any], key: object, value: object) -> None:
    if value is None:
        entries.pop(key, None)
    else:
        entries[key] = value
