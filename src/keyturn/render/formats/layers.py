"""Take a text apart, layer by layer, down to the placeholders and tokens in it."""

import re
from collections.abc import Iterator
from itertools import chain
from typing import TYPE_CHECKING

from keyturn.render.formats import lines
from keyturn.render.formats.codecs import ENTITIES, JSON_STRING, NOT_TEXT, Base64, Escapes, Guard, Percent
from keyturn.render.formats.expansion import with_dollars_escaped
from keyturn.render.formats.json_text import json_holes
from keyturn.render.formats.place import Place
from keyturn.render.formats.template import BLANK, Codec, Encoded, Hole, Template, blanked
from keyturn.render.formats.urls import url_codecs
from keyturn.render.formats.yaml_text import yaml_holes
from keyturn.render.placeholders.syntax import Span

if TYPE_CHECKING:
    from keyturn.render.formats.finder import Finder

# Go's URL writers leave some reserved characters as they are, even inside a placeholder.
_PERCENT_RUN = re.compile(
    r"""(?:%(?:25)*+3[cC](?:(?!%(?:25)*+3[cCeE])[^\s"<>])*+%(?:25)*+3[eE]|[-A-Za-z0-9._~+]++|%[0-9a-fA-F]{2})++"""
)
_JSON_ESCAPED = re.compile(r"""(?:\\++u003[cC](?:(?!\\++u003[cCeE])[^<>\n])*+\\++u003[eE]|[^\s"'\\]++|\\\S)++""")
_HTML_ESCAPED = re.compile(r"""(?:&(?:amp;)*+lt;(?:(?!&(?:amp;)*+[lg]t;)[^<>\n])*+&(?:amp;)*+gt;|[^\s"'<>&]++|&)++""")
_WRAPPED_BASE64 = re.compile(r"\s*+((?:[A-Za-z0-9+/]{16,}+\r?\n)++[A-Za-z0-9+/=]++)\s*+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{6,}+={0,2}")
_URL_SAFE_BASE64 = re.compile(r"[A-Za-z0-9_-]{14,}+={0,2}")
_NOT_SINGLE_QUOTE = Guard("single quotes", re.compile("'"))


def take_apart(finder: "Finder", text: str, marks: list[Span], place: Place, depth: int) -> list[Hole]:
    """`marks` are the placeholders and tokens that stand in `text` under no encoding."""
    if text.startswith("\ufeff"):
        return [Hole(start + 1, end + 1, node) for start, end, node in finder.holes(text[1:], place, depth + 1)]

    def find(inner: str, key: str) -> list[Hole]:
        return finder.holes(inner, place.inside(key), depth + 1)

    frame = blanked(text, marks)
    if place.extension in lines.NOT_YAML - {"txt"} or lines.is_script(frame, place):
        return _flat(finder, text, marks, place, depth)
    if (structured := json_holes(text, frame, find)) is not None:
        return structured
    if place.extension != "txt" and re.search(r":\s|-\s|\A\s*\[", frame):
        structured = yaml_holes(text, marks, place.extension in ("yaml", "yml"), find)
    if structured is None:
        return _flat(finder, text, marks, place, depth)
    # What is outside the scalars is in comments.
    rest = blanked(text, structured)
    comments = finder.marked(text, [mark for mark in marks if rest[mark.start] != BLANK])
    guarded = [hole._replace(node=Encoded(lines.ONE_LINE, hole.node)) for hole in comments]
    return sorted(structured + guarded, key=lambda hole: hole.start)


