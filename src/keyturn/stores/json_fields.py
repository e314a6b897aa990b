"""Turns a JSON object, as Vault, AWS and SOPS send one, into the fields of a secret."""

from collections.abc import Mapping
from typing import TypeAlias

import msgspec

from keyturn.stores.store import Field, FieldType
from keyturn.values import Value

# The members stay undecoded, so that a number keeps the digits that were sent: 1.10 must not become 1.1.
Members: TypeAlias = dict[str, msgspec.Raw]
# The errors that decoding can raise. Their text may quote a value, so it is never shown.
MALFORMED = (msgspec.DecodeError, UnicodeError, RecursionError)
_TYPE_BY_FIRST_BYTE: dict[bytes, FieldType] = {
    b"{": "object",
    b"[": "list",
    b"t": "boolean",
    b"f": "boolean",
    b"n": "null",
}


def members_of(text: bytes | msgspec.Raw) -> Members:
    """Split a JSON object into its members, each still as JSON. Raises one of MALFORMED for any other text."""
    return msgspec.json.decode(text, type=Members)


def fields_of(members: Mapping[str, msgspec.Raw]) -> dict[str, Field]:
    """Return a field for each member. A string is decoded, and any other value stays JSON, without spaces."""
    return {key: _field(bytes(raw)) for key, raw in members.items()}


def _field(raw: bytes) -> Field:
    if raw.startswith(b'"'):
        return Field(Value(msgspec.json.decode(raw, type=str).encode()))
    kind = _TYPE_BY_FIRST_BYTE.get(raw[:1], "number")
    return Field(Value(msgspec.json.format(raw, indent=-1) if kind in ("object", "list") else raw), kind)
