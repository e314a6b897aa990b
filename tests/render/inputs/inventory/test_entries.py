"""How an inventory is recognized, and how its entries become Secrets or are refused."""

import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError, Location
from keyturn.kube.data import read_data
from keyturn.render.inputs.inventory import InventorySettings, is_inventory, read_inventory

INVENTORY = """\
SECRETS:
  BILLING:
    values:
      - {name: API_TOKEN, value: abc123, namespace: billing, state: present}
      - {name: OLD, namespace: gone, state: absent}
SECRETS_FILE:
  BILLING:
    values:
      - {name: tls.crt, path: tls.crt, namespace: billing, state: true}
"""
EXPECTED = {"api-token-secret": b"abc123", "tls.crt-secret": b"cert\r\n"}


@pytest.fixture(autouse=True)
def certificate(project):
    project.write("files/secrets/tls.crt", "cert\r\n")


def test_documents(project):
    project.write("secrets.yml", INVENTORY)
    namespace, token, old, certificate = project.documents(suffix="", key="value")
    assert namespace.body == {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "billing"}}
    assert token.body == {
        "apiVersion": "v1",
        "kind": "Secret",
        "metadata": {"name": "api-token", "namespace": "billing"},
        "type": "Opaque",
        "data": {"value": "YWJjMTIz"},
    }
    assert [each.absent for each in (token, old, certificate)] == [False, True, False]
    assert "data" not in old.body
    assert [each.location for each in (token, old, certificate)] == [Location("secrets.yml", n) for n in (4, 5, 9)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + INVENTORY.replace("\n", "\r\n"),
        "---\n---\n" + INVENTORY + "---\n# the end\n",
        json.dumps(yaml.safe_load(INVENTORY), indent="\t"),
        yaml.safe_dump({"all": {"hosts": {"localhost": None}, "vars": yaml.safe_load(INVENTORY)}}),
        yaml.safe_dump({"k8s": {"hosts": {"localhost": yaml.safe_load(INVENTORY)}}}),
        INVENTORY.replace("present", "Present").replace("absent", "no").replace(", state: true", ""),
        INVENTORY.replace("{name: OLD,", "{name: OLD, value: '{{ nowhere }}', description: retired,"),
        INVENTORY + "unused: 0123\nunused: !odd x\nkind: prod\nsecrets: {a: b}\n",
        INVENTORY.replace("SECRETS:", "SECRETS: '{{ mine }}'\nmine:"),
        INVENTORY.replace("SECRETS:", "SECRETS: '{{ mine | combine({}) }}'\nmine:"),
        "shared: &shared {namespace: billing}\n" + INVENTORY.replace("namespace: billing", "<<: *shared"),
    ],
)
def test_other_ways_to_write_it(project, text):
    project.write("secrets.yml", text)
    assert is_inventory(text)
    assert project.secrets() == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "line", "cause"),
    [
        *(
            ("abc123", typed, 4, "put it in quotes")
            for typed in (
                "0123",
                "yes",
                "true",
                "1e3",
                "1.10",
                "0x1F",
                "1_000",
                "12:30",
                "+1",
                "[a]",
                "2024-13-45",
                "~",
            )
        ),
        ("abc123", "{{ MARKER }}", 4, "must be put in quotes"),
        ("abc123", "!MARKER x", 4, "only the tags"),
        ("abc123", "*MARKER", 4, "quote a value that starts with *"),
        ("abc123", "!unsafe '0123'", 4, "drop the tag"),
        ("abc123", "abc,MARKER", 4, "comma needs quotes"),
        ("abc123", "''", 4, "value is empty"),
        ("abc123", "'MARKER", 10, "invalid YAML"),
        ("value: abc123, ", "", 4, "has no value"),
        ("value: abc123", "vaule: MARKER", 4, "did you mean value"),
        ("value: abc123", "Value: MARKER", 4, "did you mean value"),
        ("value: abc123", "value: a, value: MARKER", 4, "also on line 4"),
        ("API_TOKEN", "API TOKEN", 4, "name is invalid"),
        ("API_TOKEN", "A" * 250, 4, "name is invalid"),
        ("API_TOKEN", "TLS.CRT", 9, "secrets.yml:4 both name Secret billing/tls.crt-secret"),
        ("OLD, namespace: gone", "api-token, namespace: billing", 5, "both name"),
        (", namespace: gone", "", 5, "has no namespace"),
        ("gone", "Gone", 5, "namespace is invalid"),
        ("absent", "removed", 5, "state must be"),
        ("absent", "", 5, "state must be"),
        ("SECRETS_FILE:", "SECRETS:", 6, "also on line 1"),
        ("SECRETS_FILE:\n", "", 6, "also on line 2"),
        ("SECRETS_FILE:", "secrets_file:", 6, "must be spelt SECRETS_FILE"),
        ("SECRETS_FILE:", "SECRET_FILES:", 6, "must be spelt SECRETS_FILE"),
        ("SECRETS_FILE:", "---\nSECRETS_FILE:", 7, "one YAML document"),
        ("    values:", "    value:", 3, "did you mean values"),
        ("    values:\n", "", 2, "must map each label"),
        ("{name: OLD, namespace: gone, state: absent}", "MARKER", 3, "must be a mapping"),
        ("path: tls.crt", "path: other", 9, "names no file"),
        ("path: tls.crt", "path: ../../secrets.yml", 9, "leads out of"),
        ("path: tls.crt", 'path: "a\\0"', 9, "NUL"),
        ("abc123", "[" * 300, 4, "nested deeper"),
    ],
)
def test_faults_name_line_and_cause(project, old, new, line, cause):
    project.write("secrets.yml", INVENTORY.replace(old, new, 1))
    with pytest.raises(InputError) as caught:
        project.documents()
    assert cause in caught.value.message
    assert caught.value.location == Location("secrets.yml", line)
    assert "MARKER" not in str(caught.value)


