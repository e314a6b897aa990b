"""Turns signals into a queue, so that the supervisor's loop can wait for them along with everything else."""

import os
import signal
from collections.abc import Collection, Iterator
from contextlib import contextmanager

# These signals cannot be caught, or are about this process and not about the program.
_NOT_FORWARDED = ("KILL", "STOP", "SEGV", "BUS", "FPE", "ILL", "TRAP", "SYS", "PIPE", "XFSZ", "TTIN", "TTOU")
_CAUGHT = signal.valid_signals() - {signal.Signals[f"SIG{name}"] for name in _NOT_FORWARDED}


class SignalQueue:
    """Catches every signal that can be forwarded. PID 1 never receives a signal that it does not catch.

    `descriptor` becomes readable when a signal has arrived.
    """

    def __init__(self, needed: Collection[int | None]) -> None:
        """`needed` are the signals that the program must not inherit as ignored or blocked, as under nohup.

        A shell cannot trap a signal that it inherits as ignored.
        """
        self.descriptor, wakeup = os.pipe()
        os.set_blocking(self.descriptor, False)
        os.set_blocking(wakeup, False)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        before = {number: signal.signal(number, lambda *_: None) for number in _CAUGHT}
        # SIGTTOU would stop this process for writing to the terminal, or taking it back, while the program has it.
        before[signal.SIGTTOU] = signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        self._inherited = {
            number: signal.SIG_IGN if handler == signal.SIG_IGN and number not in needed else signal.SIG_DFL
            for number, handler in before.items()
        }
        self._mask = [number for number in signal.pthread_sigmask(signal.SIG_SETMASK, []) if number not in needed]

    def take(self) -> list[int]:
        """Return the signals that have arrived since the last call, in order, without waiting."""
        try:
            return list(os.read(self.descriptor, 4096))
        except BlockingIOError:
            return []

    @contextmanager
    def blocked(self) -> Iterator[None]:
        """Block the caught signals. This is for the time of a fork, so that the child never runs our handlers."""
        signal.pthread_sigmask(signal.SIG_BLOCK, _CAUGHT)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, [])

    def restore(self) -> None:
        """In a forked child, put back the handlers and the mask that this process was started with."""
        for number, handler in self._inherited.items():
            signal.signal(number, handler)
        signal.pthread_sigmask(signal.SIG_SETMASK, self._mask)


def suspend_own_job() -> None:
    """Stop this process's group as Ctrl-Z would, and return when it is continued.

    As PID 1, or with no shell to continue it, the process is not stopped and this returns at once.
    """
    handler = signal.signal(signal.SIGTSTP, signal.SIG_DFL)
    os.killpg(0, signal.SIGTSTP)
    signal.signal(signal.SIGTSTP, handler)
