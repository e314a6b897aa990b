"""Reads one whole version of a folder, while something else may be writing the next.

There are two kinds of folder. In a volume, the kubelet writes each version into a new subfolder, points the link
`..data` at it, and then deletes the old subfolder, so the link's target identifies a version. A plain folder, as used
in development, is edited in place, and its version is the status of all its files.
"""

from __future__ import annotations

import os
import stat
import time
from collections.abc import Iterator

from keyturn.runtime.errors import MountError
from keyturn.runtime.snapshot import Snapshot

DATA_LINK = "..data"
# A Secret holds 1 MiB. These stop a mistaken path, such as a home folder, from being read into memory.
_MAX_ENTRIES = 50_000
_MAX_MIB = 64
# A file that is edited in place is empty for a moment, so a plain folder is read once it has been left alone.
_QUIET_SECONDS = 0.05
_QUIET_TRIES = 40
# Some file systems keep times in steps of up to 2 s.
_SECOND_NS, _COARSEST_STEP_NS = 10**9, 2 * 10**9


def volume_of(path: str) -> tuple[str, str]:
    """Return the kubelet's volume that holds `path`, and the relative path from that volume down to `path`.

    If `path` is the top of a volume, or is in none, the result is `path` and "".
    """
    volume, below = path, list[str]()
    while not os.path.islink(os.path.join(volume, DATA_LINK)):
        volume, name = os.path.split(volume)
        if not name:
            return path, ""
        below.insert(0, name)
    if below and not os.path.islink(os.path.join(volume, below[0])):
        return path, ""  # The path is in another volume, which is mounted inside this one.
    return volume, "/".join(name for name in below if name != DATA_LINK)


def read_volume(path: str, link: str, below: str) -> tuple[str, Snapshot]:
    """Return the version that a volume's `link` points at, and the files of that version under the subfolder `below`.

    If the kubelet swaps the version during the read, the read starts again. `path` names the mount in messages.
    """
    while True:
        version = os.readlink(link)
        folder = os.path.join(os.path.dirname(link), version, below)
        try:
            # A subfolder goes away with its last key.
            files = {} if below and not os.path.isdir(folder) else dict(_list_files(path, folder, plain=False))
            snapshot = _read_files(path, folder, files)
        except OSError:
            if os.readlink(link) == version:
                raise
        else:
            # A folder that is being deleted lists fewer files, with no error. Deleting begins only after the swap.
            if os.readlink(link) == version:
                return version, snapshot


def plain_version(path: str) -> object:
    """Return a token that changes whenever a file of a plain folder does, or None if files are coming and going."""
    try:
        return _version(dict(_list_files(path, path, plain=True)))
    except FileNotFoundError:
        return None


def read_plain(path: str) -> tuple[object, Snapshot]:
    """Return a plain folder's version and files, once the folder has stopped changing.

    The version is the folder's `plain_version`. If file times are too coarse to show a further edit, it is instead a
    token that equals no other, so that the next lookup reads the files again.
    """
    for _ in range(_QUIET_TRIES):
        try:
            files = dict(_list_files(path, path, plain=True))
            # The folder's own time shows that an editor has moved a file away, in order to write it anew.
            newest = max(status.st_ctime_ns for status in (os.stat(path), *files.values()))
            is_recent = time.time_ns() - newest < _COARSEST_STEP_NS
            snapshot = _read_files(path, path, files)
        except FileNotFoundError:
            time.sleep(_QUIET_SECONDS)
            os.stat(path)  # This raises if the folder itself has gone.
            continue
        if is_recent:
            time.sleep(_QUIET_SECONDS)
        if (version := _version(files)) == plain_version(path):
            could_miss_an_edit = is_recent and newest % _SECOND_NS == 0
            return object() if could_miss_an_edit else version, snapshot
    raise MountError(f"{path} has been changing for {_QUIET_TRIES * _QUIET_SECONDS:g} s, so no version of it is whole")


def _version(files: dict[str, os.stat_result]) -> object:
    return {key: (status.st_ino, status.st_size, status.st_ctime_ns) for key, status in files.items()}


def _read_files(path: str, folder: str, files: dict[str, os.stat_result]) -> Snapshot:
    if sum(status.st_size for status in files.values()) > _MAX_MIB << 20:
        raise MountError(f"{path} holds over {_MAX_MIB} MiB; is it the right folder?")
    contents = {}
    for key in files:
        with open(os.path.join(folder, key), "rb", buffering=0) as file:
            contents[key] = file.readall()
    return Snapshot(path, folder, contents)


def _list_files(path: str, folder: str, *, plain: bool) -> Iterator[tuple[str, os.stat_result]]:
    """Yield the key and status of every regular file under `folder`. `path` names the mount in messages."""
    pending, entries = [""], 0
    while pending:
        prefix = pending.pop()
        for name in os.listdir(f"{folder}/{prefix}"):
            if (entries := entries + 1) > _MAX_ENTRIES:
                raise MountError(f"{path} holds over {_MAX_ENTRIES:,} files; is it the right folder?")
            if plain and _is_tool_file(name):
                continue
            try:
                status = os.stat(f"{folder}/{prefix}{name}")
            except FileNotFoundError:
                continue  # A dangling link, or a file that has just gone, which the caller's second look notices.
            if stat.S_ISDIR(status.st_mode):
                pending.append(f"{prefix}{name}/")
            elif stat.S_ISREG(status.st_mode):
                yield prefix + name, status


def _is_tool_file(name: str) -> bool:
    """Whether an editor or another tool left this file. A leading dot is no sign: `.dockerconfigjson` is a key."""
    return (
        name.startswith(("..", ".#", "#"))
        or name.endswith("~")
        or (name.startswith(".") and name.endswith((".swp", ".swo", ".swx")))
        or name in (".git", ".DS_Store")
    )
