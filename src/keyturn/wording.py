"""Turns of phrase that messages in several packages share."""

from collections.abc import Iterable


def listed(names: Iterable[str], most: int = 4) -> str:
    """Join the distinct names. If that would be at least two more than `most`, the rest are only counted."""
    distinct = list(dict.fromkeys(names))
    rest = f" and {len(distinct) - most} more" if len(distinct) > most + 1 else ""
    return ", ".join(distinct[:most] if rest else distinct) + rest
