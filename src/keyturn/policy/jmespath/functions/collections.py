"""Functions that read and rebuild objects and arrays by keys that are computed."""

from typing import Any

from keyturn.go.encoding import equal, to_bytes
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.registry import function, scalar_text


@function("lookup(collection: object|array, key: string|number)")
def _lookup(collection: Any, key: str | float) -> Any:
    if not isinstance(collection, list):
        if not isinstance(key, str):
            raise ArgumentError("an object's key must be a string")
        return collection.get(key)
    if isinstance(key, str) or key != int(key):
        raise ArgumentError("an array's index must be a whole number")
    return collection[int(key)] if 0 <= key < len(collection) else None


@function("items(collection: object|array, key_name, value_name)")
def _items(collection: Any, key_name: str, value_name: str) -> list[dict[str, Any]]:
    keys = range(len(collection)) if isinstance(collection, list) else sorted(collection, key=to_bytes)
    return [{key_name: key, value_name: collection[key]} for key in keys]


@function("object_from_lists(keys: array, values: array)")
def _object_from_lists(keys: list[Any], values: list[Any]) -> dict[str, Any]:
    return {scalar_text(key): values[index] if index < len(values) else None for index, key in enumerate(keys)}


@function("label_match(wanted: object, labels: object)")
def _label_match(wanted: dict[str, Any], labels: dict[str, Any]) -> bool:
    return all(key in labels and equal(labels[key], value) for key, value in wanted.items())
