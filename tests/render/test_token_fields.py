"""Fields of a chart that was rendered with tokens."""

import pytest

from keyturn.render.formats.place import FieldPlace
from keyturn.render.token_fields import find_tokens, read_back
from keyturn.values import Value
from tests.support.formats import TOKEN
from tests.support.placeholders import b64


@pytest.mark.parametrize(
    ("frame", "real", "survived"),
    [
        ("x://u:{}@h", "x://u:p%40+w%20@h", True),
        ("x://u:{}@h", "x://u:p%40%2Bw+@h", False),
        ("x://u:{}@h", "x://u:p@+w @h", False),
        ('{"a":"{}","b":1}', '{"a":"p\\u0040+w ","b":1}', True),
        ("a: {}\nb: 1\n", "a: 'p@+w '\nb: 1\n", True),
        ("a: {}\nb: 1\n", "a: p@+w \nb: 1\n", False),
        ("a: {}\nb: 1\n", "a: 'p@+w '\nb: 2\n", False),
    ],
)
def test_reading_a_real_render_back(frame, real, survived):
    tokens, text, place = {TOKEN: Value(b"p@+w ")}, b64(frame.replace("{}", TOKEN)), FieldPlace(encoded=True)
    assert find_tokens(text, tokens, place) == [TOKEN]
    assert (read_back(text, b64(real), tokens, place) == list(tokens.items())) == survived
