"""Edits the text of a document so that it holds other data, and leaves the rest of it unchanged, byte for byte.

This is how comments, key order and layout survive a render. When a change cannot be made as small edits, the writer
dumps the whole document instead.
"""

import json
import re
from typing import Any, NamedTuple

import yaml

from keyturn.manifests.scalars import UNPRINTABLE, escape_unprintable
from keyturn.manifests.stream import Source
from keyturn.manifests.tree import OutlineNode, Outliner

# A scalar's span opens with its anchor and tag, between which there may be comments.
PROPERTIES = re.compile(r"(?:(?:&[-\w]+|!\S*)(?:\s+|#.*)*+)*+")
_TAG = re.compile(r"(#.*|&[-\w]+)|!\S*[ \t]*")
_BLOCK_HEADER = re.compile(r"[|>][-+0-9]*([^\r\n]*)")
_LITERAL_OPENING = re.compile(r"\|[-+]?(?:[ \t][^\r\n]*)?(\r?\n)( +)(?=\S)")
_FITS_A_BLOCK = re.compile(r"(?=\S)[^\x00-\x08\x0b-\x1f]*")
_ANCHOR_OR_MERGE = re.compile(r"(?<![^\s\[{,:])&|<<")
_PLAIN_KEY = re.compile(r"[a-z][-a-z0-9./]{5,}")


class Spliced(NamedTuple):
    """The edited text of a document."""

    text: str
    # False if the edits may have changed more than was meant. The caller must then parse the text and compare.
    is_sure: bool


class _MappingOutline(dict[str, OutlineNode]):
    """A mapping in an outline, with the event that opens it and the events of the keys that are written in it."""

    opening: Any
    written_keys: dict[str, Any]


