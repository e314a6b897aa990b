"""Where random text and the time come from, so that a rule can be run again with the same ones."""

import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, MutableMapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import NamedTuple

# Even a choice of two comes out otherwise in this many draws.
_TRIES = 64


class Draw(NamedTuple):
    """One call of random(): in which rule on which object, and after how many with the same regex."""

    rule: str
    subject: Hashable
    regex: str
    ordinal: int


class Replay:
    """A call gives what `texts` holds for it, or else a new text that is `unlike` that one. `now` is in nanoseconds."""

    def __init__(self, texts: MutableMapping[Draw, str], now: int, unlike: Mapping[Draw, str] | None = None) -> None:
        self.texts, self.now, self.unlike = texts, now, unlike or {}
        self.drawn: dict[Draw, str] = {}
        self.turn: tuple[str, Hashable] = ("", None)
        self.counts: Counter[str] = Counter()


_IN_FORCE: ContextVar[Replay | None] = ContextVar("chance", default=None)


@contextmanager
def fixed(replay: Replay | None) -> Iterator[None]:
    token = _IN_FORCE.set(replay)
    try:
        yield
    finally:
        _IN_FORCE.reset(token)


def anew() -> AbstractContextManager[None]:
    """With other random text, as the next request would have."""
    outer = _IN_FORCE.get()
    return fixed(outer and Replay({}, outer.now, outer.texts))


def another(text: str | None, regex: str, make: Callable[[str], str]) -> str:
    return next((other for _ in range(_TRIES) if (other := make(regex)) != text), text or "")


def begin(rule: str, subject: Hashable) -> None:
    if replay := _IN_FORCE.get():
        replay.turn, replay.counts = (rule, subject), Counter()


def draw(regex: str, make: Callable[[str], str]) -> str:
    if (replay := _IN_FORCE.get()) is None:
        return make(regex)
    call = Draw(*replay.turn, regex, replay.counts[regex])
    replay.counts[regex] += 1
    if call not in replay.texts:
        replay.texts[call] = another(replay.unlike.get(call), regex, make)
    return replay.drawn.setdefault(call, replay.texts[call])


def now() -> int:
    return replay.now if (replay := _IN_FORCE.get()) else time.time_ns()
