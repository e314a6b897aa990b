"""The limits on how far a field is taken apart."""

import json
from urllib.parse import quote

import pytest

from keyturn.errors import InputError
from keyturn.render.formats.finder import HoleFinder
from keyturn.render.formats.nesting import MAX_LAYERS
from keyturn.render.formats.place import FieldPlace
from tests.support.placeholders import P, Run


def nested(text, encode, layers):
    for _ in range(layers):
        text = encode(text)
    return text


class CountingFinder(HoleFinder):
    examined = 0

    def marks(self, text):
        self.examined += len(text)
        return super().marks(text)


def test_a_value_arrives_under_as_many_layers_as_are_allowed():
    assert Run(pw='a"b').field(nested(P, json.dumps, MAX_LAYERS)) == nested('a"b', json.dumps, MAX_LAYERS)


@pytest.mark.parametrize("encode", [json.dumps, quote])
def test_one_more_layer_is_refused(encode):
    with pytest.raises(InputError, match=f"in.yaml:1: .*data.a: .*limit of {MAX_LAYERS} encodings"):
        Run(pw="x").field(nested(P, encode, MAX_LAYERS + 1))


def test_a_short_text_cannot_double_a_value_twenty_times():
    text = nested(P, lambda inner: '"' + inner.replace("\\", "\\u005c").replace('"', "\\u0022") + '"', 20)
    with pytest.raises(InputError, match="encodings"):
        Run(pw="\\" * 1000).field(text)


@pytest.mark.parametrize("size", [2_000, 20_000])
def test_encodings_that_can_come_off_in_any_order_are_refused_after_linear_work(size):
    text = "\\\\\\\\u003c&amp;amp;amp;lt;%25252B%25253cpath:" + "a" * size
    finder = CountingFinder()
    with pytest.raises(InputError, match="too many layers"):
        finder.template(text, FieldPlace())
    assert finder.examined < 30 * len(text)
