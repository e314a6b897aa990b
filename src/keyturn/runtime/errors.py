"""The errors of the runtime. A message may name a path, a key and a cause, but never a value."""


class MountError(Exception):
    """A folder or one of its values cannot be used."""


class SubPathError(MountError):
    """The path is mounted with `subPath`, so it will never change."""
