"""Helpers for the wording of a finding: which name the user probably meant, and how to list many names."""

from collections.abc import Iterable
from difflib import get_close_matches

from keyturn.wording import listed

# difflib's time grows with the product of its inputs, so it is given neither very many names nor very long ones.
_MOST_CANDIDATES = 500
_SHORTEST_FOR_TYPOS, _LONGEST_NAME = 4, 253


class NameMatcher:
    """Finds the name that was probably meant, among some that exist. Letter case and separators are ignored."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {_normalized(name): name for name in names}

    def closest(self, name: str, cutoff: float = 0.6) -> str | None:
        """Return the most similar other name, if its similarity is at least `cutoff` on a scale from 0 to 1."""
        wanted = _normalized(name)
        if self._names.get(wanted, name) != name:
            return self._names[wanted]
        if len(self._names) > _MOST_CANDIDATES or len(wanted) > _LONGEST_NAME:
            return None
        others = (other for other in self._names if other != wanted)
        return next((self._names[match] for match in get_close_matches(wanted, others, 1, cutoff)), None)


class TypoIndex:
    """Finds the name that is one typing mistake away, in a time that does not grow with the number of names.

    The names in one application share most of their letters, so a NameMatcher would take any of them for another.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self._names = {variant: name for name in names for variant in _variants(name)}

    def meant(self, name: str) -> str | None:
        """Return a name that differs from this one by at most one mistake, if there is any."""
        return next((self._names[variant] for variant in _variants(name) if variant in self._names), None)


def _variants(name: str) -> list[str]:
    """Return the name, and the name without each of its letters in turn.

    Two names share a variant if a letter was added, dropped, changed or swapped. Digits are never dropped, because
    `shard-1` is not a mistake for `shard-2`.
    """
    text = _normalized(name)
    dropped = (text[:index] + text[index + 1 :] for index, letter in enumerate(text) if not letter.isdigit())
    return [text, *(dropped if _SHORTEST_FOR_TYPOS <= len(text) <= _LONGEST_NAME else ())]


def suggestion(match: str | None, otherwise: str) -> str:
    """Word a fix: ask whether `match` was meant, if there is one, and then give the advice `otherwise`."""
    return f"did you mean {match}? If not, {otherwise}" if match else otherwise


def _normalized(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "").replace(".", "")


def short_list(names: Iterable[str]) -> str:
    """Join names for a message. Of five or more, only the first three are spelled out."""
    return listed(names, 3)
