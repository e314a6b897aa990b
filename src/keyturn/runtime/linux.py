"""The Linux calls that the standard library lacks.

On another system, or if the kernel refuses a call, each falls back to doing nothing, and the runtime still works.
"""

import math
import os
import select
import signal
import sys
from collections.abc import Iterable
from contextlib import suppress

try:
    import ctypes

    _libc = ctypes.CDLL(None) if sys.platform == "linux" else None
except (ImportError, OSError):  # A Python without libffi, or a static one.
    _libc = None

_IN_CLOSE_WRITE, _IN_MOVED_TO, _IN_DELETE = 0x8, 0x80, 0x200
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


class ChangeWaiter:
    """Sleeps until one of the folders may have changed, one of the descriptors can be read, or it is time to poll."""

    def __init__(self, folders: Iterable[str], poll_seconds: float, *descriptors: int) -> None:
        self._poll_seconds = poll_seconds
        self._poll = select.poll()
        self._inotify: int = _libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if _libc else -1
        if _libc and self._inotify >= 0:
            for folder in folders:
                _libc.inotify_add_watch(self._inotify, os.fsencode(folder), _IN_CLOSE_WRITE | _IN_MOVED_TO | _IN_DELETE)
            self._poll.register(self._inotify, select.POLLIN)
        for descriptor in descriptors:
            self._poll.register(descriptor, select.POLLIN)

    def wait(self, at_most: float = math.inf) -> None:
        """Sleep for no longer than `at_most` seconds. Waking does not mean that anything has changed."""
        ready = self._poll.poll(1000 * max(0, min(at_most, self._poll_seconds)))
        if self._inotify in dict(ready):
            os.read(self._inotify, 1 << 16)

    def close(self) -> None:
        """Release the inotify instance. Calling this again does nothing."""
        descriptor, self._inotify = self._inotify, -1
        if descriptor >= 0:
            os.close(descriptor)


def adopt_orphans() -> None:
    """Make this process the parent of any descendant whose own parent ends, as PID 1 would be."""
    if _libc:
        _libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def die_with_parent() -> None:
    """Have the kernel kill this process when its parent ends."""
    if _libc:
        _libc.prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)


def lacks_handler(pid: int, number: int) -> bool:
    """Whether the process is known to neither catch the signal nor block it in order to wait for it."""
    with suppress(OSError, ValueError), open(f"/proc/{pid}/status", "rb") as status:
        masks = [int(line.split()[1], 16) for line in status if line.startswith((b"SigBlk:", b"SigCgt:"))]
        blocked, caught = masks
        # Around a fork, shells and the C library block every signal for a moment. SIGSEGV is blocked only then.
        is_forking = blocked >> (signal.SIGSEGV - 1) & 1
        handled = caught if is_forking else caught | blocked
        return not handled >> (number - 1) & 1
    return False


def original_environment() -> dict[bytes, bytes]:
    """Return the environment as this process was given it, without the LC_CTYPE that Python adds in the C locale."""
    environment = dict(os.environb)
    with suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = dict(entry.split(b"=", 1) for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE="))
        environment.pop(b"LC_CTYPE", None)
        environment |= given
    return environment
