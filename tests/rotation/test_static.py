"""Static values, with no Pod that has to run."""

import base64
import json
from functools import partial
from urllib.parse import quote, quote_plus

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.errors import InputError, ServiceError
from keyturn.rotation.new_values import parse
from keyturn.stores.registry import open_store
from keyturn.stores.vault.place import Place, opened
from keyturn.stores.vault.writes import swap
from keyturn.values import Value
from tests.support.manifests import config_map, container, secret, workload
from tests.support.syncs import define, patch
from tests.support.waiting import eventually

ARGO = {"labels": {"argocd.argoproj.io/instance": "shop"}}


def test_a_generated_value_replaces_the_old_and_leaves_all_else(site):
    site.seed(metadata={"labels": {"team": "a"}})
    assert "run --activate" in site.rotate("--generate", *site.hooks, "--dry-run").stdout
    assert site.keyturn("rotate", "secret/db", "--generate", *site.hooks).returncode == 2
    assert site.valid() == {site.old}
    done = site.rotate("--generate", *site.hooks, "-o", "json", "-v")
    new = site.data()["password"]
    assert (done.json()["rotation"], done.json()["revoked"]) == ("rotated", True)
    assert site.valid() == {new} and len(new) == 32 and new not in done.stdout + done.stderr
    assert site.data()["username"] == "app" and not site.journal()
    metadata = site.cluster.get("secret", "db")["metadata"]
    assert metadata["labels"] == {"team": "a"} and [*metadata["annotations"]] == ["keyturn.dev/keys"]
    assert "already" in site.rotate("--stdin", *site.hooks, input=f"{new}\n").stdout
    assert site.valid() == {new}


def test_a_failed_hook_is_heard_only_on_request_and_the_rerun_keeps_the_new_value(site, tmp_path):
    site.seed()
    noisy = f'tee {tmp_path}/seen | sed "s/./&-/g"; echo bad login >&2; no-such-program'
    flags = ("--generate", "--activate", noisy, *site.hooks[2:], "-o", "json")
    done = site.rotate(*flags, expect=1)
    new = (tmp_path / "seen").read_text()
    assert "status 127 (a command was not found)" in done.json()["error"] and "--hook-output" in done.stdout
    assert not any(said in done.stdout + done.stderr for said in ("-".join(new[:4]), "bad login"))
    done = site.rotate(*flags, "--hook-output", expect=1)
    assert f"{'-'.join(new)}-bad login" in done.stderr and "bad login" not in done.json()["error"]
    assert site.data()["password"] == site.old
    assert "was begun with --activate and --revoke" in site.rotate("--generate", expect=2).stderr
    assert "another new value" in site.rotate("--stdin", *site.hooks, input="other", expect=2).stderr
    site.rotate("--generate", *site.hooks[:3], "exit 1", expect=1)
    assert "no going back" in site.rotate("--generate", *site.hooks, "--abort", expect=2).stderr
    site.rotate("--generate", *site.hooks)
    assert site.valid() == {new} == {site.data()["password"]}


def test_the_same_value_without_its_line_end_is_not_revoked(site):
    """`kubectl create secret --from-file` keeps the line end, and a hook's `$(cat)` drops it."""
    site.apply(secret("db", {"password": f"{site.old}\n"}))
    assert "white space" in site.rotate("--stdin", *site.hooks, input=f"{site.old}\n", expect=2).stderr
    assert site.valid() == {site.old}


def test_a_hook_is_done_though_what_it_started_lives_on(site, gate):
    site.seed()
    site.rotate("--generate", "--activate", f"{gate.wait} & {site.hooks[1]}", *site.hooks[2:])
    assert site.valid() == {site.data()["password"]}
    assert "was killed" in site.rotate("--generate", "--activate", "sleep 60", "--timeout", "1", expect=1).stdout


