"""Takes a text apart, layer by layer, down to the placeholders and tokens in it.

A text is tried as JSON and then as YAML, and the search goes on in each of its strings. In any other text it goes on in
the stretches that are escaped or in base64. Each step hands the inner text back to the HoleFinder, so formats can nest
in any order.
"""

import re
from collections.abc import Iterator
from itertools import chain
from typing import Protocol

from keyturn.render.formats import lines
from keyturn.render.formats.codecs import ENTITIES, JSON_STRING, NOT_TEXT, Base64, Escapes, Percent, VerbatimCodec
from keyturn.render.formats.expansion import with_dollars_escaped
from keyturn.render.formats.json_text import json_holes
from keyturn.render.formats.nesting import Nesting
from keyturn.render.formats.place import FieldPlace
from keyturn.render.formats.template import BLANK, Codec, EncodedNode, Hole, Template, blanked
from keyturn.render.formats.urls import url_codecs
from keyturn.render.formats.yaml_text import yaml_holes
from keyturn.render.placeholders.syntax import Span

# These three match a stretch of text that is escaped in one way. Go's URL writers leave some reserved characters as
# they are, even inside a placeholder, so anything may stand between an escaped < and an escaped >.
_PERCENT_RUN = re.compile(
    r"""(?:%(?:25)*+3[cC](?:(?!%(?:25)*+3[cCeE])[^\s"<>])*+%(?:25)*+3[eE]|[-A-Za-z0-9._~+]++|%[0-9a-fA-F]{2})++"""
)
_JSON_ESCAPED = re.compile(
    r"""(?:\\++u003[cC](?:[^<>\n\\]++|\\++(?!u003[cCeE]))*+\\++u003[eE]|[^\s"'\\]++|(?:\\\\)++|\\\S)++"""
)
_HTML_ESCAPED = re.compile(r"""(?:&(?:amp;)*+lt;(?:(?!&(?:amp;)*+[lg]t;)[^<>\n])*+&(?:amp;)*+gt;|[^\s"'<>&]++|&)++""")
_WRAPPED_BASE64 = re.compile(r"\s*+((?:[A-Za-z0-9+/]{16,}+\r?\n)++[A-Za-z0-9+/=]++)\s*+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{6,}+={0,2}")
_URL_SAFE_BASE64 = re.compile(r"[A-Za-z0-9_-]{14,}+={0,2}")
_NOT_SINGLE_QUOTE = VerbatimCodec("single quotes", re.compile("'"))


class _Finder(Protocol):
    """The methods of HoleFinder through which this module goes on with each layer that it has decoded."""

    def holes(self, text: str, place: FieldPlace, nesting: Nesting) -> list[Hole]: ...

    def holes_at(self, text: str, marks: list[Span]) -> list[Hole]: ...

    @property
    def without_generic(self) -> "_Finder": ...


def find_holes(finder: _Finder, text: str, marks: list[Span], place: FieldPlace, nesting: Nesting) -> list[Hole]:
    """Return the holes of a text, in order. `marks` are the placeholders and tokens that are visible in it."""
    if text.startswith("\ufeff"):
        return [Hole(start + 1, end + 1, node) for start, end, node in finder.holes(text[1:], place, nesting.deeper())]

    def find(inner: str, key: str) -> list[Hole]:
        return finder.holes(inner, place.inside(key), nesting.deeper())

    masked = blanked(text, marks)
    if place.extension in lines.NOT_YAML - {"txt"} or lines.is_script(masked, place):
        return _unstructured_holes(finder, text, marks, place, nesting)
    if (structured := json_holes(text, masked, find)) is not None:
        return structured
    may_be_yaml = place.extension != "txt" and re.search(r":\s|-\s|\A\s*\[", masked)
    if may_be_yaml:
        structured = yaml_holes(text, marks, place.extension in ("yaml", "yml"), find)
    if structured is None:
        return _unstructured_holes(finder, text, marks, place, nesting)
    # A mark that no scalar covers is in a comment.
    rest = blanked(text, structured)
    comments = finder.holes_at(text, [mark for mark in marks if rest[mark.start] != BLANK])
    guarded = [hole._replace(node=EncodedNode(lines.ONE_LINE, hole.node)) for hole in comments]
    return sorted(structured + guarded, key=lambda hole: hole.start)


