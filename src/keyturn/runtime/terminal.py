"""Gives the terminal to a program that runs in a process group of its own, and takes it back.

Only the terminal's foreground process group can read the keyboard and gets Ctrl-C.
"""

import os
from contextlib import suppress


class Terminal:
    """This process's controlling terminal. If there is none, the object is false and its methods do nothing."""

    def __init__(self) -> None:
        try:
            self._descriptor = os.open("/dev/tty", os.O_RDWR | os.O_NONBLOCK)
        except OSError:
            self._descriptor = -1

    def __bool__(self) -> bool:
        return self._descriptor >= 0

    def is_held_by(self, group: int) -> bool:
        """Whether the process group is the terminal's foreground group."""
        with suppress(OSError):
            return os.tcgetpgrp(self._descriptor) == group
        return False

    def transfer(self, holder: int, group: int) -> None:
        """Move `group` to the foreground, but only if `holder` is there now.

        The condition keeps a job in the background from taking the terminal from its shell.
        """
        if self.is_held_by(holder):
            with suppress(OSError):
                os.tcsetpgrp(self._descriptor, group)

    def take(self) -> None:
        """Move this process's own group to the foreground, whichever group is there now."""
        with suppress(OSError):
            os.tcsetpgrp(self._descriptor, os.getpgrp())
