import asyncio

import pytest

from tests.support.manifests import decode, pod
from trimtab.controllers.scheduling.pact import Pact

A, B, C = (decode(pod(name)).successor(name, 0) for name in "abc")


def pact_of(members, lacking):
    pact = Pact(None)
    pact.admit(members, lacking)
    return pact


async def waiting(pact, member):
    task = asyncio.create_task(pact.join(member))
    await asyncio.sleep(0)
    assert not task.done()
    return task


@pytest.mark.parametrize(("needed", "holds"), [(2, True), (3, False)])
async def test_no_member_is_bound_until_the_minimum_is_ready_or_none_if_it_cannot_be(needed, holds):
    pact = pact_of([A, B, C], needed)
    first = await waiting(pact, A)
    pact.leave(B)
    assert (await pact.join(C), await first) == (holds, holds)


async def test_a_late_member_is_not_bound_on_the_strength_of_members_that_may_yet_fail():
    pact = pact_of([A, B], 2)
    pact.admit([C], 0)
    late = await waiting(pact, C)
    pact.leave(A)
    pact.leave(B)
    assert not await late


async def test_a_late_member_can_make_up_the_minimum():
    pact = pact_of([A, B], 2)
    first = await waiting(pact, A)
    pact.admit([C], 0)
    assert (await pact.join(C), await first) == (True, True)


async def test_after_a_failure_the_next_turn_waits_for_the_member_that_was_still_under_way():
    pact = pact_of([A, B, C], 3)
    first = await waiting(pact, A)
    pact.leave(B)
    assert not await first
    pact.leave(A)
    pact.admit([A, B], 2)
    again = [await waiting(pact, A), await waiting(pact, B)]
    assert [await pact.join(C), *await asyncio.gather(*again)] == [True, True, True]


async def test_a_member_that_was_sent_back_does_not_ride_on_the_next_turn():
    pact = pact_of([A, B], 2)
    first = await waiting(pact, A)
    pact.leave(B)
    pact.admit([B, C], 1)
    assert not await first


async def test_members_beyond_a_minimum_that_is_bound_wait_for_no_one():
    assert await pact_of([A, B], 0).join(A)