def test_a_copy_is_found_however_it_was_encoded(site):
    value = f'{site.old}$&/ "é'
    site.apply(secret("db", {"password": value}))
    copies = {
        "go-url": f"pg://app:{quote(value, '$&')}@db",
        "query": f"pg://db?password={quote_plus(value)}",
        "json": json.dumps({"password": value}),
        "pull": json.dumps({"auth": base64.b64encode(f"app:{value}".encode()).decode()}),
    }
    site.cluster.apply(*(secret(name, {"k": text}) for name, text in (copies | {"other": "%\\ Basic a"}).items()))
    report = site.rotate("--generate", *site.hooks, "--dry-run", "-o", "json").json()
    assert {holder["object"] for holder in report["holders"]} == {f"secret/{name}" for name in copies}


def test_a_copy_in_a_config_map_or_a_workload_holds_the_revocation(site):
    site.apply(secret("db", {"password": f"{site.old}\n"}))
    elsewhere = {"namespace": site.cluster.new_namespace()}
    url, probe = f"pg://app:{site.old}@db", {"exec": {"command": ["ping", f"-p{site.old}"]}}
    init = {"initContainers": [container("migrate", command=["migrate", url])], "containers": [container()]}
    site.cluster.apply(
        config_map("settings", {"app.ini": f"[db]\npassword = {site.old}\n", "other": "x"}),
        workload("env", {"containers": [container(env=[{"name": "URL", "value": url}])]}, replicas=0),
        workload("args", {"containers": [container(args=[f"--db={url}"])]}, "CronJob", metadata=elsewhere),
        workload("init", init | {"nodeSelector": {"disk": "none"}}, "Pod"),
        workload("probe", {"containers": [container(livenessProbe=probe)]}, replicas=0),
    )
    flags = ("--generate", *site.hooks, "-o", "json")
    holders = {holder["object"]: holder["reason"] for holder in site.rotate(*flags, expect=1).json()["holders"]}
    assert holders.keys() == {"configmap/settings", "deployment/env", "cronjob/args", "pod/init", "deployment/probe"}
    assert "env URL of container app" in holders["deployment/env"] and site.old in site.valid()
    site.cluster.apply(config_map("settings", {"app.ini": "[db]\n"}))
    site.cluster.kubectl("delete", "deploy/env", "deploy/probe", "pod/init")
    site.rotate(*flags, "--vouch", "cronjob/args")
    assert site.old not in site.valid()


def test_a_short_value_is_found_in_what_workloads_read_without_the_right_to_list(site):
    site.apply(secret("db", {"password": "postgres"}))
    texts = {"setting": "db:\n  password: 'postgres'\n", "chance": "host: postgres\npassword: postgres2\n"}
    reader = container(envFrom=[{"configMapRef": {"name": name}} for name in texts])
    maps = (config_map(name, {"k": text}) for name, text in texts.items())
    site.cluster.apply(*maps, workload("app", {"containers": [reader]}, replicas=0))
    kubeconfig = site.cluster.user(
        [
            {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "create", "patch", "update"]},
            {"apiGroups": ["", "apps"], "resources": ["pods", "deployments", "replicasets"], "verbs": ["list"]},
        ]
    )
    done = site.rotate("--generate", *site.hooks, "--dry-run", "--kubeconfig", kubeconfig, "-o", "json")
    assert [holder["object"] for holder in done.json()["holders"]] == ["configmap/setting"]
    assert "not looked for everywhere" in done.stdout


