"""Deciding what may be shown of a value. A secret's bytes leave this module only if they are to be revealed."""

import base64
import html
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple
from urllib.parse import quote, quote_plus

from keyturn.consumers import Part, Unknown, content
from keyturn.explain.context import ExplainContext
from keyturn.explain.origins import PLAIN, StoreKey, ValueOrigin
from keyturn.kube.refs import KeyRef
from keyturn.values import Value

# A shorter value of a Secret, such as `admin` or `5432`, turns up in other text by chance.
_TELLING_BYTES = 8


class DisplayValue(NamedTuple):
    # None if it is withheld or not known.
    value: Value | None
    secret: bool
    known: bool
    # In its stead: the text around the parts that are not shown, with a <name> for each of those.
    pattern: str | None = None
    store: tuple[StoreKey, ...] = ()

    @property
    def encoded(self) -> tuple[str | None, str | None]:
        """The value as text, and "base64" if it had to be encoded for that."""
        if self.value is None:
            return None, None
        try:
            return self.value.reveal().decode(), None
        except UnicodeDecodeError:
            return base64.b64encode(self.value.reveal()).decode(), "base64"


class Redactor:
    def __init__(self, context: ExplainContext, *, reveal: bool) -> None:
        self._context = context
        self._reveal = reveal
        self._origins: dict[KeyRef, ValueOrigin] = {}

    def show(self, parts: Sequence[Part], literal: ValueOrigin = PLAIN) -> DisplayValue:
        """`literal` is the origin of the parts that are spelled out in the workload."""
        catalog = self._context.catalog
        keys = {part: self._origin(part) for part in parts if isinstance(part, KeyRef)}
        pieces = [content(part, catalog) for part in parts]
        hides_text = literal.from_store or self._repeats_secret(
            b"".join(piece or b"" for part, piece in zip(parts, pieces, strict=True) if part not in keys)
        )
        secret = hides_text or any(origin.from_store for origin in keys.values())
        known = None not in pieces and not literal.unresolved
        store = tuple(dict.fromkeys(key for origin in (literal, *keys.values()) for key in origin.keys))
        if known and (self._reveal or not secret):
            return DisplayValue(Value(b"".join(filter(None, pieces))), secret, known, None, store)
        if len(parts) < 2 or (hides_text and not literal.unresolved and not self._reveal):
            return DisplayValue(None, secret, known, None, store)
        words = [
            _label(part)
            if piece is None or (isinstance(part, KeyRef) and keys[part].from_store and not self._reveal)
            else piece.decode(errors="backslashreplace")
            for part, piece in zip(parts, pieces, strict=True)
        ]
        pattern = "".join(words)
        is_safe = self._reveal or not self._repeats_secret(pattern.encode())
        return DisplayValue(None, secret, known, pattern if is_safe else None, store)

    def _origin(self, key: KeyRef) -> ValueOrigin:
        if key not in self._origins:
            origin = self._context.origins.of_key(key)
            if key.object.kind == "Secret" or self._repeats_secret(content(key, self._context.catalog) or b""):
                origin = origin._replace(from_store=True)
            self._origins[key] = origin
        return self._origins[key]

    def _repeats_secret(self, text: bytes) -> bool:
        """A chart may put the same password in a Secret and in a ConfigMap, with no placeholder to tell by."""
        return len(text) >= _TELLING_BYTES and any(value in text for value in self._secret_values)

    @cached_property
    def _secret_values(self) -> set[bytes]:
        values = (
            value.reveal().strip()
            for ref, contents in self._context.catalog.items()
            if contents and ref.kind == "Secret" and ref.namespace == self._context.subject.namespace
            for key, value in contents.data.items()
            if key not in contents.unknown
        )
        return {form for value in values if len(value) >= _TELLING_BYTES for form in _forms(value)}


def _forms(value: bytes) -> Iterator[bytes]:
    """As it stands in a URL, a JSON or XML file, or base64 of a longer text such as `user:password`."""
    yield value
    for safe in ("", "/", "$&+,;="):
        yield quote(value, safe).encode()
    yield quote_plus(value).encode()
    text = value.decode(errors="replace")
    for escaped in (json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1], html.escape(text, quote=False)):
        yield escaped.encode()
    # Go's JSON, and so Helm's toJson, escapes these too.
    yield json.dumps(text, ensure_ascii=False)[1:-1].translate({ord(c): f"\\u{ord(c):04x}" for c in "<>&"}).encode()
    for offset in range(3):
        # A character holds 6 bits. Those at either end also depend on the neighbouring bytes.
        yield base64.b64encode(bytes(offset) + value)[(offset * 8 + 5) // 6 : (offset + len(value)) * 8 // 6]


def _label(part: Part) -> str:
    if isinstance(part, KeyRef):
        return f"<{part.object}#{part.key}>"
    return part.source if isinstance(part, Unknown) and part.source.startswith("$(") else f"<{part[0]}>"
