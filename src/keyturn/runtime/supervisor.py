"""Runs a program, and signals or restarts it when its mounts change.

The supervisor is one loop in one thread. It forwards signals and reaps orphans, so it can be a container's PID 1.
"""

import math
import operator
import os
import random
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from keyturn.runtime import linux
from keyturn.runtime.errors import MountError
from keyturn.runtime.mount import Mount
from keyturn.runtime.program import Program
from keyturn.runtime.signals import SignalQueue
from keyturn.runtime.snapshot import Snapshot
from keyturn.runtime.terminal import Terminal
from keyturn.runtime.timings import RuntimeTimings
from keyturn.runtime.variables import environment_with_files

# A process that is not our child sends no signal when it ends, so the program's group has to be polled.
_GROUP_POLL_SECONDS = 0.02
_SIGKILL_WAIT_SECONDS = 5


class ExecOptions(NamedTuple):
    """The flags and the command of `keyturn exec`, as docs/runtime.md describes them."""

    command: Sequence[str]
    mounts: Sequence[str]
    keys: Sequence[str] | None
    env: bool
    reload_signal: signal.Signals | None
    stop_signal: signal.Signals
    grace: float
    jitter: float


class _Version(NamedTuple):
    """One state of all the mounts, with the environment that a program gets from it."""

    snapshots: list[Snapshot]
    environment: dict[bytes, bytes]


def log(message: str) -> None:
    """Write a line to standard error."""
    with suppress(OSError):  # A closed log must not end the program.
        os.write(2, os.fsencode(f"keyturn exec: {message}\n"))


