"""Runs the parts of the scheduler, and takes pods from the queue."""

from collections.abc import Callable

from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.scheduling.attempts import Attempt, AttemptRunner, Turn
from trimtab.controllers.scheduling.background import Background
from trimtab.controllers.scheduling.extender_loop import ExtenderLoop
from trimtab.controllers.scheduling.extenders import Extenders
from trimtab.controllers.scheduling.gangs import GangAttempt
from trimtab.controllers.scheduling.group_status import GroupStatusWriter
from trimtab.controllers.scheduling.handle import Handle
from trimtab.controllers.scheduling.load import measure_for_profiles
from trimtab.controllers.scheduling.post_filter import PostFilterRunner
from trimtab.controllers.scheduling.queue import SchedulingQueue
from trimtab.controllers.scheduling.recovery import GangRecovery
from trimtab.controllers.tasks import together
from trimtab.kube.client import ApiClient
from trimtab.kube.events import EventRecorder
from trimtab.objects.groups import group_of
from trimtab.placement.decisions import SCHEDULER_ERROR, Pending
from trimtab.placement.framework.plugin_errors import PluginError
from trimtab.placement.pod_group import Gang, gang_of
from trimtab.placement.queue import awaits_node
from trimtab.placement.scheduler import Scheduler

FINISH_SECONDS = 10.0
"""How long bindings in flight get once the loop is cancelled."""
_SLICE_SECONDS = 0.002
"""No binding is sent within one, and the API server soon has nothing to do."""
_SLOW_SECONDS = 0.01


class SchedulingLoop:
    """`scheduler` must be built on `cache.state`. The caller runs the cache and has entered `api` and `events`.

    An error from one of `api.write_guards` stops the loop. `run` also reads the metrics that LoadAware needs.
    """

    def __init__(self, api: ApiClient, cache: ClusterCache, scheduler: Scheduler, events: EventRecorder) -> None:
        config = scheduler.config
        self.queue = SchedulingQueue(config.initial_backoff, config.max_backoff)
        self._cache, self._state, self._scheduler, self._clock = cache, cache.state, scheduler, cache.clock
        extenders = Extenders(api, cache.state, config.extenders)
        self._handle = Handle(api, cache, scheduler, events, cache.clock, self.queue, extenders, Background())
        self._attempts = AttemptRunner(self._handle)

    def listen(self, callback: Callable[[Attempt], object]) -> None:
        self._attempts.listeners.append(callback)

    def listen_to_gangs(self, callback: Callable[[GangAttempt], object]) -> None:
        """Each member also has an `Attempt` of its own."""
        self._attempts.gangs.listeners.append(callback)

    def release_hold(self, key: str) -> None:
        """Gives up a hold, if it is still there, and wakes the pods that it kept out."""
        if hold := self._state.holds.get(key):
            self._state.release(key)
            self._attempts.handlers.reconsider(hold, None)

    async def run(self) -> None:
        """Waits for the cache's first lists, then places pods until it is cancelled. Call it once."""
        await self._cache.synced.wait()
        handle, attempts, group_status = self._handle, self._attempts, GroupStatusWriter(self._handle)
        self._cache.listen(group_status.changed)
        self._cache.listen(attempts.changed)
        self._cache.listen((recovery := GangRecovery(handle)).changed)
        attempts.gangs.start()
        for pod in [pod for pod in self._state.pods.values() if awaits_node(pod)]:
            self._attempts.handlers.changed(None, pod)
        post_filter = PostFilterRunner(handle, attempts)
        async with handle.extenders:
            try:
                await together(
                    self._place_plain_pods(post_filter),
                    post_filter.keep_ranks(),
                    ExtenderLoop(handle, attempts, post_filter).run(),
                    self._attempts.handlers.keep_time(),
                    self._attempts.status.run(),
                    group_status.run(),
                    attempts.gangs.run(),
                    recovery.run(),
                    handle.extenders.run(),
                    handle.background.first_error(),
                    measure_for_profiles(handle.api, self._state, self._scheduler.config),
                )
            finally:
                self._attempts.binder.cancel_waiting("the scheduler stopped while the pod waited for its volumes")
                await handle.background.finish(FINISH_SECONDS)

    async def _place_plain_pods(self, post_filter: PostFilterRunner) -> None:
        """In short slices, so that watches and bindings get their turn."""
        while True:
            await self._attempts.await_work(extended=False)
            ends_at = self._clock.monotonic() + _SLICE_SECONDS
            while self._attempts.binder.has_room.is_set() and (now := self._clock.monotonic()) < ends_at:
                if not (entry := self.queue.pop()):
                    break
                turn, pod = Turn(entry, now), self._state.pods[entry.key]
                try:
                    if group := group_of(pod):
                        if await post_filter.prepare_for_gang(turn, pod):
                            self._take_gang(turn, gang_of(self._state, group))
                    elif not self._attempts.fails_like_its_class(turn, pod) and not self._attempts.place(turn, pod):
                        await post_filter.run(turn, pod)
                except PluginError as error:
                    self._attempts.give_up(turn, Pending(pod, str(error), reason=SCHEDULER_ERROR), 0.0)
                if (took := self._clock.monotonic() - now) > _SLOW_SECONDS:
                    self.queue.charge(entry, took)

    def _take_gang(self, turn: Turn, gang: Gang) -> None:
        if self._scheduler.config.extenders and any(map(self._handle.extenders.is_interested, gang.waiting)):
            self.queue.add(self._state.pods[turn.entry.key], turn.entry.queued_at, extended=True)
        else:
            self._attempts.decide_gang(turn, gang, {})
