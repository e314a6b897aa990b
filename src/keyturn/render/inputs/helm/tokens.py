"""Inert words that stand in for values, to show where each lands and through which encodings."""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping

from keyturn.render.inputs.helm.values import Insert

SHORTEST = 12
_LONGEST = 300
# Enough of a token to know it by.
STEM = 8
_STEM = re.compile(rb"(?=(k[a-z0-9]{7}))")


def tokens_for(inserts: Iterable[Insert], series: str = "", longer_by: int = 0) -> dict[Insert, str]:
    """Each token is a function of its value, and is never printed.

    So equal values stay equal, and a checksum over a token changes when that value does, and only then. A token is as
    long as its value, so that `trunc` and bcrypt's limit treat the two alike.
    """
    return {
        insert: _token(f"{series} {insert.is_raw} ".encode() + insert.value.reveal(), _length(insert) + longer_by)
        for insert in inserts
    }


def blind_tokens(inserts: Iterable[Insert]) -> dict[Insert, str]:
    """Tokens that tell nothing of their values, for a render whose message is to be shown."""
    return {insert: _token(str(number).encode(), 2 * STEM) for number, insert in enumerate(inserts)}


def find_traces(text: bytes, stems: Mapping[bytes, Insert]) -> set[Insert]:
    """Whose tokens are in a text, if only in part or in another case. `stems` comes from `stems_of`."""
    return {stems[stem] for stem in _STEM.findall(text.lower()) if stem in stems}


def stems_of(tokens: Mapping[Insert, str]) -> dict[bytes, Insert]:
    return {token[:STEM].lower().encode(): insert for insert, token in tokens.items()}


def defused(insert: Insert) -> str:
    """The value as near as can be, with nothing in it that `tpl` would execute."""
    return insert.text.replace("{{", "{}")


def _length(insert: Insert) -> int:
    return min(max(len(insert.value), SHORTEST), _LONGEST)


def _token(seed: bytes, length: int) -> str:
    letters = re.sub(rb"[^A-Za-z0-9]", b"", base64.b64encode(hashlib.shake_256(seed).digest(2 * length))).decode()
    # Both cases, so that no change of case goes unseen, and a digit, which charts' own checks often ask for.
    return f"k{letters[:STEM]}Q7{letters[STEM:]}"[:length]
