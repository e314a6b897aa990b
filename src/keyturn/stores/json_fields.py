"""Fields from JSON, as Vault, AWS and SOPS send it."""

from collections.abc import Mapping
from typing import TypeAlias

import msgspec

from keyturn.stores.store import Field, FieldType
from keyturn.values import Value

# Raw keeps a number's digits as they were sent.
Members: TypeAlias = dict[str, msgspec.Raw]
# What decoding can raise. Their text is never shown.
MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)
_TYPES: dict[bytes, FieldType] = {b"{": "object", b"[": "list", b"t": "boolean", b"f": "boolean", b"n": "null"}


def members_of(text: bytes | msgspec.Raw) -> Members:
    return msgspec.json.decode(text, type=Members)


def fields_of(members: Mapping[str, msgspec.Raw]) -> dict[str, Field]:
    return {key: _field(bytes(raw)) for key, raw in members.items()}


def _field(raw: bytes) -> Field:
    if raw.startswith(b'"'):
        return Field(Value(msgspec.json.decode(raw, type=str).encode()))
    kind = _TYPES.get(raw[:1], "number")
    return Field(Value(msgspec.json.format(raw, indent=-1) if kind in ("object", "list") else raw), kind)
