"""A text with holes, each of which knows the encodings between it and the value inside.

Texts are str throughout. Bytes that are not UTF-8 travel as lone surrogates, and must end up encoded or be refused.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol, TypeAlias

from keyturn.errors import InputError
from keyturn.render.placeholders.lookup import Resolved
from keyturn.render.placeholders.modifiers import indented
from keyturn.render.placeholders.syntax import Escaped, Placeholder
from keyturn.stores.store import FieldType

# A str is a token.
Reference: TypeAlias = Placeholder | Escaped | str
Readings: TypeAlias = list[tuple[Reference, str]]

# Stands over each character of a hole while the text around it is examined, so that it is not taken for syntax.
BLANK = "\U0010fffd"
_MAX_TRIES = 200


class Filling(NamedTuple):
    look_up: Callable[[Reference], Resolved]
    # Told of a value that may be meant in another way than it is written. It may raise InputError.
    doubt: Callable[[str], None] = lambda _: None


@dataclass(frozen=True, slots=True)
class Piece:
    """What goes into a hole. With `as_is`, the innermost context that Keyturn only inferred is to leave it alone."""

    text: str = field(repr=False)
    name: str
    type: FieldType = "string"
    as_is: Literal["raw", "indent", "urlencode"] | None = None
    # No context has encoded it yet.
    is_stored: bool = False


class Node(Protocol):
    def references(self) -> Iterator[Reference]: ...

    def write(self, filling: Filling) -> Piece: ...

    def read(self, actual: str, filling: Filling) -> Readings:
        """What a consumer finds at each reference if `actual` stands here. Raises ValueError if it does not fit."""


class Hole(NamedTuple):
    start: int
    end: int
    node: Node


class Codec:
    """One way of writing text inside other text. `encode` raises `refusal`, and `decode` ValueError."""

    # False if the placeholder itself came encoded this way, which leaves no doubt.
    inferred = True

    def encode(self, piece: Piece, filling: Filling) -> str:
        raise NotImplementedError

    def decode(self, text: str) -> str:
        raise NotImplementedError

    def apply(self, piece: Piece, filling: Filling) -> Piece:
        if self.inferred and piece.as_is in ("raw", "indent"):
            return Piece(piece.text, piece.name)
        return Piece(self.encode(piece, filling), piece.name)


def refusal(piece: Piece, context: str) -> InputError:
    return InputError(
        f"the value of {piece.name} could be misread inside {context}; give it a field of its own, "
        "or end the placeholder with `| raw` to insert it as it is"
    )


@dataclass(frozen=True, slots=True)
class Mark:
    reference: Reference

    def references(self) -> Iterator[Reference]:
        yield self.reference

    def write(self, filling: Filling) -> Piece:
        value = filling.look_up(self.reference)
        text = value.reveal().decode(errors="surrogateescape")
        if value.indent:
            text = indented(text, value.indent)
        if "raw" in value.modifiers:
            return Piece(text, value.name, value.type, "raw")
        if value.indent is not None:
            return Piece(text, value.name, as_is="indent")
        return Piece(
            text, value.name, value.type, "urlencode" if "urlencode" in value.modifiers[-1:] else None, is_stored=True
        )

    def read(self, actual: str, filling: Filling) -> Readings:
        return [(self.reference, actual)]


@dataclass(frozen=True, slots=True)
class Encoded:
    codec: Codec
    inner: Node

    def references(self) -> Iterator[Reference]:
        return self.inner.references()

    def write(self, filling: Filling) -> Piece:
        return self.codec.apply(self.inner.write(filling), filling)

    def read(self, actual: str, filling: Filling) -> Readings:
        return as_written(self, actual, filling) or self.inner.read(self.codec.decode(actual), filling)


@dataclass(frozen=True, slots=True)
class Template:
    text: str = field(repr=False)
    holes: Sequence[Hole]

    def references(self) -> Iterator[Reference]:
        for hole in self.holes:
            yield from hole.node.references()

    def only(self) -> Node | None:
        """The node that is the whole text, if one is."""
        return self.holes[0].node if self.holes and self.holes[0][:2] == (0, len(self.text)) else None

    def literals(self) -> list[str]:
        """The text before, between and after the holes."""
        ends, starts = [0, *(hole.end for hole in self.holes)], [*(hole.start for hole in self.holes), None]
        return [self.text[end:start] for end, start in zip(ends, starts, strict=True)]

    def join(self, texts: Sequence[str]) -> str:
        return "".join(literal + text for literal, text in zip(self.literals(), [*texts, ""], strict=True))

    def write(self, filling: Filling) -> Piece:
        if only := self.only():
            return only.write(filling)
        pieces = [hole.node.write(filling) for hole in self.holes]
        return Piece(self.join([piece.text for piece in pieces]), pieces[0].name if pieces else "")

    def read(self, actual: str, filling: Filling) -> Readings:
        first, *literals = self.literals()
        if not actual.startswith(first) or not actual.endswith(literals[-1] if literals else first):
            raise ValueError
        index, readings = len(first), []
        for hole, literal in zip(self.holes, literals, strict=True):
            if hole is self.holes[-1]:
                end = len(actual) - len(literal)
                if end < index:
                    raise ValueError
                found = hole.node.read(actual[index:end], filling)
            else:
                end, found = _read_up_to(hole.node, literal, actual, index, filling)
            readings += found
            index = end + len(literal)
        if index != len(actual):
            raise ValueError
        return readings


def as_written(node: Node, actual: str, filling: Filling) -> Readings | None:
    """The values themselves, if `actual` is just what Keyturn would write."""
    try:
        if node.write(filling).text != actual:
            return None
    except InputError:
        return None
    return [(reference, _text(filling, reference)) for reference in node.references()]


def blanked(text: str, spans: Sequence[tuple[int, int] | Hole]) -> str:
    parts, index = [], 0
    for start, end, *_ in spans:
        parts += [text[index:start], BLANK * (end - start)]
        index = end
    return "".join([*parts, text[index:]])


def _read_up_to(node: Node, literal: str, actual: str, index: int, filling: Filling) -> tuple[int, Readings]:
    """A value may itself hold the text that follows it, so each place where that text occurs is tried."""
    first = None
    end = actual.find(literal, index)
    for _ in range(_MAX_TRIES):
        if end < 0:
            break
        try:
            readings = node.read(actual[index:end], filling)
        except ValueError:
            pass
        else:
            if all(text == _text(filling, reference) for reference, text in readings):
                return end, readings
            first = first or (end, readings)
        end = actual.find(literal, end + 1)
    if first is None:
        raise ValueError
    return first


def _text(filling: Filling, reference: Reference) -> str:
    return filling.look_up(reference).reveal().decode(errors="surrogateescape")
