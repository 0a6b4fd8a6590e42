"""Turns whatever goes wrong in another package's plugin into an error that names it."""

import logging
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from trimtab.errors import InputError, TrimtabError
from trimtab.objects.pod import Pod
from trimtab.objects.pod_spec import PodSpec
from trimtab.placement.plugin import MAX_SCORE, Claim, Objection, Plugin, Refusal
from trimtab.state import cluster, foreign_index
from trimtab.state.arrays import Ints, Mask, Rows
from trimtab.state.cluster import ClusterState

T = TypeVar("T")
_HINTS = ("may_score", "depends_on", "hint_pod_added", "hint_pod_removed", "hint_node_changed", "hint_object_changed")
_OWN_FILES = (__file__, foreign_index.__file__, cluster.__file__)
_warn_once = lru_cache(logging.getLogger(__name__).warning)


class PluginError(TrimtabError):
    """The pod in hand can't be evaluated, so it is neither placed nor moved."""


def guarded(plugin: type[Plugin]) -> type[Plugin]:
    """A subclass may read more than its base, so it is static, or has hints, only if it says so itself."""
    own = {name: vars(plugin).get(name, getattr(Plugin, name)) for name in ("is_static", "pod_events", *_HINTS)}
    own["depends_on_nodes"] = _any_node_on_error(vars(plugin).get("depends_on_nodes", Plugin.depends_on_nodes))
    return type(plugin.__name__, (_Guard, plugin), own | {name: _true_on_error(own[name]) for name in _HINTS})


def _true_on_error(hint: Callable[..., bool]) -> Callable[..., bool]:
    def ask(plugin: Plugin, *arguments: object) -> bool:
        try:
            return bool(hint(plugin, *arguments))
        except Exception as error:  # a needless retry is harmless
            _warn_once("ignoring a hint of the plugin %s, which failed: %s", plugin.name, _describe(error))
            return True

    return ask


def _any_node_on_error(hint: Callable[..., Mask | bool]) -> Callable[..., Mask | bool]:
    def ask(plugin: "_Guard", pod: Pod) -> Mask | bool:
        try:
            return nodes if isinstance(nodes := hint(plugin, pod), bool) else plugin._checked(nodes)
        except Exception as error:
            _warn_once("ignoring a hint of the plugin %s, which failed: %s", plugin.name, _describe(error))
            return True

    return ask


class _Guard(Plugin):
    def __init__(self, state: ClusterState, args: Any) -> None:
        try:
            super().__init__(state, args)
        except Exception as error:
            raise InputError(f"the plugin {self.name} can't start with its arguments: {_describe(error)}") from error
        self.state = state

    def filters(self, spec: PodSpec) -> bool:
        with self._asked("filters"):
            return bool(super().filters(spec))

    def blind_spot(self, pod: Pod) -> str | None:
        with self._asked("blind_spot"):
            return super().blind_spot(pod)

    def refusal(self, pod: Pod) -> Refusal | None:
        with self._asked("refusal"):
            return _of_type(Refusal, found) if (found := super().refusal(pod)) else None

    def candidates(self, pod: Pod) -> Mask | None:
        with self._asked("candidates"):
            return None if (mask := super().candidates(pod)) is None else self._checked(mask)

    def objections(self, pod: Pod) -> Iterable[Objection]:
        with self._asked("objections"):
            found = list(super().objections(pod))
            for each in found:
                self._checked(_of_type(Objection, each).nodes)
            return found

    def rejected(self, pod: Pod) -> Mask | None:
        with self._asked("rejected"):
            return None if (mask := super().rejected(pod)) is None else self._checked(mask)

    def score(self, pod: Pod, rows: Rows) -> Ints | int | None:
        with self._asked("score"):
            if (score := super().score(pod, rows)) is None:
                return None
            points = np.asarray(score)
            if points.shape not in ((), rows.shape) or not ((points >= 0) & (points <= MAX_SCORE)).all():
                raise _BadAnswer(f"it must give 0 to {MAX_SCORE} for each of the rows")
            return points.astype(np.int64) if points.ndim else int(points)

    def claims(self, pod: Pod, row: int) -> Sequence[Claim]:
        with self._asked("claims"):
            return [_of_type(Claim, each) for each in super().claims(pod, row)]

    def _checked(self, mask: Mask) -> Mask:
        if not (isinstance(mask, np.ndarray) and mask.dtype == bool and mask.shape == (self.state.nodes.size,)):
            raise _BadAnswer("a mask must be a NumPy array of `state.nodes.size` booleans")
        return mask

    def _check_indexes(self) -> None:
        """A plugin may keep any index, so each is taken to depend on all that are not Trimtab's own."""
        for each in self.state.foreign_indexes:
            if error := each.fault():
                raise _BadAnswer(f"the index {type(each.index).__name__} is out of date after {_describe(error)}")

    @contextmanager
    def _asked(self, method: str) -> Iterator[None]:
        try:
            self._check_indexes()
            yield
            self._check_indexes()
        except PluginError:
            raise
        except Exception as error:
            cause = error if isinstance(error, _BadAnswer) else _describe(error)
            raise PluginError(f"the plugin {self.name} failed in {method}: {cause}") from error


class _BadAnswer(Exception):
    pass


def _of_type(kind: type[T], answer: object) -> T:
    if not isinstance(answer, kind):
        raise _BadAnswer(f"it gave {type(answer).__name__} in place of {kind.__name__}")
    return answer


def _describe(error: Exception) -> str:
    """With the plugin's own line, since no traceback is shown."""
    frames = [each for each in traceback.extract_tb(error.__traceback__) if each.filename not in _OWN_FILES]
    return f"{error!r} at {frames[0].filename}:{frames[0].lineno}" if frames else repr(error)
