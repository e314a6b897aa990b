"""Variables are parsed once, inserted as data, and kept out of messages."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.policy.lookups import InMemoryCluster
from keyturn.policy.variables.braces import ParsedVariable, parse_variables
from keyturn.values import Value
from tests.support.policies import admit, encoded, offline, policies, secret, values

seeded = settings(derandomize=True, max_examples=150, deadline=None, database=None)
pieces = st.sampled_from(["{{", "}}", "{", "}", "'", '"', "`", "\\", "$(", "-", " ", "a", "é", "\n", "\0", "|", "@"])
awkward = st.lists(pieces, max_size=12).map("".join)
expressions = st.sampled_from(
    ["a", " a.b ", " {x: {y: z}} ", " f('}}') ", ' a."{{ b }}" ', "- a", " f('{{ g('{{b}}') }}')"]
)


@seeded
@given(
    st.lists(st.tuples(st.lists(st.sampled_from(["{{", "}}", "'", " ", "a", "$(", "\n"])).map("".join), expressions))
)
def test_text_and_variables_come_back_as_written(pairs):
    text = "".join(
        literal.replace("{{", "\\{{").replace("$(", "\\$(") + "{{" + inner + "}}" for literal, inner in pairs
    )
    expected = [part for literal, inner in pairs for part in (literal, ("{{" + inner + "}}",)) if part]
    assert [(part.source,) if isinstance(part, ParsedVariable) else part for part in parse_variables(text)] == expected


@seeded
@given(awkward)
def test_any_text_is_parsed_whole_or_refused(text):
    try:
        parts = parse_variables(text)
    except InputError:
        assert "{{" in text
    else:
        joined = "".join(part.source if isinstance(part, ParsedVariable) else part for part in parts)
        assert joined.replace("\\", "") == text.replace("\\", "")


INSERTING = policies(
    """
    mutate:
      patchStrategicMerge:
        stringData:
          whole: "{{ base64_decode(request.object.data.v) }}"
          within: "<{{- base64_decode(request.object.data.v) }}>"
          nested: "{{ join('', ['<{{ base64_decode(request.object.data.v) }}>']) }}"
          escaped: '\\{{ kept }}'
    """,
    """
    mutate:
      patchesJson6902: |
        - op: add
          path: /stringData/patched
          value: {{ base64_decode(request.object.data.v) }}
    """,
)


@seeded
@given(awkward)
def test_inserted_data_is_never_evaluated(text):
    expected = {"v": text, "whole": text, "patched": text, "within": f"<{text}>", "nested": f"<{text}>"}
    assert values(admit(INSERTING, secret(v=text)).object) == expected | {"escaped": "{{ kept }}"}


PASSWORD = "base64_decode(request.object.data.password)"


@pytest.mark.parametrize(
    "expression",
    [
        "request.object.data.password",
        "request.object",
        f"to_upper({PASSWORD})",
        f"split({PASSWORD}, '-')[1]",
        f"sha256({PASSWORD})",
        f"length({PASSWORD})",
        f"to_upper('{{{{ {PASSWORD} }}}}')",
        "request.oldObject.data",
        "request.object.metadata.annotations",
        "copy",
        "other",
        "element",
    ],
)
def test_a_message_hides_whatever_comes_from_a_value(expression):
    context = [
        {"name": "copy", "variable": {"jmesPath": PASSWORD}},
        {"name": "other", "apiCall": {"urlPath": "/api/v1/namespaces/app/secrets", "jmesPath": "items[].data"}},
    ]
    message = f"{{{{ request.object.metadata.name }}}} {{{{ keys(request.object.data) }}}} {{{{ {expression} }}}}"
    foreach = [{"list": f"split({PASSWORD}, '-')", "deny": {}}]
    validate = {"message": message, "foreach": foreach, "allowExistingViolations": False}
    last_applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "older"}}
    body = secret(password="hunter-two", metadata=last_applied)
    review = admit(
        policies(json.dumps({"context": context, "validate": validate})), body, body, InMemoryCluster([body])
    )
    assert [result.message for result in review.denials] == ['db ["password"] [hidden]']


@pytest.mark.parametrize("annotation", ["kapp.k14s.io/original", "banzaicloud.com/last-applied"])
def test_a_tools_copy_of_the_object_is_hidden(annotation):
    loaded = policies("validate: {deny: {}, message: '{{ values(request.object.metadata.annotations)[0] }}'}")
    body = secret(password="hunter-two", metadata={"annotations": {annotation: "older"}})
    assert offline(loaded, body).denials[0].message == "[hidden]"


def test_a_resolved_placeholder_is_hidden_in_any_field():
    loaded = policies("validate: {deny: {}, message: '{{ to_upper(request.object.spec.url) }}'}", kind="Widget")
    body = {"apiVersion": "x.io/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"url": "u:hunter2@h"}}
    assert offline(loaded, body, hidden=[Value(b"hunter2")]).denials[0].message == "[hidden]"


@pytest.mark.parametrize(
    "patch",
    [
        {"data": {"x": f"{{{{ {PASSWORD} }}}}"}},
        {"data": {f"{{{{ {PASSWORD} }}}}": "!"}},
        {"stringData": {"x": f"{{{{ parse_json({PASSWORD}) }}}}"}},
        {"stringData": {"x": f"{{{{ request.object.{{{{ {PASSWORD} }}}} }}}}"}},
    ],
)
def test_an_error_holds_no_value(patch):
    review = admit(policies(json.dumps({"mutate": {"patchStrategicMerge": patch}})), secret(password="hunter-two"))
    assert review.denials
    assert "hunter" not in repr(review) and encoded("hunter") not in repr(review)


def test_a_star_in_a_value_is_no_wildcard():
    condition = {"key": f"{{{{ {PASSWORD} }}}}", "operator": "AnyNotIn", "value": ["one", "t*"]}
    loaded = policies(json.dumps({"validate": {"deny": {"conditions": [condition]}}}))
    assert [bool(admit(loaded, secret(password=text)).denials) for text in ("*", "two")] == [True, False]
