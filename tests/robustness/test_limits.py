"""Alias bombs, deep nesting and oversize files are refused by every reader, in bounded memory and processor time."""

import resource
import sys

import pytest

from keyturn.cluster.kubeconfig import find_context
from keyturn.config import read_config
from keyturn.errors import InputError

OBJECT = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {a: '<path:p#k>'}\n"
BOMB = "a0: &a0 [x]\n" + "".join(f"a{n}: &a{n} [{f'*a{n - 1},' * 9}]\n" for n in range(1, 12))
FILES = {
    "app.yaml": OBJECT,
    "secrets.yaml": "p: {k: v}",
    "inventory.yml": "SECRETS: {}",
    "encrypted.yml": "$ANSIBLE_VAULT;1.1;AES256\n" + b"aa\nbb\ncc".hex(),
    "chart/Chart.yaml": "{apiVersion: v2, name: c, version: 1.0.0}",
    "overlay/kustomization.yaml": "resources: [../base]",
    "base/kustomization.yaml": "resources: [../bad.yaml]",
}
BAD = {
    "alias": (BOMB, "aliases expand past"),
    "deep": ("a: " + "[" * 10**5, "nested deeper"),
    "large": (None, "larger"),
}
READERS = {
    "render bad.yaml": BAD,
    "render app.yaml --secrets bad.yaml": ["alias"],
    "check inventory.yml -e @bad.yaml": ["alias"],
    "explain cm/a app.yaml --secrets secrets.yaml --policy bad.yaml": ["deep"],
    "render chart -f bad.yaml": ["alias"],
    "render overlay": ["alias", "large"],
    "status --kubeconfig bad.yaml": ["alias", "large"],
    "render encrypted.yml --vault-password-file bad.yaml": ["large"],
    "render bad.tgz": ["large"],
}


def capped():
    resource.setrlimit(resource.RLIMIT_AS, (512 << 20,) * 2)
    resource.setrlimit(resource.RLIMIT_CPU, (10,) * 2)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces RLIMIT_AS")
@pytest.mark.parametrize(("command", "kind"), [(command, kind) for command in READERS for kind in READERS[command]])
def test_refused_under_a_cap(keyturn, programs, tmp_path, command, kind):
    content, cause = BAD[kind]
    bad = tmp_path / ("bad.tgz" if "bad.tgz" in command else "bad.yaml")
    for name, text in (FILES | {bad.name: OBJECT + (content or "")}).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(text)
    if not content:
        with bad.open("r+") as sparse:
            sparse.truncate(4 << 30)

    process = keyturn.start(*command.split(), cwd=tmp_path, preexec_fn=capped)
    output, message = process.communicate(timeout=120)
    bad.unlink()

    assert (process.returncode, output) == (2, "")
    assert bad.name in message
    assert cause in message


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a." * 1000 + "a = 1", "nested too deeply"),
        ('"a b".' * 1000 + "a = 1", "nested too deeply"),
        ("a = " + "1" * 10_000, "too many digits"),
        (f'[check]\nfail_on = "{"a" * 200_000}"', "fail_on"),
    ],
    ids=["dotted key", "quoted key", "number", "word"],
)
def test_outsize_toml_is_refused(tmp_path, text, cause):
    (tmp_path / "keyturn.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_config(tmp_path / "keyturn.toml")


def test_a_namespace_that_yaml_takes_for_a_boolean_is_not_the_default_one(tmp_path):
    (tmp_path / "config").write_text("contexts: [{name: a, context: {namespace: no}}]")
    with pytest.raises(InputError, match="quote it"):
        find_context(tmp_path / "config", "a")
