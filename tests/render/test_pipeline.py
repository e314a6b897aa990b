"""Rendering files from end to end, with a secrets file as the store."""

import base64
import io
import json
import subprocess
import sys
from urllib.parse import quote

import pytest

from keyturn.errors import InputError
from keyturn.manifests.reader import read_documents
from keyturn.render.inputs.inventory import InventorySettings
from keyturn.render.pipeline import RenderOptions, render
from keyturn.render.resolve import Resolver
from keyturn.stores.store import Field, Secret
from keyturn.values import Value
from tests.support.placeholders import b64

P = "<path:db#pw>"
HARD = "hunter2 \"'\\@/:#$\n"


def secret(fields, kind="Secret"):
    return f"apiVersion: v1\nkind: {kind}\nmetadata: {{name: db}}\n{fields}\n"


@pytest.fixture
def run(tmp_path):
    def run(text, value=HARD):
        (tmp_path / "in.yaml").write_text(text)
        (tmp_path / "secrets.json").write_text(json.dumps({"db": {"pw": value, "user": "app"}}))
        return render([str(tmp_path)], RenderOptions(secrets_file=tmp_path / "secrets.json"))

    return run


def test_only_the_placeholders_change(run):
    text = "# top\n" + secret(f"stringData:\n  a:   {P}  # why\n  b: &x |- # how\n    {P}\n\n  c: *x\n  d: 'kept'")
    expected = text.replace(f"|- # how\n    {P}", '"y" # how').replace(P, '"y"')
    assert run(text, "y").text() == expected


def test_any_depth_and_list_items(run):
    rendered = run(f"apiVersion: v1\nkind: ThingList\nitems:\n- a: [[{{b: '<path:db#user>:{P}'}}]]\n")
    assert rendered.documents[0].body["a"] == [[{"b": f"app:{HARD}"}]]
    assert read_documents(rendered.text(), "out")[0].body == rendered.documents[0].body


@pytest.mark.parametrize("value", ["<path:db#user>", "<path:broken", b64("<path:db#user>")])
def test_values_are_not_scanned(run, value):
    assert run(secret(f"stringData: {{a: {P}}}"), value).documents[0].body["stringData"] == {"a": value}


def test_base64_under_data(run):
    assert run(secret(f"data: {{a: {b64(P)}}}")).documents[0].body["data"] == {"a": b64(HARD)}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("<path:db#pw | base64>", "unknown modifier"),
        *((text, "malformed") for text in ["<path:db>", "<path:db#pw", "path:db#pw>", "< path:db#pw>", "<PATH:db#pw>"]),
        *((text, "malformed") for text in ["<path:db#\npw>", "<path:db#pw#1#2>", f"<path:a/b> {P}", "<path/db#pw>"]),
        ("<path:db# >", "blank"),
        *((text, "escaped") for text in [quote(P)[:-3], "\\x3cpath:db#pw\\x3e", "&#60;path:db#pw&#62;"]),
        *((text, "base64") for text in [b64(P[:-1] + "xx"), f"x{b64('u:' + P)}"]),
        (base64.encodebytes(b"x" * 55 + P.encode()).decode(), "base64"),
        ("<path:db#nope>", "db has no key nope"),
        ("<path:nope#pw>", "has no path nope"),
        ("<path:db#pw#2>", "keeps no versions"),
    ],
)
def test_what_cannot_be_resolved_is_refused(run, text, cause):
    with pytest.raises(InputError, match=rf"in\.yaml:5: Secret/db, stringData\.a: .*{cause}") as caught:
        run(secret(f"stringData:\n  a: {json.dumps('hunter2 ' + text)}"))
    assert "hunter2" not in caught.value.message


@pytest.mark.parametrize("frame", ["{}", "{}\n", "Bearer {}", "--password={}", "{0}\n{0}\n"])
def test_text_without_syntax_takes_any_value(run, frame):
    rendered = run(secret(f"stringData: {{a: {json.dumps(frame.format(P))}}}"))
    assert rendered.documents[0].body["stringData"]["a"] == frame.format(HARD)


@pytest.mark.parametrize(
    "fields",
    [
        'data: {app.py: "@app.route(\'/files/<path:name>\')", page: \'<path d="M0" fill="#fff"/> <b>\'}',
        f"metadata: {{annotations: {{avp.kubernetes.io/ignore: 'true'}}}}\ndata: {{a: {P}}}",
    ],
)
def test_no_store_is_needed_without_placeholders(monkeypatch, fields):
    text = secret(fields, "ConfigMap")
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(text.encode())))
    assert render(["-"], RenderOptions()).text() == text


