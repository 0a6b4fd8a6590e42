"""Long work as a generator, which yields wherever its caller may pause it."""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Steps = Generator[None, None, T]


def finish(steps: Steps[T]) -> T:
    """With no pause."""
    try:
        while True:
            next(steps)
    except StopIteration as end:
        result: T = end.value
        return result
