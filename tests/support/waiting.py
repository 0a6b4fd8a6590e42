"""Polling, so that no test sleeps for a guessed time."""

import asyncio
import inspect
import time

POLL_SECONDS = 0.05


def eventually(check, timeout=30, what=None):
    """Call `check` until it returns something true without failing an assertion, and return that."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if last := check():
                return last
        except AssertionError as failure:
            last = failure
        _give_up_after(deadline, what or check, last)
        time.sleep(POLL_SECONDS)


async def until(check, timeout=30, what=None):
    """`eventually` for tests whose event loop must keep running. `check` may be a coroutine function."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            last = check()
            if inspect.isawaitable(last):
                last = await last
            if last:
                return last
        except AssertionError as failure:
            last = failure
        _give_up_after(deadline, what or check, last)
        await asyncio.sleep(POLL_SECONDS)


def _give_up_after(deadline, what, last):
    if time.monotonic() > deadline:
        raise AssertionError(f"gave up waiting for {what}; the last result was {last!r}")
