"""The modifiers after a placeholder's `|`."""

import hashlib

import pytest

from keyturn.errors import InputError
from tests.support.placeholders import Run, piped


@pytest.mark.parametrize(
    ("stored", "modifiers", "expected"),
    [
        ("aGVsbG8", "base64decode", "hello"),
        (5, "sha256sum", hashlib.sha256(b"5").hexdigest()),
        ("a:\n  b: 1\n\nc: 2\n", "indent 2", "a:\n    b: 1\n\n  c: 2\n"),
        ('{"n": 12345678}', "jsonPath {.n}", "12345678"),
        ("a: [yes, x]", "yamlParse | jsonPath {.a}", '[true,"x"]'),
        ("a b/", "urlencode", "a%20b%2F"),
    ],
)
def test_modifiers(stored, modifiers, expected):
    assert Run(pw=stored).field(piped(modifiers)) == expected


@pytest.mark.parametrize(
    "modifiers",
    [
        "",
        "Indent 2",
        "indent x",
        "sha256sum 1",
        "base64decode",
        "jsonParse",
        "yamlParse",
        "jsonPath .a",
        "jsonPath {!}",
    ],
)
def test_a_failing_modifier_quotes_nothing(modifiers):
    with pytest.raises(InputError, match="modifier") as caught:
        Run(pw="hunter2: [!").field(f"hunter2 {piped(modifiers)}")
    assert "hunter2" not in str(caught.value)
