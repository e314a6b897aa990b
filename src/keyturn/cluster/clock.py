"""The API server's clock. Keyturn compares times on this clock alone, since the user's may be minutes off.

The `Date` header is no guide to it, because a proxy in between may write its own. The clock is learned only from times
that the server puts inside objects, which are those that it also dates Pods and writes with.
"""

import asyncio
import math
import time

from keyturn.kube.metadata import TimeRange

# Two clocks are taken to drift apart by no more than this share of the time that passes.
_DRIFT = 1e-4
# A reading is good for this long. After that the machine may have slept, or the server's clock may have been set.
_GOOD_SECONDS = 30


class ServerClock:
    """Bounds on the server's time. Until it has had a reading, they say nothing."""

    def __init__(self) -> None:
        # The least and the most by which the server's time is ahead of this process's monotonic time.
        self._least, self._most = -math.inf, math.inf
        # When the last reading was taken, on the monotonic clock and on the local one.
        self._read_at = (-math.inf, -math.inf)

    @property
    def is_known(self) -> bool:
        """Whether the server has ever told its time."""
        return math.isfinite(self._most)

    @property
    def needs_reading(self) -> bool:
        """Whether there has been no reading lately."""
        monotonic, local = self._read_at
        return max(time.monotonic() - monotonic, abs(time.time() - local)) > _GOOD_SECONDS

    def observe(self, server_time: float, asked_at: float) -> None:
        """Learn from a time in whole seconds, which the server has just given to a call made at `asked_at`."""
        now = time.monotonic()
        least, most = server_time - now, server_time + 1 - asked_at
        drift = (now - self._read_at[0]) * _DRIFT
        narrowed = max(least, self._least - drift), min(most, self._most + drift)
        # Bounds that contradict the new reading are outdated.
        self._least, self._most = narrowed if narrowed[0] <= narrowed[1] else (least, most)
        self._read_at = now, time.time()

    def during(self, start: float, end: float | None = None) -> TimeRange:
        """Return the server's time from one monotonic time to another, or to now."""
        return TimeRange(max(start + self._least, 0), (time.monotonic() if end is None else end) + self._most)

    def now(self) -> float:
        """Return a time that the server's clock has reached, by about a second. With no reading, use the local one."""
        return time.monotonic() + self._least if self.is_known else time.time()

    async def reach(self, moment: float, *, at_most: float) -> None:
        """Wait until the server's clock has reached `moment`, but for no more than `at_most` seconds."""
        await asyncio.sleep(max(0, min(moment - self.now(), at_most)))
