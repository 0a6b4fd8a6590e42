"""Looks for victims in slices, so that a long search holds up no watch and no binding."""

import asyncio
from contextlib import closing

from trimtab.controllers.scheduling.attempts import AttemptRunner, Turn
from trimtab.controllers.scheduling.handle import Handle
from trimtab.objects.groups import group_of
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import ExtenderResult, PostFilterResult
from trimtab.placement.preemption.ranks import Ranks
from trimtab.placement.preemption.steps import Steps, finish

SLICE_SECONDS = 0.02
_NODES_CONFIRMED = 4
_MOST_SEARCHES = 3
"""For one attempt. The best nodes may change during a pause, and a backoff would last seconds."""
_IDLE_SECONDS = 0.012
_CAUGHT_UP_SECONDS = 1.0


class PostFilterRunner:
    """The cluster changes between slices, so no victim is deleted on the word of a search that was paused."""

    def __init__(self, handle: Handle, attempts: AttemptRunner) -> None:
        self._state, self._scheduler, self._queue = handle.cache.state, handle.scheduler, handle.queue
        self._clock, self._attempts, self._ranks = handle.clock, attempts, handle.cache.state.index(Ranks)

    async def keep_ranks(self) -> None:
        """While no pod waits, so that the next preemption need not sort every node's pods first."""
        while self._scheduler.config.preempts:
            behind = not self._queue.has_active(extended=False) and self._ranks.catch_up()
            await self._clock.sleep(_IDLE_SECONDS if behind else _CAUGHT_UP_SECONDS)

    async def run(self, turn: Turn, pod: Pod) -> None:
        """For a pod that has just found no node."""
        with self._attempts.handlers.replaying(turn.entry):
            for _ in range(_MOST_SEARCHES):
                result, paused = await self._in_slices(self._search(pod))
                if paused:
                    if (current := self._attempts.current(turn)) is None or group_of(current):
                        break
                    if self._attempts.place(turn, pod := current):
                        return
                    result = result and self._confirmed(pod, result)
                if result:
                    self._attempts.conclude(turn, result)
                    return
            self._queue.back_off(turn.entry, self._clock.monotonic())

    async def search(self, turn: Turn, pod: Pod, from_extenders: ExtenderResult) -> PostFilterResult | None:
        """For extenders to choose from, whose choice is checked later. None if the pod is gone, or is to be retried."""
        result, _ = await self._in_slices(self._search(pod, from_extenders))
        if result is None or (current := self._attempts.current(turn)) is None:
            self._queue.back_off(turn.entry, self._clock.monotonic())
            return None
        return result._replace(pending=result.pending._replace(pod=current))

    async def prepare_for_gang(self, turn: Turn, pod: Pod) -> bool:
        """A gang's own search can't pause, as it runs in a trial. False if the pod has left its gang meanwhile."""
        for _ in self._catch_up(pod):
            await asyncio.sleep(0)
        if (current := self._attempts.current(turn)) and group_of(current) == group_of(pod):
            return True
        self._queue.back_off(turn.entry, self._clock.monotonic())
        return False

    def _catch_up(self, pod: Pod) -> Steps[None]:
        if self._ranks.has_pods_below(pod.priority):
            needed = [resource for resource, _ in self._scheduler.framework_of(pod).needs(pod)]
            while self._ranks.catch_up(needed):
                yield

    def _search(self, pod: Pod, from_extenders: ExtenderResult | None = None) -> Steps[PostFilterResult]:
        yield from self._catch_up(pod)
        return (yield from self._scheduler.post_filter_in_steps(pod, self._clock.now(), from_extenders))

    async def _in_slices(self, steps: Steps[PostFilterResult]) -> tuple[PostFilterResult | None, bool]:
        """The result, and whether it was paused. There is none if the arrays by node have been outgrown meanwhile."""
        size, paused = self._state.nodes.size, False
        with closing(steps):
            while size == self._state.nodes.size:
                ends_at = self._clock.monotonic() + SLICE_SECONDS
                try:
                    next(steps)
                    while self._clock.monotonic() < ends_at:
                        next(steps)
                except StopIteration as end:
                    return end.value, paused
                paused = True
                await asyncio.sleep(0)
        return None, paused

    def _confirmed(self, pod: Pod, found: PostFilterResult) -> PostFilterResult | None:
        """Searches the best nodes again, with no pause. None if budgets or higher priorities would now suffer."""
        if not found.candidates:
            return found._replace(pending=found.pending._replace(pod=pod))
        best = self._state.nodes.named(each.node for each in found.candidates[:_NODES_CONFIRMED])
        again = finish(self._scheduler.post_filter_in_steps(pod, self._clock.now(), victims_on=best))
        return again if again.candidates and again.candidates[0].cost[:2] <= found.candidates[0].cost[:2] else None
