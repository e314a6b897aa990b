"""Times as Go reads them: a layout is the moment Mon Jan 2 15:04:05 MST 2006, written in the wanted form."""

import calendar
import re
from datetime import datetime, timedelta
from typing import NamedTuple

from keyturn.go.durations import SECOND

RFC3339 = "2006-01-02T15:04:05Z07:00"
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_DAYS = "monday tuesday wednesday thursday friday saturday sunday".split()  # noqa: SIM905
_EPOCH = datetime(1970, 1, 1)
# The calendar repeats after 400 years, which lets datetime stand in for years that it lacks, such as Go's default, 0.
_CYCLE = 146097 * 86400
_ELEMENT = re.compile(
    r"(January|Jan(?![a-z])|Monday|Mon(?![a-z])|MST|0[1-6]|002|15|2006|[1-5]|_2(?!006)|__2|PM|pm"
    r"|[-Z]07(?:0000|:00:00|00|:00)?|[.,](?:0+|9+)(?![0-9])| +)"
)
# What each element fills, and the text that it takes.
_ELEMENTS = {
    "2006": ("year", r"\d{4}"),
    "06": ("short_year", r"\d\d"),
    "January": ("month_name", f"(?i:{'|'.join(_MONTHS)})"),
    "Jan": ("month_name", f"(?i:{'|'.join(name[:3] for name in _MONTHS)})"),
    "Monday": ("", f"(?i:{'|'.join(_DAYS)})"),
    "Mon": ("", f"(?i:{'|'.join(name[:3] for name in _DAYS)})"),
    "_2": ("day", r" ?\d\d?"),
    "__2": ("year_day", r" {0,2}\d{1,3}"),
    "002": ("year_day", r"\d{3}"),
    "15": ("hour", r"\d\d?"),
    "PM": ("half", "[AP]M"),
    "pm": ("half", "[ap]m"),
    "MST": ("", r"UTC|ChST|MeST|WITA|(?:GMT)?[-+]0*(?:2[0-3]|1?\d)(?!\d)|GMT|[A-Z]{2,4}T(?![A-Z])|[A-Z]{3}(?![A-Z])"),
}
for _digit, _field in enumerate(("month", "day", "clock_hour", "minute", "second"), 1):
    _ELEMENTS |= {f"{_digit}": (_field, r"\d\d?"), f"0{_digit}": (_field, r"\d\d")}


class Time(NamedTuple):
    """A moment, in nanoseconds since the epoch, and the zone that it is written in."""

    nanoseconds: int
    # Seconds east of UTC.
    offset: int = 0

    def wall_clock(self) -> tuple[int, datetime]:
        """Return the local year, and a datetime that is right in all but its year, which may be out of its range."""
        cycles, seconds = divmod(self.nanoseconds // SECOND + self.offset, _CYCLE)
        wall = _EPOCH + timedelta(seconds=seconds)
        return wall.year + 400 * cycles, wall

    def __str__(self) -> str:
        """Write the time in RFC 3339, in whole seconds."""
        year, wall = self.wall_clock()
        hours, minutes = divmod(abs(self.offset) // 60, 60)
        zone = f"{'-' if self.offset <= -60 else '+'}{hours:02}:{minutes:02}" if self.offset else "Z"
        return f"{'-' * (year < 0)}{abs(year):04}-{wall:%m-%dT%H:%M:%S}{zone}"


def parse_time(layout: str, text: str) -> Time:
    """Read a time as Go's `time.Parse` does. Raises ValueError if the text does not fit the layout."""
    return _assemble(_fields(layout, text))


def _fields(layout: str, text: str) -> dict[str, str]:
    pieces = _ELEMENT.split(layout)
    fields = {}
    position = 0
    for index, piece in enumerate(pieces):
        field, pattern = _element(piece) if index % 2 else ("", re.escape(piece))
        # A fraction may follow the seconds even if the layout has none.
        later_elements = (pieces[later] for later in range(index + 2, len(pieces), 2))
        if field == "second" and not next(filter(str.strip, later_elements), "").startswith((".", ",")):
            pattern += r"(?P<fraction>[.,]\d+)?"
        found = re.compile(pattern, re.ASCII).match(text, position)
        if not found:
            raise ValueError
        fields[field] = found[0]
        if found.lastgroup:
            fields |= {"second": text[position : found.start("fraction")], "fraction": found["fraction"]}
        position = found.end()
    if position < len(text):
        raise ValueError
    return fields


def _element(element: str) -> tuple[str, str]:
    if element[0] == " ":
        return "", r" +|\Z"
    if element[0] in ".,":
        return "fraction", rf"[.,]\d{{{len(element) - 1}}}" if element[1] == "0" else r"(?:[.,]\d+)?"
    if element[0] in "-Z":
        return "offset", "Z|" * (element[0] == "Z") + "[-+]" + re.sub("[07]", r"\\d", element[1:])
    return _ELEMENTS[element]


def _assemble(fields: dict[str, str]) -> Time:
    year, month, day = int(fields.get("year", 0)), int(fields.get("month", 1)), int(fields.get("day", 1))
    if short := fields.get("short_year"):
        year = int(short) + (1900 if int(short) >= 69 else 2000)
    if name := fields.get("month_name"):
        month = next(index for index, full in enumerate(_MONTHS, 1) if full.startswith(name.lower()))
    cycles, year_in_cycle = divmod(year - _EPOCH.year, 400)
    year = _EPOCH.year + year_in_cycle
    if "year_day" in fields:
        dated = datetime(year, 1, 1) + timedelta(int(fields["year_day"]) - 1)
        has_month = "month" in fields or name
        if dated.year != year or (has_month and month != dated.month) or ("day" in fields and day != dated.day):
            raise ValueError
        month, day = dated.month, dated.day
    wall = datetime(year, month, day, _hour(fields), int(fields.get("minute", 0)), int(fields.get("second", 0)))
    offset = _offset(fields.get("offset", "Z"))
    seconds = calendar.timegm(wall.timetuple()) + cycles * _CYCLE - offset
    return Time(seconds * SECOND + int(fields.get("fraction", "")[1:10].ljust(9, "0")), offset)


def _hour(fields: dict[str, str]) -> int:
    if int(fields.get("clock_hour", 0)) > 12:
        raise ValueError
    hour = int(fields.get("clock_hour") or fields.get("hour") or 0)
    half = fields.get("half", "").upper()
    if half == "PM" and hour < 12:
        return hour + 12
    return 0 if half == "AM" and hour == 12 else hour


def _offset(text: str) -> int:
    digits = text[1:].replace(":", "").ljust(6, "0")
    hours, minutes, seconds = int(digits[:2]), int(digits[2:4]), int(digits[4:])
    if hours > 24 or minutes > 60 or seconds > 60:
        raise ValueError
    return (hours * 3600 + minutes * 60 + seconds) * (-1 if text[0] == "-" else 1)