class _KeyOutliner(Outliner):
    """Builds an outline that also says where each mapping and each key is written."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._opening: Any = None
        self._keys: dict[str, Any] = {}

    def node(self, event: Any, depth: int) -> Any:
        if type(event) is yaml.ScalarEvent and event.anchor is None:
            return event
        self._opening = event
        return super().node(event, depth)

    def key(self, event: Any, mapping: dict[str, Any]) -> str:
        self._keys[key := super().key(event, mapping)] = event
        return key

    def _mapping(self, depth: int) -> tuple[dict[str, Any], Any]:
        opening, outer, self._keys = self._opening, self._keys, {}
        entries, end = super()._mapping(depth)
        mapping = _MappingOutline(entries)
        mapping.opening, mapping.written_keys, self._keys = opening, self._keys, outer
        return mapping, end


def quote(data: Any) -> str:
    """Return the data as one line that means the same in JSON and anywhere in YAML. A string is double-quoted."""
    return escape_unprintable(json.dumps(data, ensure_ascii=False))


def requoted(written: str, replacement: str) -> str:
    """Return the text that puts `replacement` in the place of the scalar that is `written`.

    The scalar's anchor and comments are kept. Its tag is dropped, since a tag such as !!binary would no longer be true.
    """
    properties = PROPERTIES.match(written)
    index = properties.end() if properties else 0
    text = _TAG.sub(lambda match: match[1] or "", written[:index]) + replacement
    if header := _BLOCK_HEADER.match(written, index):
        # A block scalar's span runs on through the line breaks after it.
        trailing = written[len(written.rstrip(" \t\r\n")) :]
        text += header[1] + trailing.lstrip(" \t")
    return text


def splice(source: Source, data: Any) -> Spliced | None:
    """Return the source's text, edited to hold `data`, or None if small edits are not enough.

    The edits can replace scalars, and add, rename or remove keys. They cannot change the length of a list.
    """
    if data == source.data:
        return Spliced(source.text, not source.is_json)
    editor = _Editor(source)
    if not editor.change(source.outline(_KeyOutliner), source.data, data):
        return None
    parts, index = [], 0
    for (start, end), text in sorted(editor.edits.items()):
        parts += [source.text[index:start], text]
        index = end
    return Spliced("".join([*parts, source.text[index:]]), editor.is_sure)


class _Editor:
    """Collects edits, as the replacement for each span of the text. A method that cannot edit returns False."""

    def __init__(self, source: Source) -> None:
        self._text = source.text
        self._is_json = source.is_json
        self._line_end = "\r\n" if "\r\n" in source.text else "\n"
        self.edits: dict[tuple[int, int], str] = {}
        has_anchors = ("&" in source.text or "<<" in source.text) and _ANCHOR_OR_MERGE.search(source.text)
        self.is_sure = not source.is_json and not has_anchors

    def change(self, node: OutlineNode, old: Any, new: Any) -> bool:
        """Record the edits that turn the value at `node` from `old` into `new`."""
        if old is new or old == new:
            return True
        if isinstance(old, dict):
            return isinstance(new, dict) and self._change_mapping(node.content, old, new)
        if isinstance(old, list):
            has_same_length = isinstance(new, list) and len(old) == len(new)
            return has_same_length and all(map(self.change, node.content, old, new))
        start, end = _span(node.content)
        self.is_sure = self.is_sure and isinstance(old, str) and isinstance(new, str)
        written = self._text[start:end]
        if node.content.style == "|" and (block := _literal_block(written, old, new)):
            self.edits[start, end], self.is_sure = block, False
        else:
            self.edits[start, end] = requoted(written, quote(new)) if written else f" {quote(new)}"
        return True

    def _change_mapping(self, mapping: _MappingOutline, old: dict[str, Any], new: dict[str, Any]) -> bool:
        names = {key: key for key in old if key in new}
        removed, added = [key for key in old if key not in new], [key for key in new if key not in old]
        if removed:
            self.is_sure = False
            if not mapping.written_keys.keys() >= set(removed):
                return False
            # As many keys went as came, so they are taken to have been renamed, in order.
            if len(removed) == len(added):
                names |= dict(zip(removed, added, strict=True))
                self.edits |= {_span(mapping.written_keys[key]): quote(names[key]) for key in removed}
            elif added or not all(self._remove(mapping, key) for key in removed):
                return False
        elif added and not self._add(mapping, {key: new[key] for key in added}):
            return False
        return all(self.change(mapping[key], old[key], new[name]) for key, name in names.items())

    def _is_flow(self, mapping: _MappingOutline) -> bool:
        return self._is_json or bool(mapping.opening.flow_style)

    def _add(self, mapping: _MappingOutline, entries: dict[str, Any]) -> bool:
        if self._is_flow(mapping):
            index = mapping.opening.end_mark.index
            self.edits[index, index] = quote(entries)[1:-1] + (", " if mapping else "")
            return True
        if not mapping.written_keys:
            return False
        # New entries go before the first key, because it is hard to tell where the last value ends.
        first = min((event.start_mark for event in mapping.written_keys.values()), key=lambda mark: mark.index)
        self.is_sure = self.is_sure and first.index == mapping.opening.start_mark.index
        line_break = self._line_end + " " * first.column
        self.edits[first.index, first.index] = _block_entries(entries, line_break) + line_break
        return True

    def _remove(self, mapping: _MappingOutline, key: str) -> bool:
        value: Any = mapping[key].content
        if self._is_flow(mapping) or isinstance(value, dict | list):
            return False
        mark = mapping.written_keys[key].start_mark
        self.edits[mark.index - mark.column, self._text.find("\n", value.end_mark.index - 1) + 1] = ""
        return True


def _literal_block(written: str, old: Any, new: Any) -> str | None:
    """Return `new` as a literal block with the header and margin of `written`, or None if that cannot hold it.

    This keeps an embedded file readable after a value has been put into it.
    """
    opening = _LITERAL_OPENING.match(written)
    if not opening or not isinstance(old, str) or not isinstance(new, str):
        return None
    lines = new.rstrip("\n")
    was_only_a_placeholder = re.fullmatch(r"<[^<>]*>\n*", old)
    # The header's chomping indicator stays, so the number of final line breaks must stay too.
    has_same_ending = len(new) - len(lines) == len(old) - len(old.rstrip("\n"))
    if was_only_a_placeholder or not has_same_ending:
        return None
    is_printable = _FITS_A_BLOCK.fullmatch(lines) and not UNPRINTABLE.search(lines)
    ends_in_blank_line = not lines.rpartition("\n")[2].strip()
    if not is_printable or ends_in_blank_line:
        return None
    line_break, margin = opening.groups()
    last = written.find(line_break, len(written.rstrip()))
    content = line_break.join(line and margin + line for line in lines.split("\n"))
    return written[: opening.start(2)] + content + (written[last:] if last >= 0 else "")


def _block_entries(entries: dict[str, Any], line_break: str) -> str:
    """Return new entries of a block mapping. `line_break` includes the margin of that mapping."""

    def value(item: Any) -> str:
        if isinstance(item, dict) and item:
            return f"{line_break}  {_block_entries(item, f'{line_break}  ')}"
        # Text with double quotes, such as JSON, reads better in single quotes, if it is printable and has none itself.
        suits_single_quotes = isinstance(item, str) and '"' in item and re.fullmatch("[ -&(-~]*", item)
        return f" '{item}'" if suits_single_quotes else f" {quote(item)}"

    return line_break.join(
        f"{key if _PLAIN_KEY.fullmatch(key) else quote(key)}:{value(entries[key])}" for key in entries
    )


def _span(event: Any) -> tuple[int, int]:
    return event.start_mark.index, event.end_mark.index
