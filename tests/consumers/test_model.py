"""What `check` and `explain` need of the model. tests/explain/test_against_kubelet.py tries it on a real node."""

import pytest

from keyturn.consumers.containers import containers
from keyturn.consumers.described import describe
from keyturn.consumers.environment import Unknown, Unresolved, content
from keyturn.errors import Location
from keyturn.kube.data import Contents
from keyturn.kube.refs import KeyRef, core_ref
from keyturn.manifests.document import Document
from keyturn.values import Value
from tests.support.manifests import by_mount, container, secret

DB = core_ref("Secret", "n", "db")
CATALOG = {DB: Contents({"x": Value(b"1"), "y": Value(b"2")})}


def only(spec, catalog=CATALOG):
    (found,) = containers({"spec": spec}, "n", catalog)
    return found


def test_unresolved_generated_and_invalid_keys_exist_with_unknown_bytes():
    body = secret("db", {"encoded": "<path:a#b>", "plain": "1"}, stringData={"written": "<path:a#b>"})
    body["data"]["invalid"] = "not base64"
    described = describe([Document(body, Location("f"))], "n", {DB: Contents.with_unknown_values(["generated"])})
    found = {key: content(KeyRef(DB, key), described.catalog) for key in described.catalog[DB].data}
    assert found == {"plain": b"1", **dict.fromkeys(["encoded", "written", "invalid", "generated"])}
    assert [entry.field for entry in described.invalid_entries] == [("data", "invalid")]


@pytest.mark.parametrize(
    ("name", "links", "sources", "kind"),
    [
        ("NOPE", True, [], Unresolved),
        ("DB_SERVICE_HOST", True, [], Unknown),
        ("DB_SERVICE_HOST", False, [], Unresolved),
        ("KUBERNETES_SERVICE_PORT", False, [], Unknown),
        ("P_NOPE", True, [{"prefix": "P_", "secretRef": {"name": "elsewhere"}}], Unknown),
        ("NOPE", True, [{"prefix": "P_", "secretRef": {"name": "elsewhere"}}], Unresolved),
    ],
)
def test_a_reference_is_unresolved_only_if_nothing_could_fill_it(name, links, sources, kind):
    found = only({"enableServiceLinks": links, "containers": [container(envFrom=sources, args=[f"$({name})"])]})
    assert [type(part) for part in found.args[0].parts] == [kind]


def test_a_token_overrides_a_key_in_a_projected_volume():
    sources = [{"secret": {"name": "db"}}, {"serviceAccountToken": {"path": "x"}}]
    found = only(by_mount() | {"volumes": [{"name": "db", "projected": {"sources": sources}}]})
    assert list(found.files) == ["/etc/db/y"]
    assert found.pod_files["/etc/db/x"].overrode.source == KeyRef(DB, "x")


@pytest.mark.parametrize(
    ("context", "mode", "readable"),
    [({}, 0o400, None), ({"runAsNonRoot": True}, 0o400, False), ({"runAsUser": 5, "fsGroup": 7}, 0o440, True)],
)
def test_who_can_read_a_file(context, mode, readable):
    found = only(by_mount(volume={"defaultMode": 0o400}) | {"securityContext": context})
    file = found.files["/etc/db/x"]
    assert (file.mode, found.user.can_read(file.mode, file.owner, file.group)) == (mode, readable)


@pytest.mark.parametrize(
    ("outer", "inner", "rules"),
    [
        ({}, {}, []),
        ({}, {"subPath": "x"}, ["unmountable"]),
        ({"subPath": "x"}, {}, ["unmountable"]),
        ({}, {"subPathExpr": "$(NOPE)"}, ["unmountable"]),
        ({}, {"subPath": "y/below"}, ["unmountable"]),
    ],
)
def test_mounts_that_cannot_be_made(outer, inner, rules):
    spec = by_mount(**outer)
    spec["containers"][0]["volumeMounts"].append({"name": "db", "mountPath": "/etc/db/inner", **inner})
    assert [fault.rule for fault in only(spec).faults] == rules
