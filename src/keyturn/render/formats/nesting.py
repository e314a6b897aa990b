"""Limits how far a text is taken apart, so that the work on a field grows only with the field's size.

Two things would otherwise grow exponentially with the number of layers. Each layer of JSON doubles the backslashes of a
value. And a text that looks encoded in several ways is decoded in each of them, at every layer.
"""

from dataclasses import dataclass
from typing import NamedTuple

from keyturn.errors import InputError

MAX_LAYERS = 12
# The layers of a field may add up to this many times its length, which leaves as much again for decodings that lead
# nowhere. A short field is allowed as much as one of _SHORT_FIELD characters.
_MAX_TOTAL_FACTOR = 2 * MAX_LAYERS
_SHORT_FIELD = 1000


@dataclass(slots=True)
class _Allowance:
    characters: int


class Nesting(NamedTuple):
    """How deep a text lies in its field, and how much more text all layers of that field together may have."""

    depth: int
    allowance: _Allowance

    @classmethod
    def of_field(cls, text: str) -> "Nesting":
        """Return the nesting of a field's own text."""
        return cls(0, _Allowance(_MAX_TOTAL_FACTOR * max(len(text), _SHORT_FIELD)))

    def deeper(self) -> "Nesting":
        """Return the nesting of a text that was decoded from this one."""
        return Nesting(self.depth + 1, self.allowance)

    def charge(self, text: str) -> None:
        """Count a text that is about to be taken apart. Raises InputError if the field is past a limit."""
        if self.depth > MAX_LAYERS:
            raise InputError(f"text is nested deeper than the limit of {MAX_LAYERS} encodings")
        self.allowance.characters -= len(text)
        if self.allowance.characters < 0:
            raise InputError("text mixes too many layers of encodings to be searched for placeholders")
