"""The strings of a Helm values tree that hold placeholders, cut into literal text and values."""

import json
from dataclasses import dataclass, field
from typing import Any

from keyturn.errors import InputError
from keyturn.kube.fields import field_name
from keyturn.kube.objects import FieldPath
from keyturn.render.formats.finder import Finder
from keyturn.render.formats.template import Filling
from keyturn.render.placeholders.lookup import Resolved
from keyturn.render.placeholders.syntax import parse_placeholder
from keyturn.render.sites import Site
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
        """The pieces joined, with their type."""
        try:
            text = "".join(piece if isinstance(piece, str) else piece.reveal().decode() for piece in self.pieces)
        except UnicodeDecodeError:
            raise InputError(f"{field_name(self.path)}: the value is not UTF-8 text") from None
        return text if self.type == "string" else json.loads(text)


def slot_of(site: Site, finder: Finder, filling: Filling) -> Slot:
    text = site.template.text
    values = list(map(filling.look_up, site.references))
    marks = finder.marks(text)
    try:
        are_visible = [parse_placeholder(text[start:end]) for start, end in marks] == site.references
    except InputError:
        are_visible = False
    if not are_visible or any(value.indent is not None for value in values):
        # Under an encoding, the finished string is all that a token can stand for.
        piece = site.template.write(filling)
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
