"""Placeholders that are left in finished text."""

import json
from urllib.parse import quote_plus

import pytest

from keyturn.render.placeholders.leftovers import find_leftover, find_leftovers
from tests.support.placeholders import PATH, P, b64, manifest


@pytest.mark.parametrize("text", [P, quote_plus(P), b64(b64(P)), quote_plus(b64(f"?>?{P}")), "<path:a#b"])
def test_the_last_scan(text):
    assert find_leftover(f"x {text}")
    assert not find_leftover("mountPath: /files/<path:name> # path: a/b")


def test_the_fields_of_a_live_object_are_searched():
    live = json.loads(manifest("Secret", data={"a": b64(P), "b": b64("fine")}))
    assert [leftover.path for leftover in find_leftovers(live)] == [("data", "a")]
    assert len(list(find_leftovers(json.loads(manifest("Secret", PATH, data={"a": b64("<pw>")}))))) == 1
