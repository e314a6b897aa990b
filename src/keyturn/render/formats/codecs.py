"""Encodings that are the same wherever they are met."""

import base64
import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import quote, unquote

from keyturn.errors import InputError
from keyturn.kube.data import decode_base64
from keyturn.manifests.splice import quote as quote_string
from keyturn.render.formats.template import Codec, Encoded, Filling, Hole, Piece, refusal

NOT_TEXT = re.compile("[\ud800-\udfff]")
_ESCAPED_PEM = re.compile(r"-----BEGIN [A-Z ]+-----\\[rn]")
_URL_SAFE = str.maketrans("+/", "-_")
_STANDARD = str.maketrans("-_", "+/")


def require_text(piece: Piece) -> str:
    if NOT_TEXT.search(piece.text):
        raise InputError(f"the value of {piece.name} is not UTF-8 text; put it under data, with `| base64encode`")
    return piece.text


def doubt_if_escaped(piece: Piece, filling: Filling) -> None:
    """For argocd-vault-plugin, which escapes nothing, people store a private key as JSON spells it."""
    if piece.is_stored and _ESCAPED_PEM.match(piece.text):
        filling.doubt(
            f"the value of {piece.name} is PEM with its line breaks escaped already; "
            "end the placeholder with `| raw`, or store it with real line breaks"
        )


@dataclass(frozen=True)
class Guard(Codec):
    """For a context that has no sure way to escape: a value goes in unchanged, or not at all."""

    context: str
    risky: re.Pattern[str]

    def encode(self, piece: Piece, filling: Filling) -> str:
        if self.risky.search(piece.text):
            raise refusal(piece, self.context)
        return piece.text

    def decode(self, text: str) -> str:
        if self.risky.search(text):
            raise ValueError
        return text


class Escapes(Codec):
    """An encoding that goes character by character, so the text around a hole can stay as it was written."""

    # One escape, which stands for one character.
    escape: re.Pattern[str]

    def character(self, escape: str) -> str:
        raise NotImplementedError

    def within(self, text: str, start: int, end: int, find: Callable[[str], Sequence[Hole]]) -> list[Hole]:
        """The holes that `find` sees in the decoded `text[start:end]`, at their places in `text`."""
        parts, after, shifts, index = [], [0], [start], start
        for match in self.escape.finditer(text, start, end):
            parts += [text[index : match.start()], self.character(match[0])]
            index = match.end()
            shifts.append(shifts[-1] + len(match[0]) - 1)
            after.append(index - shifts[-1])

        def outside(position: int) -> int:
            return position + shifts[bisect_right(after, position) - 1]

        holes = find("".join([*parts, text[index:end]]))
        return [Hole(outside(hole.start), outside(hole.end), Encoded(self, hole.node)) for hole in holes]


class JsonString(Escapes):
    escape = re.compile(
        r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\[\"\\/bfnrt]"
    )

    def character(self, escape: str) -> str:
        return self.decode(escape)

    def encode(self, piece: Piece, filling: Filling) -> str:
        doubt_if_escaped(piece, filling)
        return quote_string(require_text(piece))[1:-1]

    def decode(self, text: str) -> str:
        return str(json.loads(f'"{text}"'))


@dataclass(frozen=True)
class Percent(Escapes):
    """Only unreserved characters stay, which RFC 3986 and form decoders read alike."""

    plus_is_space: bool = False
    inferred = False

    @property
    def escape(self) -> re.Pattern[str]:  # type: ignore[override]
        return re.compile(r"%[0-9a-fA-F]{2}|\+" if self.plus_is_space else r"%[0-9a-fA-F]{2}")

    def character(self, escape: str) -> str:
        return " " if escape == "+" else bytes.fromhex(escape[1:]).decode(errors="surrogateescape")

    def encode(self, piece: Piece, filling: Filling) -> str:
        return quote(piece.text, "", errors="surrogateescape")

    def decode(self, text: str) -> str:
        # Whether + is a space is not known, so it counts as damage.
        if not re.fullmatch(r"(?:[-A-Za-z0-9._~]|%[0-9a-fA-F]{2})*+", text):
            raise ValueError
        return unquote(text, errors="surrogateescape")


class Entities(Escapes):
    """XML's and HTML's. Line breaks and tabs are escaped too, since an attribute would turn them into spaces."""

    escape = re.compile(r"&(?:lt|gt|amp|quot|apos|#0*(?:9|[1-9][0-9]|1[01][0-9]|12[0-6])|#x0*[2-7][0-9a-fA-F]);")
    _forbidden = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")

    def character(self, escape: str) -> str:
        return html.unescape(escape) or "?"

    def encode(self, piece: Piece, filling: Filling) -> str:
        if self._forbidden.search(require_text(piece)):
            raise refusal(piece, "XML")
        return re.sub("[\t\r\n]", lambda match: f"&#{ord(match[0])};", html.escape(piece.text))

    def decode(self, text: str) -> str:
        if re.search("[<&\"'\r]", self.escape.sub("", text)):
            raise ValueError
        return html.unescape(text)


@dataclass(frozen=True)
class Base64(Codec):
    url_safe: bool = False
    padded: bool = True
    inferred = False

    def encode(self, piece: Piece, filling: Filling) -> str:
        text = base64.b64encode(piece.text.encode(errors="surrogateescape")).decode()
        text = text.translate(_URL_SAFE) if self.url_safe else text
        return text if self.padded else text.rstrip("=")

    def decode(self, text: str) -> str:
        text = text.translate(_STANDARD) if self.url_safe else text
        return decode_base64(text if self.padded else text + "=" * (-len(text) % 4)).decode(errors="surrogateescape")


JSON_STRING = JsonString()
ENTITIES = Entities()
