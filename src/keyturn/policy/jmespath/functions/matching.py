"""Functions that match and replace text, by Go's regular expressions and by Kyverno's wildcards."""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

from keyturn import go
from keyturn.go.encoding import runes
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.limits import check_size
from keyturn.policy.jmespath.registry import function, scalar_text

# Where a match, and then each of its groups, starts and ends.
_Spans: TypeAlias = list[list[int]]

_REFERENCE = re.compile(r"\$(?:\$|\{(\w+)\}|(\w+))")
_GROUP_NUMBER = re.compile(r"0|[1-9][0-9]{0,8}")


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
    literal = scalar_text(replacement)
    return _substitute(regex, scalar_text(text), lambda _: literal)


@function("regex_replace_all(regex, text: string|number, replacement: string|number)")
def _replace_expanding(regex: str, text: str | float, replacement: str | float) -> str:
    subject, template = scalar_text(text), scalar_text(replacement)
    names = compile_regex(regex).groupindex

    def group(spans: _Spans, name: str | None) -> str:
        if name is None:
            return "$"
        index = int(name) if _GROUP_NUMBER.fullmatch(name) else names.get(name)
        return "" if index is None or index >= len(spans) else subject[slice(*spans[index])]

    return _substitute(
        regex, subject, lambda spans: _REFERENCE.sub(lambda found: group(spans, found[1] or found[2]), template)
    )


def _substitute(regex: str, text: str, replace: Callable[[_Spans], str]) -> str:
    pieces: list[str] = []
    done = added = 0
    for spans in _matches(regex, text):
        start, end = spans[0]
        # Go passes over an empty match that touches the match before it.
        if end > done or not pieces:
            pieces += text[done:start], replace(spans)
            check_size(added := added + len(pieces[-1]))
            done = end
    return "".join(pieces) + text[done:]


def _matches(regex: str, text: str) -> Iterator[_Spans]:
    """Yield the spans of each match. A byte that is not UTF-8 matches as U+FFFD, and stays as it is in the text."""
    pattern, content = compile_regex(regex), runes(text).encode()
    scanned = characters = 0
    for match in pattern.finditer(content):
        start = match.start()
        # RE2, unlike Go, finds \B between the bytes of one character.
        if start < len(content) and content[start] & 0xC0 == 0x80:
            continue
        characters += len(content[scanned:start].decode())
        scanned = start
        groups = map(match.span, range(pattern.groups + 1))
        yield [[characters + len(content[start : max(start, place)].decode()) for place in span] for span in groups]


def matches_glob(pattern: str, text: str) -> bool:
    """Whether the whole text matches, where `*` is any text and `?` is any one character.

    The first fit of each piece between stars is as good as any other, so the match never backtracks into one.
    """
    pieces = [".".join(map(re.escape, piece.split("?"))) for piece in pattern.split("*")]
    middle = "".join(f"(?>.*?{piece})" for piece in pieces[1:-1] if piece)
    regex = pieces[0] + (f"{middle}.*{pieces[-1]}" if len(pieces) > 1 else "")
    return re.fullmatch(regex, text, re.DOTALL) is not None
