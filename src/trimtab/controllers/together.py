"""Runs loops that stand or fall together."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def together(*loops: Coroutine[Any, Any, object]) -> None:
    """The first to fail stops the others, and its error is raised as it is, not in a group."""
    try:
        async with asyncio.TaskGroup() as group:
            for loop in loops:
                group.create_task(loop)
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
