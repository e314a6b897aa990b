"""The two ends of rendering a chart with tokens: the strings of its values, and the fields of its output.

A token is a word of letters and digits that a chart is given in the place of a value. It passes unharmed through
whatever the chart does, and so shows where the value ends up and under which encodings. A Slot cuts a string of the
chart's values into the parts that tokens can stand for. `fill` then writes the values where the tokens came out, and
`read_back` checks what the chart made of the real values there.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from keyturn.errors import InputError
from keyturn.kube.fields import field_name
from keyturn.kube.objects import FieldPath
from keyturn.render.formats.finder import HoleFinder
from keyturn.render.formats.place import FieldPlace
from keyturn.render.formats.template import FillContext, Template
from keyturn.render.placeholders.lookup import Resolved, as_resolved
from keyturn.render.placeholders.syntax import parse_placeholder
from keyturn.render.sites import Site, write_field
from keyturn.stores.store import FieldType
from keyturn.values import Value


@dataclass(frozen=True, slots=True)
class Slot:
    """A string in a values tree that holds placeholders.

    `pieces` are its literal text and its values, in order. The Values are as stored, not encoded for the text around
    them: as tokens' values, `fill` encodes them for wherever they land. Pass on these very Values, which know their
    name, their origin and whether they are `| raw`. `type` is other than "string" only if there is one piece, whose
    text is then JSON. With `is_key`, the string is the last step of `path`, not the value there.
    """

    path: FieldPath
    pieces: tuple[str | Value, ...] = field(repr=False)
    type: FieldType = "string"
    is_key: bool = False

    def real(self) -> Any:
        """Return the string with its real values, or the data that it spells if `type` is not "string"."""
        try:
            text = "".join(piece if isinstance(piece, str) else piece.reveal().decode() for piece in self.pieces)
        except UnicodeDecodeError:
            raise InputError(f"{field_name(self.path)}: the value is not UTF-8 text") from None
        return text if self.type == "string" else json.loads(text)


def slot_of(site: Site, finder: HoleFinder, context: FillContext) -> Slot:
    """Look up the values of a site in a values tree, and cut its string around them."""
    text = site.template.text
    values = list(map(context.look_up, site.references))
    marks = finder.marks(text)
    try:
        are_visible = [parse_placeholder(text[start:end]) for start, end in marks] == site.references
    except InputError:
        are_visible = False
    if not are_visible or any(value.indent is not None for value in values):
        # Under an encoding, the finished string is all that a token can stand for.
        piece = site.template.write(context)
        origins = tuple(origin for value in values for origin in value.origins)
        whole = Resolved(piece.text.encode(errors="surrogateescape"), piece.name, origins)
        return Slot(site.path, (whole,), is_key=site.is_key)
    pieces: list[str | Value] = []
    index = 0
    for (start, end), value in zip(marks, values, strict=True):
        pieces += [text[index:start], value]
        index = end
    is_typed = marks == [(0, len(text))] and not site.is_key
    kept = tuple(piece for piece in [*pieces, text[index:]] if piece != "")
    return Slot(site.path, kept, values[0].type if is_typed else "string", site.is_key)


def fill(
    text: str, tokens: Mapping[str, Value], place: FieldPlace, on_ambiguity: Callable[[str], None] = lambda _: None
) -> str:
    """Return a field's text with each token replaced by its value, which is encoded for the formats around it.

    Raises InputError, without a location, for a value that cannot be put there with certainty.
    """
    return write_field(
        _token_template(text, tokens, place), place, _token_context(tokens)._replace(on_ambiguity=on_ambiguity)
    ).text


def find_tokens(text: str, tokens: Mapping[str, Value], place: FieldPlace) -> list[str]:
    """Return the tokens that `fill` would replace, in order."""
    return list(map(str, _token_template(text, tokens, place).references()))


def read_back(text: str, real: str, tokens: Mapping[str, Value], place: FieldPlace) -> list[tuple[str, Value]] | None:
    """Return what a consumer of `real` decodes at the place of each token.

    `text` and `real` are the same field, rendered with tokens and with values. A value survived the chart if its pair
    is (token, tokens[token]). The result is None if the two texts differ elsewhere, or if `real` is not validly
    encoded.
    """
    try:
        readings = _token_template(text, tokens, place).read(real, _token_context(tokens))
        return [(str(token), Value(found.encode(errors="surrogateescape"))) for token, found in readings]
    except ValueError:
        return None


@lru_cache(maxsize=16)
def _token_finder(tokens: tuple[str, ...]) -> HoleFinder:
    return HoleFinder(tokens, inline=False)


def _token_template(text: str, tokens: Mapping[str, Value], place: FieldPlace) -> Template:
    finder = _token_finder(tuple(tokens))
    return finder.template(text, place) if finder.may_hold(text) else Template(text, ())


def _token_context(tokens: Mapping[str, Value]) -> FillContext:
    return FillContext(lambda token: as_resolved(tokens[str(token)]))
