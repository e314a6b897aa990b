"""Splits a file into its documents as kubectl does, and keeps the text of each so that it can be written back."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from typing import Any, TypeAlias

from keyturn.errors import InputError, Location
from keyturn.manifests.json_text import outline_json, parse_json
from keyturn.manifests.tree import AliasBudget, DataBuilder, OutlineNode, Outliner, is_well_formed, parse

# A function that is given a YAML document's text, and returns True if the caller has no use for its data.
Skip: TypeAlias = Callable[[str], bool] | None

_SEPARATOR = re.compile(r"\n---(.*)")
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_REST_OF_LINE = re.compile(r"[ \t\r]*\n?")


@dataclass(slots=True, eq=False)
class Source:
    """One document of a file, as text and as data.

    Joining `before`, `text` and `after` of all the sources of a file gives the whole file again.
    """

    text: str = field(repr=False)
    data: Any = field(repr=False)
    start: Location
    is_json: bool = False
    # The line of the first node, counted from the start of `text`.
    first_line: int = 0
    # The text around the document: separators, and documents that are empty or skipped.
    before: str = field(default="", repr=False)
    after: str = field(default="", repr=False)
    # The line of each mapping that is an item of a list, by its id. Most messages are about such an item, such as a
    # container's variable, and this spares them a second parse.
    item_lines: dict[int, int] = field(default_factory=dict, repr=False)
    _outline: OutlineNode | None = field(default=None, repr=False)

    def outline(self, builder: type[Outliner] = Outliner) -> OutlineNode:
        """Parse the text again, this time for the position of each part."""
        if self.is_json:
            return outline_json(self.text, self.start, builder)
        return parse(self.text, self.start, AliasBudget.unlimited(), builder)

    def line_of(self, prefix: tuple[str | int, ...], path: tuple[str | int, ...]) -> int:
        """Return the file's line for a field of the object at `prefix`, or for its nearest parent that is written."""
        steps = prefix + path
        with suppress(LookupError, TypeError):
            # Only list items are looked up by id. An item that a duplicate key has dropped leaves its id behind, and
            # a mapping that reuses the id overwrites that entry only if it is an item itself.
            if type(steps[-1]) is int and type(item := reduce(getitem, steps, self.data)) is dict:
                return (self.start.line or 1) + self.item_lines[id(item)]
        node = self._outline = self._outline or self.outline()
        for step in steps:
            try:
                node = node.content[step]
            except (LookupError, TypeError):
                break
        return (self.start.line or 1) + node.line


def read_sources(text: str, name: str, builder: type[DataBuilder] = DataBuilder, skip: Skip = None) -> list[Source]:
    """Return every document of the text that is not empty. `builder` makes the data of those that are YAML.

    A document that `skip` picks is only checked for syntax, and is kept as text between the others. The first document
    that has data is never skipped.
    """
    sources = []
    between: list[str] = []
    for piece in _pieces(text, name, builder, skip):
        if isinstance(piece, str):
            between.append(piece)
        elif piece.data is None:
            between.append(piece.text)
        else:
            piece.before, between = "".join(between), []
            sources.append(piece)
    if sources:
        sources[-1].after = "".join(between)
    return sources


def _pieces(text: str, name: str, builder: type[DataBuilder], skip: Skip) -> Iterator[Source | str]:
    """Yield the documents of the text, and the text between them as strings.

    As in kubectl, text that opens with `{` is a series of JSON values. If the first or second value turns out not to be
    JSON, the text from there on is read as YAML.
    """
    index, line, count = 0, 1, 0
    if not text.startswith("{", _end_of(_JSON_SPACE, text, 0)):
        yield from _yaml_pieces(text, name, line, builder, skip)
        return
    while (begin := _end_of(_JSON_SPACE, text, index)) < len(text):
        start = Location(name, line + text.count("\n", index, begin))
        try:
            data, end = parse_json(text, begin, start)
        except json.JSONDecodeError as error:
            cause = error.msg.removesuffix(" at").removesuffix(" starting")
            failure = InputError(f"invalid JSON: {cause}", Location(name, max(error.lineno, start.line or 1)))
            if count > 1:
                raise failure from None
            try:
                yield from _yaml_pieces(text[index:], name, line, builder)
            except InputError as as_yaml:
                raise (failure if name.lower().endswith(".json") else as_yaml) from None
            return
        end = _end_of(_REST_OF_LINE, text, end)
        yield text[index:begin]
        if data is not None:
            yield Source(text[begin:end], data, start, is_json=True)
        index, line, count = end, line + text.count("\n", index, end), count + 1
    yield text[index:]


def _yaml_pieces(
    text: str, name: str, line: int, builder: type[DataBuilder], skip: Skip = None
) -> Iterator[Source | str]:
    # kubectl reads line by line. It removes one CR from each line and adds a line break to the last, and both of
    # these change the value of a block scalar.
    if "\r\r\n" in text:
        text = text.replace("\r\n", "\n")
    if not text.endswith("\n"):
        text += "\n"
    budget = AliasBudget.for_text(text)
    # With a line break in front, the pattern starts with a literal, which is many times faster to search for.
    separators = [(match.start(), match.end(), match[1].strip()) for match in _SEPARATOR.finditer("\n" + text)]
    index, has_data = 0, False
    for begin, end, trailer in [*separators, (len(text), len(text), "")]:
        # Files that were joined with cat may each bring a byte order mark, which libyaml's positions leave out.
        document = text[index:begin].lstrip("\ufeff")
        if has_data and skip and skip(document) and is_well_formed(document):
            yield document
        elif document:
            start = Location(name, line)
            item_lines: dict[int, int] = {}
            first_line, data = parse(document, start, budget, builder, item_lines)
            yield Source(document, data, start, first_line=first_line, item_lines=item_lines)
            has_data = has_data or data is not None
        line += document.count("\n")
        if trailer and not trailer.startswith("#"):
            raise InputError("only a comment may follow --- on its line", Location(name, line))
        yield text[begin:end]
        index, line = end, line + 1


def _end_of(pattern: re.Pattern[str], text: str, index: int) -> int:
    """Return the index just after what the pattern matches at `index`."""
    match = pattern.match(text, index)
    return match.end() if match else index
