"""One run of the supervised program. It has a process group of its own, which holds whatever it starts."""

import os
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress

from keyturn.runtime import linux
from keyturn.runtime.signals import SignalQueue, suspend_own_job
from keyturn.runtime.terminal import Terminal

_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT, signal.SIGWINCH)


class Program:
    """A running program. Creating the object starts the program, and raises OSError if that fails."""

    def __init__(
        self, command: Sequence[str], environment: Mapping[bytes, bytes], signals: SignalQueue, terminal: Terminal
    ) -> None:
        self._terminal, self._our_group = terminal, os.getpgrp()
        # In a pipeline a pager may need the terminal, so there the program is given it only when it tries to use it.
        self._is_interactive = os.isatty(0) and os.isatty(1)

        def prepare_child() -> None:
            linux.die_with_parent()
            if self._is_interactive:
                terminal.transfer(self._our_group, os.getpid())
            signals.restore()

        had_terminal = terminal.is_held_by(self._our_group)
        try:
            with signals.blocked():
                self._process = subprocess.Popen(
                    command, env=environment, close_fds=False, process_group=0, preexec_fn=prepare_child
                )
        except OSError:
            if had_terminal:
                terminal.take()
            raise
        self.pid = self._process.pid
        self.started = time.monotonic()

    @property
    def status(self) -> int | None:
        """The exit status as a shell gives it, or None while the program runs."""
        code = self._process.returncode
        return code if code is None or code >= 0 else 128 - code

    def send(self, number: int) -> None:
        """Send a signal to the program alone, since a server passes signals on to its workers in its own way."""
        if self.status is None:
            with suppress(PermissionError):
                os.kill(self.pid, number)

    def send_to_group(self, number: int) -> bool:
        """Send a signal to the program's whole process group. Return whether any process was there to receive it."""
        try:
            os.killpg(self.pid, number)
        except (ProcessLookupError, PermissionError):
            return False
        return True

    def forward(self, number: int) -> None:
        """Pass on a signal that the supervisor received. Those of the keyboard and of job control go to the group."""
        was_typed = number in _FROM_KEYBOARD and self._terminal.is_held_by(self._our_group)
        if was_typed or number in (signal.SIGTSTP, signal.SIGCONT):
            self.send_to_group(number)
        else:
            self.send(number)

    def reap(self) -> None:
        """Collect every child that has ended, including adopted orphans, and note the program's status if it has."""
        with suppress(ChildProcessError):
            while (found := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
                pid, status = found
                if pid != self.pid:
                    continue
                if os.WIFSTOPPED(status):
                    self._follow_stop(os.WSTOPSIG(status))
                else:
                    self._process.returncode = os.waitstatus_to_exitcode(status)

    def return_terminal(self) -> None:
        """Take the terminal back from the program's group, if that group has it."""
        self._terminal.transfer(self.pid, self._our_group)

    def _follow_stop(self, number: int) -> None:
        """Do the job control for a program that has stopped, since the shell sees only the supervisor.

        After Ctrl-Z the supervisor stops too, and continues the program when `fg` continues the supervisor. A program
        that stopped because it wants the terminal is given it, if the supervisor has it.
        """
        if not self._terminal or number == signal.SIGSTOP:
            return
        wants_terminal = number != signal.SIGTSTP
        if not (wants_terminal and self._terminal.is_held_by(self._our_group)):
            self.return_terminal()
            suspend_own_job()
        if wants_terminal or self._is_interactive:
            self._terminal.transfer(self._our_group, self.pid)
        # In the background the program would only stop again. The shell's SIGCONT, which is forwarded, wakes it later.
        if not wants_terminal or self._terminal.is_held_by(self.pid):
            self.send_to_group(signal.SIGCONT)
