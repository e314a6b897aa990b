"""Functions that match and replace text, by Go's regular expressions and by Kyverno's wildcards."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

from keyturn import go
from keyturn.go.encoding import runes
from keyturn.policy.jmespath.errors import ArgumentError, ExpressionLimitError
from keyturn.policy.jmespath.limits import check_size
from keyturn.policy.jmespath.registry import function, scalar_text
from keyturn.policy.jmespath.time_limit import check_time

# Where a match, and then each of its groups, starts and ends.
_Spans: TypeAlias = list[Sequence[int]]
# A replacement, as literal texts and the numbers of groups.
_Template: TypeAlias = list[str | int]

_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")
# At worst, a search takes one step for each pair of a part of the pattern and a character of the text.
_MAX_SEARCH_STEPS = 1_000_000_000


def compile_regex(regex: str) -> Any:
    """Compile a function's argument. Raises ArgumentError if Go would refuse it."""
    if (compiled := go.regex(regex)) is None:
        raise ArgumentError("the regex is not valid in Go's syntax, which has no look-around or \\1")
    return compiled


@function("regex_match(regex, text: string|number)")
def _regex_match(regex: str, text: str | float) -> bool:
    return any(_matches(regex, scalar_text(text)))


@function("pattern_match(glob, text: string|number)")
def _pattern_match(glob: str, text: str | float) -> bool:
    return matches_glob(runes(glob), runes(scalar_text(text)))


@function("regex_replace_all_literal(regex, text: string|number, replacement: string|number)")
def _replace_literal(regex: str, text: str | float, replacement: str | float) -> str:
    return _substitute(regex, scalar_text(text), [scalar_text(replacement)])


@function("regex_replace_all(regex, text: string|number, replacement: string|number)")
def _replace_expanding(regex: str, text: str | float, replacement: str | float) -> str:
    template = _parse_replacement(scalar_text(replacement), compile_regex(regex))
    return _substitute(regex, scalar_text(text), template)


def _parse_replacement(replacement: str, pattern: Any) -> _Template:
    """Split a replacement at `$1`, `${name}` and `$$`. A group that the pattern lacks is left out, as in Go."""
    template: _Template = []
    names, done = pattern.groupindex, 0
    for reference in _REFERENCE.finditer(replacement):
        template.append(replacement[done : reference.start()])
        done = reference.end()
        if (name := reference[1] or reference[2]) is None:
            template.append("$")
            continue
        group = int(name) if _GROUP_NUMBER.fullmatch(name) else names.get(name)
        if group is not None and group <= pattern.groups:
            template.append(group)
    return [part for part in (*template, replacement[done:]) if part != ""]


def _substitute(regex: str, text: str, template: _Template) -> str:
    pieces: list[str] = []
    done = added = 0
    for spans in _matches(regex, text):
        start, end = spans[0]
        # Go passes over an empty match that touches the match before it.
        if end > done or not pieces:
            pieces.append(text[done:start])
            for part in template:
                if piece := part if isinstance(part, str) else text[slice(*spans[part])]:
                    check_size(added := added + len(piece))
                    pieces.append(piece)
            done = end
    return "".join(pieces) + text[done:]


def _matches(regex: str, text: str) -> Iterator[_Spans]:
    """Yield the spans of each match. A byte that is not UTF-8 matches as U+FFFD, and stays as it is in the text."""
    pattern, content = compile_regex(regex), runes(text).encode()
    _check_search(pattern.programsize, len(content))
    groups = range(pattern.groups + 1)
    scanned = characters = 0
    for match in pattern.finditer(content):
        # One search takes linear time, but each may read far past the match that it finds.
        check_time()
        if len(content) == len(text):
            yield list(map(match.span, groups))
            continue
        start = match.start()
        # RE2, unlike Go, finds \B between the bytes of one character.
        if start < len(content) and content[start] & 0xC0 == 0x80:
            continue
        characters += len(content[scanned:start].decode())
        scanned = start
        spans = map(match.span, groups)
        yield [[characters + len(content[start : max(start, place)].decode()) for place in span] for span in spans]


def matches_glob(pattern: str, text: str) -> bool:
    """Whether the whole text matches, where `*` is any text and `?` is any one character.

    The first fit of each piece between stars is as good as any other, so the match never backtracks into one. Raises
    ExpressionLimitError if the pattern and the text are too long to be compared.
    """
    check_time()
    if len(pattern) - pattern.count("*") > len(text):
        return False
    if "*" not in pattern:
        return _fits(pattern, text)
    first, *middle, last = pattern.split("*")
    position, end = len(first), len(text) - len(last)
    if not (_fits(first, text[:position]) and _fits(last, text[end:])):
        return False
    for piece in filter(None, middle):
        if (start := _find(piece, text, position, end)) < 0:
            return False
        position = start + len(piece)
    return True


def _fits(piece: str, text: str) -> bool:
    """Whether a part of a glob that has no star matches the whole text."""
    if "?" not in piece or len(piece) != len(text):
        return piece == text
    return all(wanted in ("?", found) for wanted, found in zip(piece, text, strict=True))


def _find(piece: str, text: str, start: int, end: int) -> int:
    """Do as `str.find`, for a part of a glob that has no star."""
    if "?" not in piece:
        return text.find(piece, start, end)
    check_time()
    _check_search(len(piece), end - start)
    found = re.compile(".".join(map(re.escape, piece.split("?"))), re.DOTALL).search(text, start, end)
    return found.start() if found else -1


def _check_search(pattern_size: int, text_size: int) -> None:
    """Refuse a search that may take too long. A search cannot be interrupted, so the time limit would come too late."""
    if pattern_size * text_size > _MAX_SEARCH_STEPS:
        raise ExpressionLimitError("the pattern is too large for a text of this length")
