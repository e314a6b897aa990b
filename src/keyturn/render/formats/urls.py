"""Holes in URLs, by RFC 3986."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import quote, unquote

from keyturn.render.formats.codecs import Guard
from keyturn.render.formats.template import BLANK, Codec, Filling, Piece, refusal

_WORD = r"""[^\s"'<>`\\]"""
# A comma ends a URL only if another follows: MongoDB lists its hosts with commas.
_REST = rf"(?:(?![,;][a-z][a-z0-9+.-]{{0,30}}://){_WORD})"
_URL = re.compile(rf"://{_REST}*+|\?(?=[\w.-]+=){_REST}*+")
_AUTHORITY = re.compile(r"://([^/?#;]*+)")
_HOLE = re.compile(f"{BLANK}+")
_ENCODED = re.compile(r"(?=.*%)(?:[-A-Za-z0-9._~!$&'()*+,;=]|%[0-9A-Fa-f]{2})++")
_ESCAPES = re.compile("(?:%..)+")


@dataclass(frozen=True)
class _Component(Codec):
    context: str
    # What a value may keep here, besides unreserved characters.
    kept: str = ""
    # What else another encoder may have left without harm.
    harmless: str = ""
    # What may be meant as the URL's own syntax.
    ambiguous: str = ""

    def encode(self, piece: Piece, filling: Filling) -> str:
        if piece.as_is == "urlencode":
            return piece.text
        if any(char in piece.text for char in self.ambiguous):
            raise refusal(piece, f"{self.context} (`| urlencode` escapes all of it)")
        if _looks_encoded(piece.text):
            filling.doubt(
                f"the value of {piece.name} looks percent-encoded already; end the placeholder with `| raw` if it is, "
                "or with `| urlencode` if it is to be encoded for this URL"
            )
        return quote(piece.text, self.kept, errors="surrogateescape")

    def decode(self, text: str) -> str:
        if not re.fullmatch(rf"(?:[-A-Za-z0-9._~{re.escape(self.kept + self.harmless)}]|%[0-9a-fA-F]{{2}})*+", text):
            raise ValueError
        return unquote(text, errors="surrogateescape")


def _looks_encoded(text: str) -> bool:
    """Whether an encoder could have written it. None escapes a letter or a digit, or writes what is not UTF-8."""
    if not _ENCODED.fullmatch(text):
        return False
    return not re.search("[A-Za-z0-9\ufffd]", "".join(map(unquote, _ESCAPES.findall(text))))


_PASSWORD = _Component("a URL's password", harmless="!$&'()*+,;=")
_USER = _Component("a URL's user name", harmless="!$&'()*+,;=")
_CREDENTIALS = _Component("a URL's user name, where a colon would begin the password", "", "!$&'()*+,;=", ":")
_PATH = _Component("a URL's path", kept="/:@=+,", harmless="!$&'()*;", ambiguous="?")
_PARAMETER = _Component("a URL's query", harmless="/:@!$'()*,=")
# The value is itself a part of a URL, such as host:port/path or a signed query.
_HOST = Guard("a URL's host", re.compile(r"[^-\w.~:/?\[\]@&+,;=%]"))
_QUERY = Guard("a URL's query", re.compile(r"[^-\w.~:/?@&+,;=%]"))
_PROPERTY = Guard("a connection string", re.compile(r"""[;{}\x00-\x1f]|\A[\s"']|\s\Z"""))


def url_codecs(frame: str) -> Iterator[tuple[int, int, Codec]]:
    """The runs of blanks that lie in a URL, each with the codec of its component."""
    for url in _URL.finditer(frame):
        text = url[0]
        authority = _AUTHORITY.match(text)
        path = authority.end() if authority else 0
        at, query = text.rfind("@", 0, path), text.find("?")
        colon = text.find(":", 3, max(at, 0))
        # What follows a semicolon in JDBC's and Azure's connection strings is not percent-decoded.
        properties = text.find(";")
        for hole in _HOLE.finditer(text):
            start = hole.start()
            codec: Codec
            if start < at:
                codec = _CREDENTIALS if colon < 0 else _USER if start < colon else _PASSWORD
            elif start < path:
                codec = _HOST
            elif 0 <= query < start:
                is_whole = text[start - 1] in "?&" and not text.startswith("=", hole.end())
                codec = _QUERY if is_whole else _PARAMETER
            else:
                codec = _PROPERTY if 0 <= properties < start else _PATH
            yield url.start() + start, url.start() + hole.end(), codec
