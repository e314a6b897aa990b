"""Limits how far a text is taken apart, so that the work on a field grows only with the field's size.

Two things would otherwise grow exponentially with the number of layers. Each layer of JSON doubles the backslashes of a
value. And a text that looks encoded in several ways is decoded in each of them, at every layer.
"""

from keyturn.errors import InputError

MAX_LAYERS = 12
# The layers of a field may add up to this many times its length, which leaves as much again for decodings that lead
# nowhere. A short field is allowed as much as one of _SHORT_FIELD characters.
_MAX_TOTAL_FACTOR = 2 * MAX_LAYERS
_SHORT_FIELD = 1000


class Nesting:
    """How deep a text lies in its field, and how much more text all layers of that field together may have."""

    def __init__(self, depth: int, characters_left: list[int]) -> None:
        self._depth = depth
        # This list of one number is shared by all layers of the field.
        self._characters_left = characters_left

    @classmethod
    def of_field(cls, text: str) -> "Nesting":
        """Return the nesting of a field's own text."""
        return cls(0, [_MAX_TOTAL_FACTOR * max(len(text), _SHORT_FIELD)])

    def deeper(self) -> "Nesting":
        """Return the nesting of a text that was decoded from this one."""
        return Nesting(self._depth + 1, self._characters_left)

    def charge(self, text: str) -> None:
        """Count a text that is about to be taken apart. Raises InputError if the field is past a limit."""
        if self._depth > MAX_LAYERS:
            raise InputError(f"text is nested deeper than the limit of {MAX_LAYERS} encodings")
        self._characters_left[0] -= len(text)
        if self._characters_left[0] < 0:
            raise InputError("text mixes too many layers of encodings to be searched for placeholders")
