"""argocd-vault-plugin's own inputs and outputs, against a real Vault."""

import json

import pytest

from keyturn.errors import InputError
from keyturn.manifests.reader import read_documents
from keyturn.render.pipeline import RenderOptions, render
from keyturn.render.provenance import ANNOTATION
from keyturn.stores.registry import open_store
from tests.support.placeholders import Run, b64

KEYS = {f"key{n}": f"secret{n}" for n in (1, 2, 3)}
STORED = [
    (
        "secret/testing",
        {"name": "test-name", "namespace": "test-namespace", "version": "1.0", "replicas": "2", "tag": "1.0"}
        | {"secret-var-clear": "test-password", "secret-num": b64("1")}
        | {"secret-var-value": b64("test-password"), "secret-var-value2": b64("test-password2")},
    ),
    (
        "kv/data/testing",
        {"name": "test-kv-name", "namespace": "test-kv-namespace", "version": "1.2", "replicas": "3", "tag": "1.1"}
        | {"target-port": 80},
    ),
    ("kv/data/versioned", {"secret": "version1"}),
    ("kv/data/versioned", {"secret": "version2"}),
    ("secret/foo", {"secret": "bar"}),
    (
        "secret/json",
        {
            "data": {
                "service": {"enableTLS": True, "ports": [80, 8080]},
                "deployment": {"replicas": 2, "image": {"name": "json-test", "tag": "latest"}},
            }
        },
    ),
    ("secret/jsonstring", {"secret": json.dumps({"credentials": {"user": "test-user", "pass": "test-password"}})}),
    ("secret/base64", {"encoded_secret": b64(json.dumps(KEYS))}),
    ("secret/yaml", {"secret": "---\n" + "\n".join(f"{key}: {value}" for key, value in KEYS.items())}),
]
# What the plugin prints for these, the API server would refuse.
INVALID = {
    "secret_embedded_base64.yaml": "Secret/embedded-secret-base64, data.secret.yaml",
    "secret_path-multi.yaml": "Secret/example-secret-multi, data.SECRET_VAR",
    "secret_remove_missing.yaml": "Secret/my-app, data.PORT",
}


def test_the_fixtures(shared, vault):
    def mounted(path):
        mount, _, rest = path.partition("/")
        return f"{vault.kv1 if mount == 'secret' else vault.kv2}/{rest}"

    class Remounted:
        """The fixtures name their mounts, and a test has its own."""

        def __init__(self):
            self._store = open_store(None, None)
            self.close = self._store.close

        def read(self, address):
            return self._store.read(address._replace(path=mounted(address.path)))

    for path, data in STORED:
        vault.put(mounted(path), data)
    corpus, options = shared / "corpus/avp", RenderOptions(avp=True, open_store=Remounted)
    expected = [document.body for document in read_documents((corpus / "output/all.yaml").read_text(), "all")]
    for file in sorted((corpus / "input/nonempty").iterdir()):
        if file.name in INVALID:
            with pytest.raises(InputError, match=f"{INVALID[file.name]}: this field must be base64"):
                render([str(file)], options)
            del expected[0]
        elif file.name != "excluded.yaml":
            for document in read_documents(render([str(file)], options).text(), "out"):
                document.body["metadata"]["annotations"].pop(ANNOTATION, None)
                assert document.body == expected.pop(0)
    assert not expected


def test_text_that_only_looks_generic(shared):
    text = (shared / "corpus/avp/output/small-custom-resource-fake-placeholders.yaml").read_text()
    assert Run(avp=True).text(text).strip() == text.strip()
