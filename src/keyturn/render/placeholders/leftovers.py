"""Detects the traces of a placeholder, whole or damaged, under any encoding.

A placeholder that reaches a cluster is taken for the value, so this looks for more than the renderer can resolve. The
same scan tells quickly that a text has nothing to resolve. The causes that it reports quote nothing of the text.
"""

import binascii
import re
import string
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from keyturn.errors import InputError
from keyturn.kube.data import decode_base64, is_base64_field
from keyturn.kube.fields import strings
from keyturn.kube.objects import FieldPath, Object
from keyturn.render.placeholders.annotations import avp_settings
from keyturn.render.placeholders.syntax import MALFORMED, find_placeholders

BASE64_LAYERS = 8

_WHOLE = re.compile(rb"<path:[^<>#|\r\n]++#[^<>#|\r\n]++(?:#[^<>#|\r\n]++)?(?:\s*+\|[^<>]*+)?>")
# Flask and Django write routes the same way, but with a bare name.
_ROUTE = re.compile(rb"""(?:/|path\(["'])<path:\w+>""")
_MALFORMED = re.compile(rb"<\s*+path\s*+:|<path[ /=][^\s<>#\"'=]++#[\w.-]++>|\bpath:[^\s<>#:]++#[\w.#-]++>")
_ESCAPED = re.compile(rb"(?:3c|lt;|60;|3c;|lt%(?:25)*+3b|<(?=path%))path(?::|%(?:25)*+3a|\\++u003a|&#)")
# This is a quick first test for _ESCAPED. It begins with a literal, which is many times faster to search for.
_AFTER_ESCAPE = re.compile(rb"path(?<=[<c;b]path)")
_LITERAL = re.compile(rb"literal[:%]")

_ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET))
# This table turns each letter of base64 into the byte 1, and all else into 0.
_MASK = bytes(byte in _ALPHABET for byte in range(256))
_STANDARD = bytes.maketrans(b"-_", b"+/")
# The base64 of the shortest placeholder is this long.
_RUN = b"\1" * 14
_HALF_RUN = _RUN[:7]
_ESCAPED_LETTER = re.compile(rb"(?:%(?:25)*+|\\u00|&#x)2([bBfF]);?|\\[nr]|%0[aAdD]")
_LETTERS = {b"b": b"+", b"f": b"/", b"": b""}


class Leftover(NamedTuple):
    """A field or key that still holds a placeholder, and a sentence that says what is wrong with it."""

    path: FieldPath
    cause: str


def find_leftover(text: str) -> str | None:
    """Return what is wrong with a text that should have no placeholder left, or None if it has none."""
    for depth, data in _decodings(text.encode(errors="surrogateescape")):
        if cause := _cause(data):
            return "a placeholder is left inside base64" if depth else cause
    return None


def find_leftovers(body: Object) -> Iterator[Leftover]:
    """Yield the fields and keys of a rendered or live object that hold a placeholder, unless the object opts out.

    Nothing here tells a value from the text around it, so a value that looks like a placeholder is reported too.
    """
    settings = avp_settings(body)
    if settings.ignore:
        return
    for path, text, _ in strings(body):
        if cause := find_leftover(text):
            yield Leftover(path, cause)
        elif settings.path is not None and _has_generic(text, is_base64_field(body["kind"], str(path[0]))):
            yield Leftover(path, "a <KEY> placeholder is left unresolved")


def may_hold(text: str, also: Callable[[bytes], object] | None = None) -> bool:
    """Whether the text has a trace of `<path:...>` or `<literal:...>`, or of anything that `also` finds."""
    for _, data in _decodings(text.encode(errors="surrogateescape")):
        if _cause(data) or (b"literal" in data and _LITERAL.search(data)) or (also and also(data)):
            return True
    return False


def _decodings(data: bytes, depth: int = 0) -> Iterator[tuple[int, bytes]]:
    """Yield the data, and all that base64 in it might decode to, each with its depth. Most of that is noise."""
    yield depth, data
    mask = data.translate(_MASK, b"\r\n")
    # Noise seldom has even half a run, which an escaped letter may have parted from the other half.
    if depth == BASE64_LAYERS or _HALF_RUN not in mask:
        return
    if b"%" in data or b"\\" in data:
        data = _ESCAPED_LETTER.sub(lambda match: _LETTERS[(match[1] or b"").lower()], data)
        mask = data.translate(_MASK, b"\r\n")
    if _RUN in mask:
        # Where the base64 begins is unknown, but one of four alignments must be its own.
        letters = data.translate(_STANDARD, _NOT_BASE64)
        for skip in range(4):
            yield from _decodings(binascii.a2b_base64(letters[skip:] + b"AAA"[: -(len(letters) - skip) % 4]), depth + 1)


def _cause(data: bytes) -> str | None:
    if b"path" not in (lower := data.lower()):
        return None
    if b"#" not in lower and b"<" not in lower and not _AFTER_ESCAPE.search(lower):
        return None
    if _WHOLE.search(lower):
        return "a placeholder is left unresolved" if b"<path:" in data else MALFORMED
    if _MALFORMED.search(_ROUTE.sub(b"", lower)):
        return MALFORMED
    if _ESCAPED.search(lower):
        return "a placeholder that was escaped for a URL, JSON or HTML is left unresolved"
    return None


def _has_generic(text: str, encoded: bool) -> bool:
    with suppress(ValueError):
        text = decode_base64(text).decode() if encoded else text
    try:
        return any(find_placeholders(text, generic=True))
    except InputError:
        return True
