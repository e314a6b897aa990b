"""Texts that were decoded from other texts, and that can tell where each of their bytes came from.

The search decodes far more text than it finds values in. Decoding therefore works in bulk and records no positions.
They are worked out afterwards, and only for a text in which something was found.
"""

import binascii
import re
import string
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate
from typing import TypeAlias

from keyturn.values.encodings import ESCAPE_RULES, Encoding

Range: TypeAlias = tuple[int, int]

_ESCAPE_PATTERNS = {encoding: re.compile(b"(%s)" % rule.pattern) for encoding, rule in ESCAPE_RULES.items()}
_BASE64_LETTERS = (string.ascii_letters + string.digits + "+/-_").encode()
_TO_STANDARD_BASE64 = bytes.maketrans(b"-_", b"+/")
_WHITE_SPACE = string.whitespace.encode()
# Base64 that is wrapped has at least this many letters in each line but the last.
SHORTEST_LINE = 16
_FURTHER_LINES = re.compile(rb"(?:\s++[\w+/-]{%d,}+)*+(?:\s++[\w+/-]++)?" % SHORTEST_LINE)
# Binary data is full of runs of letters shorter than this, and decoding those would only make more binary data.
_SHORTEST_RUN_IN_BINARY = 8
_TEXT_BYTES = frozenset(string.printable.encode() + b"\0")
# Runs of base64 are decoded together, with zero bits between them. At any alignment those give at least RUN_BREAK.
_RUN_SEPARATOR = b"AAAAAAAA"
RUN_BREAK = bytes(4)


def byte_class(members: bytes) -> bytes:
    """Make the table with which `runs` recognizes these bytes."""
    table = bytearray(256)
    for byte in set(members):
        table[byte] = 1
    return bytes(table)


def runs(text: bytes, members: bytes, shortest: int) -> Iterator[Range]:
    """Yield each stretch of at least `shortest` bytes of a `byte_class`, faster than a regular expression does."""
    mask, needle = text.translate(members) + b"\0", b"\1" * shortest
    end = 0
    while (start := mask.find(needle, end)) >= 0:
        end = mask.find(0, start + shortest)
        yield start, end


_BASE64_CLASS = byte_class(_BASE64_LETTERS)


def base64_runs(text: bytes, shortest: int) -> dict[Range, bytes]:
    """Return the letters of each stretch that could be base64 of at least `shortest` letters, with its lines joined."""
    found, end = {}, 0
    for start, line_end in runs(text, _BASE64_CLASS, min(shortest, SHORTEST_LINE)):
        if start < end:
            continue
        end = line_end
        if end - start >= SHORTEST_LINE and (further := _FURTHER_LINES.match(text, end)):
            end = further.end()
        is_noise = end - start < _SHORTEST_RUN_IN_BINARY and not _TEXT_BYTES.issuperset(
            text[max(start - 1, 0) : end + 1]
        )
        if end - start >= shortest and not is_noise:
            found[start, end] = text[start:end].translate(_TO_STANDARD_BASE64, _WHITE_SPACE)
    return found


class DecodedText:
    """A text, with the one that it was decoded from. An instance of this class itself is a text as it was given."""

    def __init__(self, text: bytes, source: "DecodedText | None" = None, encoding: Encoding | None = None) -> None:
        self.text = text
        self.source = source
        self.encoding = encoding
        # How many encodings were taken off to get here.
        self.depth: int = source.depth + (encoding is not None) if source else 0

    def origin(self, index: int) -> Range:
        """Return the part of the source that the byte at `index` was decoded from."""
        return index, index + 1

    def trace(self, start: int, end: int) -> tuple[Range, tuple[Encoding, ...]]:
        """Return where a part of this text lies in the given text, and what encoded it, outermost first."""
        span = self.origin(start)[0], self.origin(end - 1)[1]
        if self.source is None:
            return span, ()
        outermost, encodings = self.source.trace(*span)
        if self.encoding and self.text[start:end] != self.source.text[slice(*span)]:
            return outermost, (*encodings, self.encoding)
        return outermost, encodings


class Excerpt(DecodedText):
    """A part of a text, unchanged."""

    def __init__(self, source: DecodedText, start: int, end: int) -> None:
        super().__init__(source.text[start:end], source)
        self._start = start

    def origin(self, index: int) -> Range:
        """Return the place of the same byte in the whole text."""
        return self._start + index, self._start + index + 1


