"""Syntax, calls, and where a missing key is an error."""

import jmespath
import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.go.encoding import equal
from keyturn.policy.jmespath.errors import ExpressionError, UnknownKeyError
from keyturn.policy.jmespath.expression import compile

DATA = {"a": {"b": [{"c": 1}, {"d": "x"}, {"c": 0}], "empty": "", "none": None}, "yes": True}


@pytest.mark.parametrize("text", ["z", "a.z", "a.z.y", "a.z[0]", "a.b[0].z", "yes && a.z"])
def test_a_missing_key_on_a_plain_path_is_an_error(text):
    with pytest.raises(UnknownKeyError, match="no key 'z'"):
        compile(text).search(DATA)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a.z || 'default'", "default"),
        ("a.z || a.y", None),
        ("a.z == null", True),
        ("!(a.z)", True),
        ("a.z && yes", None),
        ("a.b[].c", [1, 0]),
        ("a.b[?c].c", [1, 0]),
        ("a.z[?c]", None),
        ("a.z | [0]", None),
        ("[a.z, a.empty]", [None, ""]),
        ("{k: a.z}", {"k": None}),
        ("to_string(a.z)", "null"),
        ("a.none.deeper", None),
        ("'a' < 'b'", None),
        ("[yes] == `[1]`", False),
        ("contains(`[1]`, yes)", False),
    ],
)
def test_elsewhere_it_is_null(text, expected):
    assert equal(compile(text).search(DATA), expected)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("replaceAll('a', 'b', s)", "no function replaceAll: write replace_all(text, old, new)"),
        ("regex_replaceAll('a', 'b', s)", "write regex_replace_all(regex, text, replacement)"),
        ("replace('a', 'b', s)", "takes 4 arguments, not 3: write replace(text, old, new, count)"),
        ("a || b[?b64enc(c)]", "write base64_encode(text)"),
        ("merge()", "at least 1 argument"),
        ("is_external_url(a)", "is_external_url is not supported"),
        ("truncate(a, '3')", "length must be number, not string"),
        ("truncate(a, 3)", "backticks"),
        ("data.tls-key", "double quotes"),
        ("&a", "can only be an argument"),
        ("a[::0]", "step"),
        ("", "empty"),
        ("a.", "syntax|ends too early"),
        pytest.param("(" * 5000 + "a" + ")" * 5000, "nested too deeply", id="deep"),
    ],
)
def test_a_call_that_cannot_be_right_fails_at_load(text, message):
    with pytest.raises(InputError) as caught:
        compile(text)
    assert any(choice in str(caught.value) for choice in message.split("|"))


def test_roots_are_the_names_read_from_the_top():
    assert compile("a.b[?c == d].e || join(f, [g.h, 'i']) | j").roots == {"a", "f", "g"}
    assert compile("a != null").roots == {"a"}
    assert compile("to_string(@)").roots == {"@"}


paths = st.recursive(
    st.sampled_from(["a", "a.b", "a.z", "yes", "c", "@", "`1`", "'x'"]),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(
            ["({})[].c", "({})[?c]", "({})[1:]", "({}).*", "{} || {}", "{} == {}", "!({})", "[{}, {}]", "{} | {}"]
        ),
        inner,
        inner,
    ),
    max_leaves=6,
)


@given(paths)
def test_with_missing_keys_forgiven_it_is_standard_jmespath(text):
    assert equal(compile(f"[{text}]").search(DATA), jmespath.search(f"[{text}]", DATA))


@pytest.mark.filterwarnings("ignore:deprecated string literal")
@given(st.text("ab.[]()`'\"|&*?@{}:,1-=!< \\", max_size=12))
def test_any_text_compiles_and_runs_or_is_refused(text):
    try:
        expression = compile(text)
    except InputError as error:
        assert error.message
        return
    try:
        assert equal(expression.search(DATA), expression.search(DATA))
    except ExpressionError as error:
        assert error.message
