"""Objects with their values taken out.

A message's variables are worked out twice: on the real objects, and on these. Only what comes out the same is shown,
so no function, however it cuts or encodes a value, can bring one into a message.
"""

import base64
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from keyturn.go.encoding import from_bytes
from keyturn.kube.data import decode_base64
from keyturn.kube.well_known import OBJECT_COPIES
from keyturn.values import Value

HIDDEN = "[hidden]"
# Valid base64, so that an expression over all keys still runs.
_MASK = base64.b64encode(HIDDEN.encode()).decode()
_DATA = ("data", "stringData", "binaryData")
_NAMES = ("apiVersion", "kind", "name", "namespace", "type")
# Shorter values occur in ordinary words.
_SHORTEST = 4


def masked(body: Any, hidden: Collection[Value], *, keep_data: bool = False) -> Any:
    """Without its data, the literal values of its environment, and any text that holds one of those or of `hidden`."""
    if not isinstance(body, dict):
        return body
    outside = [needle for value in hidden if len(value) for needle in _spellings(value.reveal())]
    everything = outside + [needle for content in _own_values(body) for needle in _spellings(content)]

    def walk(node: Any, key: str) -> Any:
        if isinstance(node, dict):
            return {name: _MASK if name in OBJECT_COPIES else walk(child, name) for name, child in node.items()}
        if isinstance(node, list):
            items = [walk(item, key) for item in node]
            if key == "env":
                return [
                    item | {"value": _MASK} if isinstance(item, dict) and "value" in item else item for item in items
                ]
            return items
        text = str(node).casefold()
        # To mask a name for being equal to one of the object's own values would tell that value.
        sought = outside if key in _NAMES else everything
        return (
            _MASK if any(text == needle or (len(needle) >= _SHORTEST and needle in text) for needle in sought) else node
        )

    def emptied(section: Any) -> Any:
        return dict.fromkeys(section, _MASK) if isinstance(section, dict) else _MASK

    return {key: emptied(part) if key in _DATA and not keep_data else walk(part, key) for key, part in body.items()}


def _own_values(body: dict[str, Any]) -> Iterator[bytes]:
    data = body.get("data")
    for text in data.values() if body.get("kind") == "Secret" and isinstance(data, dict) else ():
        with suppress(ValueError, AttributeError):
            if len(content := decode_base64(text)) >= _SHORTEST:
                yield content


def _spellings(content: bytes) -> tuple[str, str]:
    return from_bytes(content).casefold(), base64.b64encode(content).decode().casefold()
