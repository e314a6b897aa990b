"""Parses one YAML document, either as plain data or as an outline that also says where each part is written.

libyaml does the parsing and yields events. This module gives them the meaning that Kubernetes gives them, which differs
from PyYAML's for scalars, merges and duplicate keys. It also limits nesting and the expansion of aliases.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from sys import intern
from typing import Any, NamedTuple

import yaml
from yaml import AliasEvent, MappingEndEvent, MappingStartEvent, ScalarEvent, SequenceEndEvent, SequenceStartEvent

from keyturn.errors import InputError, Location
from keyturn.manifests import scalars
from keyturn.manifests.files import LimitError, syntax_hints

MAX_DEPTH = 200
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
ALIAS_ALLOWANCE = 2 * 2**20
ALIAS_FACTOR = 4

# A plain scalar is a string unless it starts with one of these, or is one of `scalars.WORDS`.
_NUMBER_STARTS = frozenset("+-.0123456789")
_YAML_HINTS = {r" *\t": "indent with spaces, not tabs"}


class OutlineNode(NamedTuple):
    """One value of a document, with its line.

    In an outline, `content` is a ScalarEvent, or a dict or list of further nodes. `line` counts from 0 at the start of
    the document, and for a value in a mapping it is the line of the key.
    """

    line: int
    content: Any


@dataclass(slots=True)
class AliasBudget:
    """The number of characters that aliases may still expand to, which stops a "billion laughs" document.

    All documents of a file share one budget, so that a file cannot multiply the limit by having many of them.
    """

    left: int

    @classmethod
    def unlimited(cls) -> "AliasBudget":
        """Return a budget for parsing text again that has already been read within its limit."""
        return cls(2**62)

    @classmethod
    def for_text(cls, text: str) -> "AliasBudget":
        """Return the budget for a file with this text."""
        return cls(ALIAS_ALLOWANCE + ALIAS_FACTOR * len(text))


def is_too_deep(data: Any) -> bool:
    """Whether the data is nested deeper than MAX_DEPTH. The check does not recurse, so it is safe on any data."""
    level = [data] if isinstance(data, dict | list) else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return False
    return True


class DataBuilder:
    """Builds the data of one document from libyaml's events. `start` is where the document's text begins.

    A reader with other rules overrides `node`, `key` or `merge`, and passes its class to `parse`.
    """

    # Subclasses that build an outline set this. It is a flag and not an override, to keep calls out of the inner loop.
    outline = False

    def __init__(self, next_event: Callable[[], Any], start: Location, budget: AliasBudget) -> None:
        self._next = next_event
        self._start = start
        self._budget = budget
        # For each anchor: its first event, its value and its expanded size. It is None while the value is being read.
        self._anchors: dict[str, tuple[Any, Any, int] | None] = {}
        self._has_aliased_collection = False
        # The line of the root node, counted from 0.
        self.first_line = 0
        # The line of each mapping that is an item of a list, by its id.
        self.item_lines: dict[int, int] = {}

    def document(self) -> Any:
        """Consume all events and return the document's root, or None if the text has only comments."""
        self._next()
        if type(self._next()) is yaml.StreamEndEvent:
            return None
        event = self._next()
        self.first_line = event.start_mark.line
        root = self.node(event, 1)
        self._next()
        if type(last := self._next()) is not yaml.StreamEndEvent:
            # kubectl would silently drop everything after the first document.
            raise self.error("put --- on a line of its own, ended by LF or CRLF, before this document", last)
        if self._has_aliased_collection and not self.outline:
            if is_too_deep(root):
                raise self.error(TOO_DEEP, event)
            self.item_lines.clear()
            # The data is copied, so that a caller can change one place without changing its aliases.
            return json.loads(json.dumps(root))
        return root

    def node(self, event: Any, depth: int) -> Any:
        """Consume the events of the value that starts with `event`, and return that value."""
        kind = type(event)
        if kind is AliasEvent:
            return self._alias(event)[1]
        anchor = event.anchor
        if anchor is not None:
            self._anchors[anchor] = None
            budget_before = self._budget.left
        if kind is ScalarEvent:
            value, end = event if self.outline else self._scalar(event, scalars.as_json), event
        elif depth > MAX_DEPTH:
            raise self.error(TOO_DEEP, event)
        elif kind is MappingStartEvent:
            value, end = self._mapping(depth + 1)
        else:
            value, end = self._sequence(depth + 1)
        if anchor is not None and self._anchors[anchor] is None:
            # An alias to this anchor costs its written length, plus what the aliases inside it have cost.
            size = end.end_mark.index - event.start_mark.index + budget_before - self._budget.left
            self._anchors[anchor] = (event, value, size)
        return value

    def key(self, event: Any, mapping: dict[str, Any]) -> str:
        """Return the string under which `mapping` will hold the value that follows this key's event."""
        return str(self._scalar(event, scalars.as_key))

    def merge(self, mapping: dict[str, Any], merged: dict[str, Any]) -> None:
        """Apply a `<<` key. In Kubernetes, unlike standard YAML, it overrides the keys that are written before it."""
        mapping.update(merged)

    def error(self, message: str, event: Any) -> InputError:
        """Return an error that points at the line of an event."""
        return InputError(message, self.locate(event.start_mark.line))

    def locate(self, line: int) -> Location:
        """Return the place in the file of a line that is counted from 0 at the start of the document."""
        return Location(self._start.file, (self._start.line or 1) + line)

    def _mapping(self, depth: int) -> tuple[dict[str, Any], Any]:
        """Consume a mapping's entries, and return the mapping and its closing event."""
        mapping: dict[str, Any] = {}
        # This loop takes most of the reading time, so its conditions are written inline and use local names.
        next_event, outline, words = self._next, self.outline, scalars.WORDS
        while (kind := type(event := next_event())) is not MappingEndEvent:
            if kind is not ScalarEvent or event.anchor is not None:
                key = self.key(self._key_scalar(event, depth), mapping)
            elif (key := event.value) == "<<" and (event.implicit[0] or event.tag == f"{scalars.TAG}merge"):
                self.merge(mapping, self._merged(depth))
                continue
            elif outline or key in words or key[0] in _NUMBER_STARTS or event.tag:
                # The key may not be an ordinary string.
                key = self.key(event, mapping)
            # The same few keys recur in every object, and would take a fifth of the memory.
            key, child = intern(key), next_event()
            if outline:
                mapping[key] = OutlineNode(event.start_mark.line, self.node(child, depth))
            elif (
                type(child) is ScalarEvent
                and (text := child.value) not in words
                and text[0] not in _NUMBER_STARTS
                and child.anchor is None
                and child.tag is None
            ):
                # Most values are ordinary strings, and two calls for each would cost a fifth of the reading time.
                mapping[key] = text
            else:
                mapping[key] = self.node(child, depth)
        return mapping, event

    def _sequence(self, depth: int) -> tuple[list[Any], Any]:
        items = []
        while type(event := self._next()) is not SequenceEndEvent:
            item = self.node(event, depth)
            if type(item) is dict:
                self.item_lines[id(item)] = event.start_mark.line
            items.append(OutlineNode(event.start_mark.line, item) if self.outline else item)
        return items, event

    def _key_scalar(self, event: Any, depth: int) -> Any:
        """Return the scalar event behind a key that is an alias or has an anchor. Any other such key is refused."""
        if type(event) is AliasEvent:
            written = self._alias(event)[0]
        else:
            self.node(written := event, depth)
        if type(written) is not ScalarEvent:
            raise self.error("a key is a mapping or a list; is this a template that was not rendered?", event)
        return written

    def _merged(self, depth: int) -> dict[str, Any]:
        """Consume the value of a `<<` key, and return the entries that it brings. In a list, the earlier one wins."""
        event = self._next()
        value = self.node(event, depth)
        sources = [value]
        if type(event) is SequenceStartEvent:
            sources = [item.content for item in value] if self.outline else value
        if not all(isinstance(source, dict) for source in sources):
            raise self.error("<< takes a mapping or a list of mappings", event)
        return {key: item for source in reversed(sources) for key, item in source.items()}

    def _alias(self, event: Any) -> tuple[Any, Any, int]:
        """Return the anchor that an alias names, and charge its size to the budget."""
        target = self._anchors.get(event.anchor)
        if target is None:
            if event.anchor in self._anchors:
                raise self.error("an alias stands inside its own anchor", event)
            raise self.error("an alias names no earlier anchor; quote a value that starts with *", event)
        first_event, _, size = target
        self._budget.left -= size
        if self._budget.left < 0:
            limit = f"{ALIAS_ALLOWANCE // 2**20} MiB plus {ALIAS_FACTOR} times the file's size"
            raise LimitError(f"aliases expand past the limit of {limit}", self.locate(event.start_mark.line))
        self._has_aliased_collection |= type(first_event) is not ScalarEvent
        return target

    def _scalar(self, event: Any, convert: Callable[[scalars.Scalar], scalars.Scalar]) -> scalars.Scalar:
        text: str = event.value
        try:
            if event.tag == "!vault":
                raise ValueError("!vault is opened in an inventory or a secrets file, not here; use a placeholder")
            if event.tag:
                value = scalars.read_tagged(text, event.tag)
            else:
                value = text if event.style else scalars.read_plain(text)
            return value if type(value) is str else convert(value)
        except ValueError as error:
            raise self.error(str(error), event) from None


