"""What the consumer decodes is what the store holds, whatever the chart does on the way."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from tests.support.charts import AWKWARD, IDIOMS, P, idiom_templates, keys, objects, rendered, write_chart

PIECES = [*"\"'\\#:,@/+%&<>{}[]*!|$ \n\t=?~-", "{{", "}}", "{{ .Release.Name }}", ": ", " #", "\n---\n", "%20", P]
PASSWORDS = st.one_of(
    st.lists(st.sampled_from(PIECES) | st.text("abZ09", min_size=1, max_size=4), min_size=1, max_size=6).map("".join),
    st.text(st.characters(codec="utf-8", min_codepoint=1), min_size=1, max_size=12),
    st.sampled_from(
        ["123", "0123", "true", "no", "null", "~", "1e3", "1_000", "0x1F", "12:30", "2001-01-01", "plain1"]
    ),
)


def wrong_idioms(chart, names, password, **options):
    values = "".join(f"{name}: {P}\n" for name in names)
    found = objects(rendered(chart, {"pw": password}, values, **options).text())
    assert {name: list(keys(body)) for name, body in found.items()} == {name: ["k"] for name in names}
    return [name for name in names if not IDIOMS[name][1](keys(found[name])["k"], password)]


@pytest.mark.parametrize("password", AWKWARD)
def test_every_idiom_delivers_every_awkward_password(tmp_path, password):
    chart = write_chart(tmp_path / "app", idiom_templates(IDIOMS))
    assert wrong_idioms(chart, IDIOMS, password) == []


@pytest.mark.parametrize("password", AWKWARD[:3])
def test_helm_3_delivers_them_too(tmp_path, password):
    names = [name for name in IDIOMS if name != "htpasswd"]
    chart = write_chart(tmp_path / "app", idiom_templates(names))
    assert wrong_idioms(chart, names, password, program="helm3") == []


def test_no_password_is_silently_wrong(tmp_path_factory):
    delivered = []

    @settings(max_examples=30)
    @given(st.lists(st.sampled_from(sorted(IDIOMS)), min_size=1, max_size=3, unique=True), PASSWORDS)
    def check(names, password):
        chart = write_chart(tmp_path_factory.mktemp("chart") / "app", idiom_templates(names))
        try:
            assert wrong_idioms(chart, names, password) == []
            delivered.append(True)
        except InputError:
            delivered.append(False)

    check()
    # Refusing everything would pass the test above.
    assert sum(delivered) >= 0.9 * len(delivered)
