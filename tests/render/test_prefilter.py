"""Documents that are passed through unparsed give the same result as those that are parsed."""

import pytest

from keyturn.errors import InputError
from keyturn.render.pipeline import RenderOptions, render
from tests.support.placeholders import b64

P = "<path:db#pw>"
SECRET = f"apiVersion: v1\nkind: Secret\nmetadata: {{name: db}}\ntype: {P}\n"


@pytest.mark.parametrize(
    "other",
    [
        "spec: {a: b} # kept",
        f"spec: {{a: {P}}}",
        f"spec: {{a: {b64(P)}}}",
        'spec: {a: "\\x3cpath:db#pw>"}',
        "metadata: {annotations: {avp.kubernetes.io/path: db}}\nspec: {a: <pw>}",
        "spec: {a: <path:db>}",
        "spec: {a: b",
        "spec: *nowhere",
        "items: [1]",
        "...\na: b",
    ],
)
def test_passing_objects_through_unbuilt_changes_no_result(tmp_path, other):
    plain = "---\napiVersion: v1\nkind: Service\n"
    (tmp_path / "in.yaml").write_text(f"# top\n{plain * 2}{plain}{other}\n---\n{SECRET}{plain}")
    (tmp_path / "secrets.yaml").write_text("db: {pw: hunter2}")

    def outcome(text_only):
        options = RenderOptions(tmp_path / "secrets.yaml", avp=True, text_only=text_only)
        try:
            rendered = render([str(tmp_path)], options)
        except InputError as error:
            return str(error)
        assert (len(rendered.documents) < 5) == text_only
        return rendered.text()

    assert outcome(True) == outcome(False)
