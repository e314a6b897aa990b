"""Splitting a policy's text into literal text and `{{ variables }}`, which may be nested."""

import re
from itertools import groupby
from typing import NamedTuple, TypeAlias

from keyturn.errors import InputError

MAX_NESTING = 8
_OPENING = re.compile(r"\\\{\{|\\\$\(|\{\{")
_QUOTES = ("'", '"', "`")
_PLAIN = re.compile(r"""[^\\{}'"`]+""")


class ParsedVariable(NamedTuple):
    """One `{{ ... }}`: the text of its expression, and the variables that are nested in that text."""

    parts: tuple["Part", ...]
    # With its braces, as written.
    source: str


Part: TypeAlias = str | ParsedVariable


def parse_variables(text: str) -> list[Part]:
    """Return the literal pieces, with `\\{{` and `\\$(` unescaped, and the variables between them.

    Raises InputError if a variable is not closed, or is nested too deeply.
    """
    parts: list[Part] = []
    index = 0
    known: dict[int, ParsedVariable | None] = {}
    while found := _OPENING.search(text, index):
        parts.append(text[index : found.start()])
        if found[0] != "{{":
            parts.append(found[0][1:])
            index = found.end()
            continue
        variable = _variable(text, found.start(), 1, known)
        if variable is None:
            raise InputError("a {{ or a quote inside it is not closed; write \\{{ for literal braces")
        parts.append(variable)
        index = found.start() + len(variable.source)
    return _joined([*parts, text[index:]])


def _variable(text: str, start: int, nesting: int, known: dict[int, ParsedVariable | None]) -> ParsedVariable | None:
    """Return the variable that opens at `start`, or None if it never closes.

    `known` remembers each answer. Each `{{` that never closes nests all later ones one level deeper, so the limit on
    nesting also limits how often the text is read.
    """
    if nesting > MAX_NESTING:
        raise InputError(f"variables are nested deeper than the limit of {MAX_NESTING}")
    if start not in known:
        known[start] = _scan(text, start, nesting, known)
    return known[start]


def _scan(text: str, start: int, nesting: int, known: dict[int, ParsedVariable | None]) -> ParsedVariable | None:
    parts: list[Part] = []
    # `{{-` turns off Kyverno's rescan of the result, which Keyturn never does.
    index = start + (3 if text.startswith("-", start + 2) else 2)
    quote, depth = "", 0
    while index < len(text):
        piece = plain[0] if (plain := _PLAIN.match(text, index)) else text[index]
        if text.startswith("\\{{", index):
            piece, index = "{{", index + 1
        elif text.startswith("{{", index):
            if inner := _variable(text, index, nesting + 1, known):
                parts.append(inner)
                index += len(inner.source)
                continue
            piece = "{{"
        elif quote:
            if piece == "\\" and text[index + 1 : index + 2] in (quote, "\\"):
                piece = text[index : index + 2]
            elif piece == quote:
                quote = ""
        elif piece in _QUOTES:
            quote = piece
        elif not depth and text.startswith("}}", index):
            return ParsedVariable(tuple(_joined(parts)), text[start : index + 2])
        else:
            depth += {"{": 1, "}": -1 if depth else 0}.get(piece, 0)
        parts.append(piece)
        index += len(piece)
    return None


def _joined(parts: list[Part]) -> list[Part]:
    """Return the parts with neighbouring texts joined into one, and without empty ones."""
    joined: list[Part] = []
    for is_text, group in groupby(parts, lambda part: isinstance(part, str)):
        run = list(group)
        joined += ["".join(map(str, run))] if is_text else run
    return [part for part in joined if part != ""]
