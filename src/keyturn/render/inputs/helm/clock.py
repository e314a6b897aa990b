"""The time of rendering in a key. Two renders within a second agree on it, so it is known by its form."""

import re
from collections.abc import Iterable, Sequence
from functools import partial
from time import gmtime, strftime, time

from keyturn.manifests.document import Varying
from keyturn.render.inputs.helm.program import Helm
from keyturn.values import Value

NOW = re.compile(rb"\{\{[^{}]*\bnow\b")
# Seconds since 1970, or a date that starts with its year.
_TIME = rb"(?<!\d)(?:\d{4}-?\d\d-?\d\d(?:[-T _]?\d\d(?:[-:]?\d\d){0,2}(?:\.\d+)?(?:Z|[-+]\d\d:?\d\d)?)?)(?!\d)"
_DAY = 86400


def find_clock(helm: Helm, new: Value, renders: Iterable[Value]) -> Varying | None:
    """For a key that holds the time, and is otherwise equal in other `renders`."""
    pieces = _around_times(helm, new)
    if len(pieces) == 1 or len({tuple(_around_times(helm, each)) for each in renders}) > 1:
        return None
    return Varying("clock", partial(_with_live_times, new, pieces) if any(pieces) else None)


def _around_times(helm: Helm, content: Value) -> list[bytes]:
    text, pieces, index = content.reveal(), [], 0
    for found in re.finditer(_TIME, text):
        if _is_today(found[0]) and not _was_given(helm, found[0]):
            pieces.append(text[index : found.start()])
            index = found.end()
    return [*pieces, text[index:]]


def _was_given(helm: Helm, stamp: bytes) -> bool:
    """A time from the store, the values or the chart's own text is a value like any other."""
    files = (content for _, member in helm.chart.family() for content in member.contents.values())
    return stamp.decode() in str(helm.values.tree({})) or any(stamp in content for content in files)


def _is_today(stamp: bytes) -> bool:
    """In any zone."""
    now, digits = time(), re.sub(rb"\D", b"", stamp).decode()
    days = tuple(strftime("%Y%m%d", gmtime(now + shift)) for shift in (-_DAY, 0, _DAY))
    return digits.startswith(days) or (len(digits) == 10 and abs(now - int(digits)) < _DAY)


def _with_live_times(new: Value, pieces: list[bytes], live: Sequence[Value]) -> Value:
    pattern = _TIME.join(map(re.escape, pieces))
    return next((old for old in live if re.fullmatch(pattern, old.reveal())), new)
