"""`keyturn generate`: argocd-vault-plugin's command line, and its settings in its order of precedence."""

import os
import re
import subprocess

import pytest
import yaml

from keyturn.argocd.settings import read_settings_file, store_opener
from keyturn.errors import InputError
from keyturn.stores.store import Address
from tests.support.command import EXECUTABLE


def secret(path, name="db"):
    return f"---\napiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\nstringData:\n  pw: <path:{path}#pw>\n"


@pytest.fixture
def path(vault):
    vault.put(f"{vault.kv2}/data/db", {"pw": "right"})
    return f"{vault.kv2}/data/db"


@pytest.fixture
def shell(tmp_path):
    """Runs a line of one of AVP's recipes, with the link on PATH."""
    (tmp_path / "argocd-vault-plugin").symlink_to(EXECUTABLE)

    def run(line, input=""):
        environment = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
        return subprocess.run(line, shell=True, input=input, env=environment, capture_output=True, text=True)

    return run


def test_the_link_has_avps_command_line(shell, path):
    assert re.fullmatch(
        r"argocd-vault-plugin v\S+ \(\w+\) BuildDate: \S+\n", shell("argocd-vault-plugin version").stdout
    )
    usage = shell("argocd-vault-plugin")
    assert usage.returncode == 0
    assert "generate" in usage.stdout
    assert shell("argocd-vault-plugin generate").returncode == 1
    done = shell("argocd-vault-plugin generate - --disable-token-cache --verbose-sensitive-output -v", secret(path))
    assert next(yaml.safe_load_all(done.stdout))["stringData"] == {"pw": "right"}
    assert "right" not in done.stderr and os.environ["VAULT_TOKEN"] not in done.stderr


def test_the_output_of_several_runs_can_be_joined(shell, tmp_path):
    (tmp_path / "a.json").write_text('{"apiVersion": "v1", "kind": "A"}{"apiVersion": "v1", "kind": "B"}')
    (tmp_path / "c.yaml").write_text("apiVersion: v1\nkind: C")
    done = shell(f"cd {tmp_path}; for file in a.json c.yaml a.json; do argocd-vault-plugin generate $file; done")
    objects = list(filter(None, yaml.safe_load_all(done.stdout)))
    assert [found["kind"] for found in objects] == list("ABCAB")


def test_report_2_a_failed_renderer_fails_the_pipe(shell):
    done = shell("false | argocd-vault-plugin generate -")
    assert done.returncode == 1
    assert done.stdout == ""
    assert "no Kubernetes objects" in done.stderr


def test_a_late_failure_prints_nothing_and_quotes_nothing(keyturn, path):
    late = secret("x", "late").replace("<path:x#pw>", f"hunter2-<path:{path}#none>")
    result = keyturn("generate", "-", input=secret(path) + late)
    assert result.returncode == 1
    assert result.stdout == ""
    assert "Secret/late" in result.stderr and not re.search("hunter2|right", result.stderr)


def test_a_keyturn_toml_in_the_working_folder_is_not_read(keyturn, path, tmp_path):
    (tmp_path / "keyturn.toml").write_text('[[stores]]\ntype = "sops"\n')
    assert "right" in keyturn("generate", "-", input=secret(path), cwd=tmp_path).stdout


def test_settings_from_a_secret(keyturn, path, vault, cluster):
    settings = {"AVP_TYPE": "vault\n", "VAULT_ADDR": vault.address, "VAULT_TOKEN": vault.token}
    cluster.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "avp"}, "stringData": settings})
    unset = {"VAULT_ADDR": None, "VAULT_TOKEN": None}
    result = keyturn("generate", "-s", f"{cluster.namespace}:avp", "-", input=secret(path), env=unset)
    assert "right" in result.stdout, result.stderr


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "\ufeffavp_password: 0123\r\nVAULT_SKIP_VERIFY: true\r\n"),
        ("a.JSON", '{\n\t"avp_password": "0123", "VAULT_SKIP_VERIFY": true, "A": null}'),
        (".env", "# note\r\nexport avp_password='0123'\r\nVAULT_SKIP_VERIFY=true\r\n"),
    ],
)
def test_settings_files(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_settings_file(tmp_path / name) == {"AVP_PASSWORD": "0123", "VAULT_SKIP_VERIFY": "true"}


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.txt", "", "must end in"),
        ("a.yaml", "A: *hunter2", "not valid YAML"),
        ("a.yaml", "A: b\nB: hunter2: x\n", "a.yaml:2"),
        ("a.yaml", "- hunter2\n", "mapping"),
        ("a.json", "{\nhunter2}", "a.json:2"),
        ("a.env", "A=b\nhunter2\n", "a.env:2"),
    ],
)
def test_bad_settings_files(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=cause) as caught:
        read_settings_file(tmp_path / name)
    assert "hunter2" not in str(caught.value)


