"""The limit on the size of a result, since a short expression can make one that is far larger than its input."""

from typing import Any

from keyturn.policy.jmespath.errors import ExpressionLimitError

# The API server takes no object over 3 MiB.
_MAX_MIB = 16
MAX_SIZE = _MAX_MIB << 20
TOO_LARGE = f"the result would be larger than {_MAX_MIB} MiB"
# What an item of an array or object counts for, besides its text.
ITEM_SIZE = 64


def check_size(size: int) -> None:
    """Raise ExpressionLimitError if a result of this size would be over the limit."""
    if size > MAX_SIZE:
        raise ExpressionLimitError(TOO_LARGE)


def size_of(value: Any) -> int:
    """Return about how large the value is when written out.

    A shared part counts in each place, but is measured once.
    """
    known: dict[int, int] = {}

    def size(node: Any) -> int:
        if not isinstance(node, dict | list):
            return len(node) if isinstance(node, str) else 0
        if id(node) not in known:
            known[id(node)] = ITEM_SIZE * len(node) + sum(map(size, node.values() if isinstance(node, dict) else node))
        return known[id(node)]

    return size(value)
