"""Values and files that Ansible Vault encrypted."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError, Location
from keyturn.manifests.ansible_vault import decrypt, is_encrypted
from keyturn.render.inputs.inventory import is_inventory

HERE = Location("vault.yml", 3)
INVENTORY = "SECRETS: {A: {values: [{name: a, namespace: b, value: '{{ token }}'}]}}\n"


@pytest.fixture(scope="module")
def password(tmp_path_factory):
    path = tmp_path_factory.mktemp("vault") / "password"
    path.write_bytes(b" open sesame \r\n")
    return path


@settings(max_examples=25)
@given(content=st.binary(), vault_id=st.sampled_from([None, "prod"]), line_end=st.sampled_from(["\n", "\r\n"]))
def test_opens_what_ansible_encrypted(encrypt, password, content, vault_id, line_end):
    text = encrypt(content, vault_id=vault_id).replace("\n", line_end)
    assert is_encrypted(text)
    assert decrypt(text, password, HERE) == content


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text[:-4], "damaged"),
        (lambda text: text[:-3] + ("30" if text[-3:-1] != "30" else "31"), "does not open"),
        (lambda text: text.replace("1.1", "1.0"), "format 1.1 or 1.2"),
        (lambda text: text.replace("\n", " "), "first line"),
    ],
)
def test_damage(encrypt, password, damage, cause):
    with pytest.raises(InputError, match=f"vault.yml:3: .*{cause}"):
        decrypt(damage(encrypt("a")), password, HERE)


@pytest.mark.parametrize(
    ("content", "mode", "cause"),
    [
        ("MARKER", 0o600, "does not open"),
        ("\n", 0o600, "is empty"),
        ("MARKER", 0o700, "run as a script"),
        ("#!/bin/sh\necho MARKER; exit 3", 0o700, "status 3"),
    ],
)
def test_bad_passwords(project, encrypt, content, mode, cause):
    path = project.write("password", content)
    path.chmod(mode)
    with pytest.raises(InputError, match=cause) as caught:
        decrypt(encrypt("a"), path, HERE)
    assert "MARKER" not in str(caught.value).replace(str(path), "")


def test_a_script_runs_once_for_an_encrypted_inventory(project, encrypt):
    script = project.write("keys-client.sh", '#!/bin/sh\necho "$@" >> "$0.log"; echo " spaces count "')
    script.chmod(0o700)
    text = encrypt(
        INVENTORY + "token: " + encrypt("abc", password=b" spaces count ", indent=2), password=b" spaces count "
    )
    project.write("secrets.yml", text)
    assert is_inventory(text)
    assert project.secrets(vault_password_file=script) == {"a-secret": b"abc"}
    assert (project.root / "keys-client.sh.log").read_text() == "--vault-id default\n"


def test_to_yaml_of_a_vault_value_is_refused(project, encrypt, password):
    text = INVENTORY.replace("token", "[token] | to_yaml")
    project.write("secrets.yml", text + "token: " + encrypt("abc", indent=2))
    with pytest.raises(InputError, match="use to_json"):
        project.secrets(vault_password_file=password)


def test_only_values_in_use_need_the_password(project, encrypt):
    project.write("secrets.yml", INVENTORY + "token: " + encrypt("abc", indent=2))
    with pytest.raises(InputError, match=r"secrets\.yml:2: .*--vault-password-file"):
        project.secrets()
    assert project.secrets(extra_vars=("token=other",)) == {"a-secret": b"other"}


@pytest.mark.parametrize(
    ("entry", "where"),
    [
        ("value: '{{ sealed }}'", "secrets.yml:1"),
        ("value: '{{ given | b64encode }}'", "--extra-vars #1"),
        ("value: '{{ inherited }}'", "--extra-vars #1"),
        ('value: \'{{ lookup("file", "files/secrets/a") }}\'', "files/secrets/a:2"),
        ("path: a", "files/secrets/a:2"),
        ("path: a, template: false", "files/secrets/a:2"),
        ("path: sealed", "files/secrets/sealed:1"),
        ("path: meant", None),
    ],
)
def test_a_placeholder_is_refused_wherever_it_comes_from(project, encrypt, monkeypatch, entry, where):
    placeholder = "<path:kv/data/db#password>"
    monkeypatch.setenv("INHERITED", placeholder)
    project.write("files/secrets/a", f"[db]\r\npassword={placeholder}\r\n")
    project.write("files/secrets/sealed", encrypt(placeholder))
    project.write("files/secrets/meant", "/<path:name> # {{ text }}\n")
    section = "SECRETS" if entry.startswith("value") else "SECRETS_FILE"
    project.write(
        "secrets.yml",
        f"sealed: {encrypt(placeholder, indent=2)}text: !unsafe '{placeholder}'\n"
        f"{section}: {{A: {{values: [{{name: a, namespace: b, {entry}}}]}}}}\n",
    )
    settings = {
        "vault_password_file": project.write("password", "open sesame"),
        "extra_vars": (f"given={placeholder} inherited={{{{ lookup('env', 'INHERITED') }}}}",),
    }
    if where:
        with pytest.raises(InputError, match=f"{where}: a placeholder is not resolved"):
            project.secrets(**settings)
    else:
        assert project.secrets(**settings) == {"a-secret": f"/<path:name> # {placeholder}\n".encode()}
