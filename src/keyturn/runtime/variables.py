"""Turns mounted files into environment variables.

They are checked against the kernel's limits first, so that a running program is never stopped for values with which it
could not be started again.
"""

import os
from collections.abc import Mapping, Sequence

from keyturn.runtime.errors import MountError
from keyturn.runtime.snapshot import Snapshot

# Linux limits each NAME=value with its terminator, and also all arguments and variables, however large the stack is.
_MAX_VARIABLE_BYTES = 32 * os.sysconf("SC_PAGESIZE")
_MAX_TOTAL_BYTES = 6 << 20
_POINTER_BYTES = 8
# This much is left for the program's path, and for the interpreter of a script.
_HEADROOM_BYTES = 8192


def environment_with_files(
    inherited: Mapping[bytes, bytes], snapshots: Sequence[Snapshot], keys: Sequence[str] | None, command: Sequence[str]
) -> dict[bytes, bytes]:
    """Return the inherited environment with a variable for each file, or for each of `keys` if they are given.

    A file wins over an inherited variable, and a later mount over an earlier one. Files in subfolders are left out.
    Raises MountError if the kernel would refuse to start `command` with the result.
    """
    environment = dict(inherited)
    chosen = {key: snapshot for snapshot in snapshots for key in snapshot if "/" not in key and key in (keys or [key])}
    for key, snapshot in chosen.items():
        name, content = os.fsencode(key), snapshot[key].reveal()
        if cause := _why_unusable(name, content):
            raise MountError(f"{os.path.join(snapshot.mount, key)} cannot be a variable: {cause}")
        environment[name] = content
    lengths = [len(name) + 1 + len(content) for name, content in environment.items()]
    lengths += [len(os.fsencode(argument)) for argument in command]
    room = min(os.sysconf("SC_ARG_MAX"), _MAX_TOTAL_BYTES) - _HEADROOM_BYTES
    if sum(length + 1 + _POINTER_BYTES for length in lengths) > room:
        raise MountError(
            f"the variables and arguments together are over the {room:,} bytes that a program can be given"
        )
    return environment


def _why_unusable(name: bytes, content: bytes) -> str | None:
    if b"=" in name:
        return "its name holds `=`"
    if b"\0" in content:
        return "it holds a NUL byte"
    if len(name) + len(content) + 2 > _MAX_VARIABLE_BYTES:
        return f"with its name it is over {_MAX_VARIABLE_BYTES >> 10} KiB"
    return None
