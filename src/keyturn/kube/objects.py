"""An object as a plain dictionary, and readers for one whose shape no API server has checked.

The readers never raise: a field that is missing, null or of the wrong type counts as absent.
"""

from typing import Any, TypeAlias

Object: TypeAlias = dict[str, Any]
# The keys and list indexes that lead to a field, such as ("spec", "containers", 0).
FieldPath: TypeAlias = tuple[str | int, ...]


def at(holder: Any, *path: str | int) -> Any:
    """Return the field at `path`, or None."""
    try:
        for step in path:
            holder = holder[step]
    except (LookupError, TypeError):
        return None
    return holder


def mapping(holder: Object, *path: str | int) -> Object:
    """Return the mapping at `path`, or an empty one."""
    found = at(holder, *path)
    return found if isinstance(found, dict) else {}


def text(holder: Object, *path: str | int) -> str:
    """Return the string at `path`, or an empty one."""
    found = at(holder, *path)
    return found if isinstance(found, str) else ""


def entries(holder: Object, *path: str | int) -> list[Object]:
    """Return the list of mappings at `path`. Any other item becomes an empty mapping, so that indexes stay right."""
    found = at(holder, *path)
    return [entry if isinstance(entry, dict) else {} for entry in found] if isinstance(found, list) else []


def group_of(body: Object) -> str:
    """Return the API group of an object or an owner reference. The core group's name is empty."""
    return str(body.get("apiVersion", "")).rpartition("/")[0]
