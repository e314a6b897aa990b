"""Maintenance windows, such as `Mon-Fri 22:00-02:00 Europe/Berlin; Sat,Sun 00:00-24:00`. They follow the wall clock."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, time, timedelta, tzinfo
from zoneinfo import ZoneInfo

from keyturn.errors import InputError

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = r"\d\d?:[0-5]\d(?::[0-5]\d)?"
_WINDOW = re.compile(
    rf"(?P<days>[A-Za-z, -]*)(?P<start>{_TIME}) ?- ?(?P<end>{_TIME})(?: (?P<zone>[\w/+-]+))?", re.ASCII
)
_DAY = timedelta(days=1)
_MAX_WINDOWS = 100


@dataclass(frozen=True, slots=True)
class _Window:
    # The days on which it opens, Monday as 0.
    days: frozenset[int]
    # Both are counted from that day's midnight.
    start: timedelta
    end: timedelta
    zone: tzinfo

    def spans(self, now: float) -> Iterator[tuple[float, float]]:
        """Yield when the window opens and closes, from yesterday on.

        Summer time can skip a window whole, so it takes two weeks to be sure of finding one.
        """
        today = datetime.combine(datetime.fromtimestamp(now, self.zone).date(), time(), self.zone)
        for midnight in (today + offset * _DAY for offset in range(-1, 15)):
            if midnight.weekday() in self.days:
                start, end = _instant(midnight + self.start), _instant(midnight + self.end)
                if start < end:
                    yield start, end


@dataclass(frozen=True, slots=True)
class Windows:
    """The times at which restarts are allowed. With no window at all, they always are."""

    windows: tuple[_Window, ...] = ()

    @classmethod
    def parse(cls, text: str) -> "Windows":
        """Read windows that are separated by semicolons, or the word `always`. Raises InputError."""
        pieces = [" ".join(words) for piece in re.split(r"[;\n]", text) if (words := piece.split())]
        if len(pieces) > _MAX_WINDOWS:
            raise InputError(f"there may be {_MAX_WINDOWS} windows at most")
        return cls(() if text.strip().lower() == "always" else tuple(map(_parse, pieces or [""])))

    def next_opening(self, now: float) -> float:
        """Return `now` if a window is open, and otherwise the time at which the next one opens."""
        starts = (max(start, now) for window in self.windows for start, end in window.spans(now) if end > now)
        return min(starts, default=now)


def _instant(local: datetime) -> float:
    """Return a local time's instant: the first if it occurs twice, and that of the jump if the clock skips it."""
    earlier, later = local.replace(fold=1).timestamp(), local.timestamp()
    while earlier < later and datetime.fromtimestamp(later - 1, local.tzinfo).utcoffset() != local.utcoffset():
        later -= 1
    return later


def _parse(text: str) -> _Window:
    if not (match := _WINDOW.fullmatch(text)):
        raise InputError("write a window as [DAYS] HH:MM-HH:MM [ZONE], such as Mon-Fri 03:00-04:00 Europe/Berlin")
    start, end = _since_midnight(match["start"]), _since_midnight(match["end"])
    if start >= _DAY or end > _DAY or start == end:
        raise InputError("a window's times must differ, and lie from 00:00 to 24:00")
    try:
        zone = UTC if (match["zone"] or "UTC").upper() == "UTC" else ZoneInfo(match["zone"])
    except (KeyError, ValueError, OSError):
        raise InputError(f"there is no time zone {match['zone']}; write it as Europe/Berlin") from None
    return _Window(_days(match["days"]), start, end if end > start else end + _DAY, zone)


def _since_midnight(text: str) -> timedelta:
    hours, minutes, seconds, *_ = *map(int, text.split(":")), 0
    return timedelta(hours=hours, minutes=minutes, seconds=seconds)


def _days(text: str) -> frozenset[int]:
    days: set[int] = set()
    for span in filter(str.strip, text.split(",")):
        first, dash, last = span.partition("-")
        begin, end = _day(first), _day(last if dash else first)
        days |= {(begin + step) % 7 for step in range((end - begin) % 7 + 1)}
    return frozenset(days or range(7))


def _day(text: str) -> int:
    word = text.strip().lower()
    for number, name in enumerate(_DAYS):
        if len(word) >= 3 and name.startswith(word):
            return number
    raise InputError(f"{text.strip()!r} is no day of the week; write days as Mon-Fri or Sat,Sun")