def _flat(finder: "Finder", text: str, marks: list[Span], place: Place, depth: int) -> list[Hole]:
    # A token can stand inside an encoded run. A placeholder that is there to see cannot.
    rest = blanked(text, [mark for mark in marks if text[mark.start] == "<"])
    escaped: list[Hole] = []
    for codec, start, end in _escaped_runs(rest):
        if BLANK not in rest[start:end] and (not escaped or escaped[-1].end <= start):
            escaped += _within(finder, codec, text, start, end, depth)
    rest = blanked(text, escaped)
    holes = finder.marked(text, [mark for mark in marks if rest[mark.start] != BLANK])
    for pattern in (_BASE64, _URL_SAFE_BASE64):
        holes += _base64(finder, blanked(rest, sorted(hole[:2] for hole in holes)), pattern, place, depth)
    holes = sorted(holes + escaped, key=lambda hole: hole.start)
    frame = blanked(text, holes)
    in_url = {index: codec for start, end, codec in url_codecs(frame) for index in range(start, end)}
    choose = lines.chooser(frame, place)
    shown = {hole.start: hole.node.codec for hole in escaped if isinstance(hole.node, Encoded)}
    for index, (start, end, node) in enumerate(holes):
        url = [in_url[start]] if start in in_url and start not in shown else []
        for outer in url + _besides(shown.get(start), choose(start, end), frame, place):
            node = Encoded(outer, node)
        holes[index] = Hole(start, end, node)
    return with_dollars_escaped(frame, holes, place) if place.expanded_by else holes


def _within(finder: "Finder", codec: Escapes, text: str, start: int, end: int, depth: int) -> list[Hole]:
    # &lt;b&gt; is how people have always kept text from being taken for a generic placeholder.
    inner = finder.without_generic() if codec is ENTITIES else finder
    holes = codec.within(text, start, end, lambda decoded: inner.holes(decoded, Place(), depth + 1))
    if not holes and codec == Percent(plus_is_space=True) and "+" in text[start:end]:
        return _within(finder, Percent(), text, start, end, depth)
    return holes


def _base64(finder: "Finder", frame: str, pattern: re.Pattern[str], place: Place, depth: int) -> Iterator[Hole]:
    url_safe = pattern is _URL_SAFE_BASE64
    wrapped = None if url_safe else _WRAPPED_BASE64.fullmatch(frame)
    for start, end in [wrapped.span(1)] if wrapped else (match.span() for match in pattern.finditer(frame)):
        run = frame[start:end]
        codec = Base64(url_safe and not set("-_").isdisjoint(run), bool(wrapped) or len(run) % 4 == 0)
        try:
            decoded = codec.decode(run)
        except ValueError:
            continue
        name = place.name if run == frame else ""
        if not NOT_TEXT.search(decoded) and (holes := finder.holes(decoded, Place(name), depth + 1)):
            yield Hole(start, end, Encoded(codec, Template(decoded, holes)))


def _escaped_runs(frame: str) -> list[tuple[Escapes, int, int]]:
    """Stretches that show an encoding, in order, the longest first."""
    kinds: list[tuple[Escapes, re.Pattern[str], str]] = [
        (JSON_STRING, _JSON_ESCAPED, r"\\u003[cC]"),
        (ENTITIES, _HTML_ESCAPED, r"&(?:amp;)*lt;"),
        (Percent(plus_is_space=True), _PERCENT_RUN, "%[0-9a-fA-F]{2}"),
    ]
    runs = chain.from_iterable(
        [(codec, *match.span()) for match in pattern.finditer(frame) if re.search(sign, match[0])]
        for codec, pattern, sign in kinds
        if re.search(sign, frame)
    )
    return sorted(runs, key=lambda run: (run[1], -run[2]))


def _besides(shown: Codec | None, inferred: list[Codec], frame: str, place: Place) -> list[Codec]:
    """The inferred codecs that are still needed around a placeholder that came escaped, as for this very text."""
    if shown is ENTITIES:
        return [codec for codec in inferred if codec is not ENTITIES]
    if shown is JSON_STRING:
        if lines.is_script(frame, place):
            return inferred[-1:]
        return [_NOT_SINGLE_QUOTE] if lines.NESTED_QUOTES in inferred else []
    return inferred
