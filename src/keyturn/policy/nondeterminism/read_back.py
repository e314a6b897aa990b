"""Recovering what random() gave in an earlier run from the objects that the run wrote.

The draws are not recorded anywhere, on purpose. A draw is a secret value, so a record would be a second copy to encrypt
and to keep in step with edits by hand. The object itself is always there, and always up to date.
"""

import re
from collections.abc import Iterable
from typing import TypeAlias

import re2

from keyturn import go
from keyturn.go.encoding import from_bytes, runes
from keyturn.kube.data import decode_base64, is_base64_field
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, value_at
from keyturn.policy.jmespath import Draw
from keyturn.policy.results import ObjectId

# One field of one object.
ObjectField: TypeAlias = tuple[ObjectId, NamedPath]
_SECTIONS = (("data",), ("binaryData",), ("metadata", "labels"), ("metadata", "annotations"))
# Of a long literal text, this many characters at each end go into the regex.
_EDGE = 100


def text_fields(bodies: Iterable[Object]) -> dict[ObjectField, str]:
    """Return the text of each key, label and annotation of these objects, with any base64 decoded."""
    found = {}
    for body in bodies:
        identity = ObjectId.of(body)
        for section in _SECTIONS:
            entries = value_at(body, section, None)
            for key, value in entries.items() if isinstance(entries, dict) else ():
                if (text := decoded_text(identity.kind, section, value)) is not None:
                    found[identity, (*section, key)] = text
    return found


def decoded_text(kind: str, path: NamedPath, value: object) -> str | None:
    """Return the text that a field holds, or None if it is not a string or not valid base64."""
    if not isinstance(value, str):
        return None
    try:
        return from_bytes(decode_base64(value)) if is_base64_field(kind, path[0]) else value
    except ValueError:
        return None


def changed_fields(base: dict[ObjectField, str], other: dict[ObjectField, str]) -> set[ObjectField]:
    """Return the fields that two runs both wrote, with different text."""
    return {field for field, text in base.items() if other.get(field, text) != text}


def recover_draws(made: str, draws: dict[str, Draw], live: str) -> dict[Draw, str]:
    """Return the texts that the draws must have had for a field to come out as `live`.

    `made` is the field as a trial run made it, and `draws` has each call of random() by the text that it gave in that
    run. If `made` is `abc@db` and `abc` came from `[a-z]{3}`, then `live` is matched against `([a-z]{3})@db`. The
    result is empty if it does not match.
    """
    if made in draws:
        # The field is one draw and nothing else. It keeps whatever it holds, even a value that was set by hand.
        return {draws[made]: live}
    if not draws:
        return {}
    any_draw = "|".join(map(re.escape, sorted(draws, key=len, reverse=True)))
    # Splitting on a group leaves the literal texts at the even indexes, and the draws at the odd ones.
    pieces = re.split(f"({any_draw})", made)
    if (shortened := _shortened(pieces[::2], live)) is None:
        return {}
    pieces[::2], live = shortened
    groups: dict[str, Draw] = {}
    pattern = ""
    for index, piece in enumerate(pieces):
        if index % 2:
            draw = groups[f"draw{index}"] = draws[piece]
            pattern += f"(?P<draw{index}>{draw.regex.removeprefix('^').removesuffix('$')})"
        else:
            pattern += re2.escape(runes(piece))
    compiled = go.regex(pattern)
    match = compiled and compiled.fullmatch(runes(live))
    return {draw: match[group] for group, draw in groups.items()} if match else {}


def _shortened(literals: list[str], live: str) -> tuple[list[str], str] | None:
    """Cut the middle out of each long literal text, and out of its place in `live`, as RE2 cannot compile a whole file.

    Return None if `live` does not hold the texts in their order.
    """
    shortened, kept = [], []
    # `live` has been copied up to `copied`, and the next literal text cannot begin before `earliest`.
    copied = earliest = 0
    for literal in literals:
        start = live.find(literal, earliest)
        if start < 0:
            return None
        earliest = start + len(literal)
        if len(literal) > 2 * _EDGE:
            kept.append(live[copied : start + _EDGE])
            copied = earliest - _EDGE
            shortened.append(literal[:_EDGE] + literal[-_EDGE:])
        else:
            shortened.append(literal)
    return shortened, "".join(kept) + live[copied:]
