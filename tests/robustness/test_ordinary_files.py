"""Every kind of file, as Windows and editors save it, gives the objects that a clean one gives."""

import codecs

import pytest
from ansible.parsing.vault import VaultLib, VaultSecret

from keyturn.config import read_config
from keyturn.errors import InputError
from keyturn.kube.data import read_data
from keyturn.manifests.reader import read_documents
from testbed.tools import REPOSITORY

KEY = "-----BEGIN KEY-----\nabc\n-----END KEY-----\n"
BLOCK = "|\n    " + KEY.rstrip().replace("\n", "\n    ")
SAVED = {
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "Notepad": lambda text: text.rstrip("\n").replace("\n", "\r\n").encode("utf-8-sig"),
    "PowerShell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
}
SECRET = "apiVersion: v1\nkind: Secret\nmetadata:\n  name: {}\nstringData:\n"
FILES = {
    "secrets.yaml": f"db:\n  password: pä55 w+rd\n  key: {BLOCK}\n",
    "keyturn.toml": '[[stores]]\ntype = "file"\nsettings.KEYTURN_SECRETS = { file = "store-name" }\n',
    "store-name": "secrets.yaml\n",
    "password": "open sesame\n",
    "kubeconfig": "current-context: a\nclusters: [{name: a}]\ncontexts: [{name: a, context: {cluster: a}}]\n",
    "app.yaml": SECRET.format("app") + f"  username: me\n  stored: <path:db#key>\n  written: {BLOCK}\n",
    "inventory.yml": "SECRETS: {A: {values: [{name: a, namespace: b, value: '{{ key }}'}]}}\n"
    "SECRETS_FILE: {A: {values: [{name: f, namespace: b, path: f}]}}\n",
    # To Ansible, unlike kubectl, a block that ends a file with no line end has none.
    "vars.yml": f"key: {BLOCK}\nlast: 1\n",
    "files/secrets/f": VaultLib().encrypt(KEY, VaultSecret(b"open sesame")).decode(),
    "values.yaml": f"stored: <path:db#key>\nwritten: {BLOCK}\n",
    "chart/Chart.yaml": "apiVersion: v2\nname: c\nversion: 1.0.0\n",
    "chart/values.yaml": f"password: <path:db#password>\nown: {BLOCK}\n",
    "chart/templates/secret.yaml": SECRET.format("chart")
    + "  password: {{ .Values.password | b64enc | b64dec | quote }}\n  own: {{ .Values.own | quote }}\n"
    + "  written: {{ .Values.written | quote }}\n  stored: |\n    {{- .Values.stored | nindent 4 }}\n",
    "policy.yaml": (REPOSITORY / "examples/policies/upper-case-user.yaml").read_text(),
}
COMMAND = "render app.yaml inventory.yml chart -e @vars.yml -f values.yaml --policy policy.yaml"


@pytest.mark.parametrize("way", SAVED)
def test_one_render_of_every_kind_of_file(keyturn, programs, tmp_path, way):
    for name, text in FILES.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        # Helm reads a chart's own files, and takes no UTF-16.
        is_helms = way == "PowerShell" and name.startswith("chart/")
        (tmp_path / name).write_bytes(SAVED["CRLF" if is_helms else way](text))

    done = keyturn(*COMMAND.split(), "--vault-password-file=password", "--kubeconfig=kubeconfig", cwd=tmp_path)

    assert done.returncode == 0, done.stderr
    bodies = [document.body for document in read_documents(done.stdout, "") if document.body["kind"] == "Secret"]
    found = {
        body["metadata"]["name"]: {key: value.reveal().decode() for key, value in read_data(body).items()}
        for body in bodies
    }
    assert found == {
        "app": {"username": "ME", "stored": KEY, "written": KEY},
        "a-secret": {"prod": KEY},
        "f-secret": {"prod": KEY},
        "chart": {"password": "pä55 w+rd", "own": KEY, "written": KEY, "stored": KEY},
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[check]\rfail_on = "note"\r', "toml:1: .*not with CR alone"),
        ("```toml\n[check]\n```\n", "toml:1: .*Markdown code fence"),
        ('[check]\r\nfail_on =\xa0"note"\r\n', "toml:2: [^;]*; there is a no-break space"),
    ],
)
def test_a_toml_error_names_a_cause_that_is_hard_to_see(tmp_path, text, cause):
    (tmp_path / "keyturn.toml").write_bytes(text.encode())
    with pytest.raises(InputError, match=cause):
        read_config(tmp_path / "keyturn.toml")


def test_a_comment_above_json_is_named_as_the_cause():
    with pytest.raises(InputError, match="JSON has none"):
        read_documents('// exported\n{\n  "apiVersion": "v1",\n  "kind": "Secret"\n}\n', "a.json")
