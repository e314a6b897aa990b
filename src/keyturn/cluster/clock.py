"""The API server's clock. Keyturn compares times on this clock alone, since the user's may be minutes off."""

import asyncio
import math
import time
from email.utils import parsedate_to_datetime

# An answer that is this much older than expected was not merely slow: the server's clock was set back, or another
# server is answering.
_SET_BACK_SECONDS = 30


class ServerClock:
    """A lower bound on the server's time, learned from the Date headers of its answers.

    A header has whole seconds and arrives late, so each one shows a time that the server has already reached.
    """

    def __init__(self) -> None:
        # The server's time minus this process's monotonic time.
        self._offset = -math.inf
        self._last_date = ""

    def observe(self, date: str | None) -> None:
        """Learn from the Date header of an answer that has just arrived."""
        # Of the answers within one second, the first gives the tightest bound.
        if not date or date == self._last_date:
            return
        try:
            offset = parsedate_to_datetime(date).timestamp() - time.monotonic()
        except ValueError:
            # A proxy's error page can carry a header of any form.
            return
        was_set_back = offset < self._offset - _SET_BACK_SECONDS
        self._offset = offset if was_set_back else max(self._offset, offset)
        self._last_date = date

    def now(self) -> float:
        """Return a time that the server's clock has surely reached, and has passed by at most about a second.

        Before the first answer, this is the local time.
        """
        return time.monotonic() + self._offset if self._last_date else time.time()

    async def reach(self, moment: float, *, at_most: float) -> None:
        """Wait until the server's clock has reached `moment`, but for no more than `at_most` seconds."""
        await asyncio.sleep(max(0, min(moment - self.now(), at_most)))
