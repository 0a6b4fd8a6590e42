"""What the structs of both configuration files are made of."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Annotated

import msgspec

from trimtab.objects.selectors import LabelSelector, Requirement

Count = Annotated[int, msgspec.Meta(ge=0)]
Positive = Annotated[int, msgspec.Meta(ge=1)]
Percent = Annotated[float, msgspec.Meta(ge=0, le=100)]
WholePercent = Annotated[int, msgspec.Meta(ge=0, le=100)]
Name = Annotated[str, msgspec.Meta(min_length=1)]

DERIVED = msgspec.Meta(extra={"derived": True})
"""Marks a field that the loader works out. A file can't set it."""

MAY_BE_EMPTY = msgspec.Meta(extra={"may_be_empty": True})
"""Marks a list that means "none" when it is empty, and not the default."""

_QUALIFIED_NAME = re.compile(r"([a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)


class Section(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """A mapping in a configuration file. `__post_init__` raises ValueError for values that don't go together."""


def refuse_repeats(what: str, values: Iterable[Hashable]) -> None:
    for value, times in Counter(values).items():
        if times > 1:
            raise ValueError(f"{what} lists {value!r} more than once")


def require_qualified_names(what: str, names: Iterable[str]) -> None:
    for name in names:
        if not _QUALIFIED_NAME.fullmatch(name):
            raise ValueError(f"{what}: {name!r} is not a valid name, such as example.com/gpu")


def check_label_selector(what: str, selector: LabelSelector) -> None:
    require_qualified_names(what, selector.match_labels)
    for requirement in selector.match_expressions:
        if requirement.operator in ("Gt", "Lt"):
            raise ValueError(f"{what}: a label selector can't use the operator {requirement.operator}")
        check_requirement(what, requirement)


def check_requirement(what: str, requirement: Requirement) -> None:
    require_qualified_names(what, [requirement.key])
    subject = f"{what}: {requirement.key} {requirement.operator}"
    match requirement.operator, requirement.values:
        case "In" | "NotIn", ():
            raise ValueError(f"{subject} needs values")
        case "Exists" | "DoesNotExist", (_, *_):
            raise ValueError(f"{subject} takes no values")
        case "Gt" | "Lt", values if not re.fullmatch(r"[+-]?[0-9]{1,19}", ",".join(values)):
            raise ValueError(f"{subject} needs one whole number as its value")
