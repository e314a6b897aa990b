"""Presents a mounted Secret or ConfigMap as a mapping that is always current."""

from __future__ import annotations

import os
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, ItemsView, Iterable, Iterator, Mapping, ValuesView

from keyturn.runtime import folders
from keyturn.runtime.errors import MountError
from keyturn.runtime.snapshot import Snapshot, Value
from keyturn.runtime.subpath import refuse_subpath

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import TypeAlias, TypeVar

    from keyturn.runtime.watch import Watch

    Result = TypeVar("Result")
    Failures: TypeAlias = type[Exception] | tuple[type[Exception], ...] | Callable[[Exception], bool]

_WAIT_POLL_SECONDS = 0.01


class Mount(Mapping[str, Value]):
    """The files of a folder, by name. Each lookup sees the newest version, so take a `snapshot` for several keys.

    A mount holds no lock, thread or open file, so threads and forked processes can share one. Creating it raises
    MountError if the folder cannot be read, and SubPathError if it could never change.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        # An empty path usually comes from a variable that is not set, and would stand for the working folder.
        if not os.fspath(path):
            raise MountError("the mount's path is empty")
        self.path = os.path.abspath(path)
        refuse_subpath(self.path)
        if os.path.isfile(self.path):
            raise MountError(f"{self.path} is a file; give the folder that holds it")
        self.volume, self._below = folders.volume_of(self.path)
        self._link = os.path.join(self.volume, folders.DATA_LINK)
        self._latest = self._read()

    def snapshot(self) -> Snapshot:
        """Return all keys of the newest version. The files are read only if the version has changed."""
        known, snapshot = self._latest
        try:
            # Only a kubelet's volume has a string for its version.
            version = os.readlink(self._link) if isinstance(known, str) else folders.plain_version(self.path)
        except OSError:
            version = None
        if version != known:
            _, snapshot = self._latest = self._read()
        return snapshot

    def _read(self) -> tuple[object, Snapshot]:
        try:
            if os.path.islink(self._link):
                return folders.read_volume(self.path, self._link, self._below)
            return folders.read_plain(self.path)
        except OSError as error:
            hint = "; check the volume's mode and the Pod's fsGroup" if isinstance(error, PermissionError) else ""
            raise MountError(
                f"cannot read {os.path.normpath(error.filename or self.path)}: {error.strerror}{hint}"
            ) from None

    def __getitem__(self, key: str) -> Value:
        return self.snapshot()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self.snapshot())

    def __len__(self) -> int:
        return len(self.snapshot())

    def items(self) -> ItemsView[str, Value]:
        """Return the keys and values of one version, so that a loop does not straddle an update."""
        return self.snapshot().items()

    def values(self) -> ValuesView[Value]:
        """Return the values of one version, so that a loop does not straddle an update."""
        return self.snapshot().values()

    def __repr__(self) -> str:
        return f"Mount({self.path!r})"

    def __reduce__(self) -> tuple[type[Mount], tuple[str]]:
        return type(self), (self.path,)

    def watch(
        self,
        callback: Callable[[Snapshot], object],
        *,
        keys: Iterable[str] | None = None,
        since: Snapshot | None = None,
    ) -> Watch:
        """Call `callback` with each new version that differs, in any key or in `keys`, until the Watch is stopped.

        A function runs in a thread of its own, and a coroutine function on the running event loop. Pass the snapshot
        that you started from as `since`, and a change that came in between counts too.
        """
        from keyturn.runtime.watch import Watch

        return Watch(self, callback, keys, self._starting_snapshot(since))

    def changes(
        self, *, keys: Iterable[str] | None = None, since: Snapshot | None = None
    ) -> AsyncGenerator[Snapshot, None]:
        """Yield each new version that differs, for use with `async for`. The arguments are those of `watch`."""
        from keyturn.runtime.watch import changes

        return changes(self, keys, self._starting_snapshot(since))

    def _starting_snapshot(self, since: object) -> Snapshot:
        # A wrong type would otherwise fail in the watch's thread, where nobody would notice.
        if not isinstance(since, Snapshot | None):
            raise TypeError("since takes what snapshot() returns")
        return self.snapshot() if since is None else since

    def wait(self, since: Snapshot, timeout: float) -> Snapshot | None:
        """Return the first version that differs from `since`, or None if none comes within `timeout` seconds."""
        deadline = time.monotonic() + timeout
        while not (snapshot := self.snapshot()).changed(since):
            if time.monotonic() >= deadline:
                return None
            time.sleep(_WAIT_POLL_SECONDS)
        return snapshot

    def retry(self, attempt: Callable[[Snapshot], Result], *, on: Failures, wait: float = 2) -> Result:
        """Call `attempt` with a snapshot and return its result. If it fails, call it once more with a newer one.

        `on` says which failures count: an exception class, a tuple of them, or a function that judges an exception. If
        no newer version arrives within `wait` seconds the failure is raised, since trying the same password again could
        lock the account.
        """
        used = self.snapshot()
        try:
            return attempt(used)
        except Exception as error:
            if not _matches(error, on) or (newer := self.wait(used, wait)) is None:
                raise
        return attempt(newer)

    async def retry_async(
        self, attempt: Callable[[Snapshot], Awaitable[Result]], *, on: Failures, wait: float = 2
    ) -> Result:
        """Do what `retry` does, for an `attempt` that is a coroutine function."""
        import asyncio

        used = self.snapshot()
        try:
            return await attempt(used)
        except Exception as error:
            if not _matches(error, on) or (newer := await asyncio.to_thread(self.wait, used, wait)) is None:
                raise
        return await attempt(newer)


def _matches(error: Exception, failures: Failures) -> bool:
    return isinstance(error, failures) if isinstance(failures, type | tuple) else failures(error)
