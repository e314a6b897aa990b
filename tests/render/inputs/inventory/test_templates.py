"""The templates that are refused. Those that render are in test_against_ansible.py."""

import json
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.render.inputs.inventory.variables import read_extra_vars

VARIABLES = "password: MARKER\nnames: [a]\npin: 0123\nenvironment: a\nring: '{{ round }}'\nround: 'a{{ ring }}'\n"


def refusal(project, template, **settings):
    entries = "SECRETS: {A: {values: [{name: a, namespace: b, value: " + json.dumps(template) + "}]}}\n"
    project.write("secrets.yml", entries + VARIABLES)
    with pytest.raises(InputError) as caught:
        project.documents(**settings)
    assert "MARKER" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ nowhere }}", "secrets.yml:1: nowhere is undefined"),
        ("{{db_password}}", "db_password is undefined"),
        ("{{ nowhere | mandatory | default('a') }}", "nowhere is undefined"),
        ("x7{{MARKER}}q", "a variable is undefined; if the text is not a template, tag the value !unsafe"),
        ("x7{%MARKER", "not valid Jinja"),
        ("x7{{a|MARKER}}", "the filter is not supported"),
        ("{{ names[password] }}", "a variable is undefined"),
        ("{{ password | hash(password) }}", "failed with"),
        ("{{ lookup(password, 'a') }}", "the lookup is not supported"),
        ("{{ pin }}", "secrets.yml:4: YAML reads this unquoted value"),
        ("{{ environment }}", "rename this variable"),
        ("{{ ring }}", "refers to itself"),
        ("{{ password | password_hash('sha512') }}", "the filter password_hash is not supported"),
        ("{{ names | random }}", "the filter random is not supported"),
        ("{{ names | map('shuffle') }}", "the filter shuffle is not supported"),
        ("{{ password is version('1') }}", "the test version is not supported"),
        ("{{ inventory_hostname | default('a') }}", "variable inventory_hostname is not supported"),
        ("{{ ansible_env.HOME is defined }}", "variable ansible_env is not supported"),
        ("{{ lookup('pipe', 'true') }}", "the lookup pipe is not supported"),
        ("{{ lookup('env', 'HOME') }}", "only on the command line"),
        ("{{ lookup('file', 'secrets.yml') }}", "only paths that start with files/secrets/"),
        ("{{ lookup('file', 'secrets/../../secrets.yml') }}", "leads out of"),
        ("{% include 'a' %}", "{% include %} is not supported"),
        ("{{ password.__class__ | default('a') }}", "sandbox"),
        ("{{ lookup.__self__ }}", "sandbox"),
        ("{{ names.append(1) }}", "would change an inventory variable"),
        ("{{ password.upper }}", "the result is not text"),
        ("{{ [names, names] | to_yaml }}", "twice"),
        ("{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}", "nested too deeply"),
        ("{{ 'a' * 2000000 }}", "larger than 1 MiB"),
    ],
)
def test_refusals_name_the_cause_but_no_value(project, template, message):
    project.write("files/secrets/a", "a")
    assert message in refusal(project, template)


@pytest.mark.parametrize(
    ("line", "cause"), [("{{ nowhere }}", "undefined"), ("{{ 1 / 0 }}", "ZeroDivision"), ("{% x %}", "not valid Jinja")]
)
@pytest.mark.parametrize("header", ["#jinja2: trim_blocks: False", "text"])
def test_a_fault_in_a_file_has_that_file_and_line(project, header, line, cause):
    project.write("files/secrets/a", f"{header}\n{{{{ password }}}}\n{line}\n")
    message = refusal(project, "{{ lookup('template', 'files/secrets/a') }}")
    assert "files/secrets/a:3: " in message
    assert cause in message


@pytest.mark.parametrize(
    "template",
    [
        "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
        "{{ ('a' * 60 ~ 'b') | regex_search('^(a+)+$') }}",
        "{{ 9 ** (9 ** 9) }}",
    ],
)
def test_runaway_time(project, template):
    message = refusal(project, template, max_entry_seconds=0.2)
    assert message == "secrets.yml:1: rendering this takes more than 0.2 s of processor time"


def test_a_warning_of_python_about_a_value_is_not_shown(project, keyturn):
    entry = {"name": "a", "namespace": "b", "value": "{{ 'a' | regex_replace('(?P<x>a)', replacement) }}"}
    inventory = {"SECRETS": {"A": {"values": [entry]}}, "replacement": "\\g< 1>"}
    result = keyturn("render", project.write("secrets.yml", json.dumps(inventory)), env={"PYTHONWARNINGS": "always"})
    assert "Warning" not in result.stderr
    assert "' 1'" not in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces the limit")
def test_runaway_memory(project):
    assert (
        refusal(project, "{{ 'a'.ljust(10 ** 9) }}")
        == "secrets.yml:1: rendering this needs more than 512 MiB of memory"
    )


@pytest.mark.parametrize("argument", ["a=two MARKER", "a='MARKER", "MARKER", "{a: MARKER", "[MARKER]", "a=MARKER\\"])
def test_bad_extra_vars(project, argument):
    assert refusal(project, "a", extra_vars=("b=1", argument)).startswith("--extra-vars #2")


def test_an_unset_environment_variable_is_not_an_empty_value(project):
    extra = ("a={{ lookup('env', 'KEYTURN_UNSET') }}",)
    assert "KEYTURN_UNSET is not set" in refusal(project, "x{{ a }}", extra_vars=extra)


@settings(max_examples=1500)
@given(st.lists(st.sampled_from([*"ab= \n\t'\"\\n{}%#", " c=", "{{", "}}", "{%", "%}"]), max_size=9))
def test_pairs_split_as_in_ansible_or_are_refused(pieces):
    from ansible.errors import AnsibleParserError
    from ansible.parsing.splitter import parse_kv

    argument = "a=" + "".join(pieces)
    try:
        variables = read_extra_vars(argument, 1, None)
        expected = parse_kv(argument)
    except (InputError, AnsibleParserError):
        return
    assert {name: getattr(value, "source", value) for name, value in variables.items()} == expected
