"""How a long-running command ends on a signal."""

import asyncio
import logging
import signal
from collections.abc import Coroutine
from contextlib import suppress
from typing import Any

from trimtab.controllers.monitoring.health import Health

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def run_until_signalled(work: Coroutine[Any, Any, None], health: Health) -> None:
    """SIGTERM or SIGINT cancels `work`, which may then tidy up. A second signal ends the process at once."""
    import uvloop  # it saves a tenth of the CPU for each binding, and is not installed on Windows

    uvloop.run(_until_signalled(work, health))


async def _until_signalled(work: Coroutine[Any, Any, None], health: Health) -> None:
    loop, task = asyncio.get_running_loop(), asyncio.create_task(work)

    def stop(number: signal.Signals) -> None:
        health.ready["shutdown"] = lambda: False
        for each in _STOP_SIGNALS:
            loop.remove_signal_handler(each)
            signal.signal(each, signal.SIG_DFL)
        log.info("stopping on %s", number.name)
        task.cancel()

    for number in _STOP_SIGNALS:
        loop.add_signal_handler(number, stop, number)
    with suppress(asyncio.CancelledError):
        await task
