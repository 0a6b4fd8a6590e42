"""Sends the executor's commands to the API server, and tells it what comes of them."""

import asyncio
import logging
import math
import threading
from collections.abc import Awaitable, Callable, Collection
from contextlib import suppress
from contextvars import copy_context
from typing import Self

from trimtab.config.policy import Policy
from trimtab.controllers.cache import ClusterCache
from trimtab.controllers.descheduling.background import BackgroundEvictions
from trimtab.controllers.descheduling.copies import Copies
from trimtab.controllers.descheduling.evictor import Evictor
from trimtab.controllers.descheduling.holds import POLICY_NAME, HoldPolicy
from trimtab.controllers.descheduling.logs import log_transitions
from trimtab.controllers.descheduling.observer import Observer
from trimtab.controllers.descheduling.store import MoveStore
from trimtab.controllers.descheduling.taints import Tainter
from trimtab.controllers.descheduling.workload_events import record_trouble
from trimtab.errors import TrimtabError
from trimtab.kube.client import ApiClient
from trimtab.kube.events import EventRecorder
from trimtab.kube.lease import LeadershipLostError
from trimtab.objects.pod import Pod
from trimtab.rebalance.execution import commands as c
from trimtab.rebalance.execution.executor import Executor
from trimtab.rebalance.execution.reservations import ReservedRoom
from trimtab.rebalance.execution.surge import marked_by_surges
from trimtab.rebalance.history import Phase
from trimtab.rebalance.plan import Blocked, Cause, EvictionPlan
from trimtab.rebalance.recheck import Recheck

log = logging.getLogger(__name__)

_STALE_SECONDS = 5.0
"""Nothing is evicted, and no landing is judged, on an older view of the cluster."""
_PATIENCE_SECONDS = 15.0
"""A list is as old as it took to read, until its watch has begun. So that alone must not fail a cycle."""
_RESYNC_SECONDS, _SAVE_SECONDS = 0.5, 5.0
_STALE_POLL_SECONDS = 0.05
_INTERRUPTED = "Trimtab was interrupted"


