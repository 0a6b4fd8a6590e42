"""Frees the work of a plan without the garbage collector."""

from collections.abc import Iterable


def take_apart(objects: Iterable[object]) -> None:
    """Drops their attributes one by one, so none of them can be used again.

    Objects that refer to each other are otherwise freed by one collection, during which no other thread runs.
    """
    for attributes in map(vars, objects):
        while attributes:
            attributes.popitem()
