"""Variables are parsed once and inserted as data."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.policy.variables.braces import ParsedVariable, parse_variables
from tests.support.policies import admit, policies, secret, values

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


def test_a_star_in_a_value_is_no_wildcard():
    condition = {"key": f"{{{{ {PASSWORD} }}}}", "operator": "AnyNotIn", "value": ["one", "t*"]}
    loaded = policies(json.dumps({"validate": {"deny": {"conditions": [condition]}}}))
    assert [bool(admit(loaded, secret(password=text)).denials) for text in ("*", "two")] == [True, False]
