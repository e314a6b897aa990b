"""The traces that a placeholder leaves, whole or damaged, under any encoding. Causes quote nothing of the text."""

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
from keyturn.render.placeholders.annotations import scope_of
from keyturn.render.placeholders.syntax import MALFORMED, find_placeholders

BASE64_LAYERS = 8

_WHOLE = re.compile(rb"<path:[^<>#|\r\n]++#[^<>#|\r\n]++(?:#[^<>#|\r\n]++)?(?:\s*+\|[^<>]*+)?>")
# Flask and Django write routes the same way, but with a bare name.
_ROUTE = re.compile(rb"""(?:/|path\(["'])<path:\w+>""")
_MALFORMED = re.compile(rb"<\s*+path\s*+:|<path[ /=][^\s<>#\"'=]++#[\w.-]++>|\bpath:[^\s<>#:]++#[\w.#-]++>")
_ESCAPED = re.compile(rb"(?:3c|lt;|60;|3c;|lt%(?:25)*+3b|<(?=path%))path(?::|%(?:25)*+3a|\\++u003a|&#)")
# It begins with a literal, which is many times faster to search for than the pattern above.
_AFTER_ESCAPE = re.compile(rb"path(?<=[<c;b]path)")
_ESCAPE = re.compile(rb"literal[:%]")

_ALPHABET = (string.ascii_letters + string.digits + "+/-_").encode()
_NOT_BASE64 = bytes(set(range(256)) - set(_ALPHABET))
_MASK = bytes(byte in _ALPHABET for byte in range(256))
_STANDARD = bytes.maketrans(b"-_", b"+/")
# The base64 of the shortest placeholder is this long.
_RUN = b"\1" * 14
_HALF_RUN = _RUN[:7]
_ESCAPED_LETTER = re.compile(rb"(?:%(?:25)*+|\\u00|&#x)2([bBfF]);?|\\[nr]|%0[aAdD]")
_LETTERS = {b"b": b"+", b"f": b"/", b"": b""}


class Leftover(NamedTuple):
    path: FieldPath
    cause: str


def find_leftover(text: str) -> str | None:
    """Why a text that should be finished is not, or None."""
    for depth, data in unwrapped(text.encode(errors="surrogateescape")):
        if cause := _cause(data):
            return "a placeholder is left inside base64" if depth else cause
    return None


def find_leftovers(body: Object) -> Iterator[Leftover]:
    """The fields and keys of a rendered or live object that hold a placeholder, unless the object opts out.

    Here nothing tells a value from the text around it, so a value that looks like a placeholder is reported too.
    """
    scope = scope_of(body)
    if scope.ignore:
        return
    for path, text, _ in strings(body):
        if cause := find_leftover(text):
            yield Leftover(path, cause)
        elif scope.path is not None and _has_generic(text, is_base64_field(body["kind"], str(path[0]))):
            yield Leftover(path, "a <KEY> placeholder is left unresolved")


def may_hold(text: str, also: Callable[[bytes], object] | None = None) -> bool:
    """False only if there is no trace of an inline placeholder or an escape, nor anything that `also` finds."""
    for _, data in unwrapped(text.encode(errors="surrogateescape")):
        if _cause(data) or (b"literal" in data and _ESCAPE.search(data)) or (also and also(data)):
            return True
    return False


def unwrapped(data: bytes, depth: int = 0) -> Iterator[tuple[int, bytes]]:
    """The data, and whatever base64 in it might decode to, among noise."""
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
            yield from unwrapped(binascii.a2b_base64(letters[skip:] + b"AAA"[: -(len(letters) - skip) % 4]), depth + 1)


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
