"""A time limit on the calls of one piece of work, up to which they wait for an API server that is away.

By itself a call gives up after a few tries, which is right while nothing has been changed. A run that has begun to
change things does better to wait, since servers restart and tokens expire every day. Such a run does its work inside a
`Deadline`. That holds for the task which enters it and for the tasks which that one starts, so other users of the same
client, such as a controller's lease and watches, are not affected.
"""

import asyncio
import itertools
import time
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Self, TypeVar

from keyturn.backoff import Backoff
from keyturn.cluster.errors import ApiError, BudgetExhausted, Forbidden, Unauthorized
from keyturn.errors import ServiceError
from keyturn.timings import Timings

_T = TypeVar("_T")

_BACKOFF = Backoff(first=0.5, longest=8, jitter=0.25)
# A connection can hang for good while the server is back, so one attempt gets only this share of the time that is left.
_SHARE_OF_ONE_ATTEMPT = 0.25
_NO_ANSWER = "the API server gave no answer"

_current: ContextVar["Deadline | None"] = ContextVar("deadline", default=None)


class Deadline:
    """A context manager within which every call ends by the time `seconds` from now.

    Work that has run out of time still has to look at the result, so a call that begins near the deadline or after it
    gets `timings.silence` seconds. Once one call has run out of time, all later ones fail at once. With `for_each_call`
    the seconds count from the start of each call, which suits work whose own length has no limit.

    `on_wait` is given a line for the user when calls begin to wait.
    """

    def __init__(
        self,
        seconds: float,
        timings: Timings,
        on_wait: Callable[[str], None] = lambda _: None,
        *,
        for_each_call: bool = False,
    ) -> None:
        # On the monotonic clock.
        self.at = time.monotonic() + seconds
        # Whether calls wait for the server. The first write sets this, and so may work that resumes an earlier run.
        self.has_begun = False
        # The longest that any call has been kept from its answer, in seconds. It is 0 if the server was always there.
        self.longest_outage = 0.0
        self._seconds_for_call = max(seconds if for_each_call else 0, timings.silence)
        self._timings, self._on_wait = timings, on_wait
        self._calls = 0
        self._is_announced = False
        self._expired_on: str | None = None
        self._is_open = False

    def __enter__(self) -> Self:
        self._outer = current_deadline()
        if self._outer:
            self.has_begun |= self._outer.has_begun
        self._token, self._is_open = _current.set(self), True
        return self

    def __exit__(self, *_failure: object) -> None:
        _current.reset(self._token)
        self._is_open = False
        if self._outer:
            self._outer._expired_on = self._outer._expired_on or self._expired_on

    @property
    def is_calling(self) -> bool:
        """Whether a call is under way at this moment."""
        return self._calls > 0

    async def call(self, attempt: Callable[[], Awaitable[_T]], doubts_denial: Callable[[], bool]) -> _T:
        """Return the result of `attempt`, and repeat it while it fails in a way that may pass.

        A denial is such a failure only for a short time, and only while `doubts_denial` holds. When the
        time runs out this raises a plain ServiceError, because any of the attempts may have taken effect.
        """
        self._calls += 1
        try:
            return await self._repeat(attempt, doubts_denial)
        finally:
            self._calls -= 1

    async def _repeat(self, attempt: Callable[[], Awaitable[_T]], doubts_denial: Callable[[], bool]) -> _T:
        began = not_denied_at = time.monotonic()
        ends_at = max(self.at, began + self._seconds_for_call)
        cause = _NO_ANSWER
        for failures in itertools.count():
            if self._expired_on or (left := ends_at - time.monotonic()) <= 0:
                break
            share = max(left * _SHARE_OF_ONE_ATTEMPT, self._timings.silence) if self.has_begun else left
            try:
                async with asyncio.timeout(min(share, left)):
                    result = await attempt()
            except TimeoutError:
                # An attempt that the deadline has cut short says less about the cause than the one before it.
                cause = _NO_ANSWER if share < left else cause
                not_denied_at = time.monotonic()
            except ServiceError as error:
                if isinstance(error, Forbidden):
                    may_pass = doubts_denial() and time.monotonic() - not_denied_at < self._timings.server_start
                else:
                    may_pass, not_denied_at = _may_pass(error), time.monotonic()
                if not (self.has_begun and may_pass):
                    raise
                cause = str(error)
            else:
                if failures or time.monotonic() - began > self._timings.silence:
                    self._note_outage(began)
                    self._is_announced = False
                return result
            await self._pause(cause, min(_BACKOFF.pause(failures + 1), ends_at - time.monotonic()))
            self._note_outage(began)
        self._expired_on = self._expired_on or cause
        raise ServiceError(f"the time ran out: {self._expired_on}")

    async def _pause(self, cause: str, seconds: float) -> None:
        if seconds > 0:
            if not self._is_announced:
                self._is_announced = True
                self._on_wait(f"waiting for the API server: {cause}")
            await asyncio.sleep(seconds)

    def _note_outage(self, since: float) -> None:
        self.longest_outage = max(self.longest_outage, time.monotonic() - since)


def current_deadline() -> Deadline | None:
    """Return the deadline that the running task works under. A task that outlives its deadline's block has none."""
    deadline = _current.get()
    return deadline if deadline and deadline._is_open else None


def _may_pass(error: ServiceError) -> bool:
    """Whether the same call may succeed later. A rejected credential may, since each attempt fetches it anew."""
    if isinstance(error, BudgetExhausted):
        return False
    return not isinstance(error, ApiError) or isinstance(error, Unauthorized) or not error.is_final
