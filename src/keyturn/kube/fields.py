"""Walking and changing the fields of an object, and naming one in a message."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from keyturn.errors import InputError
from keyturn.kube.objects import FieldPath, Object

# Given to `changed` as a field's new value, this deletes the field.
REMOVE: Any = object()
_NAMEABLE = re.compile(r"[-\w./]{1,253}|<(?:path:[-\w./#]{1,200}|[-\w.]{1,40})>[-\w.]{0,60}")


def strings(node: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, str, bool]]:
    """Yield every string with its path, and whether it is the key at that path rather than the value."""
    if isinstance(node, str):
        yield path, node, False
    elif isinstance(node, dict):
        for key, child in node.items():
            if isinstance(key, str):
                yield (*path, key), key, True
            yield from strings(child, (*path, key))
    elif isinstance(node, list):
        for index, child in enumerate(node):
            yield from strings(child, (*path, index))


def leaves(node: Any, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Any]]:
    """Yield the path and value of every scalar, and of every empty mapping and list."""
    if node and isinstance(node, dict | list):
        for step, child in node.items() if isinstance(node, dict) else enumerate(node):
            yield from leaves(child, (*path, step))
    else:
        yield path, node


def changed(node: Any, values: Mapping[FieldPath, Any], keys: Mapping[FieldPath, str]) -> Any:
    """Return a copy of `node` with new `values` and renamed `keys`. The copy shares whatever is unchanged.

    All paths are those of the original. Raises InputError if two keys of one mapping would get the same name.
    """
    copies: dict[FieldPath, Any] = {(): node.copy()}
    for path in (*values, *keys):
        for depth in range(1, len(path)):
            if path[:depth] not in copies:
                parent, step = copies[path[: depth - 1]], path[depth - 1]
                parent[step] = copies[path[:depth]] = parent[step].copy()
    for path, value in values.items():
        if value is REMOVE:
            del copies[path[:-1]][path[-1]]
        else:
            copies[path[:-1]][path[-1]] = value
    for at in {path[:-1] for path in keys}:
        mapping = copies[at]
        renamed = {keys.get((*at, key), key): value for key, value in mapping.items()}
        if len(renamed) < len(mapping):
            raise InputError(f"two keys under {field_name(at) or 'the top level'} are the same once resolved")
        mapping.clear()
        mapping.update(renamed)
    return copies[()]


def field_name(path: FieldPath) -> str:
    """Write a path for a message, as `spec.containers[0].env`. A step that could be a value is shown as `?`."""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{_shown(step)}" for step in path).removeprefix(".")


def object_name(body: Object) -> str:
    """Name an unchecked object for a message, as `Secret/db`. A name that could be a value is shown as `?`."""
    return f"{_shown(body['kind'])}/{_shown((body.get('metadata') or {}).get('name'))}"


def _shown(text: object) -> str:
    # A mistyped line can put a value where a name belongs.
    return text if isinstance(text, str) and _NAMEABLE.fullmatch(text) else "?"