class Driver:
    """Use as `async with`. Leaving it, by an error or a signal too, undoes what was prepared for a move."""

    def __init__(
        self,
        api: ApiClient,
        cache: ClusterCache,
        events: EventRecorder,
        executor: Executor,
        policy: Callable[[], Policy],
        observer: Observer,
        *,
        store: MoveStore | None,
        background: BackgroundEvictions | None = None,
        release_hold: Callable[[str], None] | None = None,
        hold_policy: str = POLICY_NAME,
        deletes: bool = False,
    ) -> None:
        """With no `store`, nothing is remembered and there is no pause switch.

        `deletes` passes by the eviction API, and so by disruption budgets.
        """
        self._deletes = deletes
        self._executor, self._cache, self._clock, self._observer = executor, cache, cache.clock, observer
        background = background or BackgroundEvictions(cache, enabled=False)
        self.evictor, self.holds = (
            Evictor(api, cache, events, background, policy, observer, deletes=deletes),
            HoldPolicy(api, hold_policy),
        )
        self._store, self._recorder, self._tainter, self._copies = (
            store,
            events,
            Tainter(api, cache),
            Copies(api, cache),
        )
        self._room = ReservedRoom(cache.state, release_hold or cache.state.release)
        self._events: list[c.Event] = []
        self._calls: set[asyncio.Task[None]] = set()
        self._wakeup, self._storing = asyncio.Event(), asyncio.Lock()
        self.resting = threading.Event()
        """Clear while it has steps to take at once."""
        self.resting.set()
        self._error: Exception | None = None
        self._save_at, self._context = math.inf, copy_context()
        cache.listen(self._changed)

    async def __aenter__(self) -> Self:
        self._stepped = asyncio.Future[None]()
        self._stepping = asyncio.create_task(self._keep_stepping())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            self.stop(Blocked(Cause.STOPPED, "Trimtab is stopping"))
            await self._until(self._is_idle)
        finally:
            self.resting.set()
            for task in (self._stepping, *self._calls):
                task.cancel()

    async def sweep(self, nodes: Collection[str] | None = None) -> None:
        marked = await asyncio.to_thread(marked_by_surges, list(self._cache.state.pods.values()))
        await self._handle(c.Sweep(marked, nodes))

    async def catch_up(self) -> None:
        """Brings the moves up to date. Raises TrimtabError if the view of the cluster does not become current."""
        await self._until(lambda: not self._is_stale(), _PATIENCE_SECONDS)
        if self._is_stale():
            raise self._stale_error()
        await self._handle(c.Resync())

    async def carry_out(self, plan: EvictionPlan, recheck: Recheck) -> None:
        self.start(plan, recheck)
        await self.finish()

    def start(self, plan: EvictionPlan, recheck: Recheck) -> None:
        self._executor.start(plan, recheck)
        self._context = copy_context()  # so that the spans of its calls belong to the cycle's trace
        self._post(c.Resync())

    def extend(self, plan: EvictionPlan) -> None:
        """For a plan that was not whole when it was started."""
        self._post(c.PlanGrew(plan))

    async def finish(self) -> None:
        """Raises TrimtabError, and leaves the rest, once the view is stale or the history can't be saved."""
        await self._until(self._is_idle)
        self._raise_error()

    def stop(self, why: Blocked) -> None:
        """Skips the moves that have not begun, those that the plan has yet to get too."""
        self._post(c.Stop(why))

    async def follow(self, seconds: float, until: Callable[[], bool] = lambda: False) -> None:
        await self._until(lambda: until() or isinstance(self._error, LeadershipLostError), seconds)
        self._raise_error()

    async def load(self) -> None:
        """Takes in the pause switch, and what other processes have stored."""
        if self._store:
            async with self._storing:
                await self._load(self._store)

    async def save(self) -> None:
        if (store := self._store) is None:
            return

        async def attempt(_stale: bool) -> None:
            await self._load(store)
            await store.write(self._executor.record)

        async with self._storing:
            self._save_at = math.inf
            await store.retrying(attempt)

    async def _load(self, store: MoveStore) -> None:
        self._executor.load(await store.read(), store.paused)
        self._observer.switch_read(paused=bool(store.paused))

    async def _handle(self, event: c.Event) -> None:
        self._post(event)
        await self.finish()

    def _raise_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    async def _until(self, done: Callable[[], bool], seconds: float = math.inf) -> None:
        deadline = self._clock.monotonic() + seconds
        while not done() and (left := deadline - self._clock.monotonic()) > 0:
            await asyncio.wait([self._stepped, self._stepping], timeout=min(left, 1), return_when="FIRST_COMPLETED")
            if self._stepping.done():
                self._stepping.result()

    def _is_idle(self) -> bool:
        return not (self._events or self._executor.busy)

    def _is_stale(self) -> bool:
        return self._cache.stale_for() > _STALE_SECONDS

    def _stale_error(self) -> TrimtabError:
        age = self._cache.stale_for()
        return TrimtabError(f"evictions are stopped, as the view of the cluster is {age:.0f}s old: a watch is down")

    async def _keep_stepping(self) -> None:
        resync_at = current_at = self._clock.monotonic()
        while True:
            moment, stale = self._clock.monotonic(), self._is_stale()
            current_at = current_at if stale and self._executor.busy else moment
            if moment > current_at + _PATIENCE_SECONDS and not self._error:
                self._fail(self._stale_error())
            if moment >= resync_at and any(move.is_open for move in self._executor.history.moves):
                self._post(c.Resync())
            resync_at = moment + _RESYNC_SECONDS if moment >= resync_at else resync_at
            if moment >= self._save_at and not self._executor.busy:
                self._save_at = math.inf
                self._call(self._save_landings(), None)
            self.resting.clear()
            wake_at = self._step(stale)
            if stale and self._executor.busy:  # no event tells of a watch that has settled
                wake_at = min(wake_at, self._clock.now() + _STALE_POLL_SECONDS)
            self._stepped.set_result(None)
            self._stepped = asyncio.Future()
            if (seconds := min(wake_at - self._clock.now(), resync_at - moment)) <= 0:
                await asyncio.sleep(0)
                continue
            self.resting.set()
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await self._wakeup.wait()

    def _step(self, stale: bool) -> float:
        events, self._events = self._events, []
        self._wakeup.clear()
        try:
            step = self._executor.step(events, self._clock.now(), stale=stale)
        except Exception as error:  # a plugin's, most likely. What was prepared must still be undone
            if any(isinstance(each, c.Stop) for each in events):
                raise
            self._fail(error)
            return 0
        log_transitions(step.transitions)
        for transition in step.transitions:
            self._note(transition)
        for command in step.commands:
            self._begin(command)
        return step.wake_at

    def _note(self, transition: c.Transition) -> None:
        self._save_at = min(self._save_at, self._clock.monotonic() + _SAVE_SECONDS)
        move = transition.move
        if move.phase is Phase.SKIPPED and transition.before is Phase.EVICTING:
            self.evictor.forget(move)
        record_trouble(self._recorder, self._cache.state, transition)
        self._observer.moved(transition)

    def _begin(self, command: c.Command) -> None:
        match command:
            case c.Save():
                self._call(self.save(), c.Done(command))
            case c.Reserve() | c.Release() | c.KeepRoom() | c.FreeRoom():
                self._room.carry_out(command)
            case c.Warn(workload, note):
                self._recorder.record(workload, "SurgeFailed", "Surge", note, warning=True)
            case c.SetTaints():
                self._call(self._set_taints(command), c.Done(command, _INTERRUPTED))
            case c.Hold() | c.Unhold() | c.Nominate() | c.Promise():
                self._call(self.holds.carry_out(command), c.Done(command, _INTERRUPTED))
            case c.Commit():
                self._call(self._commit(command), c.Done(command, _INTERRUPTED))
            case c.TryEviction() if self._deletes:
                self._post(c.Done(command))
            case c.CreateCopy() | c.Ungate() | c.TryEviction() | c.EndSurge():
                self._call(self._copies.carry_out(command), c.Done(command, _INTERRUPTED))
            case c.Evict(move):
                self._call(self.evictor.carry_out(command), c.Answer(move, c.Outcome.FAILED))

    async def _set_taints(self, command: c.SetTaints) -> c.Done:
        done = await self._tainter.carry_out(command)
        self.evictor.tally[c.Outcome.FAILED] += bool(command.move and command.on and done.error)
        return done

    async def _commit(self, command: c.Commit) -> c.Done:
        with self._observer.eviction(command.eviction):
            done = await self._copies.carry_out(command)
        if not done.error:
            self.evictor.report(command.eviction, c.Outcome.EVICTED)
        return done

    def _call(self, call: Awaitable[c.Event | None], otherwise: c.Event | None) -> None:
        """`otherwise` answers a call that gives no event, or that fails. A failure also ends the plan."""

        async def answer() -> None:
            event = None
            try:
                event = await call
            except Exception as error:
                self._fail(error)
            if event := event or otherwise:
                self._post(event)

        self._calls.add(task := asyncio.create_task(answer(), context=self._context.copy()))
        task.add_done_callback(self._calls.remove)

    async def _save_landings(self) -> None:
        try:
            await self.save()
        except LeadershipLostError:
            raise
        except TrimtabError as error:
            log.error("%s", error)

    def _fail(self, error: Exception) -> None:
        self._error = self._error or error
        self.stop(Blocked(Cause.STOPPED, str(error)))

    def _post(self, event: c.Event) -> None:
        self._events.append(event)
        self._wakeup.set()

    def _changed(self, old: object, new: object) -> None:
        if isinstance(pod := new or old, Pod) and self._executor.follows(pod):
            self._post(c.PodChanged(pod if new else pod.stopping()))
