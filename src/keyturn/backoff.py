"""How long to wait before trying again. Everything in Keyturn that retries takes its pauses from here."""

import random
from typing import NamedTuple


class Backoff(NamedTuple):
    """Pauses that start at `first` seconds and double after each failure, up to `longest`."""

    first: float
    longest: float
    # Each pause is shortened at random by up to this share, so that callers who failed together drift apart.
    jitter: float = 0

    def pause(self, failures: int) -> float:
        """Return the seconds to wait after this many failures in a row. No failure needs no pause."""
        if failures < 1:
            return 0
        # The exponent is capped because a float overflows after about a thousand doublings.
        doubled = self.first * 2.0 ** min(failures - 1, 64)
        return min(doubled, self.longest) * (1 - self.jitter * random.random())