def _unstructured_holes(
    finder: _Finder, text: str, marks: list[Span], place: FieldPlace, nesting: Nesting
) -> list[Hole]:
    """Return the holes of a text that is neither JSON nor YAML, each with the codecs of the format around it."""
    # Escapes leave a token as it is, so a visible token may be inside an escaped stretch. A visible placeholder is not.
    rest = blanked(text, [mark for mark in marks if text[mark.start] == "<"])
    escaped: list[Hole] = []
    for codec, start, end in _escaped_runs(rest):
        if BLANK not in rest[start:end] and (not escaped or escaped[-1].end <= start):
            escaped += _within(finder, codec, text, start, end, nesting)
    rest = blanked(text, escaped)
    holes = finder.holes_at(text, [mark for mark in marks if rest[mark.start] != BLANK])
    # URL-safe runs go first, or the part of one after its last `-` or `_` could pass for standard base64.
    for pattern in (_URL_SAFE_BASE64, _BASE64):
        holes += _base64(finder, blanked(rest, sorted(hole[:2] for hole in holes)), pattern, place, nesting)
    holes = sorted(holes + escaped, key=lambda hole: hole.start)
    masked = blanked(text, holes)
    in_url = {index: codec for start, end, codec in url_codecs(masked) for index in range(start, end)}
    choose = lines.chooser(masked, place)
    came_escaped = {hole.start: hole.node.codec for hole in escaped if isinstance(hole.node, EncodedNode)}
    in_script = lines.is_script(masked, place)
    for index, (start, end, node) in enumerate(holes):
        url = [in_url[start]] if start in in_url and start not in came_escaped else []
        for outer in url + _still_needed(came_escaped.get(start), choose(start, end), in_script):
            node = EncodedNode(outer, node)
        holes[index] = Hole(start, end, node)
    return with_dollars_escaped(masked, holes, place) if place.expanded_by else holes


def _within(finder: _Finder, codec: Escapes, text: str, start: int, end: int, nesting: Nesting) -> list[Hole]:
    """Return the holes in a stretch of the text that is escaped as `codec` reads it."""
    # &lt;b&gt; is how people have always kept text from being taken for a generic placeholder.
    inner = finder.without_generic if codec is ENTITIES else finder
    holes = codec.within(text, start, end, lambda decoded: inner.holes(decoded, FieldPlace(), nesting.deeper()))
    if not holes and codec == Percent(plus_is_space=True) and "+" in text[start:end]:
        return _within(finder, Percent(), text, start, end, nesting)
    return holes


def _base64(
    finder: _Finder, masked: str, pattern: re.Pattern[str], place: FieldPlace, nesting: Nesting
) -> Iterator[Hole]:
    """Yield a hole for each run of base64 that decodes to text with holes."""
    url_safe = pattern is _URL_SAFE_BASE64
    wrapped = None if url_safe else _WRAPPED_BASE64.fullmatch(masked)
    for start, end in [wrapped.span(1)] if wrapped else (match.span() for match in pattern.finditer(masked)):
        run = masked[start:end]
        if url_safe and set("-_").isdisjoint(run):
            continue
        codec = Base64(url_safe, bool(wrapped) or len(run) % 4 == 0)
        try:
            decoded = codec.decode(run)
        except ValueError:
            continue
        name = place.name if run == masked else ""
        if not NOT_TEXT.search(decoded) and (holes := finder.holes(decoded, FieldPlace(name), nesting.deeper())):
            yield Hole(start, end, EncodedNode(codec, Template(decoded, holes)))


def _escaped_runs(masked: str) -> list[tuple[Escapes, int, int]]:
    """Return the stretches that show signs of an encoding, in order. Of two that start together, the longer leads."""
    if "\\" not in masked and "&" not in masked and "%" not in masked:
        return []
    kinds: list[tuple[Escapes, re.Pattern[str], str]] = [
        (JSON_STRING, _JSON_ESCAPED, r"\\u003[cC]"),
        (ENTITIES, _HTML_ESCAPED, r"&(?:amp;)*lt;"),
        (Percent(plus_is_space=True), _PERCENT_RUN, "%[0-9a-fA-F]{2}"),
    ]
    runs = chain.from_iterable(
        [(codec, *match.span()) for match in pattern.finditer(masked) if re.search(sign, match[0])]
        for codec, pattern, sign in kinds
        if re.search(sign, masked)
    )
    return sorted(runs, key=lambda run: (run[1], -run[2]))


def _still_needed(escaped_as: Codec | None, inferred: list[Codec], in_script: bool) -> list[Codec]:
    """Return those inferred codecs that are still needed if the placeholder came already `escaped_as` this."""
    if escaped_as is ENTITIES:
        return [codec for codec in inferred if codec is not ENTITIES]
    if escaped_as is JSON_STRING:
        if in_script:
            return inferred[-1:]
        return [_NOT_SINGLE_QUOTE] if lines.NESTED_QUOTES in inferred else []
    return inferred
