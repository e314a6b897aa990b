"""Finding the fields in which a chart keeps only the start or the end of a value.

A few letters of a token could be any text, so a cut is recognized by where the two renders differ.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress

from keyturn.kube.data import decode_base64
from keyturn.render.formats.place import FieldPlace, place_of
from keyturn.render.inputs.helm.output import FieldRef, HelmOutput
from keyturn.render.inputs.helm.values import StoredValue
from keyturn.render.token_fields import read_back
from keyturn.values import Value

# Calls that leave too little of a value for it to be recognised in the output.
SHORT_CUT = re.compile(rb"\b(?:trunc\s+(?:-|[1-7]\b)|substr\s+0\s+[1-7]\b)")
# Fewer letters, such as a printed length, may be a token's by chance.
_MIN_CERTAIN_LENGTH = 3


def find_cuts(
    probe: HelmOutput, real: HelmOutput, tokens: Mapping[StoredValue, str]
) -> Iterator[tuple[FieldRef, StoredValue, bool]]:
    """Yield each field that differs between the renders by one cut, the value, and whether what is kept decodes."""
    for ref in probe.differences(real):
        if not isinstance(probe.fields.get(ref), str):
            continue
        place = place_of(probe.documents[ref.object_id].body, ref.path)
        token_field, found = (_decoded(output.fields.get(ref), place) for output in (probe, real))
        for stored, token in tokens.items():
            token_field = token_field.replace(token, stored.text)
        start = _common_prefix_length(token_field, found)
        end = len(token_field) - _common_prefix_length(token_field[start:][::-1], found[start:][::-1])
        for stored, token in tokens.items():
            if start < end and token_field[start:end] in token and (cut := _cut_at(token_field, start, end, token)):
                index, part = cut
                kept, length = Value(stored.value.reveal()[part]), len(token[part])
                marked = token_field[:index] + token + token_field[index + length :]
                is_intact = stored.is_raw or _decodes_to(marked, found, token, kept, place._replace(encoded=False))
                is_real_cut = len(kept) < len(stored.value) if is_intact else length >= _MIN_CERTAIN_LENGTH
                if is_real_cut:
                    yield ref, stored, is_intact


def _decoded(leaf: object, place: FieldPlace) -> str:
    if not isinstance(leaf, str):
        return "" if leaf is None else json.dumps(leaf)
    with suppress(ValueError):
        return decode_base64(leaf).decode(errors="surrogateescape") if place.encoded else leaf
    return leaf


def _common_prefix_length(one: str, other: str) -> int:
    """Return the length of the start that two texts have in common."""
    unlike = (index for index, pair in enumerate(zip(one, other, strict=False)) if pair[0] != pair[1])
    return next(unlike, min(len(one), len(other)))


def _cut_at(token_field: str, start: int, end: int, token: str) -> tuple[int, slice] | None:
    """Find the longest start or end of `token` that covers the span. Return its index, and its slice of the token."""
    for length in range(len(token) - 1, end - start - 1, -1):
        for part in (slice(length), slice(-length, None)):
            if (index := token_field.find(token[part], max(0, end - length), start + length)) >= 0:
                return index, part
    return None


def _decodes_to(token_field: str, found: str, token: str, value: Value, place: FieldPlace) -> bool:
    """Whether the real field decodes to `value` wherever the probe's field has `token`."""
    pairs = read_back(token_field, found, {token: value}, place)
    return pairs is not None and all(read == value for _, read in pairs)
