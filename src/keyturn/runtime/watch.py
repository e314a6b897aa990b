"""Calls a function when a mount changes. Each watch has its own thread, so a slow callback holds up no other."""

from __future__ import annotations

import inspect
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Protocol, Self

from keyturn.runtime.errors import MountError
from keyturn.runtime.linux import ChangeWaiter
from keyturn.runtime.snapshot import Snapshot
from keyturn.runtime.timings import DEFAULT_TIMINGS, RuntimeTimings

if TYPE_CHECKING:
    import asyncio

_log = logging.getLogger("keyturn.runtime")
_running: set[Watch] = set()


class _Watchable(Protocol):
    """What a watch needs of a `Mount`, whose module imports this one."""

    path: str
    # The folder in which a new version appears.
    volume: str

    def snapshot(self) -> Snapshot: ...


class Watch:
    """A running watch, as `Mount.watch` returns it. It runs until `stop` is called or its `with` block ends."""

    def __init__(
        self,
        mount: _Watchable,
        callback: Callable[[Snapshot], object],
        keys: Iterable[str] | None,
        since: Snapshot,
        timings: RuntimeTimings = DEFAULT_TIMINGS,
    ) -> None:
        self._mount, self._callback, self._timings = mount, callback, timings
        self._keys = None if keys is None else [keys] if isinstance(keys, str) else list(keys)
        self._loop = _running_loop()
        self._needs_loop = inspect.iscoroutinefunction(callback)
        if self._needs_loop and not self._loop:
            raise RuntimeError("a coroutine function can only watch from within a running event loop")
        # The version that the callback was last given, and when to give it again if that failed.
        self._delivered = since
        self._retry_at: float | None = None
        self._pause = self._timings.first_retry
        self._start()

    def stop(self) -> None:
        """Start no more calls of the callback. A call that is under way is not waited for."""
        _running.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_error: object) -> None:
        self.stop()

    def _start(self) -> None:
        self._waiter = ChangeWaiter([self._mount.volume], self._timings.poll)
        self._thread = threading.Thread(target=self._run, name=f"keyturn watch {self._mount.path}", daemon=True)
        _running.add(self)
        self._thread.start()

    def _run(self) -> None:
        last_error = None
        while self._is_active():
            try:
                snapshot = self._mount.snapshot()
            except MountError as error:
                if str(error) != last_error:
                    last_error = str(error)
                    _log.warning("%s; still watching", last_error)
            else:
                last_error = None
                self._call_if_due(snapshot)
            self._waiter.wait()
        self.stop()
        self._waiter.close()

    def _is_active(self) -> bool:
        has_lost_its_loop = self._needs_loop and self._loop and self._loop.is_closed()
        return self in _running and not has_lost_its_loop

    def _call_if_due(self, snapshot: Snapshot) -> None:
        """Call the callback if the snapshot has changed, or if it is time to retry a call that failed."""
        if snapshot.changed(self._delivered, self._keys):
            self._pause = self._timings.first_retry
        elif self._retry_at is None or time.monotonic() < self._retry_at:
            self._delivered = snapshot
            return
        if not self._is_active():
            return
        # A retry stays due until the call returns, so that a process which is forked meanwhile repeats the call.
        self._delivered, self._retry_at = snapshot, 0
        try:
            self._call(snapshot)
        except BaseException as error:  # Even SystemExit would end only this thread, and silently.
            if self._is_active():
                failure = _describe(error)
                _log.error("the callback for %s raised %s; again in %g s", self._mount.path, failure, self._pause)
            self._retry_at = time.monotonic() + self._pause
            self._pause = min(2 * self._pause, self._timings.longest_retry)
        else:
            self._retry_at = None

    def _call(self, snapshot: Snapshot) -> None:
        result = self._callback(snapshot)
        if inspect.iscoroutine(result):
            import asyncio

            if not self._loop:
                raise RuntimeError("no event loop was running when the watch began")
            asyncio.run_coroutine_threadsafe(result, self._loop).result()


async def changes(mount: _Watchable, keys: Iterable[str] | None, since: Snapshot) -> AsyncGenerator[Snapshot, None]:
    """Yield each version that differs from the last. A slow consumer gets the newest, and skips those between."""
    import asyncio

    latest, arrived = since, asyncio.Event()

    async def record(snapshot: Snapshot) -> None:
        nonlocal latest
        latest = snapshot
        arrived.set()

    with Watch(mount, record, keys, since):
        while await arrived.wait():
            arrived.clear()
            yield latest


def _running_loop() -> asyncio.AbstractEventLoop | None:
    """Return this thread's event loop, if one is running, without importing asyncio for a program that has not."""
    if "asyncio" in sys.modules:
        import asyncio

        with suppress(RuntimeError):
            return asyncio.get_running_loop()
    return None


def _describe(error: BaseException) -> str:
    """Return an exception's type and where it was raised. Its own text is left out, since it may quote a value."""
    frames = traceback.extract_tb(error.__traceback__)
    return f"{type(error).__name__} at {' > '.join(f'{frame.filename}:{frame.lineno}' for frame in frames[-2:])}"


def _resume_in_child() -> None:
    """Restart the watches after a fork. Threads do not survive one, so a server's workers would keep old values."""
    for watch in list(_running):
        # The inherited descriptor would take events away from the parent.
        watch._waiter.close()
        watch._loop = None
        # A callback that forks would be called again in its child, and so on without end.
        if watch._needs_loop or watch._thread is threading.current_thread():
            watch.stop()
        else:
            watch._start()


os.register_at_fork(after_in_child=_resume_in_child)