def test_an_external_secret_is_asked_to_sync_unless_it_never_would(site, vault):
    """The operator is played by the test. It syncs when an annotation changes, but not with these two settings."""
    kind, group = "ExternalSecret", "external-secrets.io"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    spec = {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": "externalsecrets"}}
    head = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition"}
    define(
        site.cluster, head | {"metadata": {"name": f"externalsecrets.{group}"}, "spec": spec | {"versions": versions}}
    )
    path, owner = f"{vault.kv2}/data/db", {"apiVersion": f"{group}/v1", "kind": kind}
    vault.put(path, {"password": site.old})
    site.cluster.apply(owner | {"metadata": {"name": "es"}, "spec": {"refreshInterval": "0s"}})
    uid = site.cluster.get(kind, "es")["metadata"]["uid"]
    owned = {"ownerReferences": [owner | {"name": "es", "uid": uid, "controller": True}]}
    site.cluster.apply(secret("db", {"password": site.old}, metadata=owned))
    flags = ("--generate", "--kv", path, *site.hooks)
    assert "change its refreshInterval" in site.rotate(*flags, expect=1).stdout
    patch(site.cluster, kind, "es", {"spec": {"refreshPolicy": "CreatedOnce"}})
    assert "change its refreshPolicy" in site.rotate(*flags, expect=1).stdout
    assert site.valid() == {site.old}
    patch(site.cluster, kind, "es", {"spec": {"refreshPolicy": "OnChange"}})
    rotation = site.keyturn.start("rotate", "secret/db", "--yes", "--grace", "0", *flags)
    eventually(lambda: "force-sync" in site.cluster.get(kind, "es")["metadata"].get("annotations", {}))
    site.cluster.apply(secret("db", vault.request("GET", path)["data"]["data"], metadata=owned))
    assert rotation.wait(60) == 0 and site.valid() == {site.data()["password"]} != {site.old}


def test_a_rendered_secret_is_rotated_in_its_store(site, vault):
    path = f"{vault.kv2}/data/db"
    others = {"port": 5432, "nested": {"a": [1, None]}}
    vault.put(path, {"pw": site.old, **others})
    manifest = {**secret("db", {}), "stringData": {"password": f"<path:{path}#pw>"}}
    site.apply(manifest)
    refused = site.rotate("--generate", env={"VAULT_ADDR": None}, expect=1)
    assert "the next apply would bring the old value back" in refused.stdout
    site.rotate("--stdin", input='n"e\\w é\r\n')
    assert vault.request("GET", path)["data"]["data"] == {"pw": 'n"e\\w é', **others}
    before = site.cluster.get("secret", "db")
    site.apply(manifest)
    assert site.cluster.get("secret", "db") == before and site.data() == {"password": 'n"e\\w é'}
    assert "check-and-set" in site.rotate("--generate", "--kv", f"{vault.kv1}/db", expect=2).stderr


def test_check_and_set_keeps_what_another_writer_added(vault, monkeypatch):
    path = f"{vault.kv2}/data/db"
    vault.put(path, {"pw": "a"})
    post, races = Place.post, [{"pw": "a", "added": "meanwhile"}]
    monkeypatch.setattr(Place, "post", lambda *call: (races and vault.put(path, races.pop()), post(*call))[1])
    with opened(partial(open_store, None, None), path) as place:
        assert swap(place, {"pw": Value(b"a")}, {"pw": Value(b"b")}) == 3
        races.append({"pw": "theirs", "added": "meanwhile"})
        with pytest.raises(ServiceError, match="something else changed pw"):
            swap(place, {"pw": Value(b"b")}, {"pw": Value(b"c")})
    assert vault.request("GET", path, None)["data"]["data"] == {"pw": "theirs", "added": "meanwhile"}


def test_a_synced_secret_is_never_written_and_its_sync_is_waited_for(site, vault):
    path = f"{vault.kv2}/data/db"
    vault.put(path, {"password": site.old})
    site.cluster.apply(secret("db", {"password": site.old}, metadata=ARGO))
    assert "Argo CD Application shop would overwrite" in site.rotate("--generate", expect=1).stdout
    flags = ("--generate", "--kv", path, *site.hooks)
    assert "did not bring it" in site.rotate(*flags, "--timeout", "1", expect=1).stdout
    new = vault.request("GET", path)["data"]["data"]["password"]
    assert site.data() == {"password": site.old} and site.valid() == {site.old, new}
    rotation = site.keyturn.start("rotate", "secret/db", "--yes", "--grace", "0", *flags)
    assert any("waiting for Argo CD" in line for line in rotation.stderr)
    site.cluster.apply(secret("db", {"password": new}, metadata=ARGO))
    assert rotation.wait(60) == 0 and site.valid() == {new}


def test_a_copy_in_another_namespace_holds_the_revocation_and_abort_goes_back(site, vault):
    path = f"{vault.kv2}/data/db"
    vault.put(path, {"password": site.old})
    site.seed()
    elsewhere = site.cluster.new_namespace()
    site.cluster.apply(secret("url", {"url": f"pg://app:{site.old}@db"}, metadata={"namespace": elsewhere}))
    flags = ("--generate", "--kv", path, *site.hooks)
    report = site.rotate(*flags, "-o", "json", expect=1).json()
    assert [(h["namespace"], h["object"]) for h in report["holders"]] == [(elsewhere, "secret/url")]
    assert len(site.valid()) == 2
    # Neither the store nor the Secret may slip back to a value that is about to be revoked.
    new, vouch = site.data()["password"], ("--vouch", f"{elsewhere}/secret/url")
    vault.put(path, {"password": site.old})
    assert f"something else has changed {path}" in site.rotate(*flags, *vouch, expect=1).stdout
    site.seed()
    site.rotate(*flags, expect=1)
    assert site.data()["password"] == new == vault.request("GET", path)["data"]["data"]["password"]
    visible = json.dumps([body["metadata"] for body in site.cluster.list("secret")])
    assert not any(value in visible for value in site.valid())
    site.rotate(*flags, "--abort")
    assert site.valid() == {site.old} == {site.data()["password"]}
    assert vault.request("GET", path)["data"]["data"] == {"password": site.old}
    site.rotate(*flags, *vouch)
    assert site.old not in site.valid()


def test_of_two_rotations_at_once_one_runs(site, gate):
    site.seed()
    slow = f"{site.hooks[1]}; {gate.wait}"
    command = ("rotate", "secret/db", "--generate", "--yes", "--grace", "0", "--activate", slow, *site.hooks[2:])
    first = site.keyturn.start(*command)
    eventually(lambda: len(site.valid()) == 2)
    second = site.keyturn.start(*command)
    assert "another run has the lock" in second.stderr.readline()
    gate.open()
    assert (first.wait(60), second.wait(60)) == (0, 1)
    assert "This run changed nothing" in second.stdout.read()
    assert site.valid() == {site.data()["password"]}


def test_mistakes_are_named_before_anything_changes(site):
    assert "there is no secret/db" in site.rotate("--generate", expect=2).stderr
    site.cluster.apply(secret("db", {"password": site.old}))
    assert "--adopt" in site.rotate("--generate", expect=1).stdout
    assert "no key pasword" in site.rotate("--generate", "--key", "pasword", expect=2).stderr
    assert "no key username" in site.rotate("--dynamic", "database/creds/app", expect=2).stderr
    assert "no value" in site.rotate("--stdin", input="\n", expect=2).stderr
    assert site.data() == {"password": site.old} and not site.journal()


@given(
    st.text(st.characters(categories="LNPS"), min_size=1), st.sampled_from(["", "\n", "\r\n", "\n\n"]), st.booleans()
)
def test_a_line_is_the_same_value_however_it_was_saved(text, ending, has_bom):
    text += "\t\N{NO-BREAK SPACE}"
    assert parse((text + ending).encode("utf-8-sig" if has_bom else "utf-8"), ["a"]) == {"a": Value(text.encode())}


def test_other_input_is_taken_whole_or_refused():
    for content in (b"-----BEGIN\nabc\n", b"\xff\x01\n"):
        assert parse(content, ["a"]) == {"a": Value(content)}
    assert parse(b'{"a": "1\\n", "b": "2"}', ["a", "b"]) == {"a": Value(b"1\n"), "b": Value(b"2")}
    for content in (b"[]", b'{"a": "1"}', b'{"a": "1", "b": 2}', b"hunter2"):
        with pytest.raises(InputError, match="JSON object"):
            parse(content, ["a", "b"])
