"""Functions on times. The local zone is UTC, as in Kyverno's container, so that every machine gives one answer."""

import re

from keyturn.go import INT64, SECOND, format_duration, parse_duration
from keyturn.go.times import RFC3339, Time, parse_time
from keyturn.policy.jmespath import replay
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.registry import function

_WHOLE = re.compile(r"[-+]?[0-9]{1,18}")
# Go rounds a time as a distance from the start of year 1.
_YEAR_ONE = -62135596800 * SECOND


def _parse(layout: str, text: str) -> Time:
    try:
        return parse_time(layout, text)
    except ValueError:
        form = "RFC 3339, as 2026-01-31T12:00:00Z" if layout == RFC3339 else "a valid time in the given layout"
        raise ArgumentError(f"the time is not {form}") from None


def _instant(text: str) -> int:
    return _parse(RFC3339, text).nanoseconds


def _duration(text: str) -> int:
    if (nanoseconds := parse_duration(text)) is None:
        raise ArgumentError("the duration is not in Go's form, as 1h30m; its largest unit is h")
    return nanoseconds


def duration_text(nanoseconds: int) -> str:
    """Write a function's result as a duration. Raises ArgumentError if Go could not hold it."""
    try:
        return format_duration(nanoseconds)
    except OverflowError:
        raise ArgumentError("the result is longer than 292 years, which Go's durations cannot hold") from None


def _between(start: int, end: int) -> str:
    # Go gives its longest duration for two times that are further apart.
    return format_duration(max(INT64[0], min(end - start, INT64[-1])))


function("time_now()")(lambda: str(Time(replay.now())))
function("time_now_utc()")(lambda: str(Time(replay.now())))
function("time_utc(time)")(lambda text: str(Time(_instant(text))))
function("time_diff(start, end)")(lambda start, end: _between(_instant(start), _instant(end)))
function("time_before(a, b)")(lambda first, second: _instant(first) < _instant(second))
function("time_after(a, b)")(lambda first, second: _instant(first) > _instant(second))


@function("time_between(time, start, end)")
def _time_between(*texts: str) -> bool:
    moment, start, end = map(_instant, texts)
    return start < moment < end


@function("time_since(layout, start, end)")
def _time_since(layout: str, start: str, end: str) -> str:
    layout = layout or RFC3339
    return _between(_parse(layout, start).nanoseconds, _parse(layout, end).nanoseconds if end else replay.now())


@function("time_parse(layout, text)")
def _time_parse(layout: str, text: str) -> str:
    if not _WHOLE.fullmatch(layout):
        return str(_parse(layout, text))
    if not _WHOLE.fullmatch(text):
        raise ArgumentError("a layout of digits alone stands for Unix time, and the text is not a whole number")
    return str(Time(int(text) * SECOND))


@function("time_add(time, duration)")
def _time_add(text: str, duration: str) -> str:
    nanoseconds, offset = _parse(RFC3339, text)
    return str(Time(nanoseconds + _duration(duration), offset))


@function("time_truncate(time, duration)")
def _time_truncate(text: str, duration: str) -> str:
    nanoseconds, offset = _parse(RFC3339, text)
    return str(Time(nanoseconds - (nanoseconds - _YEAR_ONE) % max(1, _duration(duration)), offset))


@function("time_to_cron(time)")
def _time_to_cron(text: str) -> str:
    _, wall = _parse(RFC3339, text).wall_clock()
    return f"{wall.minute} {wall.hour} {wall.day} {wall.month} {wall.isoweekday() % 7}"
