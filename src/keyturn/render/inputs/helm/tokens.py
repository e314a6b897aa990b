"""Tokens: words of letters and digits that stand in for values while a chart is rendered.

A token needs no escaping, so it comes through any template intact. It shows in which fields its value belongs, and
under which encodings.
"""

import base64
import hashlib
import re
from collections.abc import Iterable, Mapping

from keyturn.render.inputs.helm.values import StoredValue

MIN_LENGTH = 12
_MAX_LENGTH = 300
# The start of a token is enough to recognize it.
PREFIX_LENGTH = 8
_PREFIX = re.compile(rb"(?=(k[a-z0-9]{7}))")


def tokens_for(stored_values: Iterable[StoredValue], series: str = "", longer_by: int = 0) -> dict[StoredValue, str]:
    """Return a token for each stored value. A token is a hash of its value, so it must never be printed.

    Equal values get equal tokens, and a checksum over a token changes exactly when the value does. A token is as long
    as its value, within limits, so that `trunc` and bcrypt treat the two alike. Each `series` has different tokens.
    """
    return {
        stored: _token(f"{series} {stored.is_raw} ".encode() + stored.value.reveal(), _length(stored) + longer_by)
        for stored in stored_values
    }


def anonymous_tokens(stored_values: Iterable[StoredValue]) -> dict[StoredValue, str]:
    """Return tokens that do not depend on the values, and so differ even where two values are equal."""
    return {stored: _token(str(number).encode(), 2 * PREFIX_LENGTH) for number, stored in enumerate(stored_values)}


def find_token_prefixes(text: bytes, prefixes: Mapping[bytes, StoredValue]) -> set[StoredValue]:
    """Return the stored values whose tokens occur in a text, even cut short or in another letter case."""
    return {prefixes[prefix] for prefix in _PREFIX.findall(text.lower()) if prefix in prefixes}


def token_prefixes(tokens: Mapping[StoredValue, str]) -> dict[bytes, StoredValue]:
    """Return the table with which `find_token_prefixes` recognizes these tokens."""
    return {token[:PREFIX_LENGTH].lower().encode(): stored for stored, token in tokens.items()}


def without_actions(stored: StoredValue) -> str:
    """Return the value with each `{{` broken up, so that `tpl` finds no template action in it."""
    return stored.text.replace("{{", "{}")


def _length(stored: StoredValue) -> int:
    return min(max(len(stored.value), MIN_LENGTH), _MAX_LENGTH)


def _token(seed: bytes, length: int) -> str:
    letters = re.sub(rb"[^A-Za-z0-9]", b"", base64.b64encode(hashlib.shake_256(seed).digest(2 * length))).decode()
    # With letters of both cases, any change of case shows. The digit is for charts whose own checks ask for one.
    return f"k{letters[:PREFIX_LENGTH]}Q7{letters[PREFIX_LENGTH:]}"[:length]
