import base64
import json
from urllib.parse import quote_plus

from hypothesis import given
from hypothesis import strategies as st

from keyturn.values import Value
from keyturn.values.scrub import MASK, MAX_LENGTH, scrub

SPELLINGS = [
    str,
    str.upper,
    json.dumps,
    repr,
    quote_plus,
    lambda text: json.dumps(json.dumps(text)),
    lambda text: text[2:],
    lambda text: text.encode().hex(),
    lambda text: base64.b64encode(b"user:" + text.encode()).decode(),
    lambda text: base64.b64encode(base64.b64encode(text.encode())).decode(),
]


@given(st.text("qzxjkw789 \"\\'@/<{\né", min_size=8, max_size=30), st.sampled_from(SPELLINGS))
def test_no_spelling_is_left(password, spell):
    spelt = spell(password)
    left = scrub(f"FAILED: {spelt} (end)", [Value(password.encode())])
    assert left.startswith("FAILED:")
    assert left.endswith("(end)")
    assert not any(spelt[start : start + 6] in left for start in range(len(spelt) - 5))


def test_words_that_a_parser_split_off_are_hidden():
    message = "template: gotpl:1: function \"y\" not defined; bad character U+0023 '#'"
    assert (
        scrub(message, [Value(b"x{{y#")]) == f'template: gotpl:1: function "{MASK}" not defined; bad character {MASK}'
    )


def test_a_short_value_is_hidden_only_where_it_stands_alone():
    assert scrub("no such node: no", [Value(b"no"), Value(b"")]) == f"{MASK} such node: {MASK}"


def test_long_text_is_cut():
    assert scrub("a " * MAX_LENGTH, [Value(b"hunter2")]) == "a " * (MAX_LENGTH // 2) + "..."
