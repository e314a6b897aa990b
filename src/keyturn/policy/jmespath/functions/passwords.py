"""`random`: text that matches a regex, drawn from the system's secure source."""

import re
import secrets
from collections.abc import Iterator
from typing import TypeAlias

from keyturn.policy.jmespath import replay
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.functions.matching import compile_regex
from keyturn.policy.jmespath.registry import function
from keyturn.policy.jmespath.time_limit import check_time

# Alternatives, each a sequence of parts: characters to pick from or a group, and how often it repeats.
_Choices: TypeAlias = list[list[tuple["str | _Choices", range]]]

_TOKEN = re.compile(
    r"(?P<open>\((?:\?(?:P?<\w+>|[-imsU]*:))?(?!\?))|(?P<silent>\(\?[-imsU]*\)|[$^]|\\[AzbB])|(?P<bar>\|)"
    r"|(?P<atom>\)|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|\\[pPx]\{[^}]*\}|\\x..|\\[pP].|\\[0-7]{1,3}|\\.|.)"
    r"(?:(?P<repeat>[*+?]|\{(?P<least>\d+)(?P<comma>,(?P<most>\d*))?\})\??)?",
    re.DOTALL,
)
_PRINTABLE = "".join(map(chr, range(32, 127)))
# The most repeats for *, + and {n,}, as in Kyverno.
_UNBOUNDED = 4096
_MAX_STEPS = 100_000
_MAX_REGEX_LENGTH = 4096


@function("random(regex)")
def _random(regex: str) -> str:
    return replay.draw(regex, random_text)


def random_text(regex: str) -> str:
    """Return new text that matches the regex. Raises ArgumentError for a regex that none can be drawn for."""
    if not regex:
        raise ArgumentError("the regex is empty")
    if len(regex) > _MAX_REGEX_LENGTH:
        raise ArgumentError(f"the regex is longer than the limit of {_MAX_REGEX_LENGTH:,} characters")
    pattern = compile_regex(regex)
    pieces = []
    for piece in _draw(_parse(_TOKEN.finditer(regex))):
        check_time()
        pieces.append(piece)
        if len(pieces) > _MAX_STEPS:
            raise ArgumentError("the regex repeats too much; bound it, as [a-z]{32}")
    if not pattern.fullmatch(text := "".join(pieces)):
        raise ArgumentError("no text could be drawn for this regex; use classes, groups, | and repeats")
    return text


def _parse(tokens: Iterator[re.Match[str]]) -> _Choices:
    open_groups: list[_Choices] = [[[]]]
    for token in tokens:
        if token["open"]:
            open_groups.append([[]])
        elif token["bar"]:
            open_groups[-1].append([])
        elif token["atom"]:
            closes = token["atom"] == ")" and len(open_groups) > 1
            part = open_groups.pop() if closes else _characters(token["atom"])
            open_groups[-1][-1].append((part, _repeats(token)))
    return open_groups[0]


def _characters(atom: str) -> str:
    """Return the characters to draw from for one atom: printable ASCII and its own, or else white space."""
    pattern = compile_regex(atom)
    for candidates in (_PRINTABLE + atom, "\t\n\r"):
        if found := "".join(filter(pattern.fullmatch, dict.fromkeys(candidates))):
            return found
    raise ArgumentError("a class in the regex has no printable ASCII character")


def _repeats(token: re.Match[str]) -> range:
    if token["least"]:
        most = (token["most"] or _UNBOUNDED) if token["comma"] else token["least"]
        return range(int(token["least"]), int(most) + 1)
    return {"*": range(_UNBOUNDED + 1), "+": range(1, _UNBOUNDED + 1), "?": range(2)}.get(token["repeat"], range(1, 2))


def _draw(choices: _Choices) -> Iterator[str]:
    # An empty piece for each group, so that one that gives nothing still counts as a step.
    yield ""
    for part, repeats in secrets.choice(choices):
        for _ in range(secrets.choice(repeats)):
            yield from secrets.choice(part) if isinstance(part, str) else _draw(part)
