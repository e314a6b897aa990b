"""Matching an object against a pattern, whose keys may have Kyverno's anchors.

- `(key)` is a condition: if it does not hold, the pattern around it does not apply.
- `<(key)` is a global condition: if it does not hold, the whole pattern does not apply.
- `=(key)` must match if the key exists, and `X(key)` must not exist.
- `^(key)` is a list in which at least one item must match.
"""

from typing import Any, NamedTuple

from keyturn.policy.jmespath import check_time
from keyturn.policy.rules.operators import fits
from keyturn.policy.selectors import glob, has_wildcard
from keyturn.policy.variables import (
    Constant,
    Interpolation,
    ListTree,
    MapEntry,
    MapTree,
    Tree,
    VariableScope,
    from_data,
)

PATTERN_ANCHORS = "(<=X^"
_OPEN_KEYS = ("/metadata/labels/", "/metadata/annotations/")


class Mismatch(NamedTuple):
    """The place where an object does not match. `path` is spelled from the policy's keys, and so is safe to show."""

    path: str
    # A conditional anchor did not hold, so the pattern does not apply. Otherwise it is broken.
    is_skip: bool = False


def match_pattern(pattern: Tree, value: Any, scope: VariableScope, path: str = "/") -> Mismatch | None:
    """Return the first place where the value does not match, or None if it matches."""
    check_time()
    if isinstance(pattern, Interpolation):
        pattern = from_data(pattern.to_compare(scope.with_current(value)))
    if isinstance(pattern, MapTree):
        return _match_map(pattern, value, scope, path) if isinstance(value, dict) else Mismatch(path)
    if isinstance(pattern, ListTree):
        return (
            _match_items(pattern, value, scope, path) if isinstance(value, list) and pattern.items else Mismatch(path)
        )
    assert isinstance(pattern, Constant)
    values = value if isinstance(value, list) else [value]
    return None if all(fits(each, pattern.value) for each in values) else Mismatch(path)


def _match_map(pattern: MapTree, body: dict[str, Any], scope: VariableScope, path: str) -> Mismatch | None:
    """Match conditions first, then other anchors, then keys with a global anchor below them, and then the rest."""
    passed, skipped = 0, None
    for entry in sorted(pattern.entries, key=_rank):
        if not entry.anchor and skipped and not passed:
            break
        for key in _keys(entry, body, scope, path):
            mismatch = _match_entry(entry, key, body, scope, f"{path}{entry.source}/")
            if mismatch is None:
                passed += bool(entry.anchor)
            elif mismatch.is_skip and entry.anchor in ("=", "^"):
                # A condition further down leaves out only its own branch.
                skipped = mismatch
            else:
                return mismatch
    return None if passed else skipped


def _rank(entry: MapEntry) -> int:
    return 0 if entry.anchor in ("(", "<") else 1 if entry.anchor else 2 if has_anchor(entry.child, "<") else 3


def has_anchor(tree: Tree, signs: str) -> bool:
    """Whether any key in the tree has one of these anchors."""
    if isinstance(tree, ListTree):
        return any(has_anchor(item, signs) for item in tree.items)
    entries = tree.entries if isinstance(tree, MapTree) else ()
    return any((entry.anchor and entry.anchor in signs) or has_anchor(entry.child, signs) for entry in entries)


def _keys(entry: MapEntry, body: dict[str, Any], scope: VariableScope, path: str) -> list[str]:
    """Return the keys of the object that an entry is about. Under labels and annotations, a key may have wildcards."""
    key = entry.name(scope)
    if has_wildcard(key) and path.endswith(_OPEN_KEYS):
        found = [name for name in body if glob(key, name)]
        # Kyverno takes any one of the keys that fit. A condition needs one that holds, and a check covers them all.
        if entry.anchor in ("(", "<"):
            found = [name for name in found if not match_pattern(entry.child, body[name], scope)][:1] or found[:1]
        return found or [key]
    return [key]


def _match_entry(entry: MapEntry, key: str, body: dict[str, Any], scope: VariableScope, path: str) -> Mismatch | None:
    anchor, child = entry.anchor, entry.child
    if not anchor:
        if isinstance(child, Constant) and child.value == "*":
            return Mismatch(path) if body.get(key) is None else None
        return match_pattern(child, body.get(key), scope, path)
    if key not in body:
        return Mismatch(path, is_skip=True) if anchor == "(" else None
    if anchor == "X":
        return Mismatch(path)
    if anchor == "^":
        if not (isinstance(child, ListTree) and isinstance(body[key], list)):
            return Mismatch(path)
        met = all(any(not match_pattern(wanted, item, scope, path) for item in body[key]) for wanted in child.items)
        return None if met else Mismatch(path)
    mismatch = match_pattern(child, body[key], scope, path)
    return Mismatch(path, is_skip=True) if mismatch and anchor != "=" else mismatch


def _match_items(pattern: ListTree, items: list[Any], scope: VariableScope, path: str) -> Mismatch | None:
    """Match every item of a list against the first item of the pattern."""
    passed, skipped = False, None
    for index, item in enumerate(items):
        mismatch = match_pattern(pattern.items[0], item, scope, f"{path}{index}/")
        if mismatch and not mismatch.is_skip:
            return mismatch
        passed, skipped = passed or not mismatch, mismatch or skipped
    return None if passed else skipped
