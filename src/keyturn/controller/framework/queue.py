"""A queue of keys to reconcile: no key waits twice, none is worked on twice at once, and failures are tried again."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable
from typing import Generic, TypeAlias, TypeVar

from keyturn.backoff import Backoff
from keyturn.cluster.errors import Conflict, NamespaceTerminating
from keyturn.controller.framework import metrics
from keyturn.kube.refs import Ref

Key = TypeVar("Key", bound=Hashable)
# Brings one thing to the state that it should have. It may return the seconds after which to look again.
Reconcile: TypeAlias = Callable[[Key], Awaitable[float | None]]

_BACKOFF = Backoff(first=0.1, longest=30, jitter=0.25)

log = logging.getLogger(__name__)


class Queue(Generic[Key]):
    """Runs `reconcile` for each key that is added, on a fixed number of workers. `Manager.reconciler` makes one."""

    def __init__(self, name: str, reconcile: Reconcile[Key], workers: int) -> None:
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._ready: asyncio.Queue[Key] = asyncio.Queue()
        self._wanted: set[Key] = set()
        self._active: set[Key] = set()
        self._timers: dict[Key, asyncio.TimerHandle] = {}
        self._failures: dict[Key, int] = {}
        metrics.QUEUE_DEPTH.labels(name).set_function(lambda: len(self._wanted))

    def add(self, key: Key, after: float = 0) -> None:
        """Have a key reconciled now, or `after` some seconds.

        If a key is added with several delays, the shortest holds. Each run cancels the key's delay.
        """
        if after > 0:
            loop, timer = asyncio.get_running_loop(), self._timers.get(key)
            if timer is None or loop.time() + after < timer.when():
                self._drop_timer(key)
                self._timers[key] = loop.call_later(after, self._expire, key)
        elif key not in self._wanted:
            self._wanted.add(key)
            if key not in self._active:
                self._ready.put_nowait(key)

    async def run(self) -> None:
        """Work until cancelled."""
        try:
            await asyncio.gather(*(self._work() for _ in range(self._workers)))
        finally:
            for key in list(self._timers):
                self._drop_timer(key)

    async def _work(self) -> None:
        while True:
            key = await self._ready.get()
            self._wanted.discard(key)
            self._drop_timer(key)
            self._active.add(key)
            again = await self._attempt(key)
            self._active.discard(key)
            if key in self._wanted:
                self._ready.put_nowait(key)
            elif again is not None:
                self.add(key, again)
            # A run that never waits would keep the loop from the watches and the lease.
            await asyncio.sleep(0)

    async def _attempt(self, key: Key) -> float | None:
        try:
            again = await self._reconcile(key)
        except Exception as error:
            failures = self._failures[key] = self._failures.get(key, 0) + 1
            metrics.RECONCILES.labels(self._name, "error").inc()
            # Losing a race once or twice is routine, and so is work that outlasts its namespace.
            is_routine = (isinstance(error, Conflict) and failures < 3) or isinstance(error, NamespaceTerminating)
            level = logging.DEBUG if is_routine else logging.ERROR
            about = {"namespace": key.namespace, "object": str(key)} if isinstance(key, Ref) else {"key": str(key)}
            log.log(level, "%s failed, and is tried again", self._name, exc_info=True, extra={"fields": about})
            return _BACKOFF.pause(failures)
        self._failures.pop(key, None)
        metrics.RECONCILES.labels(self._name, "ok").inc()
        return again

    def _expire(self, key: Key) -> None:
        del self._timers[key]
        self.add(key)

    def _drop_timer(self, key: Key) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
