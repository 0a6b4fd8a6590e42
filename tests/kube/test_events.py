from unittest.mock import AsyncMock

import pytest

from tests.support.clock import FakeClock
from tests.support.manifests import decode, pod
from tests.support.reachable import reachable_from
from tests.support.waiting import until
from trimtab.kube.events import REMEMBERED_SECONDS, EventRecorder


@pytest.fixture
def api():
    return AsyncMock(dry_run=False, clock=FakeClock())


def remembered(recorder):
    return reachable_from(recorder._taken, recorder._repeated, recorder._waiting)["Reference"]


async def test_an_event_that_happens_once_is_written_and_not_remembered(api):
    async with EventRecorder(api, "trimtab") as recorder:
        for number in range(20):
            recorder.record(decode(pod(f"p{number}")), "Scheduled", "Binding", "assigned", once=True)
        assert await recorder.flush(30)
        assert (api.request.await_count, remembered(recorder)) == (20, 0)


async def test_a_series_is_forgotten_an_hour_after_its_last_event_and_not_before(api):
    async def fail(*names):
        for name in names:
            recorder.record(decode(pod(name)), "FailedScheduling", "Scheduling", "no room")
        assert await recorder.flush(30)

    async with EventRecorder(api, "trimtab") as recorder:
        await fail("waiting", "gone")
        api.clock.advance(0.6 * REMEMBERED_SECONDS)
        await fail("waiting")
        api.clock.advance(0.6 * REMEMBERED_SECONDS)
        await until(lambda: remembered(recorder) == 1)
        await fail("waiting")
    assert api.request.await_args.args[2]["series"]["count"] == 3
