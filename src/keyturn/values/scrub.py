"""Take values out of text that another program wrote.

Such text quotes values escaped, encoded and in fragments, so matching the exact value is not enough. No scrubber
knows every function: where a message can be had from a run that saw no value, use that instead.
"""

import base64
import hashlib
import html
import json
import re
from collections.abc import Iterable, Iterator
from urllib.parse import quote, quote_plus

from keyturn.values.value import Value

MASK = "[hidden]"
MAX_LENGTH = 8_000
# Shorter fragments occur in ordinary words, and to hide them there would tell what the value holds.
_FRAGMENT = 5
_ENCODED_FRAGMENT = 8
_WORD = re.compile(r"[^\W_]+")
# Go's parsers name the one character that they stumbled on.
_CHARACTER = re.compile(r"U\+[0-9A-F]{4,6}(?: '.')?|(?<=character )'(?:\\.|.)'")


def scrub(text: str, values: Iterable[Value]) -> str:
    """`text`, cut to MAX_LENGTH, with MASK in place of each value, encoding of one and fragment of either."""
    contents = {value.reveal() for value in values} - {b""}
    shown = text[:MAX_LENGTH]
    ending = "..." if len(text) > MAX_LENGTH else ""
    if not contents:
        return shown + ending
    hidden = bytearray(len(shown))
    for start, end in _spans(shown, contents):
        hidden[start:end] = b"\1" * (end - start)
    for word in _WORD.finditer(shown):
        if any(hidden[word.start() : word.end()]):
            hidden[word.start() : word.end()] = b"\1" * len(word[0])
    parts, index = [], 0
    for run in re.finditer(b"\1+", hidden):
        parts += [shown[index : run.start()], MASK]
        index = run.end()
    return "".join([*parts, shown[index:], ending])


def _spans(text: str, contents: set[bytes]) -> Iterator[tuple[int, int]]:
    escaped = {spelling.casefold() for content in contents for spelling in _escaped(content)}
    encoded = {spelling for content in contents for spelling in _encoded(content)}
    for spellings, size, fold in ((escaped, _FRAGMENT, str.casefold), (encoded, _ENCODED_FRAGMENT, str)):
        joined = "\0".join(spellings)
        starts = range(len(text) - size + 1)
        known = {piece for piece in {fold(text[start : start + size]) for start in starts} if piece in joined}
        yield from ((start, start + size) for start in starts if fold(text[start : start + size]) in known)
        for short in (spelling for spelling in spellings if 0 < len(spelling) < size):
            alone = rf"(?<![^\W_]){re.escape(short)}(?![^\W_])" if len(short) < 4 else re.escape(short)
            yield from (match.span() for match in re.finditer(alone, text, re.IGNORECASE))
    # A parser that splits a value at its punctuation quotes the words between.
    words = {word for content in contents for word in _WORD.findall(content.decode(errors="replace").casefold())}
    for word in _WORD.finditer(text):
        is_quoted = text[word.start() - 1 : word.start()] in ('"', "'", "`", "<")
        if word[0].casefold() in words and (is_quoted or len(word[0]) > 2):
            yield word.span()
    yield from (match.span() for match in _CHARACTER.finditer(text))


def _escaped(content: bytes) -> Iterator[str]:
    text = content.decode(errors="replace")
    in_json = json.dumps(text, ensure_ascii=False)[1:-1]
    in_go_json = re.sub("[<>&\u2028\u2029]", lambda match: f"\\u{ord(match[0]):04x}", in_json)
    in_html = html.escape(text).replace("&quot;", "&#34;").replace("&#x27;", "&#39;")
    yield from (text, text.strip(), " ".join(text.split()), text.replace("'", "''"), html.escape(text), in_html)
    for spelling in (in_json, in_go_json, json.dumps(text)[1:-1], repr(text)[1:-1], repr(content)[2:-1]):
        yield from (spelling, json.dumps(spelling, ensure_ascii=False)[1:-1])
    yield from (quote(content, safe=""), quote_plus(content), quote(quote_plus(content), safe=""))


def _encoded(content: bytes) -> Iterator[str]:
    yield from (content.hex(), content.hex().upper(), " ".join(map(str, content)))
    yield base64.b32encode(content).decode().rstrip("=")
    yield from (hashlib.new(name, content).hexdigest() for name in ("sha1", "sha256", "sha512"))
    for once in _in_base64(content):
        yield from (once.decode(), once.decode().replace("+", "-").replace("/", "_"))
        yield from (twice.decode() for twice in _in_base64(once) if len(twice) >= _ENCODED_FRAGMENT)


def _in_base64(content: bytes) -> Iterator[bytes]:
    """By itself, and the letters that it alone decides at each offset in a longer text."""
    yield base64.b64encode(content).rstrip(b"=")
    for offset in range(3):
        letters = base64.b64encode(bytes(offset) + content)[(0, 2, 3)[offset] : (offset + len(content)) * 4 // 3]
        if len(letters) >= 4:
            yield letters
