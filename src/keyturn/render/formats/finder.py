"""Find the placeholders and tokens in a text."""

import re
from collections.abc import Collection

from keyturn.errors import InputError
from keyturn.render.formats.codecs import Base64
from keyturn.render.formats.expansion import with_dollars_escaped
from keyturn.render.formats.place import Place
from keyturn.render.formats.template import BLANK, Encoded, Hole, Mark, Template, blanked
from keyturn.render.placeholders.leftovers import may_hold
from keyturn.render.placeholders.syntax import Span, find_placeholders, parse_placeholder

MAX_LAYERS = 24
_BINARY = re.compile(r"[\x00-\x08\udc80-\udcff]")


class Finder:
    """What counts as a hole: inline placeholders, generic ones as well, or neither; and any of `tokens`."""

    def __init__(self, tokens: Collection[str] = (), *, inline: bool = True, generic: bool = False) -> None:
        self._names = tokens
        self._inline = inline
        self._generic = generic
        pattern = "|".join(sorted(map(re.escape, tokens), key=len, reverse=True))
        self._tokens = re.compile(pattern) if tokens else None
        self._search_tokens = re.compile(pattern.encode()).search if tokens else None

    def without_generic(self) -> "Finder":
        return Finder(self._names) if self._generic else self

    def may_hold(self, text: str) -> bool:
        return self._generic or may_hold(text, self._search_tokens)

    def template(self, text: str, place: Place) -> Template:
        """Raises InputError for a placeholder that is not well formed."""
        if place.encoded:
            # One that stands bare there must give base64 itself, which the caller checks.
            return Template(text, self.marked(text, self.marks(text)) or self._field_base64(text, place))
        return Template(text, self.holes(text, place, 0))

    def marks(self, text: str) -> list[Span]:
        """The placeholders and tokens that are there to see, under no encoding."""
        spans: list[Span] = []
        if self._inline:
            spans += find_placeholders(text, self._generic and not _BINARY.search(text))
        if self._tokens:
            spans += (Span(*match.span()) for match in self._tokens.finditer(blanked(text, spans)))
        return sorted(spans)

    def marked(self, text: str, marks: list[Span]) -> list[Hole]:
        written = ((start, end, text[start:end]) for start, end in marks)
        return [Hole(start, end, Mark(parse_placeholder(it) if it[0] == "<" else it)) for start, end, it in written]

    def _field_base64(self, text: str, place: Place) -> list[Hole]:
        try:
            decoded = Base64().decode(text)
        except ValueError:
            return []
        holes = self.holes(decoded, Place(place.name), 1)
        return [Hole(0, len(text), Encoded(Base64(), Template(decoded, holes)))] if holes else []

    def holes(self, text: str, place: Place, depth: int) -> list[Hole]:
        marks = self.marks(text)
        if not marks and (len(text) < 6 or not self.may_hold(text)):
            return []
        if depth > MAX_LAYERS:
            raise InputError(f"text is nested deeper than the limit of {MAX_LAYERS} encodings")
        if marks == [(0, len(text))]:
            holes = self.marked(text, marks)
            return with_dollars_escaped(BLANK * len(text), holes, place) if place.expanded_by else holes
        # Most placeholders are a whole field, and a run that has only those need not load the formats.
        from keyturn.render.formats.layers import take_apart

        return take_apart(self, text, marks, place, depth)
