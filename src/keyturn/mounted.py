"""Settings that are loaded from files, and loaded again when the files change.

The webhook and the controller keep running while their policies and certificate are replaced. A change that cannot be
loaded leaves the last good version in use.
"""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Generic, TypeVar

from keyturn.errors import KeyturnError

# The files are polled, since they may be anywhere. `runtime.Mount` follows only the keys of one mounted folder.
POLL_SECONDS = 0.5

_T = TypeVar("_T")
log = logging.getLogger(__name__)


class Reloadable(Generic[_T]):
    """Holds in `current` what `load` last returned. `files` lists the files that it is loaded from."""

    def __init__(self, name: str, files: Callable[[], Iterable[Path]], load: Callable[[], _T]) -> None:
        """Load the first version. Raises KeyturnError if that fails."""
        self.name, self._files, self._load = name, files, load
        # The state of the files at the last poll, and at the last attempt to load them.
        self._seen = self._tried = self._file_states()
        self.current = load()
        self._is_failing = False

    def is_failing(self) -> bool:
        """Whether the files hold something that could not be loaded."""
        return self._is_failing

    async def follow(self) -> None:
        """Poll the files until cancelled."""
        while True:
            await asyncio.sleep(POLL_SECONDS)
            await asyncio.to_thread(self.poll)

    def poll(self) -> None:
        """Load the files again if they have changed.

        Replacing them takes several steps, so they must stay the same from one poll to the next and while they are
        read.
        """
        previous, self._seen = self._seen, self._file_states()
        if self._seen != previous or self._seen == self._tried:
            return
        try:
            loaded = self._load()
        except Exception:
            self._is_failing = True
            log.exception("cannot reload the %s; what was loaded last stays in use", self.name)
        else:
            if self._file_states() != self._seen:
                return
            self.current, self._is_failing = loaded, False
            log.info("reloaded the %s", self.name)
        self._tried = self._seen

    def _file_states(self) -> object:
        try:
            return [
                (os.path.realpath(path), (status := path.stat()).st_ino, status.st_size, status.st_ctime_ns)
                for path in self._files()
            ]
        except (OSError, KeyturnError) as error:
            return str(error)
