"""The source of random text and of the time for expressions.

Normally each call of random() gives new text, and the time is the clock's. Inside `replaying`, both come from a
`Replay`, so that a rule can be run again with the same results.
"""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

# With this many tries, even a regex with only two matches is all but sure to give the other one.
_TRIES = 64


class Draw(NamedTuple):
    """Names one call of random(): its rule and object, its regex, and how many calls with that regex came first."""

    rule: str
    subject: Hashable
    regex: str
    ordinal: int


class Replay:
    """The results that random() and the clock give while this is active. `now` is in nanoseconds.

    A call gives what `texts` holds for it. Otherwise new text is drawn, which differs from what `unlike` holds for the
    call, and is added to `texts`.
    """

    def __init__(self, texts: MutableMapping[Draw, str], now: int, unlike: Mapping[Draw, str] | None = None) -> None:
        self.texts, self.now, self.unlike = texts, now, unlike or {}
        # The calls that were made, with their results.
        self.drawn: dict[Draw, str] = {}
        self.rule_and_subject: tuple[str, Hashable] = ("", None)
        self.counts: Counter[str] = Counter()


_ACTIVE: ContextVar[Replay | None] = ContextVar("replay", default=None)


@contextmanager
def replaying(replay: Replay | None) -> Iterator[None]:
    """Make a replay active in this thread or task. With None, expressions get new text and the real time."""
    token = _ACTIVE.set(replay)
    try:
        yield
    finally:
        _ACTIVE.reset(token)


def with_new_draws() -> AbstractContextManager[None]:
    """Return a context with the same time and other random text, as the next request would have."""
    outer = _ACTIVE.get()
    return replaying(outer and Replay({}, outer.now, outer.texts))


def draw_other(text: str | None, regex: str, make: Callable[[str], str]) -> str:
    """Return random text that differs from `text`, unless the regex matches nothing else."""
    return next((other for _ in range(_TRIES) if (other := make(regex)) != text), text or "")


def begin_rule(rule: str, subject: Hashable) -> None:
    """Say which rule and object the following calls of random() belong to."""
    if replay := _ACTIVE.get():
        replay.rule_and_subject, replay.counts = (rule, subject), Counter()


def draw(regex: str, make: Callable[[str], str]) -> str:
    """Return the result of one call of random(). `make` draws new text for a regex."""
    if (replay := _ACTIVE.get()) is None:
        return make(regex)
    call = Draw(*replay.rule_and_subject, regex, replay.counts[regex])
    replay.counts[regex] += 1
    if call not in replay.texts:
        replay.texts[call] = draw_other(replay.unlike.get(call), regex, make)
    return replay.drawn.setdefault(call, replay.texts[call])


def now() -> int:
    """Return the time in nanoseconds since the epoch."""
    return replay.now if (replay := _ACTIVE.get()) else time.time_ns()
