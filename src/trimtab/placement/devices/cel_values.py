"""Quantities and semantic versions for CEL.

The CEL library has no way to add a type, so each is carried as tagged bytes. The form is canonical, which makes `==`
right, and free of NULs, at which the library cuts.
"""

import re
from fractions import Fraction

from trimtab.objects.quantity import Quantity, parse_quantity

_QUANTITY, _VERSION = "quantity:", "semver:"
_NUMBER, _WORDS = r"(0|[1-9][0-9]{0,18})", r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_SEMVER = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_WORDS}))?(?:\+{_WORDS})?")

Precedence = tuple[int, int, int, bool, list[tuple[bool, int, str]]]


def quantity(text: Quantity) -> bytes:
    return _carry(parse_quantity(text))


def is_quantity(text: str) -> bool:
    try:
        parse_quantity(text)
    except ValueError:
        return False
    return True


def add(left: bytes, right: bytes | int) -> bytes:
    return _carry(_number(left) + _number(right))


def subtract(left: bytes, right: bytes | int) -> bytes:
    return _carry(_number(left) - _number(right))


def sign(value: bytes) -> int:
    return (_number(value) > 0) - (_number(value) < 0)


def is_integer(value: bytes) -> bool:
    return _number(value).denominator == 1 and -(2**63) <= _number(value) < 2**63


def as_integer(value: bytes) -> int:
    if not is_integer(value):
        raise ValueError("cannot convert value to integer")
    return int(_number(value))


def as_float(value: bytes) -> float:
    return float(_number(value))


def semver(text: str, normalize: bool = False) -> bytes:
    if not is_semver(text, normalize):
        raise ValueError(f"{text!r} is not a semantic version such as 1.2.3")
    return (_VERSION + (_normalized(text) if normalize else text).partition("+")[0]).encode()


def is_semver(text: str, normalize: bool = False) -> bool:
    match = _SEMVER.fullmatch(_normalized(text) if normalize else text)
    return match is not None and not any(re.fullmatch("0[0-9]+", word) for word in (match[4] or "").split("."))


def precedence(value: bytes) -> Precedence:
    """It starts with the major, minor and patch numbers."""
    match = _SEMVER.fullmatch(_carried(value, _VERSION))
    if match is None:
        raise ValueError("no such overload: expected a semver")
    words = match[4].split(".") if match[4] else []
    ranks = [(False, int(word), "") if word.isdecimal() else (True, 0, word) for word in words]
    return int(match[1]), int(match[2]), int(match[3]), not words, ranks


def compare(left: bytes, right: bytes) -> int:
    if left.startswith(_QUANTITY.encode()):
        return sign(subtract(left, right))
    first, second = precedence(left), precedence(right)
    return (first > second) - (first < second)


def _normalized(text: str) -> str:
    """Without a leading v or leading zeros, and with all three numbers."""
    parts = [re.sub("^0+(?=[0-9])", "", part) for part in text.removeprefix("v").split(".", 2)]
    return ".".join([*parts, "0", "0"][:3])


def _carry(number: Fraction) -> bytes:
    return f"{_QUANTITY}{number}".encode()


def _number(value: bytes | int) -> Fraction:
    if isinstance(value, int):
        return Fraction(value)
    numerator, _, denominator = _carried(value, _QUANTITY).partition("/")
    return Fraction(int(numerator), int(denominator or 1))


def _carried(value: bytes, tag: str) -> str:
    if not value.startswith(tag.encode()):
        raise ValueError(f"no such overload: expected a {tag.rstrip(':')}")
    return value[len(tag) :].decode()
