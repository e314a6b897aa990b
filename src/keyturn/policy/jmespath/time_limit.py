"""The limit on the processor time of one rule, which grows in proportion to the data that the rule is given.

A short rule can ask for work that grows with the square of an object's size: a loop over a list that searches the same
list, or a regex such as `a*b|a`, which reads to the end of the text for each match. Whoever may write an object could
then stall the webhook or the controller. So each loop whose steps may be costly calls `check_time`.

Only the processor time of the rule's own thread counts, so a busy machine or a slow look-up does not use the limit up.
"""

import time
from contextvars import ContextVar
from typing import Any

from keyturn.errors import KeyturnError
from keyturn.policy.jmespath.limits import size_of

# Most rules take under a millisecond. This leaves room for a first import or a garbage collection in their thread.
BASE_SECONDS = 2.0
# This is enough for the slowest linear work, which is to replace every character of a text by a regex.
_SECONDS_PER_BYTE = 10 / 2**20
# With the base time, this is as long as the API server waits for a webhook by default.
_MAX_SECONDS_FOR_INPUTS = 8


class TimeLimitError(KeyturnError):
    """A rule has used up its time. This is no RuleError, so that no default in a policy can take the result's place."""

    def __init__(self) -> None:
        super().__init__(
            "the rule takes more processor time than its limit for an object of this size; "
            "look for a loop or a regex that goes through the same data again and again"
        )


class TimeLimit:
    """A context in which `check_time` enforces the limit. `inputs` are the objects that the rule starts with."""

    def __init__(self, base_seconds: float, *inputs: Any) -> None:
        self._allowed = base_seconds
        # Nearly every rule ends within the base time, so data is measured only once that has run out.
        self._inputs = inputs
        self._unmeasured: list[Any] = []
        # The data is kept, so that no other object can take its id.
        self._added: dict[int, Any] = {}
        self._is_exceeded = False

    def __enter__(self) -> None:
        self._started = time.thread_time()
        self._next_check = time.monotonic() + self._allowed
        self._token = _ACTIVE.set(self)

    def __exit__(self, *_: object) -> None:
        _ACTIVE.reset(self._token)
        # Code in the context may have caught the error, and gone on to a result that cannot be trusted.
        if self._is_exceeded:
            raise TimeLimitError from None

    def add(self, data: Any) -> None:
        """Extend the limit by the size of more data. The same object counts once."""
        if id(data) not in self._added:
            self._added[id(data)] = data
            self._unmeasured.append(data)

    def check(self) -> None:
        """Raise TimeLimitError if the time is used up."""
        # The wall clock is cheaper to read than the thread's, and never runs slower.
        if time.monotonic() < self._next_check:
            return
        self._allowed += _SECONDS_PER_BYTE * sum(map(size_of, self._unmeasured))
        self._allowed += min(_SECONDS_PER_BYTE * sum(map(size_of, self._inputs)), _MAX_SECONDS_FOR_INPUTS)
        self._inputs, self._unmeasured = (), []
        left = self._allowed - (time.thread_time() - self._started)
        self._next_check = time.monotonic() + left
        self._is_exceeded |= left < 0
        if self._is_exceeded:
            raise TimeLimitError


_ACTIVE: ContextVar[TimeLimit | None] = ContextVar("time_limit", default=None)


def check_time() -> None:
    """Raise TimeLimitError if the running rule has used up its time. Outside a `TimeLimit` this does nothing."""
    if limit := _ACTIVE.get():
        limit.check()


def allow_time_for(data: Any) -> None:
    """Give the rule that is running the time for data that it has looked up or generated."""
    if limit := _ACTIVE.get():
        limit.add(data)
