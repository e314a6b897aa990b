"""Large and repetitive texts give the same results as small ones.

Each text is shaped so that a pattern which backtracks, or a loop which starts again at each hole, would take minutes.
"""

import json

import pytest

from keyturn.errors import InputError
from keyturn.render.formats.place import FieldPlace
from keyturn.render.inputs.helm.messages import render_problem
from keyturn.render.inputs.helm.set_flags import assignments
from keyturn.render.inputs.inventory.tree import NEEDS_QUOTES, load
from keyturn.render.inputs.kustomize_messages import build_error
from keyturn.render.token_fields import read_back
from keyturn.values import Value
from tests.support.formats import TOKEN
from tests.support.placeholders import P, Run, manifest, piped

QUOTES = '\\"' * 200_000
FIELDS = {
    "escaped quotes before": ("a", QUOTES + P),
    "escaped quotes after": ("a", P + QUOTES),
    "a JSON string that is never closed": ("a", '{"a": "' + QUOTES + P),
    "backslashes": ("a", "\\u003c" + "\\" * 400_000 + " " + P),
    "digits in YAML": ("a.yaml", "a: " + "1" * 200_000 + P),
    "shell expansions that are never closed": ("a.sh", "${" * 200_000 + P),
    "a long key above many strings": ("a", json.dumps({"k" * 400_000: [f"x{P}"] * 2000})),
}


@pytest.mark.parametrize("case", FIELDS)
def test_a_field_is_filled(case):
    name, text = FIELDS[case]
    is_filled = Run(pw="word").field(text, name) == text.replace(P, "word")
    assert is_filled


def test_single_quotes_count_after_a_double_quote_that_is_never_closed():
    with pytest.raises(InputError, match="inside single quotes"):
        Run(pw="it's").field(f"size 5\" or \\\" '{P}'")


def test_a_value_of_many_digits_is_written_into_yaml():
    value = "1" * 200_000 + "x"
    is_filled = Run(pw=value).field(f"a: {P}\n") == f"a: {value}\n"
    assert is_filled


def test_a_damaged_value_is_read_at_each_of_many_holes():
    text = f"{TOKEN}," * 500
    found = read_back(text, text.replace(TOKEN, "damaged"), {TOKEN: Value(b"intact")}, FieldPlace())
    assert found == [(TOKEN, Value(b"damaged"))] * 500


def test_a_command_of_very_many_possible_scripts_is_refused():
    with pytest.raises(InputError, match="more than 1000 words"):
        Run(pw="x").text(manifest("Pod", spec={"containers": [{"args": ["-c", P] * 501}]}))


@pytest.mark.parametrize(
    ("modifiers", "cause"),
    [
        (" | ".join(["base64encode"] * 200), "limit of 20 modifiers"),
        (" | ".join(["jsonPath " + "{@}" * 10] + ["base64encode"] * 19), "100 times longer"),
        ("jsonPath {" + "[0,0]" * 40 + "}", "too many times"),
        ("jsonPath {" + "..*" * 20 + "}", "too many times"),
        ("jsonPath " + "{range [0,0]}" * 40 + "{end}" * 40, "too many times"),
    ],
    ids=["count", "growth", "unions", "descents", "ranges"],
)
def test_modifiers_that_multiply_a_value_are_refused(modifiers, cause):
    with pytest.raises(InputError, match=cause):
        Run(pw="[" * 50 + "]" * 50).field(piped(modifiers))


def test_a_set_flag_with_a_list_that_is_never_closed_is_refused():
    with pytest.raises(InputError, match="--set takes"):
        list(assignments("set", "a={" + P * 100))


def test_a_long_number_in_an_inventory_needs_quotes():
    variables = load(f"base60: {'1:' * 200_000}1\nhex: 0x{'f' * 10_000}\n", "hosts.yml")
    assert [error.message for error in variables.values()] == [NEEDS_QUOTES] * 2


@pytest.mark.parametrize("template", ["{{" * 100_000, "{{ " + QUOTES + " }}", "a" * 200_000], ids=len)
def test_a_failure_is_restated_whatever_the_templates_hold(template):
    problem = render_problem(
        "execution error at (c/templates/a.yaml:1:2): set a password", [template, "set a password"]
    )
    assert "set a password" in problem


def test_a_repetitive_message_of_kustomize_is_withheld(tmp_path):
    assert "withheld" in str(build_error(" " + "a/templates/" * 1600, tmp_path, ["kustomize"]))
