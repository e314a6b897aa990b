"""Which keys reach a container, by the kubelet's rules."""

import pytest

from keyturn.consumers.containers import containers, reads
from keyturn.kube.data import Contents
from keyturn.kube.refs import core_ref
from keyturn.values import Value
from tests.support.manifests import by_mount, container, key_ref

A, B, MAP = core_ref("Secret", "n", "a"), core_ref("Secret", "n", "b"), core_ref("ConfigMap", "n", "map")
CATALOG = {
    A: Contents({"x": Value(b"ax"), "y": Value(b"ay")}),
    B: Contents({"x": Value(b"bx")}),
    MAP: Contents({"text": Value(b"x"), "blob": Value(b"\xff")}, frozenset({"blob"})),
    core_ref("Secret", "n", "gone"): None,
}


def source(name, **fields):
    return {"secretRef": {"name": name}, **fields}


def found(spec, removed=None):
    return {
        f"{read.source.object.name}.{read.source.key} {read.via}"
        for _, read in reads({"spec": spec}, "n", CATALOG, removed or {})
    }


def env(*entries, sources=()):
    return {"containers": [container(env=list(entries), envFrom=list(sources))]}


def projected(*sources):
    return by_mount() | {"volumes": [{"name": "db", "projected": {"sources": list(sources)}}]}


def with_env(spec, *entries):
    spec["containers"][0]["env"] = list(entries)
    return spec


CERTS = {"items": [{"key": "x", "path": "certs/x"}, {"key": "y", "path": "y"}]}
HIDDEN = by_mount("a")
HIDDEN["containers"][0]["volumeMounts"].insert(0, {"name": "other", "mountPath": "/etc/db/x"})
ADDRESS = {"name": "D", "valueFrom": {"fieldRef": {"fieldPath": "status.podIP"}}}


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (env(sources=[source("a"), source("b")]), {"a.y envFrom", "b.x envFrom"}),
        (env(sources=[source("a"), source("b", prefix="B_")]), {"a.x envFrom", "a.y envFrom", "b.x envFrom"}),
        (env({"name": "x", "value": "fixed"}, sources=[source("b")]), set()),
        (env({"name": "x"}, sources=[source("b")]), set()),
        (env({"name": "x", "value": "<$(x)>"}, sources=[source("b")]), {"b.x $(VAR)"}),
        (env({"name": "u", "value": "$(x)"}, {"name": "x", "value": "1"}, sources=[source("b")]), {"b.x $(VAR)"}),
        (env({"name": "x", "value": "$$(x) $(x"}, sources=[source("b")]), set()),
        (env({"name": "u", "value": "$(v)"}, key_ref("v", "a", "x"), {"name": "v"}), set()),
        (env(key_ref("x", "a", "nope", optional=True), sources=[source("b")]), {"b.x envFrom"}),
        (env(sources=[{"configMapRef": {"name": "map"}}]), {"map.text envFrom"}),
        (by_mount("a", CERTS), {"a.x mount", "a.y mount"}),
        (by_mount("a", CERTS, subPath="certs"), {"a.x subPath"}),
        (by_mount("a", CERTS, subPath="x"), set()),
        (by_mount("a", subPath="./y"), {"a.y subPath"}),
        (with_env(by_mount("a", subPathExpr="$(D)"), {"name": "D", "value": "y"}), {"a.y subPath"}),
        (with_env(by_mount("a", subPathExpr="$(D)"), ADDRESS), {"a.x subPath", "a.y subPath"}),
        (by_mount("a") | {"containers": [container()]}, set()),
        (HIDDEN, {"a.y mount"}),
        (projected({"secret": {"name": "a"}}, {"secret": {"name": "b"}}), {"a.y mount", "b.x mount"}),
        (projected({"configMap": {"name": "map"}}), {"map.text mount", "map.blob mount"}),
    ],
)
def test_reads(spec, expected):
    assert found(spec) == expected


def test_a_removed_key_was_read_and_no_longer_shadows():
    assert found(env(sources=[source("a"), source("b")]), {B: {"y"}}) == {"a.y envFrom", "b.x envFrom", "b.y envFrom"}


@pytest.mark.parametrize(
    ("spec", "rules"),
    [
        (env(sources=[source("gone")]), ["missing-object"]),
        (env(key_ref("v", "gone", "x", optional=True)), []),
        (env(key_ref("v", "unknown", "x")), []),
        (env(key_ref("v", "a", "nope")), ["missing-key"]),
        (env({"name": "v", "valueFrom": {"configMapKeyRef": {"name": "map", "key": "blob"}}}), ["missing-key"]),
        (by_mount("a", {"items": [{"key": "nope", "path": "p"}]}), ["missing-key"]),
        (by_mount("a", CERTS, subPath="x"), ["subpath-missing"]),
        (by_mount("unknown", subPath="x"), []),
    ],
)
def test_faults(spec, rules):
    (only,) = containers({"spec": spec}, "n", CATALOG)
    assert [fault.rule for fault in only.faults] == rules


def test_an_items_mode_beats_the_volumes():
    spec = by_mount(
        "a", {"defaultMode": 0o440, "items": [{"key": "x", "path": "x", "mode": 0}, {"key": "y", "path": "y"}]}
    )
    (only,) = containers({"spec": spec}, "n", CATALOG)
    assert {path: file.mode for path, file in only.files.items()} == {"/etc/db/x": 0, "/etc/db/y": 0o440}


def test_variables_that_double_each_other_stay_small():
    doubling = [{"name": "v", "value": "$(v)$(v)"}] * 200
    assert found(env(key_ref("v", "a", "x"), *doubling)) == {"a.x $(VAR)"}
