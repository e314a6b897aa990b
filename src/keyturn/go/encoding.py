"""Go's strings and JSON, in Python's types.

A Go string holds any bytes. Here, those that are not UTF-8 travel in a `str` as lone surrogates, which is Python's
`surrogateescape`.
"""

import json
import re
from decimal import Decimal
from typing import Any

_RAW_BYTE = re.compile("[\ud800-\udfff]")
_ESCAPED_IN_JSON = re.compile("[<>&\u2028\u2029\ud800-\udfff]")


def to_bytes(text: str) -> bytes:
    """Return the bytes that a Go string holds."""
    return text.encode(errors="surrogateescape")


def from_bytes(content: bytes) -> str:
    """Return the Go string that holds these bytes."""
    return content.decode(errors="surrogateescape")


def runes(text: str) -> str:
    """Return the text as Go sees it rune by rune, with U+FFFD for each byte that is not UTF-8.

    Offsets stay the same.
    """
    return text if text.isascii() else _RAW_BYTE.sub("\ufffd", text)


def equal(left: Any, right: Any) -> bool:
    """Whether two JSON values are deeply equal. Unlike in Python, true is not 1."""
    return bool(left == right) and _booleans_agree(left, right)


def _booleans_agree(left: Any, right: Any) -> bool:
    """Whether two values that Python takes for equal have their booleans in the same places."""
    if left is right:
        return True
    if isinstance(left, dict):
        return all(_booleans_agree(item, right[key]) for key, item in left.items())
    if isinstance(left, list):
        return all(map(_booleans_agree, left, right))
    return isinstance(left, bool) == isinstance(right, bool)


def to_json(value: Any) -> str:
    """Return the text that Go's `json.Marshal` gives: compact, with sorted keys, and safe inside HTML."""
    if isinstance(value, dict):
        return "{" + ",".join(f"{to_json(key)}:{to_json(value[key])}" for key in sorted(value, key=to_bytes)) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(to_json, value)) + "]"
    if isinstance(value, str):
        quoted = json.dumps(value, ensure_ascii=False)
        return _ESCAPED_IN_JSON.sub(lambda found: f"\\u{ord(runes(found[0])):04x}", quoted)
    if isinstance(value, float):
        if value and not 1e-6 <= abs(value) < 1e21:
            return repr(value).replace("e-0", "e-")
        return format(Decimal(repr(value)), "f").removesuffix(".0")
    return json.dumps(value)


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else to_json(value)
