"""Values in YAML that is embedded in a field."""

import pytest
import yaml
from hypothesis import example, given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from tests.support.formats import passwords
from tests.support.placeholders import P, Run, piped


@pytest.mark.parametrize("placeholder", [P, piped("indent 4")])
def test_lines_at_any_depth(placeholder):
    text = f"tls:\n  ca: {placeholder}\n  deep:\n    er: |\n      {placeholder}\n"
    assert yaml.safe_load(Run(pw="l1\nl2").field(text)) == {"tls": {"ca": "l1\nl2", "deep": {"er": "l1\nl2\n"}}}


@settings(max_examples=150)
@given(passwords, st.sampled_from(["|", "|-", "|+ # how"]), st.sampled_from(["\n", "\r\n"]))
@example("x", "|", "\r\n")
def test_an_embedded_file_stays_a_block(password, header, line_break):
    text = f"apiVersion: v1\nkind: ConfigMap\ndata:\n  a: {header}\n    {P}\n\n    {P}\n\n  # why\n  b: c\n"
    result = Run(pw=password).text(text := text.replace("\n", line_break))
    assert yaml.safe_load(result)["data"]["a"] == yaml.safe_load(text)["data"]["a"].replace(P, password)
    assert result.endswith(f"  # why{line_break}  b: c{line_break}")
    assert password != "x" or result.endswith(text.replace(P, "x"))


def test_generate_refuses_what_may_be_a_list_or_a_string():
    run = Run(avp=True, pw="[a, b]")
    with pytest.raises(InputError, match="looks like a list"):
        run.field(f"hosts: {P}\n", "a.yaml")
    text = run.field(f"hosts: {P[:-1]} | yamlParse>\nname: '{P}'\npassword: {P}\n", "a.yaml")
    assert yaml.safe_load(text) == {"hosts": ["a", "b"], "name": "[a, b]", "password": "[a, b]"}
