"""How the process meets its surroundings: exit statuses, signals and the standard streams.

Ctrl-C and SIGTERM both unwind a command, which frees locks, ends hooks and revokes logins. The streams are set up so
that losing a reader stops nothing.
"""

import io
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any, TextIO

CLEAN = 0
# Stale consumers, a refused plan, a failed delivery or error findings.
FAILED = 1
# Unusable input or an unreachable service.
UNUSABLE = 2

# Unwinding can wait on a thread whose server has stalled. Every command is safe to kill, so it need not wait long.
_GRACE_SECONDS = 3
_cancellers: list[Callable[[], object]] = []


@contextmanager
def cancelling(cancel: Callable[[], object]) -> Iterator[None]:
    """Have a signal call `cancel` within this block, and not raise KeyboardInterrupt.

    An exception would stop an event loop, and with it all clean-up that awaits.
    """
    _cancellers.append(cancel)
    try:
        yield
    finally:
        _cancellers.pop()


class Interrupts:
    """Handles SIGINT and SIGTERM once it is made. `message` is printed if either arrives.

    The first signal unwinds the command. A second one, or the end of a grace period, ends the process at once.
    """

    def __init__(self, message: str) -> None:
        self._message = message
        self._received: int | None = None
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._stop)

    def report(self) -> int:
        """Say once that the command was interrupted, and return its exit status."""
        message, self._message = self._message, ""
        if message:
            # Not through the buffer, which the interrupted code may hold.
            with suppress(OSError):
                os.write(2, f"{message}\n".encode())
        return 128 + (self._received or signal.SIGINT)

    def _stop(self, number: int, _frame: FrameType | None) -> None:
        if self._received:
            self._give_up()
        self._received = number
        timer = threading.Timer(_GRACE_SECONDS, self._give_up)
        timer.daemon = True
        timer.start()
        if not _cancellers:
            raise KeyboardInterrupt
        _cancellers[-1]()

    def _give_up(self) -> None:
        os._exit(self.report())


class GuardedOutput(io.FileIO):
    """A stream that drops what can no longer be written, so that `| head` cannot end a delivery halfway."""

    failure: OSError | None = None

    def write(self, data: Any) -> int:
        """Write the data, or drop it if this or an earlier write fails."""
        if not self.failure:
            try:
                return super().write(data)
            except OSError as error:
                self.failure = error
        return len(data)

    @property
    def loss(self) -> str | None:
        """Why output that someone still wanted did not arrive. A reader that has gone is no loss."""
        return self.failure.strerror if self.failure and not isinstance(self.failure, BrokenPipeError) else None


def guard_streams() -> GuardedOutput:
    """Make all three standard streams safe to use, even if they are closed, and return standard output."""
    # A closed stream's number would go to the next file or socket that is opened.
    while (spare := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(spare, True)
    os.close(spare)
    sys.stdin = sys.stdin or io.TextIOWrapper(io.BytesIO(), "utf-8")
    stdout, stderr = (GuardedOutput(number, "w", closefd=False) for number in (1, 2))
    sys.stdout, sys.stderr = _as_text(stdout, sys.stdout), _as_text(stderr, sys.stderr)
    return stdout


def _as_text(output: GuardedOutput, before: TextIO | None) -> TextIO:
    encoding = before.encoding if before else "utf-8"
    return io.TextIOWrapper(io.BufferedWriter(output), encoding, "backslashreplace", line_buffering=True)