class Supervisor:
    """Keeps one program running with the newest values. Creating it raises MountError if a mount is unusable."""

    def __init__(self, options: ExecOptions, timings: RuntimeTimings) -> None:
        self._options, self._timings = options, timings
        self._signals, self._terminal = SignalQueue((options.reload_signal, options.stop_signal)), Terminal()
        self._inherited = linux.original_environment()
        self._mounts = [Mount(path) for path in options.mounts]
        self._waiter = linux.ChangeWaiter(
            [mount.volume for mount in self._mounts], timings.poll, self._signals.descriptor
        )
        self._version = self._make_version([mount.snapshot() for mount in self._mounts])
        for key in options.keys or ():
            if not any(key in snapshot for snapshot in self._version.snapshots):
                raise MountError(f"--key {key} is in none of the mounts")
        # The last snapshots that were unusable, and the last error that was logged, so that neither is logged twice.
        self._refused: list[Snapshot] = []
        self._last_error = ""
        # Until this time the program is taken to be shutting down, and a change must not bring it back.
        self._ending_until = 0.0

    def run(self) -> int:
        """Run the program until it ends for good, and return its exit status. Raises OSError if it cannot start."""
        linux.adopt_orphans()
        if early := [number for number in self._signals.take() if self._asks_to_end(number)]:
            return 128 + early[0]
        while True:
            program = Program(self._options.command, self._version.environment, self._signals, self._terminal)
            newer = self._supervise(program)
            self._ending_until = 0
            status = self._stop(program)
            program.return_terminal()
            if newer is None or self._ending_until:
                return status
            # The mounts may have changed again while the program was stopping, even back to what it had before.
            self._version = newer
            self._version = self._newer_version() or newer

    def _supervise(self, program: Program) -> _Version | None:
        """Follow the mounts. Return the version to restart the program with, or None once the program has ended."""
        act_at = math.inf
        while True:
            self._wait(program, act_at - time.monotonic())
            if program.status is not None:
                return None
            now = time.monotonic()
            if now < self._ending_until or not (newer := self._newer_version()):
                act_at = math.inf
            elif act_at == math.inf:
                act_at = now + self._timings.debounce + random.uniform(0, self._options.jitter)
            elif now < act_at:
                continue
            elif (number := self._options.reload_signal) is None:
                log(f"{self._changed_files(newer.snapshots)} changed; restarting the program")
                return newer
            elif now < program.started + self._timings.handler_setup and linux.lacks_handler(program.pid, number):
                act_at = now + self._timings.debounce
            else:
                log(f"{self._changed_files(newer.snapshots)} changed; sending {number.name}")
                program.send(number)
                self._version, act_at = newer, math.inf

    def _stop(self, program: Program) -> int:
        """End the program and return its status. Its group is ended too, or that would keep ports and old values."""
        number, grace = self._options.stop_signal, self._options.grace
        deadline = time.monotonic() + grace
        program.send(number)
        program.send_to_group(signal.SIGCONT)
        while program.status is None and time.monotonic() < deadline:
            self._wait(program, deadline - time.monotonic(), already_sent=number)
        if program.status is not None:
            program.send_to_group(number)
        if not self._wait_for_group(program, deadline):
            log(f"still running {grace:g} s after {number.name}; sending SIGKILL")
            program.send_to_group(signal.SIGKILL)
            program.send(signal.SIGKILL)  # It may have left its group.
            self._wait_for_group(program, time.monotonic() + _SIGKILL_WAIT_SECONDS)
        while program.status is None:
            self._wait(program, math.inf)
        return program.status

    def _wait_for_group(self, program: Program, deadline: float) -> bool:
        """Wait until the program and its whole group have ended. Return False if the deadline comes first."""
        while program.status is None or program.send_to_group(0):
            if time.monotonic() >= deadline:
                return False
            self._wait(program, _GROUP_POLL_SECONDS)
        return True

    def _wait(self, program: Program, at_most: float, already_sent: int | None = None) -> None:
        """Wait for a change, a signal or the timeout, and then forward signals and reap children."""
        self._waiter.wait(at_most)
        for number in self._signals.take():
            if self._asks_to_end(number):
                # Only SIGTERM is final. A program may survive the others: Java answers SIGQUIT with a thread dump.
                duration = math.inf if number == signal.SIGTERM else self._options.grace
                self._ending_until = max(self._ending_until, time.monotonic() + duration)
            # Many servers take a second stop signal as an order to drop their connections.
            if number not in (signal.SIGCHLD, already_sent):
                program.forward(number)
        program.reap()

    def _asks_to_end(self, number: int) -> bool:
        return number in (signal.SIGTERM, signal.SIGINT, signal.SIGQUIT, self._options.stop_signal)

    def _newer_version(self) -> _Version | None:
        """Return what the mounts hold, if it differs from what the program has and a program can start with it."""
        snapshots = []
        try:
            snapshots = [mount.snapshot() for mount in self._mounts]
            were_refused = len(self._refused) == len(snapshots) and all(map(operator.is_, snapshots, self._refused))
            if were_refused:
                return None
            newer = self._make_version(snapshots) if self._changed_files(snapshots) else None
        except MountError as error:
            if snapshots or self._last_error != str(error):
                log(f"{error}; the program keeps its previous values")
            self._refused, self._last_error = snapshots, str(error)
            return None
        self._last_error = ""
        if not newer:
            # Equal snapshots replace the old ones, because comparing a snapshot with itself costs nothing next time.
            self._version = self._version._replace(snapshots=snapshots)
        return newer

    def _make_version(self, snapshots: list[Snapshot]) -> _Version:
        if not self._options.env:
            return _Version(snapshots, self._inherited)
        return _Version(
            snapshots, environment_with_files(self._inherited, snapshots, self._options.keys, self._options.command)
        )

    def _changed_files(self, snapshots: list[Snapshot]) -> str:
        """Return a short list, for the log, of the files that differ from the program's, or "" if none does."""
        pairs = zip(snapshots, self._version.snapshots, strict=True)
        paths = [os.path.join(new.mount, key) for new, old in pairs for key in new.changed(old, self._options.keys)]
        return ", ".join(paths if len(paths) <= 5 else [*paths[:4], f"{len(paths) - 4} more"])
