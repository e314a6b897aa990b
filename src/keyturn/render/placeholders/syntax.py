"""Finds the placeholders in a text, and parses what each asks for.

Failures are InputErrors without a location, which quote no more of the text than a path, a key or a modifier's name.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from keyturn.errors import InputError
from keyturn.render.placeholders.modifiers import NAMES, Modifier, parse_modifiers

ALL_KEYS = "*"
ESCAPE_HINT = "write <literal:TEXT> for text in angle brackets"
MALFORMED = "a placeholder is malformed; write <path:PATH#KEY> or <path:PATH#KEY#VERSION>"

# toYaml folds long lines at spaces, so line breaks may come wherever modifiers do.
_MODIFIERS = r"[\s\\]*+\|(?:[^<>]|<(?!path:))*+"
_INLINE = re.compile(rf"<(?:path:[^<>#|\r\n]++#[^<>|\r\n]++(?:{_MODIFIERS})?|literal:[^<>]*+)>")
# The patterns for `<KEY>` are left for `re` to compile when they are first used, because most runs need none of them.
# Any < may start this form, so without the bound each would scan on past all the others.
_KEY_MODIFIERS = r"[\s\\]*+\|[^<>]*+(?:<(?!path:)[^<>]*+){0,32}"
_GENERIC = rf"{_INLINE.pattern}|<(?P<key>[^<>|\r\n]++)(?:\|[^<>\n]*+|(?P<folded>{_KEY_MODIFIERS}))?>"
_FOLDED = rf"[\s\\]*\|[\s\\]*(?:{'|'.join(NAMES)})\b"
# Tags, declarations, comparisons and redirections also stand between angle brackets.
_NOT_A_KEY = r"""\A[/?!%#-]|/\Z|["'=&;$(){}\x00-\x08\udc80-\udcff]|://|\A\Z"""
_END_TAG = r"</([^<>\s]+)\s*>"
_START_TAG = r"<([^<>\s/|]+)(?:\s[^<>|]*+)?(?<!/)>"
_KEYLESS = re.compile(r"<path:([^<>#|\r\n]+)>")


class Span(NamedTuple):
    """The range of a text that a placeholder or a token takes up."""

    start: int
    end: int


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A request for one key of a secret. `path` is None for `<KEY>`, where an annotation gives the path."""

    path: str | None
    key: str
    version: str | None = None
    modifiers: tuple[Modifier, ...] = field(default=(), repr=False)


@dataclass(frozen=True, slots=True)
class LiteralText:
    """The placeholder `<literal:b>`, which stands for the text `<b>`."""

    text: str = field(repr=False)


def find_placeholders(text: str, generic: bool) -> Iterator[Span]:
    """Yield the placeholders that are visible in the text, under no encoding.

    With `generic`, `<KEY>` counts too, unless it is an element of XML or HTML. Raises InputError if it could be either.
    """
    if "<" not in text:
        return
    ends = Counter(re.findall(_END_TAG, text) if generic else ())
    starts = Counter(re.findall(_START_TAG, text)) if ends else Counter()
    for match in re.finditer(_GENERIC if generic else _INLINE, text):
        if generic and match["key"] is not None:
            key = match["key"].strip()
            if re.search(_NOT_A_KEY, key) or (match["folded"] and not re.match(_FOLDED, match["folded"])):
                continue
            is_element = ends and key in ends and match[0] == f"<{key}>"
            if is_element:
                if starts[key] > ends[key]:
                    raise InputError(
                        "a name in angle brackets is both an element's and a placeholder's; "
                        f"write the placeholder as <path:PATH#KEY>, or {ESCAPE_HINT}"
                    )
                continue
        yield Span(*match.span())


def has_markup(text: str) -> bool:
    """Whether the text has an end tag, and so is probably XML or HTML."""
    return re.search(_END_TAG, text) is not None


def parse_placeholder(written: str) -> Placeholder | LiteralText:
    """Parse a text that `find_placeholders` found. Raises InputError if it is not well formed."""
    if written.startswith("<literal:"):
        return LiteralText(f"<{written.removeprefix('<literal:')}")
    # Percent-decoding leaves a character that is not ASCII as its bytes.
    head, *stages = written[1:-1].encode(errors="surrogateescape").decode(errors="replace").split("|")
    head = head.strip()
    if not head.startswith("path:"):
        return Placeholder(None, head, None, parse_modifiers(stages))
    parts = [part.strip() for part in head.removeprefix("path:").split("#")]
    if len(parts) not in (2, 3):
        raise InputError(MALFORMED)
    if not all(parts):
        raise InputError("a placeholder's path, key or version is blank")
    return Placeholder(parts[0], parts[1], parts[2] if parts[2:] else None, parse_modifiers(stages))


def with_all_keys(text: str) -> str:
    """Turn `<path:PATH>` into `<path:PATH#*>`, for a field that takes a whole mapping. Other text is unchanged."""
    match = _KEYLESS.fullmatch(text)
    return f"<path:{match[1]}#{ALL_KEYS}>" if match else text
