"""Helpers for the wording of a finding: which name the user probably meant, and how to list many names."""

from collections.abc import Iterable
from difflib import get_close_matches

# difflib's time grows with the product of its inputs.
_MOST_CANDIDATES = 500
_SHORTEST_FOR_TYPOS, _LONGEST_NAME = 4, 253


def closest_name(name: str, names: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The name that was probably meant. Letter case and separators count for nothing."""
    normalized = {_normalized(other): other for other in names if other != name}
    if (wanted := _normalized(name)) in normalized:
        return normalized[wanted]
    if len(normalized) > _MOST_CANDIDATES:
        return None
    return next((normalized[match] for match in get_close_matches(wanted, normalized, 1, cutoff)), None)


class TypoIndex:
    """Finds the name that is one slip of the hand away, in a time that does not grow with the number of names.

    Names in one application share most of their letters, so `nearest` would take any of them for another.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {variant: name for name in names for variant in _variants(name)}

    def meant(self, name: str) -> str | None:
        return next((self._names[variant] for variant in _variants(name) if variant in self._names), None)


def _variants(name: str) -> list[str]:
    """Two names share one if a letter is added, dropped, changed or swapped. Another digit is another name."""
    text = _normalized(name)
    dropped = (text[:index] + text[index + 1 :] for index, letter in enumerate(text) if not letter.isdigit())
    return [text, *(dropped if _SHORTEST_FOR_TYPOS <= len(text) <= _LONGEST_NAME else ())]


def suggestion(match: str | None, otherwise: str) -> str:
    return f"did you mean {match}? If not, {otherwise}" if match else otherwise


def _normalized(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(".", "")


def short_list(names: Iterable[str]) -> str:
    """Enough of them to see what is meant."""
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct) if len(distinct) < 5 else f"{', '.join(distinct[:3])} and {len(distinct) - 3} more"