@pytest.mark.parametrize("link", ["files/secrets/tls.crt", "files/secrets", "files"])
def test_links_may_not_lead_out(project, link):
    project.write("secrets.yml", INVENTORY)
    (project.root / link).rename(project.root / "elsewhere")
    (project.root / link).symlink_to(project.root / "elsewhere")
    with pytest.raises(InputError, match="leads out of"):
        project.documents()


def test_files_are_found_from_the_playbook_root_and_never_guessed(project):
    inventory = "inventories/prod/host_vars/localhost.yml"
    project.write(inventory, INVENTORY)
    assert project.secrets(inventory) == EXPECTED
    project.write("inventories/prod/files/secrets/tls.crt", "another")
    with pytest.raises(InputError, match="could be"):
        project.secrets(inventory)


def test_binary_files_skip_rendering(project):
    content = b"\xff{# would vanish #}\r\n"
    project.write("files/secrets/tls.crt", content)
    project.write("secrets.yml", INVENTORY)
    with pytest.raises(InputError, match="add `template: false`"):
        project.secrets()
    project.write("secrets.yml", INVENTORY.replace("path:", "template: false, path:"))
    assert project.secrets()["tls.crt-secret"] == content


@pytest.mark.parametrize(("size", "cause"), [(0, "empty"), (2**20 + 1, "larger than 1 MiB")])
def test_file_sizes(project, size, cause):
    project.write("files/secrets/tls.crt", b"x" * size)
    project.write("secrets.yml", INVENTORY)
    with pytest.raises(InputError, match=cause):
        project.secrets()


def test_a_value_that_depends_on_the_host_must_be_chosen(project):
    text = "token: default\n" + INVENTORY.replace("abc123", "'{{ token }}'")
    project.write("group_vars/all.yml", text)
    chosen = project.write("group_vars/prod.yml", "token: abc123")
    hosts = {"a": {"token": "abc123"}, "b": None}
    project.write("elsewhere/hosts.yml", yaml.safe_dump({"all": {"vars": yaml.safe_load(text), "hosts": hosts}}))
    for inventory in ("group_vars/all.yml", "elsewhere/hosts.yml"):
        with pytest.raises(InputError, match="some hosts only"):
            project.secrets(inventory)
        assert project.secrets(inventory, extra_vars=(f"@{chosen}",)) == EXPECTED


def test_entries_that_ansible_would_drop_are_refused(project):
    project.write("group_vars/all/a.yml", INVENTORY)
    project.write("group_vars/all/b.yml", "SECRETS: {}")
    with pytest.raises(InputError, match=r"also set at .*b\.yml:1"):
        project.secrets("group_vars/all/a.yml")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "secrets: [{name: a}]\nkind: ServiceAccount\napiVersion: v1\n",
        "data: {SECRETS: x}\napiVersion: v1\nkind: ConfigMap\n",
        '{"data": {"SECRETS": "x"}, "apiVersion": "v1", "kind": "ConfigMap"}',
        "---\n---\napiVersion: v1\nkind: ConfigMap\ndata:\n  a: |\n    SECRETS:\n",
        "- vars: {SECRETS: {}}\n",
    ],
)
def test_manifests_are_not_inventories(text):
    assert not is_inventory(text)


def test_detection_imports_nothing_heavy():
    check = "import sys, keyturn.render.inputs.inventory; print({'jinja2', 'cryptography'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", check], text=True) == "set()\n"


@settings(max_examples=60)
@given(value=st.text(st.characters(codec="utf-8"), min_size=1), dump=st.sampled_from([json.dumps, yaml.safe_dump]))
def test_any_unsafe_value_arrives_intact(tmp_path_factory, value, dump):
    entry = {"name": "a", "namespace": "b", "value": {"__ansible_unsafe": value}}
    text = dump({"SECRETS": {"A": {"values": [entry]}}})
    _, secret = read_inventory(text, "a.yml", tmp_path_factory.getbasetemp(), InventorySettings())
    assert read_data(secret.body)["prod"].reveal() == value.encode()


@settings(max_examples=150)
@given(
    at=st.integers(0, len(INVENTORY)), cut=st.integers(0, 8), junk=st.text("{}[]:,-&*!|>'\"#%?<= \n\t\0a0", max_size=4)
)
def test_damage_gives_a_result_or_a_located_error(tmp_path_factory, at, cut, junk):
    text = (INVENTORY[:at] + junk + INVENTORY[at + cut :]).replace("state: true", "state: false")
    assert isinstance(is_inventory(text), bool)
    try:
        read_inventory(text, "a.yml", tmp_path_factory.getbasetemp(), InventorySettings())
    except InputError as error:
        assert error.location.file == "a.yml"
        assert "abc123" not in error.message
        assert "rendering this" not in error.message
