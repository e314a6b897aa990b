"""The JSON patch between two objects. It names only what differs, so that nothing else can be disturbed."""

from collections.abc import Iterator
from typing import Any

from keyturn.go.encoding import equal


def json_patch(old: Any, new: Any, path: str = "") -> Iterator[dict[str, Any]]:
    """Yield the operations of RFC 6902 that turn `old` into `new`."""
    if old is new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old:
            if key not in new:
                yield {"op": "remove", "path": _below(path, key)}
        for key, value in new.items():
            if key not in old:
                yield {"op": "add", "path": _below(path, key), "value": value}
            elif old[key] is not value:
                yield from json_patch(old[key], value, _below(path, key))
    elif isinstance(old, list) and isinstance(new, list):
        yield from _list_patch(old, new, path)
    elif not equal(old, new):
        yield {"op": "replace", "path": path, "value": new}


def _below(path: str, key: str) -> str:
    return f"{path}/{key.replace('~', '~0').replace('/', '~1')}"


def _list_patch(old: list[Any], new: list[Any], path: str) -> Iterator[dict[str, Any]]:
    """Compare two lists from both ends, so that adding or removing an item does not rewrite those after it."""
    old_end, new_end = len(old), len(new)
    while old_end and new_end and equal(old[old_end - 1], new[new_end - 1]):
        old_end, new_end = old_end - 1, new_end - 1
    for index in range(min(old_end, new_end)):
        yield from json_patch(old[index], new[index], f"{path}/{index}")
    for index in range(old_end, new_end):
        yield {"op": "add", "path": f"{path}/{index}", "value": new[index]}
    for index in reversed(range(new_end, old_end)):
        yield {"op": "remove", "path": f"{path}/{index}"}
