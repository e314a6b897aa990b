"""Functions on strings, after Go's strings package: searches go byte by byte, and case maps one rune to one."""

import posixpath

from keyturn.go.encoding import from_bytes, runes, to_bytes
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.limits import check_size
from keyturn.policy.jmespath.registry import function


def _one(*candidates: str) -> str:
    """Return the first candidate that is one character. Python's case mappings may give several, as SS for ß."""
    return next(candidate for candidate in candidates if len(candidate) == 1)


@function("to_upper(text)")
def _to_upper(text: str) -> str:
    if text.isascii():
        return text.upper()
    return text.translate({ord(raw): _one(c.upper(), c.title(), c) for raw in set(text) for c in runes(raw)})


@function("to_lower(text)")
def _to_lower(text: str) -> str:
    if text.isascii():
        return text.lower()
    return text.translate({ord(raw): runes(raw).lower()[0] for raw in set(text)})


def _fold(text: str) -> str:
    return text.translate({ord(raw): _one(c.casefold(), c.lower(), c) for raw in set(text) for c in runes(raw)})


@function("equal_fold(a, b)")
def _equal_fold(left: str, right: str) -> bool:
    return _fold(left) == _fold(right)


@function("compare(a, b)")
def _compare(left: str, right: str) -> int:
    first, second = to_bytes(left), to_bytes(right)
    return (first > second) - (first < second)


@function("replace_all(text, old, new)")
@function("replace(text, old, new, count: number)")
def _replace(text: str, old: str, new: str, count: float = -1) -> str:
    content, target = to_bytes(text), to_bytes(old)
    found = content.count(target)
    times = found if int(count) < 0 else min(found, int(count))
    check_size(len(content) + times * (len(new) - len(old)))
    # An empty string is found between runes, never inside one.
    return from_bytes(content.replace(target, to_bytes(new), times)) if old else text.replace("", new, times)


@function("split(text, separator)")
def _split(text: str, separator: str) -> list[str]:
    return list(map(from_bytes, to_bytes(text).split(to_bytes(separator)))) if separator else list(text)


@function("trim(text, characters)")
def _trim(text: str, characters: str) -> str:
    # str.strip would go through all of `characters` for each character that it cuts.
    cut = set(runes(characters))
    is_cut = bytes(map(cut.__contains__, runes(text)))
    return text[is_cut.find(0) : is_cut.rfind(0) + 1]


@function("trim_prefix(text, prefix)")
def _trim_prefix(text: str, prefix: str) -> str:
    return from_bytes(to_bytes(text).removeprefix(to_bytes(prefix)))


@function("trim_suffix(text, suffix)")
def _trim_suffix(text: str, suffix: str) -> str:
    return from_bytes(to_bytes(text).removesuffix(to_bytes(suffix)))


@function("truncate(text, length: number)")
def _truncate(text: str, length: float) -> str:
    return text if len(text) <= length else runes(text)[: max(0, int(length))]


@function("to_boolean(text)")
def _to_boolean(text: str) -> bool:
    if text.lower() not in ("true", "false"):
        raise ArgumentError("the text is neither true nor false")
    return text.lower() == "true"


@function("path_canonicalize(path)")
def _path_canonicalize(path: str) -> str:
    # POSIX lets a path begin with two slashes; Go does not.
    return path and posixpath.normpath(path).replace("//", "/")
