"""The annotation that records where an object's values came from."""

import pytest

from keyturn.errors import InputError
from keyturn.render.provenance import ANNOTATION, Origin, read_origins
from tests.support.placeholders import P, Run


def test_provenance():
    text = f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app # kept
spec:
  template: {{a: "{P}", b: "<path:kv/data/a#pw#2>", c: "<path:later#x | default y>"}}
"""
    run = Run(version="7", pw="hunter2")
    body = run.body(text)
    assert set(read_origins(body)) == {
        Origin("kv/data/a", "7"),
        Origin("kv/data/a", "2", "2"),
        Origin("later", found=False),
    }
    assert "hunter2" not in str(body["metadata"]) and ANNOTATION not in str(body["spec"])
    assert "name: app # kept\n" in run.text(text) and run.text(run.text(text)) == run.text(text)


def test_the_stored_format_of_provenance():
    def read(text):
        return read_origins({"metadata": {"annotations": {"keyturn.dev/rendered-from": text}}})

    assert read('{"format":1,"secrets":[{"path":"a","version":"3"}]}') == [Origin("a", "3")]
    for text in ('{"format":2}', "[]", '{"format":1,"secrets":[{"path":1}]}'):
        with pytest.raises(InputError, match="annotation"):
            read(text)


@pytest.mark.parametrize(
    "metadata",
    ["", "metadata:\n", "metadata: {}\n", "metadata:\n  annotations:\n  name: a\n", "metadata: &m\n  name: a\nb: *m\n"],
)
def test_provenance_fits_any_metadata(metadata):
    body = Run(version="1", pw="x").body(f"apiVersion: v1\nkind: Thing\n{metadata}a: {P}\n")
    assert read_origins(body) == [Origin("kv/data/a", "1")]
    assert body["a"] == "x" and body.get("b", {"name": "a"}) == {"name": "a"}
