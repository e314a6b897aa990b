"""The keys and values of a Secret or ConfigMap, read as the API server would store them."""

import base64
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Self

from keyturn.errors import InputError, Location
from keyturn.kube.objects import Object
from keyturn.values import Value

# The fields that hold keys, for each kind. Later fields win, as stringData does over data.
DATA_FIELDS = {"Secret": ("data", "stringData"), "ConfigMap": ("data", "binaryData")}
_BASE64_FIELDS = {("Secret", "data"), ("ConfigMap", "binaryData")}
_KEY = re.compile(r"(?!\.\.|\.$)[-._a-zA-Z0-9]{1,253}")


@dataclass(frozen=True, slots=True)
class Contents:
    """What a Secret or ConfigMap holds, as far as that is known."""

    data: Mapping[str, Value]
    # The keys in a ConfigMap's binaryData, which reach files but not the environment.
    binary: frozenset[str] = frozenset()
    # The keys that exist but whose bytes are not known yet. For a placeholder, `data` has the text as written.
    unknown: frozenset[str] = frozenset()
    # Whether the object may have further keys, as when a controller copies a whole path of a store into it.
    open: bool = False

    @classmethod
    def of(cls, body: Object, locate: Callable[..., Location | None] = lambda *_: None) -> Self:
        """Read the contents of an object. Raises InputError as `read_data` does."""
        data = read_data(body, locate)
        return cls(data, frozenset(body.get("binaryData") or ()))

    @classmethod
    def with_unknown_values(cls, keys: Iterable[str], *, open: bool = False) -> Self:
        """Describe an object of which only the names of the keys are known, such as one that a controller will make."""
        data = dict.fromkeys(keys, Value(b""))
        return cls(data, unknown=frozenset(data), open=open)

    def lacks(self, key: str) -> bool:
        """Whether the object is known not to have this key."""
        return key not in self.data and not self.open and not holds_placeholder(key)

    def gives_env(self, key: str) -> bool:
        """Whether this key can set an environment variable."""
        return not self.lacks(key) and key not in self.binary


def holds_placeholder(text: str) -> bool:
    """Whether the text has a `<path:...>` placeholder, and so is not what the cluster will get."""
    return "<path:" in text


def is_key(text: str) -> bool:
    """Whether the API server accepts this as the name of a key."""
    return _KEY.fullmatch(text) is not None


def is_base64_field(kind: str, field: str) -> bool:
    """Whether the values under this top-level field are written in base64."""
    return (kind, field) in _BASE64_FIELDS


def decode_base64(text: str) -> bytes:
    """Decode as Go does: padding is required and only line breaks are passed over. Raises ValueError."""
    return base64.b64decode(text.replace("\n", "").replace("\r", ""), validate=True)


def read_data(body: Object, locate: Callable[..., Location | None] = lambda *_: None) -> dict[str, Value]:
    """Return every key of the object with its bytes.

    Raises InputError for data that the API server would refuse. `locate` turns the path of the field at fault into a
    place for that message.
    """
    kind = body["kind"]
    data = {}
    for field in DATA_FIELDS[kind]:
        entries = body.get(field) or {}
        if not isinstance(entries, dict):
            raise InputError(f"{field} of a {kind} must be a mapping of keys to values", locate(field))
        for key, text in entries.items():
            if not is_key(key):
                # Not quoted: a mistyped line such as `password=...` puts the value in the key.
                problem = f"a key under {field} is invalid: use up to 253 letters, digits, '-', '_' and '.'"
            elif not isinstance(text, str):
                found = 'has no value; write "" for an empty one' if text is None else "is not a string; quote it"
                problem = f"{field}.{key} {found}"
            elif key in data and kind == "ConfigMap":
                problem = f"key {key} is in both data and binaryData"
            else:
                try:
                    data[key] = Value(decode_base64(text) if is_base64_field(kind, field) else text.encode())
                    continue
                except ValueError:
                    problem = f"{field}.{key} is not valid {'base64' if is_base64_field(kind, field) else 'Unicode'}"
            raise InputError(problem, locate(field, key))
    return data