def test_a_placeholder_without_a_store(tmp_path):
    (tmp_path / "in.yaml").write_text(secret(f"stringData: {{a: {P}}}"))
    with pytest.raises(InputError, match=r"in\.yaml:4: .*--secrets FILE"):
        render([str(tmp_path)], RenderOptions())


def test_an_input_without_objects(run):
    with pytest.raises(InputError, match="no Kubernetes objects"):
        run("# nothing\n---\n")


def test_each_address_is_read_once():
    class Counting:
        def read(self, address):
            reads.append(address)
            return Secret({"pw": Field(Value(str(address).encode()))})

    reads = []
    text = secret(f"stringData: {{a: {P}, b: <path:db#pw#2>, c: {P}}}")
    documents = Resolver(Counting, warn=print).documents(read_documents(f"{text}---\n{text}", "in.yaml"))
    assert documents[1].body["stringData"] == {"a": "db", "b": "db (version 2)", "c": "db"}
    assert len(reads) == 2


def test_an_inventory_is_final_data(run):
    entries = [
        {"name": "A", "value": {"__ansible_unsafe": P}, "namespace": "billing", "state": "present"},
        {"name": "GONE", "namespace": "billing", "state": "absent"},
    ]
    rendered = run(f"SECRETS:\n  X:\n    values: {json.dumps(entries)}\n")
    assert [document.absent for document in rendered.documents] == [False, False, True]
    assert read_documents(rendered.text(), "out")[-1].body["data"] == {"prod": b64(P)}


@pytest.mark.parametrize(("value", "line"), [(P, 2), (f"pg://{{{{ user }}}}:{P}@db", 2), ("{{ pw }}", 1)])
def test_a_placeholder_in_an_inventory_is_not_delivered_as_the_value(run, value, line):
    inventory = f"pw: {P}\nSECRETS: {{X: {{values: [{{name: a, namespace: b, value: VALUE}}]}}}}\nuser: app\n"
    with pytest.raises(InputError, match="not resolved in an inventory") as caught:
        run(inventory.replace("VALUE", json.dumps(value)))
    assert caught.value.location.line == line
    tagged = run(inventory.replace("VALUE", f"!unsafe {json.dumps(value)}"))
    assert tagged.documents[-1].body["data"] == {"prod": b64(value)}


def test_importing_the_pipeline_loads_no_heavy_library():
    code = "import sys, keyturn.render.pipeline; print({'urllib3', 'jinja2', 'cryptography'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


@pytest.mark.parametrize(
    ("fields", "line"),
    [(f"metadata:\n  name: a-{P}", 4), (f"metadata:\n  name: a\n  namespace: {P}", 5), (f"stringData:\n  {P}: x", 4)],
)
def test_a_name_that_plans_print_may_not_come_from_the_store(run, tmp_path, keyturn, fields, line):
    assert "hunter2" in run(f"apiVersion: v1\nkind: Secret\n{fields}\n", "hunter2").text()
    result = keyturn("plan", tmp_path, "--against", tmp_path, "--secrets", tmp_path / "secrets.json")
    assert result.returncode == 2
    assert result.stdout == ""
    assert "hunter2" not in result.stderr
    assert f"in.yaml:{line}: " in result.stderr and "may not come from the store" in result.stderr


def test_checksum_warnings_are_capped(run):
    template = {"metadata": {"annotations": {"checksum/db": "0"}}, "spec": {"volumes": [{"secretName": "db"}]}}
    workload = f"---\napiVersion: apps/v1\nkind: Deployment\nspec: {json.dumps({'template': template})}\n"
    warnings = run(secret(f"stringData: {{a: {P}}}") + workload * 20).warnings
    assert warnings[3:] == ["more workloads have such checksums"]


def test_a_folder_may_hold_what_its_inventory_draws_on(tmp_path):
    entry = {"name": "PW", "namespace": "billing", "value": "{{ vault_pw }}{{ extra }}"}
    texts = {
        "group_vars/all/secrets.yml": f"SECRETS:\n  X:\n    values: [{json.dumps(entry)}]\n",
        "group_vars/all/vault.yml": "vault_pw: hunter\n",
        "files/secrets/key.json": '{"type": "service_account"}',
        "extra.yml": "extra: two\n",
    }
    for name, text in texts.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    options = RenderOptions(inventory=InventorySettings(extra_vars=(f"@{tmp_path}/extra.yml",)))
    assert render([str(tmp_path)], options).documents[-1].body["data"] == {"prod": b64("huntertwo")}
    # Without an inventory, nothing is passed over.
    (tmp_path / "group_vars/all/secrets.yml").unlink()
    with pytest.raises(InputError, match="not a Kubernetes object"):
        render([str(tmp_path)], options)