class Outliner(DataBuilder):
    """Builds an outline: a tree of `OutlineNode` in the shape of the data, whose scalars are not yet interpreted."""

    outline = True


def parse(
    text: str,
    start: Location,
    budget: AliasBudget | None = None,
    builder: type[DataBuilder] = DataBuilder,
    item_lines: dict[int, int] | None = None,
) -> OutlineNode:
    """Parse the one document in `text`, and return the root that `builder` makes with the root's line.

    Raises InputError, with the line and never with the text. If `item_lines` is given, the builder's are added to it.
    """
    data = text.encode()
    reader = builder(yaml.CBaseLoader(data).get_event, start, budget or AliasBudget.for_text(text))
    try:
        root = reader.document()
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(error, text, reader.locate) from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position)
        raise InputError(f"invalid YAML: {error.reason}", reader.locate(line)) from None
    except UnicodeDecodeError:
        raise InputError("invalid YAML: a tag is not valid UTF-8", start) from None
    if item_lines is not None:
        item_lines.update(reader.item_lines)
    return OutlineNode(reader.first_line, root)


def is_well_formed(text: str) -> bool:
    """Whether the text is valid YAML. The check stays in C, and takes a fifth of the time that `parse` does."""
    try:
        yaml.CBaseLoader(text.encode()).raw_parse()
    except yaml.YAMLError:
        return False
    return True


def _syntax_error(error: yaml.MarkedYAMLError, text: str, locate: Callable[[int], Location]) -> InputError:
    line = error.problem_mark.line if error.problem_mark else 0
    first = error.context_mark.line if error.context_mark else line
    # libyaml's messages are constants, unlike those of PyYAML's own parser, which quote the text.
    message = f"invalid YAML: {error.problem}"
    if "nesting depth" in message:
        # libyaml reads ahead, and may reach its own, higher limit first.
        return InputError(TOO_DEEP, locate(line))
    if first != line:
        message += f" ({error.context} at line {locate(first).line})"
    hints = syntax_hints(text, line + 1, _YAML_HINTS)
    return InputError("; ".join([message, *hints]), locate(line))
