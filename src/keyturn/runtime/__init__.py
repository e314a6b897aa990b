"""The library that applications import to follow a mounted Secret or ConfigMap. It needs only the standard library.

`Mount` is the way in. The module `command` is not for applications: it is `keyturn exec`, which does the same for a
program that cannot use the library.

Applications pay for every import here at each start, so `typing`, `pathlib`, `re`, `threading`, `logging`, `asyncio`
and `ctypes` are loaded only when a feature needs them.
"""

from keyturn.runtime.errors import MountError, SubPathError
from keyturn.runtime.mount import Mount
from keyturn.runtime.snapshot import Snapshot, Value

__all__ = ["Mount", "MountError", "Snapshot", "SubPathError", "Value", "command"]
