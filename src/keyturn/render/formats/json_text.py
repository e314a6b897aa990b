"""Finds the holes in a text that is JSON. A hole may be inside a string, or stand for a whole JSON value."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from keyturn.render.formats.codecs import JSON_STRING, require_text
from keyturn.render.formats.place import KEY_ENDING
from keyturn.render.formats.template import BLANK, Codec, EncodedNode, FillContext, Hole, Piece
from keyturn.render.formats.yaml_text import CREDENTIAL
from keyturn.render.placeholders import jsonpath
from keyturn.values.encodings import Encoder

# A string, with the colon that makes it a key, or else a hole that stands outside any string. A string that is
# never closed matches too, or else each escaped quote in it would start another scan to the end of the text.
_TOKEN = re.compile(rf'"((?:[^"\\]++|\\.)*+)"?(\s*+:)?|({BLANK}++)')


@dataclass(frozen=True)
class _Bare(Codec):
    """A hole without quotes. Stores keep most numbers as strings, so a string that spells JSON goes in as JSON."""

    key: str

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        text = require_text(piece)
        if piece.type != "string":
            return Encoder.VERBATIM
        try:
            stays_a_string = CREDENTIAL.search(self.key) or type(jsonpath.load(text)) in (str, type(None))
        except ValueError:
            stays_a_string = True
        return Encoder.JSON_WITH_QUOTES if stays_a_string else Encoder.VERBATIM

    def decode(self, text: str) -> str:
        data = jsonpath.load(text)
        return data if type(data) is str else text


def json_holes(text: str, masked: str, find: Callable[[str, str], list[Hole]]) -> list[Hole] | None:
    """Return the holes of a JSON text, or None if the text is not JSON.

    `masked` is the text with its placeholders blanked. `find` is given each decoded string and the key above it, and
    returns the holes in that string.
    """
    if not masked.lstrip().startswith(("{", "[", '"')) or '"' not in masked:
        return None
    try:
        json.loads(_TOKEN.sub(lambda match: "null" if match[3] else match[0], masked), strict=False, parse_int=str)
    except (ValueError, RecursionError):
        return None
    holes, key = [], ""
    for match in _TOKEN.finditer(masked):
        string, colon, bare_hole = match.groups()
        start, end = match.span(3 if bare_hole else 1)
        if bare_hole:
            inner = find(text[start:end], "")
            if len(inner) > 1:
                return None
            holes += [Hole(start, end, EncodedNode(_Bare(key), hole.node)) for hole in inner]
        else:
            name = "" if colon else key
            holes += JSON_STRING.within(text, start, end, lambda decoded: find(decoded, name))  # noqa: B023
            key = string[-KEY_ENDING:] if colon else key
    return holes
