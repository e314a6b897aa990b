"""Detects a `subPath` mount, which the kubelet never updates.

Such a mount looks like any other file or folder, so it is recognised by its source in the kernel's table of mounts.
"""

import os

from keyturn.runtime.errors import SubPathError

_MOUNT_TABLE = "/proc/self/mountinfo"


def refuse_subpath(path: str) -> None:
    """Raise SubPathError if `path`, a folder above it or a file in it is bound to one version of a volume."""
    inside = os.path.realpath(path).rstrip("/") + "/"
    try:
        with open(_MOUNT_TABLE, "rb") as table:
            mounts = [(_unescaped(fields[4]), fields[3]) for fields in map(bytes.split, table)]
    except OSError:
        return  # Without the table this is not Linux, and so not a Pod.
    holder = max((point for point, _ in mounts if inside.startswith(point.rstrip("/") + "/")), key=len, default="")
    for point, source in mounts:
        is_relevant = point == holder or point.startswith(inside)
        if is_relevant and any(map(_is_version_folder, source.split(b"/"))):
            raise SubPathError(
                f"{point} is a subPath mount, which cannot be followed: it is bound to the version that the container "
                "started with, and the kubelet writes each new version elsewhere. Mount the whole volume as a folder, "
                "and choose its files with `items`"
            )


def _is_version_folder(name: bytes) -> bool:
    """Whether the name is that of one version of a volume, such as `..2025_01_31_09_30_00.123456`."""
    return name.startswith(b"..") and name.count(b"_") == 5 and name.translate(None, b"._").isdigit()


def _unescaped(field: bytes) -> str:
    """Decode a path of the mount table, in which the kernel writes a space or a backslash as an octal escape."""
    first, *rest = field.split(b"\\")
    return os.fsdecode(first + b"".join(bytes([int(part[:3], 8)]) + part[3:] for part in rest))
