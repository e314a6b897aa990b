"""A text with holes, each of which knows the encodings between the text and the value inside.

A hole holds a chain of nodes: an EncodedNode for each format around the value, and a ReferenceNode at the end. A
Template is a node too, so base64 can hold a whole text with further holes. The same chain writes a value, and reads one
back from text that another program wrote.

Texts are str throughout. Bytes that are not UTF-8 travel as lone surrogates, and must end up encoded or be refused.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias, final

from keyturn.errors import InputError
from keyturn.render.placeholders.lookup import Resolved
from keyturn.render.placeholders.syntax import LiteralText, Placeholder
from keyturn.stores.store import FieldType
from keyturn.values.encodings import Encoder, indented

# What a hole stands for. A str is a token: a word that a chart was rendered with in the place of a value.
Reference: TypeAlias = Placeholder | LiteralText | str
# The text that a consumer decodes at each reference.
Readings: TypeAlias = list[tuple[Reference, str]]

# This character replaces each one of a hole while the text around is examined, so that no hole is taken for syntax.
BLANK = "\U0010fffd"
# When a text is read back, at most this many places are tried as the end of one hole.
_MAX_TRIES = 200
# No nesting of encodings that charts use makes a text more than this many times longer.
_MAX_GROWTH = 32


class FillContext(NamedTuple):
    """What the caller provides for writing a template: the values, and a way to report an ambiguous one."""

    look_up: Callable[[Reference], Resolved]
    # This is called with a message if a value may be meant in two ways. It may raise InputError.
    on_ambiguity: Callable[[str], None] = lambda _: None


@dataclass(frozen=True, slots=True)
class Piece:
    """Text on its way into a hole. Each codec takes one piece and gives the next, from the value outwards."""

    text: str = field(repr=False)
    # How messages speak of the value, such as "key pw of kv/data/db".
    name: str
    type: FieldType = "string"
    # The modifier by which the user has said that the text is ready for the format directly around it.
    as_is: Literal["raw", "indent", "urlencode"] | None = None
    # Whether the text is still the value itself, which no codec has encoded yet.
    is_stored: bool = False


class TemplateNode(Protocol):
    """What stands in a hole: a reference, an encoding of another node, or a text with holes of its own."""

    def references(self) -> Iterator[Reference]:
        """Yield the placeholders and tokens under this node, in the order of the text."""

    def write(self, context: FillContext) -> Piece:
        """Return the text with its values filled in. Raises InputError for a value that cannot be written safely."""

    def read(self, actual: str, context: FillContext) -> Readings:
        """Return what a consumer finds at each reference, if `actual` stands in this node's place.

        Raises ValueError if `actual` does not have the shape of this node.
        """


class Hole(NamedTuple):
    """A range of a template's text, and the node that replaces it."""

    start: int
    end: int
    node: TemplateNode


class Codec:
    """The rules for one kind of place in a format, such as a URL's password or a shell's double quotes.

    A codec writes no escapes itself. It chooses an Encoder from the table in `keyturn.values.encodings`, so the search
    for values can read whatever a codec writes.
    """

    # True if Keyturn guessed this format from the text around the hole, in which case `| raw` overrides the guess.
    # False if the placeholder itself came encoded in this way.
    inferred = True

    def encoder_for(self, piece: Piece, context: FillContext) -> Encoder:
        """Choose how this text is written. Raises InputError if no way is sure to be read back correctly."""
        raise NotImplementedError

    def decode(self, text: str) -> str:
        """Return what a consumer reads from text that another program wrote here. Raises ValueError if unsure."""
        raise NotImplementedError

    @final
    def encode(self, piece: Piece, context: FillContext) -> str:
        """Write the text with the encoder that `encoder_for` chooses."""
        return self.encoder_for(piece, context).write(piece.text)

    def apply(self, piece: Piece, context: FillContext) -> Piece:
        """Return what the next codec outwards is given: the encoded text, unless a modifier overrides this codec."""
        if self.inferred and piece.as_is in ("raw", "indent"):
            return Piece(piece.text, piece.name)
        return Piece(self.encode(piece, context), piece.name)


def refusal(piece: Piece, where: str) -> InputError:
    """Make the error for a value that could be misread. `where` names the place, as in "an INI setting"."""
    return InputError(
        f"the value of {piece.name} could be misread inside {where}; give it a field of its own, "
        "or end the placeholder with `| raw` to insert it as it is"
    )


@dataclass(frozen=True, slots=True)
class ReferenceNode:
    """A placeholder or a token, which is replaced by its value."""

    reference: Reference

    def references(self) -> Iterator[Reference]:
        """Yield the one reference."""
        yield self.reference

    def write(self, context: FillContext) -> Piece:
        """Return the value, and note the modifiers that tell the codecs around it how to treat it."""
        value = context.look_up(self.reference)
        text = value.reveal().decode(errors="surrogateescape")
        if value.indent:
            text = indented(text, value.indent)
        if "raw" in value.modifiers:
            return Piece(text, value.name, value.type, "raw")
        if value.indent is not None:
            return Piece(text, value.name, as_is="indent")
        is_url_encoded = value.modifiers[-1:] == ("urlencode",)
        return Piece(text, value.name, value.type, "urlencode" if is_url_encoded else None, is_stored=True)

    def read(self, actual: str, context: FillContext) -> Readings:
        """Return all of `actual` as the value."""
        return [(self.reference, actual)]


