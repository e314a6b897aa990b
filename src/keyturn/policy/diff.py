"""Reading, comparing and copying the fields of objects by path.

In these paths an item of a list goes by its name, so a path still leads to the same container or variable after items
are added or reordered. A list whose items lack distinct names counts as one field. `REMOVE` stands for a field that is
absent.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias

from keyturn.kube.fields import REMOVE

NamedPath: TypeAlias = tuple[str, ...]


def value_at(node: Any, path: Iterable[str], default: Any = REMOVE) -> Any:
    """Return the field at `path`, or `default` if there is none."""
    for step in path:
        children = _children(node)
        if children is None or step not in children:
            return default
        node = children[step]
    return node


def same_fields(one: Any, other: Any, paths: Iterable[NamedPath]) -> set[NamedPath]:
    """Return those of the paths at which two objects have equal fields, or at which neither has one.

    Each list is indexed once, where `value_at` would go through it again for each path.
    """
    indexed: dict[int, dict[str, Any]] = {}

    def field(node: Any, path: NamedPath) -> Any:
        for step in path:
            if id(node) not in indexed:
                indexed[id(node)] = _children(node) or {}
            node = indexed[id(node)].get(step, REMOVE)
        return node

    return {path for path in paths if field(one, path) == field(other, path)}


def differences(before: Any, after: Any, path: NamedPath = ()) -> Iterator[NamedPath]:
    """Yield the path of each field that was added, removed or changed."""
    if before == after:
        return
    old, new = _children(before), _children(after)
    if before is REMOVE and isinstance(after, dict) and after:
        old = {}
    if old is None or new is None or (before is not REMOVE and type(before) is not type(after)):
        yield path
        return
    for step in old | new:
        yield from differences(old.get(step, REMOVE), new.get(step, REMOVE), (*path, step))


def copy_fields(node: Any, source: Any, paths: Sequence[NamedPath]) -> Any:
    """Return a copy of `node` in which these fields are as in `source`. Those that `source` lacks are removed."""
    if () in paths:
        return source
    below: dict[str, list[NamedPath]] = {}
    for path in paths:
        below.setdefault(path[0], []).append(path[1:])
    children, others = dict(_children(node) or {}), _children(source) or {}
    for step, rest in below.items():
        children[step] = copy_fields(children.get(step, REMOVE), others.get(step, REMOVE), rest)
    kept = {step: child for step, child in children.items() if child is not REMOVE}
    if not kept and source is REMOVE:
        return REMOVE
    return list(kept.values()) if isinstance(node, list) else kept


def _children(node: Any) -> dict[str, Any] | None:
    if isinstance(node, dict):
        return node
    if isinstance(node, list) and node and all(isinstance(i, dict) and isinstance(i.get("name"), str) for i in node):
        named = {item["name"]: item for item in node}
        return named if len(named) == len(node) else None
    return None
