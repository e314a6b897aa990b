"""A bound on results that can be far larger than what they are made of."""

from typing import Any

from keyturn.policy.jmespath.errors import ArgumentError

# The API server takes no object over 3 MiB.
_MAX_MIB = 16
MAX_SIZE = _MAX_MIB << 20
TOO_LARGE = f"the result would be larger than {_MAX_MIB} MiB"
# What an item of an array or object counts for, besides its text.
ITEM_SIZE = 64


def check_size(length: int) -> None:
    if length > MAX_SIZE:
        raise ArgumentError(TOO_LARGE)


def size_of(value: Any) -> int:
    """As if written out. A part that stands in many places counts in each, and is measured once."""
    known: dict[int, int] = {}

    def size(node: Any) -> int:
        if not isinstance(node, dict | list):
            return len(node) if isinstance(node, str) else 0
        if id(node) not in known:
            known[id(node)] = ITEM_SIZE * len(node) + sum(map(size, node.values() if isinstance(node, dict) else node))
        return known[id(node)]

    return size(value)
