"""Deciding what may be shown of a value. A secret's bytes leave this module only if they are to be revealed."""

import base64
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from keyturn.consumers import Part, Unknown, content
from keyturn.explain.context import ExplainContext
from keyturn.explain.origins import PLAIN, StoreKey, ValueOrigin, merge_origins
from keyturn.kube.refs import KeyRef
from keyturn.values import Search, Value

# A shorter value of a Secret, such as `admin` or `5432`, turns up in other text by chance.
_SHORTEST_SEARCHED = 8


class DisplayValue(NamedTuple):
    """A value as an explanation may show it."""

    # None if the value is withheld or not known.
    value: Value | None
    secret: bool
    known: bool
    # Where there is no value, the text around the parts that are not shown, with a <name> for each of those.
    pattern: str | None = None
    # The keys in the store that fill the value.
    store: tuple[StoreKey, ...] = ()

    @property
    def encoded(self) -> tuple[str | None, str | None]:
        """The value as text, together with "base64" if it is not UTF-8 and had to be encoded."""
        if self.value is None:
            return None, None
        try:
            return self.value.reveal().decode(), None
        except UnicodeDecodeError:
            return base64.b64encode(self.value.reveal()).decode(), "base64"


class Redactor:
    """Decides what is shown of each value in one explanation. With `reveal`, secrets are shown like anything else.

    A value is secret if it comes from a Secret or a store, or if it holds a copy of a Secret's value in any encoding.
    """

    def __init__(self, context: ExplainContext, *, reveal: bool) -> None:
        self._context = context
        self._reveal = reveal
        self._origins: dict[KeyRef, ValueOrigin] = {}

    def show(self, parts: Sequence[Part], literal: ValueOrigin = PLAIN) -> DisplayValue:
        """Return what may be shown of the value that these parts make up.

        `literal` is the origin of the parts that are spelled out in the workload's manifest.
        """
        keys = {part: self._origin(part) for part in parts if isinstance(part, KeyRef)}
        pieces = [content(part, self._context.catalog) for part in parts]
        literal_text = b"".join(piece or b"" for part, piece in zip(parts, pieces, strict=True) if part not in keys)
        is_literal_secret = literal.from_store or self._copies.found_in(literal_text)
        whole = merge_origins([literal, *keys.values()])
        is_secret = is_literal_secret or whole.from_store
        is_known = None not in pieces and not whole.unresolved
        withheld = DisplayValue(None, is_secret, is_known, None, whole.keys)
        if is_known and (self._reveal or not is_secret):
            return withheld._replace(value=Value(b"".join(filter(None, pieces))))
        # Text that still has its placeholders holds no secret yet.
        may_show_literal = self._reveal or not is_literal_secret or literal.unresolved
        if len(parts) < 2 or not may_show_literal:
            return withheld
        hidden_keys = {key for key, origin in keys.items() if origin.from_store and not self._reveal}
        pattern = "".join(
            _label(part) if piece is None or part in hidden_keys else piece.decode(errors="backslashreplace")
            for part, piece in zip(parts, pieces, strict=True)
        )
        # Parts that are each harmless can spell a secret together.
        is_safe = self._reveal or not self._copies.found_in(pattern)
        return withheld._replace(pattern=pattern) if is_safe else withheld

    def _origin(self, key: KeyRef) -> ValueOrigin:
        if key not in self._origins:
            origin = self._context.origins.of_key(key)
            is_secret = origin.from_store or key.object.kind == "Secret"
            # A chart may put the same password in a Secret and in a ConfigMap, with no placeholder to tell by.
            is_secret = is_secret or self._copies.found_in(content(key, self._context.catalog) or b"")
            self._origins[key] = origin._replace(from_store=is_secret)
        return self._origins[key]

    @cached_property
    def _copies(self) -> Search:
        """The search for the known values of the Secrets in the subject's namespace."""
        values = (
            value
            for ref, contents in self._context.catalog.items()
            if contents and ref.kind == "Secret" and ref.namespace == self._context.subject.namespace
            for key, value in contents.data.items()
            if key not in contents.unknown
        )
        return Search(values, min_length=_SHORTEST_SEARCHED)


def _label(part: Part) -> str:
    """Return the name that stands in a pattern for a part that is withheld or not known."""
    if isinstance(part, KeyRef):
        return f"<{part.object}#{part.key}>"
    return part.source if isinstance(part, Unknown) and part.source.startswith("$(") else f"<{part[0]}>"
