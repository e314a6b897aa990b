"""Chooses the codec for a hole in a URL, by the component of RFC 3986 that the hole is in."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from urllib.parse import unquote

from keyturn.render.formats.codecs import VerbatimCodec
from keyturn.render.formats.template import BLANK, Codec, FillContext, Piece, refusal
from keyturn.values.encodings import Encoder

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
    """A part of a URL that consumers percent-decode."""

    # How a refusal names this part.
    where: str
    # The reserved characters that mean themselves here, so that an encoder may leave them as they are.
    harmless: str
    # The characters that the user may have meant as the URL's own syntax. A value that holds one is refused.
    ambiguous: str = ""
    encoder: Encoder = Encoder.URL_COMPONENT

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        if piece.as_is == "urlencode":
            return Encoder.VERBATIM
        if any(char in piece.text for char in self.ambiguous):
            raise refusal(piece, f"{self.where} (`| urlencode` escapes all of it)")
        if _looks_encoded(piece.text):
            context.on_ambiguity(
                f"the value of {piece.name} looks percent-encoded already; end the placeholder with `| raw` if it is, "
                "or with `| urlencode` if it is to be encoded for this URL"
            )
        return self.encoder

    def decode(self, text: str) -> str:
        if not re.fullmatch(rf"(?:[-A-Za-z0-9._~{re.escape(self.harmless)}]|%[0-9a-fA-F]{{2}})*+", text):
            raise ValueError
        return unquote(text, errors="surrogateescape")


def _looks_encoded(text: str) -> bool:
    """Whether a URL encoder could have written the text. None escapes letters or digits, or writes invalid UTF-8."""
    if not _ENCODED.fullmatch(text):
        return False
    return not re.search("[A-Za-z0-9\ufffd]", "".join(map(unquote, _ESCAPES.findall(text))))


_SUB_DELIMITERS = "!$&'()*+,;="
_PASSWORD = _Component("a URL's password", _SUB_DELIMITERS)
_USER = _Component("a URL's user name", _SUB_DELIMITERS)
_CREDENTIALS = _Component("a URL's user name, where a colon would begin the password", _SUB_DELIMITERS, ambiguous=":")
_PATH = _Component("a URL's path", _SUB_DELIMITERS + "/:@", ambiguous="?", encoder=Encoder.URL_PATH)
_PARAMETER = _Component("a URL's query", "/:@!$'()*,=")
# In these places the value is itself a part of a URL, such as host:port/path or a signed query.
_HOST = VerbatimCodec("a URL's host", re.compile(r"[^-\w.~:/?\[\]@&+,;=%]"))
_QUERY = VerbatimCodec("a URL's query", re.compile(r"[^-\w.~:/?@&+,;=%]"))
_PROPERTY = VerbatimCodec("a connection string", re.compile(r"""[;{}\x00-\x1f]|\A[\s"']|\s\Z"""))


def url_codecs(masked: str) -> Iterator[tuple[int, int, Codec]]:
    """Yield the start, the end and the codec of each blanked hole that lies in a URL."""
    for url in _URL.finditer(masked):
        text = url[0]
        authority = _AUTHORITY.match(text)
        path_start = authority.end() if authority else 0
        at_sign, query_start = text.rfind("@", 0, path_start), text.find("?")
        colon = text.find(":", 3, max(at_sign, 0))
        # What follows a semicolon in JDBC's and Azure's connection strings is not percent-decoded.
        properties_start = text.find(";")
        for hole in _HOLE.finditer(text):
            start = hole.start()
            codec: Codec
            if start < at_sign:
                codec = _CREDENTIALS if colon < 0 else _USER if start < colon else _PASSWORD
            elif start < path_start:
                codec = _HOST
            elif 0 <= query_start < start:
                is_whole_query = text[start - 1] in "?&" and not text.startswith("=", hole.end())
                codec = _QUERY if is_whole_query else _PARAMETER
            else:
                codec = _PROPERTY if 0 <= properties_start < start else _PATH
            yield url.start() + start, url.start() + hole.end(), codec
