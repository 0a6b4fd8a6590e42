"""Work that goes on beside the placing of pods."""

import asyncio
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any, NoReturn

from trimtab.kube.lease import LeadershipLostError


class Background:
    """Unlike those of a TaskGroup, its tasks are given time to finish when their owner is cancelled."""

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._errors: asyncio.Queue[BaseException] = asyncio.Queue()
        self._may_write, self._one_ended = True, asyncio.Event()

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._ended)
        return task

    async def first_error(self) -> NoReturn:
        raise await self._errors.get()

    async def finish(self, seconds: float) -> None:
        """Cancels what is not done in time, or all once one finds the lease lost: others may wait for its write."""
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    while self._tasks and self._may_write:
                        self._one_ended.clear()
                        await self._one_ended.wait()
        finally:
            for task in self._tasks:
                task.cancel()
            if self._tasks:
                await asyncio.wait(self._tasks)

    def _ended(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        self._one_ended.set()
        if not task.cancelled() and (error := task.exception()):
            self._may_write &= not isinstance(error, LeadershipLostError)
            self._errors.put_nowait(error)
