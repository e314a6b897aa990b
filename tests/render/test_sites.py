"""What a field becomes: text, a stored type, or a whole section."""

import pytest

from keyturn.errors import InputError
from tests.support.placeholders import HARD, P, Run, b64, manifest, piped


@pytest.mark.parametrize("placeholder", ["<path:kv/data/a>", "<path:kv/data/a#*>"])
def test_all_keys(placeholder):
    assert Run(pw=HARD, n=5).body(manifest("Secret", stringData=placeholder))["stringData"] == {"n": "5", "pw": HARD}
    assert Run(pw=b"\xff").body(manifest("Secret", data=placeholder))["data"] == {"pw": b64(b"\xff")}
    with pytest.raises(InputError, match="a key that Kubernetes refuses"):
        Run(**{"a b": "x"}).body(manifest("Secret", data=placeholder))


def test_keys_and_nested_lists():
    text = f"apiVersion: a/v1\nkind: Thing\nspec:\n  {P}: # why\n    - [{P}]\n"
    assert Run(pw="x").text(text).endswith(text.replace(P, '"x"'))
    with pytest.raises(InputError, match="two keys under spec"):
        Run(pw="x").text(text + "  x: 1\n")


def test_stored_types():
    number = "<path:kv/data/a#n>"
    spec = {"n": number, "at": f"db:{number}", "o": piped("jsonParse", "o"), "env": [{"value": number}]}
    expected = {"n": 80, "at": "db:80", "o": {"a": [1.5]}, "env": [{"value": "80"}]}
    keys = {"n": 80, "o": {"a": [1.5]}}
    assert Run(avp=True, **keys).body(manifest("Thing", spec=spec))["spec"] == expected
    assert Run(**keys).body(manifest("Thing", spec=spec))["spec"] == expected | {"n": "80"}
    assert Run(**keys).body(manifest("Deployment", spec={"replicas": number}))["spec"] == {"replicas": 80}
    assert Run(avp=True, pw={"a": 1.5}).field(P) == '{"a": 1.5}'
    with pytest.raises(InputError, match="whole object"):
        Run(pw={"a": 1}).field(P)


def test_a_bare_placeholder_under_data():
    text = manifest("Secret", data={"a": P})
    assert Run(avp=True, pw="eA==").body(text)["data"] == {"a": "eA=="}
    assert Run(pw="x").body(manifest("Secret", data={"a": piped("base64encode")}))["data"] == {"a": "eA=="}
    with pytest.raises(InputError, match=r"ambiguous.*stringData"):
        Run(pw="eA==").body(text)
    for value in ("hunter2", 8080):
        with pytest.raises(InputError, match=r"Secret/app, data\.a: this field must be base64"):
            Run(avp=True, pw=value).body(text)
