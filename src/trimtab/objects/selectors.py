"""Label selectors, from objects and from text."""

import re
from collections.abc import Mapping

import msgspec

_INTEGER = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(msgspec.Struct, frozen=True, order=True, cache_hash=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator not in ("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"):
            raise ValueError(f"operator {self.operator!r} is not In, NotIn, Exists, DoesNotExist, Gt or Lt")

    def accepts(self, value: str | None) -> bool:
        """Whether a label's value satisfies this; None stands for an absent label."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or len(self.values) != 1 or not all(map(_INTEGER.fullmatch, (value, *self.values))):
            return False
        return int(value) > int(self.values[0]) if self.operator == "Gt" else int(value) < int(self.values[0])


class Selector(msgspec.Struct, frozen=True, cache_hash=True):
    """Requirements that must all hold. Equal selectors compare and hash equal, however they were written."""

    requirements: tuple[Requirement, ...] = ()

    @staticmethod
    def of(labels: Mapping[str, str]) -> "Selector":
        return Selector(tuple(Requirement(key, "In", (value,)) for key, value in sorted(labels.items())))

    def __and__(self, other: "Selector") -> "Selector":
        return Selector(tuple(sorted({*self.requirements, *other.requirements})))

    def matches(self, labels: Mapping[str, str]) -> bool:
        for requirement in self.requirements:  # noqa: SIM110 - a generator doubles the cost of a hot call
            if not requirement.accepts(labels.get(requirement.key)):
                return False
        return True


EVERYTHING = Selector()
NOTHING = Selector((Requirement("", "In", ()),))


class LabelSelector(msgspec.Struct, frozen=True, rename="camel"):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()


def compile_selector(selector: LabelSelector | None) -> Selector:
    """As in Kubernetes, an absent selector matches nothing and an empty one everything."""
    if selector is None:
        return NOTHING
    return Selector.of(selector.match_labels) & Selector(selector.match_expressions)


_KEY, _VALUE = r"([A-Za-z0-9][\w./-]*)", r"[\w.-]*"
_OPERATORS = {"=": "In", "==": "In", "in": "In", "!=": "NotIn", "notin": "NotIn", ">": "Gt", "<": "Lt"}


def parse_selector(text: str) -> Selector:
    """Reads kubectl's form, such as `pool=a,zone in (x,y),!spot`."""
    if not text.strip():
        return EVERYTHING
    return EVERYTHING & Selector(tuple(_parse_requirement(part.strip()) for part in re.split(r",(?![^(]*\))", text)))


def _parse_requirement(text: str) -> Requirement:
    if match := re.fullmatch(rf"(!?)\s*{_KEY}", text):
        return Requirement(match[2], "DoesNotExist" if match[1] else "Exists")
    if match := re.fullmatch(rf"{_KEY}\s*(==|=|!=|>|<)\s*({_VALUE})", text):
        return Requirement(match[1], _OPERATORS[match[2]], (match[3],))
    if match := re.fullmatch(rf"{_KEY}\s+(in|notin)\s*\(([^()]*)\)", text):
        values = tuple(value.strip() for value in match[3].split(","))
        if all(re.fullmatch(_VALUE, value) for value in values):
            return Requirement(match[1], _OPERATORS[match[2]], values)
    raise ValueError(f"{text!r} is not a label requirement such as pool=a, pool!=a, pool in (a,b), pool or !pool")