def test_priority_is_avps(vault, path, tmp_path, monkeypatch):
    def keys():
        return set(store_opener(tmp_path / "a.yaml", None, pytest.fail)().read(Address(path)))

    # The file's VAULT_TOKEN outranks the environment's, and its AVP_KV_VERSION does not.
    (tmp_path / "a.yaml").write_text(f"VAULT_TOKEN: {vault.token}\nVAULT_MAX_RETRIES: 0\nAVP_KV_VERSION: 1\n")
    monkeypatch.setenv("VAULT_TOKEN", "wrong")
    assert keys() == {"data", "metadata"}
    monkeypatch.setenv("AVP_KV_VERSION", "2")
    assert keys() == {"pw"}
    monkeypatch.setenv("ARGOCD_ENV_AVP_KV_VERSION", "1")
    assert keys() == {"data", "metadata"}


@pytest.mark.parametrize(
    "name",
    [
        *("VAULT_ADDR", "vault_addr", "VAULT_NAMESPACE", "VAULT_SKIP_VERIFY", "AVP_K8S_ROLE", "AVP_K8S_TOKEN_PATH"),
        *("AVP_TYPE", "AVP_PATH_VALIDATION", "AVP_SECRET", "AWS_REGION", "SOPS_AGE_KEY_CMD", "KEYTURN_CONFIG"),
    ],
)
def test_an_application_may_not_change_a_setting(monkeypatch, name):
    monkeypatch.setenv(f"ARGOCD_ENV_{name}", "hunter2")
    with pytest.raises(InputError, match=f"sets {name.upper()} .* not allowed") as caught:
        store_opener(None, None, pytest.fail)
    assert "hunter2" not in str(caught.value)


def test_an_application_may_repeat_a_setting_or_give_an_allowed_one(vault, path, tmp_path, monkeypatch):
    (tmp_path / "rules.toml").write_text('[argocd.allow_env]\nVAULT_TOKEN = ["**"]\nAVP_K8S_ROLE = ["{project}"]\n')
    for name, value in {
        "KEYTURN_CONFIG": str(tmp_path / "rules.toml"),
        "VAULT_TOKEN": "wrong",
        "ARGOCD_APP_PROJECT_NAME": "a",
        "ARGOCD_ENV_VAULT_ADDR": vault.address,
        "ARGOCD_ENV_VAULT_TOKEN": vault.token,
        "ARGOCD_ENV_AVP_K8S_ROLE": "a",
        "ARGOCD_ENV_COLOUR": "blue",
    }.items():
        monkeypatch.setenv(name, value)
    assert "pw" in store_opener(None, None, pytest.fail)().read(Address(path))
    monkeypatch.setenv("ARGOCD_ENV_AVP_K8S_ROLE", "b")
    with pytest.raises(InputError, match="a value that it may not have"):
        store_opener(None, None, pytest.fail)


def test_only_files_that_were_commented_out_give_no_objects(keyturn, tmp_path):
    (tmp_path / "a.yaml").write_text("")
    assert keyturn("generate", tmp_path).returncode == 1
    (tmp_path / "a.yaml").write_text("# kind: Secret\n")
    for given, status in ((tmp_path, 0), (tmp_path / "a.yaml", 0), ("-", 1), ("/dev/stdin", 1)):
        result = keyturn("generate", given, input="# kind: Secret\n")
        assert result.returncode == status
        assert result.stdout == ""


def test_avps_empty_fixture(keyturn, shared):
    result = keyturn("generate", shared / "corpus/avp/input/empty")
    assert result.returncode == 0
    assert result.stdout == ""
    assert result.stderr == ""


def test_kv_1_as_a_setting_passes_over_versions(keyturn, vault):
    vault.put(f"{vault.kv1}/db", {"pw": "right"})
    text = secret(f"{vault.kv1}/db").replace("#pw>", "#pw#3>")
    assert "no versions" in keyturn("generate", "-", input=text).stderr
    assert 'pw: "right"' in keyturn("generate", "-", input=text, env={"AVP_KV_VERSION": "1"}).stdout
