"""Holes in embedded JSON."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass

from keyturn.manifests.splice import quote
from keyturn.render.formats.codecs import JSON_STRING, require_text
from keyturn.render.formats.template import BLANK, Codec, Encoded, Filling, Hole, Piece
from keyturn.render.formats.yaml_text import CREDENTIAL
from keyturn.render.placeholders import jsonpath

_TOKEN = re.compile(rf'"((?:[^"\\]++|\\.)*+)"(\s*+:)?|({BLANK}++)')


@dataclass(frozen=True)
class _Bare(Codec):
    """A hole without quotes. Stores keep most numbers as strings, so a string that is JSON goes in as that."""

    key: str

    def encode(self, piece: Piece, filling: Filling) -> str:
        text = require_text(piece)
        if piece.type == "string":
            try:
                if CREDENTIAL.search(self.key) or type(jsonpath.load(text)) in (str, type(None)):
                    return quote(text)
            except ValueError:
                return quote(text)
        return text

    def decode(self, text: str) -> str:
        data = jsonpath.load(text)
        return data if type(data) is str else text


def json_holes(text: str, frame: str, find: Callable[[str, str], list[Hole]]) -> list[Hole] | None:
    """None if the text is not JSON. `frame` has its placeholders blanked; `find` gives the holes under a key."""
    if not frame.lstrip().startswith(("{", "[", '"')) or '"' not in frame:
        return None
    try:
        json.loads(_TOKEN.sub(lambda match: "null" if match[3] else match[0], frame), strict=False, parse_int=str)
    except (ValueError, RecursionError):
        return None
    holes, key = [], ""
    for match in _TOKEN.finditer(frame):
        start, end = match.span(3 if match[3] else 1)
        if match[3]:
            inner = find(text[start:end], "")
            if len(inner) > 1:
                return None
            holes += [Hole(start, end, Encoded(_Bare(key), hole.node)) for hole in inner]
        else:
            name = "" if match[2] else key
            holes += JSON_STRING.within(text, start, end, lambda decoded: find(decoded, name))  # noqa: B023
            key = match[1] if match[2] else key
    return holes
