"""Durations such as `1h30m`, by the rules of Go's `time.ParseDuration`. The longest unit is the hour."""

import math
import re

from keyturn.go.syntax import INT64

SECOND = 10**9
_UNITS = {"ns": 1, "us": 10**3, "\u00b5s": 10**3, "\u03bcs": 10**3, "ms": 10**6}
_UNITS |= {"s": SECOND, "m": 60 * SECOND, "h": 3600 * SECOND}
_TERM = re.compile(rf"(?=\.?[0-9])0*+([0-9]{{0,19}})(?:\.([0-9]*+))?({'|'.join(_UNITS)})")


def parse_duration(text: str) -> int | None:
    """Return the duration in nanoseconds, or None if Go would refuse the text."""
    position = int(text.startswith(("+", "-")))
    if text[position:] == "0":
        return 0
    total = 0
    while term := _TERM.match(text, position):
        unit = _UNITS[term[3]]
        total += int(term[1] or 0) * unit + _fraction_of(unit, term[2] or "")
        position = term.end()
        if position == len(text):
            total = -total if text[0] == "-" else total
            return total if total in INT64 else None
    return None


def _fraction_of(unit: int, digits: str) -> int:
    """Return the nanoseconds in the digits after a point, rounded as in Go, which reads 63 bits of them as a float."""
    numerator, scale = 0, 1.0
    for digit in digits:
        if (longer := numerator * 10 + int(digit)) > 2**63:
            break
        numerator, scale = longer, scale * 10
    return int(float(numerator) * (unit / scale))


def parse_seconds(text: str) -> float | None:
    """Return a length of time in seconds, or None if the text is not a duration or is a negative one."""
    nanoseconds = parse_duration(text)
    return None if nanoseconds is None or nanoseconds < 0 else nanoseconds / SECOND


def parse_seconds_or_number(text: str) -> float | None:
    """Do as `parse_seconds`, and also take a bare number for seconds, as flags and Vault's settings do."""
    try:
        seconds = float(text)
    except ValueError:
        return parse_seconds(text)
    return seconds if 0 <= seconds < math.inf else None


def format_duration(nanoseconds: int) -> str:
    """Write a duration as Go prints it. Raises OverflowError past 292 years, which is the most that Go can hold."""
    if nanoseconds not in INT64:
        raise OverflowError
    sign, size = "-" * (nanoseconds < 0), abs(nanoseconds)
    if 0 < size < SECOND:
        unit = next(name for name in ("ms", "\u00b5s", "ns") if size >= _UNITS[name])
        return f"{sign}{_decimal(size, _UNITS[unit])}{unit}"
    minutes, rest = divmod(size, 60 * SECOND)
    hours = f"{minutes // 60}h" if minutes >= 60 else ""
    return f"{sign}{hours}{f'{minutes % 60}m' if minutes else ''}{_decimal(rest, SECOND)}s"


def _decimal(size: int, unit: int) -> str:
    return f"{size // unit}.{str(size % unit + unit)[1:]}".rstrip("0").rstrip(".")
