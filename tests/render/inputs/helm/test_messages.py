"""Helm's errors and warnings keep their place and cause, and lose every value, also one that is no placeholder."""

import json

import pytest

from keyturn.errors import InputError
from keyturn.render.inputs.helm.messages import render_problem, render_warnings
from tests.support.charts import P, rendered, secret, write_chart

for_each_helm = pytest.mark.parametrize("program", ["helm", "helm3"])
SPLICED = secret("k: {{ .Values.pw }}")


def failure(chart, values="", stored=None, **options):
    with pytest.raises(InputError, match="run `helm template` with the same values") as caught:
        rendered(chart, stored or {}, values, **options)
    assert "hunter" not in str(caught.value)
    return caught.value.message.removeprefix("helm failed: ").partition(" (for the full message")[0]


@for_each_helm
@pytest.mark.parametrize(
    ("template", "password", "problem"),
    [
        ('{{ required "give a host" .Values.host }}', "hunter2", ":1: give a host"),
        ('{{ fail (printf "%q is too short" .Values.pw) }}', "hunter2", ":1: [hidden] is too short"),
        ('{{ fail (print "bad file: " (.Files.Get "key")) }}', "a", ":1: bad file: [hidden]"),
        ('{{ .Values.unset | default "hunter2" | fail }}', "a", ":1: [hidden]"),
        ("{{ range .Values.pw }}{{ end }}", "hunter2", ":1: range is given what is neither a list nor a mapping"),
        ("\n{{ .Values.a.b }}", "hunter2", ":2: nil pointer evaluating .Values.a.b; a key above it is not set"),
        ("{{ nope 1 }}", "hunter2", ":1: the function nope is not defined"),
        ('{{ include "app.name" . }}', "hunter2", ":1: there is no template named app.name"),
        ("{{ include .Values.pw . }}", "hunter2", ":1: it includes a template that does not exist"),
        ('{{ mustToDate "2006" .Values.pw }}', "hunter2", ":1: the function mustToDate failed"),
        ("{{ tpl .Values.pw . }}", "a{{hunter2}}", ":1: a value that it gives to tpl is not a valid template"),
        ("{{ tpl .Values.pw . }}", "a{{.hunter2.b}}", ":1: a value that it gives to tpl refers to a key that is not"),
        (SPLICED, "*hunter2", ": its output is not valid YAML: an alias has no anchor"),
        (SPLICED, "{{hunter2}}", ": its output is not valid YAML: a key is not text"),
        (SPLICED, "a: hunter2", ": its output is not valid YAML near line 6: mapping values are not allowed"),
        ("{{ .Values.pw 1 }}", "hunter2", ":1: its message is withheld"),
    ],
)
def test_a_template_that_fails(tmp_path, program, template, password, problem):
    chart = write_chart(tmp_path / "app", {"s.yaml": template}, key="hunter3")
    assert failure(chart, json.dumps({"pw": password}), program=program).startswith(f"app/templates/s.yaml{problem}")


def test_a_plain_value_is_hidden_beside_a_placeholder(tmp_path):
    chart = write_chart(tmp_path / "app", {"s.yaml": '{{ fail (printf "check these: %s" (toJson .Values)) }}'})
    assert failure(chart, f"pw: {P}\nplain: hunter3", {"pw": "hunter2"}).endswith("check these: [hidden]")


def test_a_value_is_hidden_when_placeholders_are_not_resolved(tmp_path):
    chart = write_chart(tmp_path / "app", {"s.yaml": "{{ fail .Values.pw }}"}, "pw: hunter2")
    assert failure(chart, resolve=False) == "app/templates/s.yaml:1: [hidden]"


def test_a_message_that_a_named_template_puts_together_is_kept(tmp_path):
    helper = '{{ define "check" }}\napp: auth.password\n    The password {{ .Values.pw }} is too short.\n{{ end }}'
    chart = write_chart(tmp_path / "app", {"_a.tpl": helper, "s.yaml": '{{ include "check" . | fail }}'})
    assert failure(chart, "pw: hunter2").endswith("app: auth.password\n    The password [hidden] is too short.")


@for_each_helm
def test_defaults_that_are_not_yaml(tmp_path, program):
    chart = write_chart(tmp_path / "app", {"s.yaml": SPLICED}, "pw: *hunter2")
    assert failure(chart, program=program).startswith("values.yaml: not valid YAML: an alias has no anchor")


@for_each_helm
def test_a_schema_is_quoted_and_the_values_are_not(tmp_path, program):
    rules = {"a": {"pattern": "^x"}, "b": {"maximum": 5}, "c": {"enum": ["x", "y"]}, "d": {"type": "integer"}}
    schema = {"required": ["host"], "properties": rules | {"e": {"minLength": 20}}, "additionalProperties": False}
    chart = write_chart(tmp_path / "app", {"s.yaml": SPLICED}, **{"values.schema.json": json.dumps(schema)})
    values = "{a: hunter2, b: 123456, c: hunter2, d: hunter2, e: hunter2, typo: hunter2}"
    assert failure(chart, values, program=program).partition(": ")[2].split("; ") == [
        ".Values lacks 'host'",
        ".Values may not have 'typo'",
        ".Values.a does not match pattern '^x'",
        ".Values.b must meet maximum: 5",
        ".Values.c must be one of 'x', 'y'",
        ".Values.d is string, and must be integer",
        ".Values.e must meet minLength: 20",
    ]


def test_a_key_from_the_store_is_hidden(tmp_path):
    schema = {"values.schema.json": json.dumps({"additionalProperties": False})}
    chart = write_chart(tmp_path / "app", {"s.yaml": SPLICED}, **schema)
    assert failure(chart, f"{P}: a", {"pw": "hunter2"}).endswith("may not have '[hidden]'")


@for_each_helm
def test_the_warnings_of_a_render_that_succeeds(tmp_path, program):
    hook = secret("k: v", name="hook\n  annotations: {helm.sh/hook: hunter2}")
    chart = write_chart(tmp_path / "app", {"s.yaml": SPLICED, "hook.yaml": hook}, "db: {auth: {pw: hunter3}}")
    warnings = rendered(chart, {}, "{pw: a, db: {auth: none}}", program=program).warnings
    assert [warning.removeprefix(f"{chart}: helm: ") for warning in warnings] == [
        "app.db.auth is a mapping in one place and not in another",
        "an object is left out, since its helm.sh/hook names an unknown hook",
    ]


def test_what_a_later_helm_may_say_is_withheld():
    assert render_problem("something new about hunter2", []).startswith("helm failed: its message is withheld")
    (warning,) = render_warnings("level=WARN msg=hunter2\nlevel=WARN msg=hunter3\n")
    assert warning.startswith("a warning is withheld")
    assert "hunter" not in warning
