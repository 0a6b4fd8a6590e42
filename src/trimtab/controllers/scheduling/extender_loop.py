"""Places the pods that extenders are interested in, apart from the others so that those never wait for one."""

import numpy as np

from trimtab.controllers.scheduling.attempts import AttemptRunner, Turn
from trimtab.controllers.scheduling.extender import ExtenderError
from trimtab.controllers.scheduling.handle import Handle
from trimtab.controllers.scheduling.post_filter import PostFilterRunner
from trimtab.kube.errors import RequestError
from trimtab.objects.groups import GroupId, group_of
from trimtab.objects.pod import Pod
from trimtab.placement.decisions import SCHEDULER_ERROR, ExtenderResult, Pending
from trimtab.placement.framework.plugin_errors import PluginError
from trimtab.placement.pod_group import gang_of


class ExtenderLoop:
    def __init__(self, handle: Handle, attempts: AttemptRunner, post_filter: PostFilterRunner) -> None:
        self._state, self._scheduler, self._queue = handle.cache.state, handle.scheduler, handle.queue
        self._extenders, self._clock, self._attempts = handle.extenders, handle.clock, attempts
        self._post_filter = post_filter

    async def run(self) -> None:
        """One at a time, as extenders that keep accounts expect."""
        while True:
            await self._attempts.await_work(extended=True)
            if entry := self._queue.pop(extended=True):
                turn, pod = Turn(entry, self._clock.monotonic()), self._state.pods[entry.key]
                with self._attempts.handlers.replaying():
                    try:
                        group = group_of(pod)
                        await (self._try_gang(turn, group) if group else self._try_pod(turn, pod))
                    except (ExtenderError, PluginError, RequestError) as error:
                        self._attempts.give_up(turn, Pending(pod, str(error), reason=SCHEDULER_ERROR), 0.0)

    async def _try_pod(self, turn: Turn, pod: Pod) -> None:
        """The cluster changes while extenders are asked, so what they say is applied to the state as it then is."""
        with self._state.trial():
            if hold := self._scheduler.hold_for(pod):
                self._state.release(hold.key)
            rows = np.flatnonzero(self._scheduler.framework_of(pod).feasible(pod))
        from_extenders = await self._extenders.filter_and_score(pod, [self._state.nodes.names[row] for row in rows])
        if not (current := self._attempts.current(turn)) or self._attempts.place(turn, current, from_extenders):
            return
        if (result := await self._post_filter.search(turn, current, from_extenders)) is None:
            return
        if result.candidates:
            victims = await self._extenders.preempt(current, result.candidates)
            if not (current := self._attempts.current(turn)):
                return
            result = result._replace(pending=result.pending._replace(pod=current))
            offered = {each.node: each.victims for each in result.candidates}
            result = self._scheduler.amend(result, offered if victims is None else victims)
        self._attempts.conclude(turn, result)
        if self._scheduler.framework_of(pod).feasible(current).sum() > len(rows):  # they were not asked about those
            self._queue.back_off(turn.entry, self._clock.monotonic())

    async def _try_gang(self, turn: Turn, group: GroupId) -> None:
        """Extenders are asked about each member, and about every node that it might get once the others are placed."""
        from_extenders, nodes = dict[str, ExtenderResult](), self._state.nodes
        while len((gang := gang_of(self._state, group)).waiting) >= gang.lacking and not gang.problem:
            own = (pod for pod in gang.waiting if pod.key not in from_extenders and self._scheduler.manages(pod))
            if not (pod := next(filter(self._extenders.is_interested, own), None)):
                break
            rows = np.flatnonzero(self._scheduler.framework_of(pod).passing(pod, room=False))
            from_extenders[pod.key] = await self._extenders.filter_and_score(pod, [nodes.names[row] for row in rows])
        if (current := self._attempts.current(turn)) and group_of(current) != group:
            self._queue.back_off(turn.entry, self._clock.monotonic())
        self._attempts.decide_gang(turn, gang, from_extenders)
