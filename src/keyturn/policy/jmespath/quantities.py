"""Kubernetes' quantities, such as 1.5Gi and 100m, read and written without rounding errors."""

import math
import re
from fractions import Fraction
from typing import Literal, NamedTuple

_BINARY = ("", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei")
_DECIMAL = dict(zip(("n", "u", "m", "", "k", "M", "G", "T", "P", "E"), range(-9, 19, 3), strict=True))
_SUFFIXES = {exponent: suffix for suffix, exponent in _DECIMAL.items()}
_QUANTITY = re.compile(
    r"([-+]?)(?=\.?[0-9])0*+([0-9]{0,99})(?:\.([0-9]{0,99}))?(?:[eE]([-+]?[0-9]{1,3})|([KMGTPE]i|[numkMGTPE]?))"
)
_NANO = 10**9


class Quantity(NamedTuple):
    """An exact amount, and the kind of suffix that it is written with."""

    amount: Fraction
    style: Literal["binary", "decimal", "exponent"]
    # The decimal places that Kubernetes stores it with, which is how far a division is carried.
    places: int = 0

    def __str__(self) -> str:
        """Return the canonical form, as Kubernetes prints it."""
        if not self.amount:
            return "0"
        if self.style == "binary" and self.amount.denominator == 1 and abs(self.amount) >= 1024:
            digits, power = int(self.amount), 0
            while digits % 1024 == 0 and power < len(_BINARY) - 1:
                digits, power = digits // 1024, power + 1
            return f"{digits}{_BINARY[power]}"
        scaled, exponent = self.amount, 0
        while scaled.denominator != 1:
            scaled, exponent = scaled * 1000, exponent - 3
        while scaled % 1000 == 0:
            scaled, exponent = scaled / 1000, exponent + 3
        if exponent and (self.style == "exponent" or exponent not in _SUFFIXES):
            return f"{scaled}e{exponent}"
        return f"{scaled}{_SUFFIXES[exponent]}"


def parse_quantity(text: str) -> Quantity | None:
    """Return the quantity that the text spells, or None if it is not one."""
    if not (found := _QUANTITY.fullmatch(text)):
        return None
    sign, whole, fraction, exponent, suffix = (part or "" for part in found.groups())
    whole = whole or "0"
    size = Fraction(int(whole + fraction), 10 ** len(fraction))
    style: Literal["binary", "decimal", "exponent"]
    if suffix.endswith("i"):
        power = _BINARY.index(suffix)
        size = min(size * 1024**power, Fraction(2**63 - 1))
        style = "decimal" if 0 < size < 1 else "binary"
        places = 0 if not fraction and len(whole) + 3 * power <= 14 else 9
    else:
        power = int(exponent) if exponent else _DECIMAL[suffix]
        size *= Fraction(10) ** power
        style = "exponent" if exponent else "decimal"
        places = min(len(fraction) - power, 9) if len(whole + fraction) <= 18 else 9
    size = Fraction(math.ceil(size * _NANO), _NANO)
    return Quantity(-size if sign == "-" else size, style, places)