class _Replacements:
    """Maps positions back across a substitution. It is given the range of each replaced part, and its new length."""

    def __init__(self, replaced: Iterable[tuple[Range, int]]) -> None:
        self._starts, self._parts, shift = [0], [(0, 0, 0)], 0
        for (start, end), length in replaced:
            self._starts.append(start + shift)
            self._parts.append((start, end, length))
            shift += length - (end - start)

    def origin(self, index: int) -> Range:
        number = bisect_right(self._starts, index) - 1
        start, end, length = self._parts[number]
        beyond = index - self._starts[number] - length
        return (start, end) if beyond < 0 else (end + beyond, end + beyond + 1)


class Utf8Text(DecodedText):
    """A text that was given as a str, so that positions in it count characters."""

    def __init__(self, given: str) -> None:
        # JSON can spell half of a surrogate pair, which has no bytes.
        self._given = given if given.isascii() else re.sub("[\ud800-\udc7f\udd00-\udfff]", "\ufffd", given)
        super().__init__(self._given.encode(errors="surrogateescape"))

    @cached_property
    def _replacements(self) -> _Replacements:
        wide = re.finditer("[^\0-\x7f]", self._given)
        return _Replacements((match.span(), len(match[0].encode(errors="surrogateescape"))) for match in wide)

    def origin(self, index: int) -> Range:
        """Return the place of the character that the byte belongs to."""
        return self._replacements.origin(index)


def unescape(text: bytes, encoding: Encoding) -> bytes:
    """Replace each escape of one encoding by what it stands for. Whatever is not a valid escape stays as it is."""
    parts = _ESCAPE_PATTERNS[encoding].split(text)
    if escapes := parts[1::2]:
        meanings = {escape: ESCAPE_RULES[encoding].unescape(escape) for escape in set(escapes)}
        parts[1::2] = map(meanings.__getitem__, escapes)
    return b"".join(parts)


class UnescapedText(DecodedText):
    """A text after `unescape`."""

    source: DecodedText
    encoding: Encoding

    def __init__(self, source: DecodedText, encoding: Encoding) -> None:
        super().__init__(unescape(source.text, encoding), source, encoding)

    @cached_property
    def _replacements(self) -> _Replacements:
        meaning = ESCAPE_RULES[self.encoding].unescape
        escapes = _ESCAPE_PATTERNS[self.encoding].finditer(self.source.text)
        return _Replacements((match.span(), len(meaning(match[0]))) for match in escapes)

    def origin(self, index: int) -> Range:
        """Return the escape that the byte came from, or else the place of the byte itself."""
        return self._replacements.origin(index)


class Base64Text(DecodedText):
    """What the `base64_runs` of a text decode to, one after the other, with RUN_BREAK between them.

    A run may begin with letters that are no part of the base64, as in `token_dXNlcg`. One of the four values of
    `alignment` is the right one for each run, and the other three give noise.
    """

    source: DecodedText

    def __init__(self, source: DecodedText, letters: dict[Range, bytes], alignment: int) -> None:
        joined = _RUN_SEPARATOR.join([b"", *letters.values(), b""])[alignment:]
        super().__init__(binascii.a2b_base64(joined + b"A" * (-len(joined) % 4)), source, Encoding.BASE64)
        self._letters = letters
        self._alignment = alignment

    @cached_property
    def _lines(self) -> tuple[list[int], list[Range]]:
        """Where each line of letters begins in the joined runs, and where it lies in the source."""
        starts, lines = [], []
        run_starts = accumulate((len(run) + len(_RUN_SEPARATOR) for run in self._letters.values()), initial=0)
        for run, start in zip(self._letters, run_starts, strict=False):
            position = start + len(_RUN_SEPARATOR) - self._alignment
            for line in re.compile(rb"\S+").finditer(self.source.text, *run):
                starts.append(position)
                lines.append(line.span())
                position += len(line[0])
        return starts, lines

    def origin(self, index: int) -> Range:
        """Return the two letters that the byte came from."""
        # A byte has 8 bits and a letter 6, so each byte comes from two letters.
        return self._place_of_letter(index * 8 // 6), self._place_of_letter(index * 8 // 6 + 1) + 1

    def _place_of_letter(self, letter: int) -> int:
        starts, lines = self._lines
        number = max(bisect_right(starts, letter) - 1, 0)
        start, end = lines[number]
        return min(start + max(letter - starts[number], 0), end - 1)
