"""Something loaded from files, and loaded again when they change. A bad change leaves the last good one in use."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from keyturn.errors import KeyturnError

# Polled: `runtime.Mount` follows the keys of one folder, and these are any files and trees of folders.
POLL_SECONDS = 0.5

_T = TypeVar("_T")
log = logging.getLogger(__name__)


class Reloadable(Generic[_T]):
    def __init__(self, name: str, files: Callable[[], Iterable[Path]], load: Callable[[], _T]) -> None:
        """Raises KeyturnError if there is nothing good to start with."""
        self.name, self._files, self._load = name, files, load
        self._seen = self._tried = self._stamp()
        self.current = load()
        self._is_failing = False

    def is_failing(self) -> bool:
        """Whether the files hold something that could not be loaded."""
        return self._is_failing

    async def follow(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.poll)

    def poll(self) -> None:
        """Files must hold still from one poll to the next, and while they are read: a swap takes several steps."""
        previous, self._seen = self._seen, self._stamp()
        if self._seen != previous or self._seen == self._tried:
            return
        try:
            loaded = self._load()
        except Exception:
            self._is_failing = True
            log.exception("cannot reload the %s; what was loaded last stays in use", self.name)
        else:
            if self._stamp() != self._seen:
                return
            self.current, self._is_failing = loaded, False
            log.info("reloaded the %s", self.name)
        self._tried = self._seen

    def _stamp(self) -> object:
        try:
            return [
                (os.path.realpath(path), (status := path.stat()).st_ino, status.st_size, status.st_ctime_ns)
                for path in self._files()
            ]
        except (OSError, KeyturnError) as error:
            return str(error)
