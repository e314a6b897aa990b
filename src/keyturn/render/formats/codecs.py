"""The codecs that several formats share: JSON strings, percent-encoding, XML entities, base64, and none at all."""

import html
import json
import re
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from urllib.parse import unquote

from keyturn.errors import InputError
from keyturn.kube.data import decode_base64
from keyturn.render.formats.template import Codec, EncodedNode, FillContext, Hole, Piece, refusal
from keyturn.values.encodings import Encoder

# Bytes that are not UTF-8 travel as lone surrogates.
NOT_TEXT = re.compile("[\ud800-\udfff]")
_ESCAPED_PEM = re.compile(r"-----BEGIN [A-Z ]+-----\\[rn]")
_TO_STANDARD_BASE64 = str.maketrans("-_", "+/")


def require_text(piece: Piece) -> str:
    """Return the piece's text. Raises InputError if it holds bytes that are not UTF-8."""
    if NOT_TEXT.search(piece.text):
        raise InputError(f"the value of {piece.name} is not UTF-8 text; put it under data, with `| base64encode`")
    return piece.text


def report_if_escaped(piece: Piece, context: FillContext) -> None:
    """Report a PEM block that is stored with its line breaks escaped, and is about to be escaped again.

    argocd-vault-plugin escapes nothing, so its users store a private key as JSON spells it.
    """
    if piece.is_stored and _ESCAPED_PEM.match(piece.text):
        context.on_ambiguity(
            f"the value of {piece.name} is PEM with its line breaks escaped already; "
            "end the placeholder with `| raw`, or store it with real line breaks"
        )


@dataclass(frozen=True)
class VerbatimCodec(Codec):
    """A place that has no sure way to escape, so that a value goes in unchanged or is refused."""

    # How the refusal names the context, and what a value must not hold there.
    where: str
    risky: re.Pattern[str]

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        """Choose no encoding. Raises InputError if the text holds something risky."""
        if self.risky.search(piece.text):
            raise refusal(piece, self.where)
        return Encoder.VERBATIM

    def decode(self, text: str) -> str:
        """Return the text as it is. Raises ValueError if it holds something risky."""
        if self.risky.search(text):
            raise ValueError
        return text


class Escapes(Codec):
    """An encoding that goes character by character, so that the text around a hole can stay as it was written."""

    # The pattern of one escape, which stands for one character.
    escape: re.Pattern[str]

    def character(self, escape: str) -> str:
        """Return the character that one escape stands for."""
        raise NotImplementedError

    def within(self, text: str, start: int, end: int, find: Callable[[str], Sequence[Hole]]) -> list[Hole]:
        """Decode `text[start:end]`, and return the holes that `find` sees there, at their places in `text`."""
        if not (holes := find(self._unescaped(text[start:end]))):
            return []
        # From decoded_ends[n] on, a position in the decoded text lies shifts[n] further on in `text`.
        decoded_ends, shifts = [0], [start]
        for match in self.escape.finditer(text, start, end):
            shifts.append(shifts[-1] + len(match[0]) - 1)
            decoded_ends.append(match.end() - shifts[-1])

        def in_text(position: int) -> int:
            return position + shifts[bisect_right(decoded_ends, position) - 1]

        return [Hole(in_text(hole.start), in_text(hole.end), EncodedNode(self, hole.node)) for hole in holes]

    def _unescaped(self, text: str) -> str:
        characters = {escape: self.character(escape) for escape in set(self.escape.findall(text))}
        return self.escape.sub(lambda match: characters[match[0]], text) if characters else text


class JsonString(Escapes):
    """The inside of a JSON string."""

    escape = re.compile(
        r"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}|\\u(?![dD][89a-fA-F])[0-9a-fA-F]{4}|\\[\"\\/bfnrt]"
    )

    def character(self, escape: str) -> str:
        """Return the character that a backslash escape stands for."""
        return self.decode(escape)

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        """Choose JSON's escapes. Raises InputError for bytes that are not UTF-8."""
        report_if_escaped(piece, context)
        require_text(piece)
        return Encoder.JSON_STRING

    def decode(self, text: str) -> str:
        """Return what a JSON parser reads from the text between quotes."""
        return str(json.loads(f'"{text}"'))


@dataclass(frozen=True)
class Percent(Escapes):
    """Percent-encoding that a placeholder came in.

    A value keeps only its unreserved characters, which RFC 3986 and the decoders of forms read alike.
    """

    plus_is_space: bool = False
    inferred = False

    @property
    def escape(self) -> re.Pattern[str]:  # type: ignore[override]
        """The pattern of one escaped byte, and of a plus sign where that is a space."""
        return re.compile(r"%[0-9a-fA-F]{2}|\+" if self.plus_is_space else r"%[0-9a-fA-F]{2}")

    def character(self, escape: str) -> str:
        """Return one byte as a character, which is a lone surrogate unless the byte is ASCII."""
        return " " if escape == "+" else bytes.fromhex(escape[1:]).decode(errors="surrogateescape")

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        """Choose to escape every reserved character."""
        return Encoder.URL_COMPONENT

    def decode(self, text: str) -> str:
        """Undo the escapes. Raises ValueError if a reserved character is not escaped."""
        # Some consumers read + as a space and others do not, so a text that holds one has no sure meaning.
        if not re.fullmatch(r"(?:[-A-Za-z0-9._~]|%[0-9a-fA-F]{2})*+", text):
            raise ValueError
        return unquote(text, errors="surrogateescape")


class Entities(Escapes):
    """The character references of XML and HTML, in an element's text or in an attribute."""

    escape = re.compile(r"&(?:lt|gt|amp|quot|apos|#0*(?:9|[1-9][0-9]|1[01][0-9]|12[0-6])|#x0*[2-7][0-9a-fA-F]);")
    _forbidden = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\ufffe\uffff]")

    def character(self, escape: str) -> str:
        """Return the character that a reference stands for."""
        return html.unescape(escape) or "?"

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        """Choose XML's references. Raises InputError for a character that XML cannot hold."""
        if self._forbidden.search(require_text(piece)):
            raise refusal(piece, "XML")
        return Encoder.XML

    def decode(self, text: str) -> str:
        """Undo the references. Raises ValueError if a character of markup is not escaped."""
        if re.search("[<&\"'\r]", self.escape.sub("", text)):
            raise ValueError
        return html.unescape(text)


@dataclass(frozen=True)
class Base64(Codec):
    """Base64 that a placeholder came in. It is written again with the same alphabet and padding, on one line."""

    url_safe: bool = False
    padded: bool = True
    inferred = False

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        """Choose the encoder with this alphabet and padding."""
        if self.url_safe:
            return Encoder.BASE64_URL if self.padded else Encoder.BASE64_URL_UNPADDED
        return Encoder.BASE64 if self.padded else Encoder.BASE64_UNPADDED

    def decode(self, text: str) -> str:
        """Return what the text decodes to. Raises ValueError if it is not base64."""
        text = text.translate(_TO_STANDARD_BASE64) if self.url_safe else text
        return decode_base64(text if self.padded else text + "=" * (-len(text) % 4)).decode(errors="surrogateescape")


JSON_STRING = JsonString()
ENTITIES = Entities()
