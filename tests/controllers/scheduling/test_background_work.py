import asyncio
import math

from tests.support.waiting import until
from trimtab.controllers.scheduling.background import Background
from trimtab.kube.lease import LeadershipLostError


async def fail(error):
    await asyncio.sleep(0)
    raise error


async def test_once_the_lease_is_lost_nothing_is_waited_for():
    background = Background()
    waiting = background.start(asyncio.Event().wait())
    finishing = asyncio.create_task(background.finish(math.inf))
    await asyncio.sleep(0)

    background.start(fail(LeadershipLostError("injected")))

    await until(finishing.done)
    assert waiting.cancelled()


async def test_after_any_other_error_the_rest_may_still_finish():
    background = Background()
    working = background.start(asyncio.sleep(0.05, "done"))
    background.start(fail(LookupError()))

    await background.finish(60)

    assert working.result() == "done"
