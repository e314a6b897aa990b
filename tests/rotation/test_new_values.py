"""Reading new values from stdin."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.rotation.new_values import parse
from keyturn.values import Value


@given(
    st.text(st.characters(categories="LNPS"), min_size=1), st.sampled_from(["", "\n", "\r\n", "\n\n"]), st.booleans()
)
def test_a_line_is_the_same_value_however_it_was_saved(text, ending, has_bom):
    text += "\t\N{NO-BREAK SPACE}"
    assert parse((text + ending).encode("utf-8-sig" if has_bom else "utf-8"), ["a"]) == {"a": Value(text.encode())}


@pytest.mark.parametrize("content", [b"-----BEGIN\nabc\n", b"\xff\x01\n"])
def test_anything_but_a_line_of_text_is_taken_whole(content):
    assert parse(content, ["a"]) == {"a": Value(content)}


def test_several_keys_are_read_from_json():
    assert parse(b'{"a": "1\\n", "b": "2"}', ["a", "b"]) == {"a": Value(b"1\n"), "b": Value(b"2")}


@pytest.mark.parametrize("content", [b"[]", b'{"a": "1"}', b'{"a": "1", "b": 2}', b"hunter2"])
def test_several_keys_need_a_string_each(content):
    with pytest.raises(InputError, match="JSON object"):
        parse(content, ["a", "b"])
