"""Gives the moves of one plan to the driver: those of a slow plan while the rest is still being made."""

import asyncio
import itertools
from collections.abc import Callable

from trimtab.backoff import backoff_delay
from trimtab.config.policy import Policy
from trimtab.controllers.descheduling.driver import Driver
from trimtab.rebalance.plan import Blocked, Cause, Eviction, EvictionPlan, Mode
from trimtab.rebalance.recheck import Recheck

FIRST_SECONDS, _LONGEST_SECONDS = 0.25, 4.0
"""Between two parts of a plan. Each part costs a write of the history."""
_LONGEST_PAUSE_SECONDS = 0.1


def may_begin_early(policy: Policy, mode: Mode) -> bool:
    needs_whole_plan = (
        mode.surge  # a surge keeps clear of every destination
        or mode.steer == "binding"  # the plan is made again if no hold can be had
        or mode.classic  # the landings are worked out last
        or policy.consolidates  # a node is tainted once it is emptied, and which are to be is known last
    )
    return not (needs_whole_plan or mode.own_schedulers)  # new pods would wait for the planner and the executor both


class Handover:
    def __init__(self, driver: Driver, new_recheck: Callable[[Mode], Recheck]) -> None:
        self._driver, self._new_recheck = driver, new_recheck
        self._accepted: list[Eviction] = []
        self._given = 0

    def accept(self, evictions: list[Eviction]) -> None:
        """Called in the planning thread, which then gives way: two threads that both use NumPy slow each other down."""
        self._accepted += evictions
        if self._given:
            self._driver.resting.wait(_LONGEST_PAUSE_SECONDS)

    async def during(self, planning: asyncio.Future[EvictionPlan], mode: Mode) -> EvictionPlan:
        """If the plan fails, the moves that have not begun are dropped."""
        try:
            for part in itertools.count(1):
                await asyncio.wait([planning], timeout=backoff_delay(FIRST_SECONDS, _LONGEST_SECONDS, part))
                if planning.done():
                    break
                if len(so_far := self._accepted.copy()) > self._given:
                    self._give(EvictionPlan(so_far, is_whole=False), mode)
            return planning.result()
        except Exception:
            if self._given:
                self._driver.stop(Blocked(Cause.STOPPED, "the rest of its plan could not be made"))
                await self._driver.finish()
            raise
        finally:
            planning.cancel()

    async def finish(self, plan: EvictionPlan, mode: Mode) -> None:
        """Returns once all of it has been carried out, and raises as `Driver.finish` does."""
        self._give(plan, mode)
        await self._driver.finish()

    def _give(self, plan: EvictionPlan, mode: Mode) -> None:
        if self._given:
            self._driver.extend(plan)
        else:
            self._driver.start(plan, self._new_recheck(mode))
        self._given = len(plan.evictions)
