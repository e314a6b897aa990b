"""Keeping secret values out of the messages of rules.

Each variable in a message is computed twice: on the real objects, and on copies whose values are masked. The variable
is shown only if both results are the same, so no function can bring a value into a message, however it cuts or encodes
the value. `values.Search` decides which fields hold one.
"""

import base64
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from keyturn import values
from keyturn.go.encoding import as_text
from keyturn.kube.data import decode_base64
from keyturn.kube.fields import leaves
from keyturn.kube.objects import Object
from keyturn.kube.well_known import OBJECT_COPIES
from keyturn.policy.jmespath import check_time
from keyturn.values import Value

HIDDEN = "[hidden]"
# The mask is valid base64, so that an expression over all keys still runs.
_MASK = base64.b64encode(HIDDEN.encode()).decode()
_DATA = ("data", "stringData", "binaryData")
_NAMES = ("apiVersion", "kind", "name", "namespace", "type")
# Shorter values occur in ordinary words.
_SHORTEST = 4
# To search a Secret's other fields for its own values takes the number of values times the size of those fields. Past
# this product, the fields are masked unsearched. Each field counts as _FIELD_SIZE bytes more than it has.
_MAX_SEARCH_SIZE = 20_000_000
_FIELD_SIZE = 200


class HiddenValues:
    """Values that may stand in fields which are otherwise public, such as a password in a container's arguments."""

    def __init__(self, hidden: Collection[Value] = ()) -> None:
        self._values = hidden
        # The same fields are masked for each rule and each message.
        self._answers: dict[str, bool] = {}

    def __len__(self) -> int:
        return len(self._values)

    def is_in_field(self, text: str) -> bool:
        """Whether a field holds one of the values, in any encoding. A short value counts only as the whole field."""
        if not self._values:
            return False
        if text not in self._answers:
            self._answers[text] = self._long.found_in(text) or self._short.found_in(text, values.ValueMatch.is_whole)
        return self._answers[text]

    def is_in_message(self, text: str) -> bool:
        """Whether text that is about to be shown holds one of the values. Here a short one counts as a word too."""
        return bool(self._values) and (self.is_in_field(text) or self._short.found_in(text, _is_word))

    @cached_property
    def _long(self) -> "values.Search":
        return values.Search(self._values, min_length=_SHORTEST, ignore_case=True)

    @cached_property
    def _short(self) -> "values.Search":
        return values.Search(
            (each for each in self._values if len(each.reveal().strip()) < _SHORTEST), ignore_case=True
        )


def masked(body: Any, hidden: HiddenValues, *, keep_data: bool = False) -> Any:
    """Return a copy of an object with a mask in place of everything that may be secret.

    That is its data, unless `keep_data` is set, the literal values of its environment, the copies of it that tools keep
    in annotations, and each field that holds one of `hidden` or, in a Secret, one of the Secret's own values.
    """
    if not isinstance(body, dict):
        return body
    holds_own_value = _own_value_test(body)

    def mask(node: Any, key: str) -> Any:
        if isinstance(node, dict):
            fields = {name: _MASK if name in OBJECT_COPIES else mask(child, name) for name, child in node.items()}
            return fields | {"value": _MASK} if key == "env" and "value" in fields else fields
        if isinstance(node, list):
            return [mask(item, key) for item in node]
        check_time()
        text = as_text(node)
        # To mask a name because it equals one of the object's own values would give that value away.
        is_secret = hidden.is_in_field(text) or (key not in _NAMES and holds_own_value(text))
        return _MASK if is_secret else node

    def mask_data(section: Any) -> Any:
        return dict.fromkeys(section, _MASK) if isinstance(section, dict) else _MASK

    return {key: mask_data(part) if key in _DATA and not keep_data else mask(part, key) for key, part in body.items()}


def _is_word(match: "values.ValueMatch") -> bool:
    """Whether a match stands alone in readable text, and is not a part of a word or of binary data."""
    before, after = match.surroundings()
    is_readable = all(word.isprintable() for word in (before + after).decode(errors="surrogateescape").split())
    return is_readable and not before[-1:].isalnum() and not after[:1].isalnum()


def _own_value_test(body: Object) -> Callable[[str], bool]:
    """Return a function that says whether a text may hold one of the values of a Secret."""
    own = set(_own_values(body))
    if not own:
        return lambda _: False
    other_fields = leaves({key: part for key, part in body.items() if key not in _DATA})
    size = sum(_FIELD_SIZE + len(text) for _, text in other_fields if isinstance(text, str))
    return HiddenValues(own).is_in_field if len(own) * size <= _MAX_SEARCH_SIZE else lambda _: True


def _own_values(body: Object) -> Iterator[Value]:
    data = body.get("data")
    for text in data.values() if body.get("kind") == "Secret" and isinstance(data, dict) else ():
        with suppress(ValueError, AttributeError):
            if len((content := decode_base64(text)).strip()) >= _SHORTEST:
                yield Value(content)
