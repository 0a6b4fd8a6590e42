"""Kubernetes quantities as exact integers."""

import math
import re
from collections.abc import Mapping
from fractions import Fraction
from functools import lru_cache

Quantity = str | int | float
Amounts = dict[str, int]
"""Resource amounts by name: CPU in millicores, all else in whole units."""

LARGEST = 2**55
"""Amounts stop here (32 PiB), so that sums and percentages stay within 64 bits."""

_MOST_DIGITS = 100
_FORM = re.compile(r"([+-]?)(?=\.?[0-9])([0-9]*+)\.?+([0-9]*+)(?:[eE]([+-]?)([0-9]++)|([A-Za-z]{0,2}))")
_SUFFIXES = {
    **{suffix: Fraction(1000) ** (power - 3) for power, suffix in enumerate(["n", "u", "m", "", *"kMGTPE"])},
    **{f"{letter}i": Fraction(1024) ** (power + 1) for power, letter in enumerate("KMGTPE")},
}
_USUAL = re.compile(r"([0-9]{1,18})(m|[KMGT]i|)")
_THOUSANDTHS = {suffix: int(size * 1000) for suffix, size in _SUFFIXES.items()}


def parse_quantity(quantity: Quantity) -> Fraction:
    """The API server takes any number of digits and any exponent. Sizes stop at 1e-100 and 1e100."""
    match = _FORM.fullmatch(str(quantity).strip())
    if not match or (match[5] is None and match[6] not in _SUFFIXES):
        raise ValueError(f"{quantity!r:.80} is not a quantity such as 500m, 2 or 4Gi")
    sign, whole, fraction, exponent_sign, exponent, suffix = match.groups("")
    power = int(exponent_sign + (exponent.lstrip("0")[:12] or "0")) - len(fraction)
    size = _bounded((whole + fraction).lstrip("0"), power) * _SUFFIXES[suffix]
    return -size if sign == "-" else size


def _bounded(digits: str, power: int) -> Fraction:
    """`digits` times ten to the `power`, rounded up, in a time that the power has no part in."""
    if not digits:
        return Fraction(0)
    if abs(magnitude := len(digits) + power) > _MOST_DIGITS:
        return Fraction(10) ** (_MOST_DIGITS if magnitude > 0 else -_MOST_DIGITS)
    kept, dropped = digits[: 2 * _MOST_DIGITS], digits[2 * _MOST_DIGITS :]
    return (int(kept) + bool(dropped.strip("0"))) * Fraction(10) ** (power + len(dropped))


@lru_cache(maxsize=1024)
def thousandths(quantity: Quantity) -> int:
    """The API server rounds every resource up to this precision, so sums of these are exact."""
    if usual := _USUAL.fullmatch(str(quantity)):  # fractions are slow
        return int(usual[1]) * _THOUSANDTHS[usual[2]]
    return math.ceil(parse_quantity(quantity) * 1000)


def from_thousandths(resource: str, value: int) -> int:
    return max(0, min(value if resource == "cpu" else -(-value // 1000), LARGEST))


def parse_amounts(quantities: Mapping[str, Quantity]) -> Amounts:
    return {name: from_thousandths(name, thousandths(value)) for name, value in quantities.items()}


def format_amount(resource: str, amount: int) -> str:
    """For people: exact for CPU and counts, to three or four digits for bytes."""
    if resource == "cpu":
        return str(amount // 1000) if amount % 1000 == 0 else f"{amount}m"
    if resource in ("memory", "storage", "ephemeral-storage") or resource.startswith("hugepages-"):
        for suffix in ("Pi", "Ti", "Gi", "Mi", "Ki"):
            if amount >= _SUFFIXES[suffix]:
                return f"{float(amount / _SUFFIXES[suffix]):.4g}{suffix}"
    return str(amount)


def check_quantities(*given: Quantity | dict[str, Quantity] | None) -> None:
    """So that a bad quantity is found when the object is read."""
    for each in given:
        for quantity in each.values() if isinstance(each, dict) else () if each is None else (each,):
            thousandths(quantity)
