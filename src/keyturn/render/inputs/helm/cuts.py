"""Fields where a chart keeps only the start or the end of a value. A few letters of a token could be any text's."""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from keyturn.kube.data import decode_base64
from keyturn.render.formats.place import Place, place_of
from keyturn.render.inputs.helm.outputs import Output, Spot
from keyturn.render.inputs.helm.values import Insert
from keyturn.render.token_fields import read_back
from keyturn.values import Value

# Calls that leave too little of a value for it to be recognised in the output.
SHORT_CUT = re.compile(rb"\b(?:trunc\s+(?:-|[1-7]\b)|substr\s+0\s+[1-7]\b)")
# Fewer letters, such as a printed length, may be a token's by chance.
_CERTAIN = 3


def find_cuts(probe: Output, real: Output, tokens: Mapping[Insert, str]) -> Iterator[tuple[Spot, Insert, bool]]:
    """The fields that differ between the renders by one cut, and whether the consumer decodes what was kept."""
    for spot in probe.differences(real):
        if not isinstance(probe.fields.get(spot), str):
            continue
        place = place_of(probe.documents[spot.owner].body, spot.path)
        frame, found = (_decoded(output.fields.get(spot), place) for output in (probe, real))
        for insert, token in tokens.items():
            frame = frame.replace(token, insert.text)
        start = _shared(frame, found)
        end = len(frame) - _shared(frame[start:][::-1], found[start:][::-1])
        for insert, token in tokens.items():
            if start < end and frame[start:end] in token and (cut := _cut_at(frame, start, end, token)):
                index, part = cut
                kept, length = Value(insert.value.reveal()[part]), len(token[part])
                marked = frame[:index] + token + frame[index + length :]
                is_intact = insert.is_raw or _reads(marked, found, token, kept, place._replace(encoded=False))
                if len(kept) < len(insert.value) if is_intact else length >= _CERTAIN:
                    yield spot, insert, is_intact


def _decoded(leaf: object, place: Place) -> str:
    if not isinstance(leaf, str):
        return "" if leaf is None else json.dumps(leaf)
    with suppress(ValueError):
        return decode_base64(leaf).decode(errors="surrogateescape") if place.encoded else leaf
    return leaf


def _shared(one: str, other: str) -> int:
    """The length of their common start."""
    unlike = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unlike, min(len(one), len(other)))


def _cut_at(frame: str, start: int, end: int, token: str) -> tuple[int, slice] | None:
    """Where the longest start or end of `token` stands that covers the span, and which part of it that is."""
    for length in range(len(token) - 1, end - start - 1, -1):
        for part in (slice(length), slice(-length, None)):
            if (index := frame.find(token[part], max(0, end - length), start + length)) >= 0:
                return index, part
    return None


def _reads(frame: str, found: str, token: str, value: Value, place: Place) -> bool:
    pairs = read_back(frame, found, {token: value}, place)
    return pairs is not None and all(read == value for _, read in pairs)