@dataclass(frozen=True, slots=True)
class EncodedNode:
    """A node whose text passes through a codec."""

    codec: Codec
    inner: TemplateNode

    def references(self) -> Iterator[Reference]:
        """Yield the references of the inner node."""
        return self.inner.references()

    def write(self, context: FillContext) -> Piece:
        """Write the inner node, and encode the result."""
        return self.codec.apply(self.inner.write(context), context)

    def read(self, actual: str, context: FillContext) -> Readings:
        """Decode `actual`, and read the inner node from the result."""
        return as_written(self, actual, context) or self.inner.read(self.codec.decode(actual), context)


@dataclass(frozen=True, slots=True)
class Template:
    """A text and its holes, which are in order and do not overlap."""

    text: str = field(repr=False)
    holes: Sequence[Hole]

    def references(self) -> Iterator[Reference]:
        """Yield the references of every hole."""
        for hole in self.holes:
            yield from hole.node.references()

    def only(self) -> TemplateNode | None:
        """Return the node that stands for the whole text, or None if there is any other text."""
        return self.holes[0].node if self.holes and self.holes[0][:2] == (0, len(self.text)) else None

    def literals(self) -> list[str]:
        """Return the text before, between and after the holes."""
        ends, starts = [0, *(hole.end for hole in self.holes)], [*(hole.start for hole in self.holes), None]
        return [self.text[end:start] for end, start in zip(ends, starts, strict=True)]

    def join(self, texts: Sequence[str]) -> str:
        """Return the text with one of `texts` in each hole."""
        return "".join(literal + text for literal, text in zip(self.literals(), [*texts, ""], strict=True))

    def write(self, context: FillContext) -> Piece:
        """Fill every hole. If one hole is the whole text, its value keeps its type."""
        if only := self.only():
            return only.write(context)
        pieces = [hole.node.write(context) for hole in self.holes]
        return Piece(self.join([piece.text for piece in pieces]), pieces[0].name if pieces else "")

    def read(self, actual: str, context: FillContext) -> Readings:
        """Match the literal text against `actual`, and read each hole from what lies between."""
        first, *literals = self.literals()
        if not actual.startswith(first) or not actual.endswith(literals[-1] if literals else first):
            raise ValueError
        index, readings = len(first), []
        for hole, literal in zip(self.holes, literals, strict=True):
            if hole is self.holes[-1]:
                end = len(actual) - len(literal)
                if end < index:
                    raise ValueError
                found = hole.node.read(actual[index:end], context)
            else:
                end, found = _read_up_to(hole, literal, actual, index, context)
            readings += found
            index = end + len(literal)
        if index != len(actual):
            raise ValueError
        return readings


def as_written(node: TemplateNode, actual: str, context: FillContext) -> Readings | None:
    """Return the values themselves if `actual` is exactly what Keyturn would write for the node, or else None."""
    try:
        if node.write(context).text != actual:
            return None
    except InputError:
        return None
    return [(reference, _text(context, reference)) for reference in node.references()]


def blanked(text: str, spans: Sequence[tuple[int, int] | Hole]) -> str:
    """Return the text with BLANK for each character of the spans, which must be in order.

    Positions stay the same. Other modules call such a text `masked`.
    """
    parts, index = [], 0
    for start, end, *_ in spans:
        parts += [text[index:start], BLANK * (end - start)]
        index = end
    return "".join([*parts, text[index:]])


def _read_up_to(hole: Hole, literal: str, actual: str, index: int, context: FillContext) -> tuple[int, Readings]:
    """Read a hole that starts at `index` and is followed by `literal`, and return its end and its readings.

    A value may itself hold the text that follows it, so each place where that text occurs is tried. The first that
    gives the expected values wins, or else the first that can be read at all.
    """
    first = None
    values_length = sum(len(context.look_up(reference)) for reference in hole.node.references())
    furthest = index + _MAX_GROWTH * (hole.end - hole.start + values_length) + len(literal)
    end = actual.find(literal, index)
    for _ in range(_MAX_TRIES):
        if end < 0:
            break
        try:
            readings = hole.node.read(actual[index:end], context)
        except ValueError:
            pass
        else:
            if all(text == _text(context, reference) for reference, text in readings):
                return end, readings
            first = first or (end, readings)
        # Further on, the expected values cannot end. A search there is of use only while nothing has been read.
        end = actual.find(literal, end + 1, furthest if first else None)
    if first is None:
        raise ValueError
    return first


def _text(context: FillContext, reference: Reference) -> str:
    return context.look_up(reference).reveal().decode(errors="surrogateescape")
