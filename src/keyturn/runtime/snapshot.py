"""One version of a mount, and its values, which never show their content unless they are asked to reveal it."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping

from keyturn.runtime.errors import MountError

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn


class Value:
    """A file's content. Printing, formatting or logging a value shows only its key."""

    __slots__ = ("_content", "_key")

    def __init__(self, content: bytes, key: str) -> None:
        self._content, self._key = content, key

    def reveal(self) -> bytes:
        """Return the content as bytes."""
        return self._content

    def reveal_text(self) -> str:
        """Return the content as UTF-8 text, with nothing stripped. Raises MountError if it is not UTF-8."""
        try:
            return self._content.decode()
        except UnicodeDecodeError:
            pass  # This error holds the content, so it must not become the context of the one below.
        raise MountError(f"{self._key} is not UTF-8 text; reveal() gives its bytes")

    def __len__(self) -> int:
        return len(self._content)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Value):
            return NotImplemented
        return self._content == other._content

    def __hash__(self) -> int:
        return hash(self._content)

    def __repr__(self) -> str:
        return f"<value of {self._key}>"

    def __format__(self, spec: str) -> str:
        return format(repr(self), spec)

    def __copy__(self) -> Value:
        return self

    def __deepcopy__(self, _memo: object) -> Value:
        return self

    def __getstate__(self) -> NoReturn:
        raise TypeError(f"{self!r} is not pickled, as pickles end up in queues and caches; pass the Mount instead")


class Snapshot(Mapping[str, Value]):
    """All keys of one version of a mount, which never change. A file in a subfolder has a key like `tls/key.pem`."""

    __slots__ = ("_folder", "_values", "mount")

    def __init__(self, mount: str, folder: str, contents: Mapping[str, bytes]) -> None:
        self.mount, self._folder = mount, folder
        self._values = {key: Value(contents[key], key) for key in sorted(contents)}

    def __getitem__(self, key: str) -> Value:
        try:
            return self._values[key]
        except KeyError:
            raise KeyError(f"{self.mount} has no key {key!r}") from None

    def __contains__(self, key: object) -> bool:
        return key in self._values

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"<snapshot of {self.mount}: {', '.join(self) or 'no keys'}>"

    def file(self, key: str) -> str:
        """Return the path of the key's file in this version, for a library that takes only paths.

        The kubelet deletes the file when it writes the next version.
        """
        self[key]  # This raises KeyError for a missing key.
        return os.path.join(self._folder, key)

    def changed(self, other: Snapshot, keys: Iterable[str] | None = None) -> list[str]:
        """Return the keys that differ between the two snapshots or that only one has. `keys` limits the comparison."""
        if other is self:
            return []
        if keys is None:
            keys = {*self, *other}
        elif isinstance(keys, str):
            keys = [keys]
        return sorted(key for key in keys if self._values.get(key) != other._values.get(key))
