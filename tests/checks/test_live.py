"""`keyturn check --live`, and the claims that rules make about the API server."""

import pytest

from tests.support.manifests import by_env, by_mount, config_map, container, secret, stream, workload
from tests.support.waiting import eventually

DB = secret("db", {"password": "example"})


def summary(result, namespace):
    findings = [finding for finding in result.json()["findings"] if finding["namespace"] == namespace]
    assert all(finding["file"] is None and finding["object"] in finding["message"] for finding in findings)
    return {(f["severity"], f["rule"], f["object"]) for f in findings if f["severity"] != "note"}


@pytest.fixture
def faulty(cluster):
    ingress = {"apiVersion": "networking.k8s.io/v1", "kind": "Ingress", "metadata": {"name": "web"}}
    backend = {"service": {"name": "web", "port": {"number": 80}}}
    cluster.apply(
        DB,
        secret("shipped", {"password": "<path:a/b#c>"}),
        workload("typo", by_env(key="pasword"), "CronJob"),
        workload("lost", by_env("gone"), "CronJob"),
        workload("idle", by_env("gone"), replicas=0),
        ingress | {"spec": {"defaultBackend": backend, "tls": [{"secretName": "cert"}]}},
    )
    return {
        ("error", "unresolved-placeholder", "secret/shipped"),
        ("error", "missing-key", "cronjob/typo"),
        ("error", "missing-object", "cronjob/lost"),
        ("warning", "missing-object", "deployment/idle"),
        ("warning", "missing-object", "ingress/web"),
        ("warning", "last-applied-value", "secret/db"),
        ("warning", "last-applied-value", "secret/shipped"),
    }


def test_one_namespace(keyturn, cluster, faulty):
    result = keyturn("check", "--live", "-o", "json")
    assert summary(result, cluster.namespace) == faulty
    assert result.returncode == 1


def test_all_namespaces(keyturn, cluster, faulty):
    assert summary(keyturn("check", "--live", "-A", "-o", "json"), cluster.namespace) == faulty


def test_a_namespace_that_does_not_exist_is_not_clean(keyturn, cluster):
    assert keyturn("check", "--live", "-n", "no-such-namespace").returncode == 2


def test_few_rights_are_enough_and_the_gaps_are_named(keyturn, cluster, faulty):
    rules = [
        {"apiGroups": ["", "batch"], "resources": ["pods", "cronjobs"], "verbs": ["list"]},
        {"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]},
    ]
    result = keyturn("check", "--live", "-o", "json", "--kubeconfig", cluster.user(rules))
    assert summary(result, cluster.namespace) == {
        entry for entry in faulty if entry[2].startswith(("cron", "secret/db"))
    }
    assert "kind Ingress was not checked" in result.stderr


def projected(*paths):
    sources = [{"secret": {"name": "db", "items": [{"key": key, "path": path}]}} for key, path in paths]
    return by_mount() | {"volumes": [{"name": "db", "projected": {"sources": sources}}]}


def test_the_api_server_refuses_what_the_rules_say_it_does(cluster, problems):
    twice = [{"name": "db", "mountPath": "/a"}] * 2
    pods = [
        by_mount(volume={"defaultMode": 644}),
        by_mount(volume={"defaultMode": 444}),
        projected(("a", "x"), ("b", "x")),
        projected(("a", "x"), ("b", "./x")),
        by_mount() | {"containers": [container(volumeMounts=twice)]},
    ]
    objects = [workload("app", pod, "Pod") for pod in pods]
    objects += [config_map("c", {"key": "x" * size}) for size in (2**20, 2**20 + 1)]
    objects += [config_map("c", {"a/b": "x"}), config_map("c", {"a": None}), DB | {"data": {"a": "YQ"}}]
    for number, body in enumerate(objects):
        flags = ("--dry-run=server", "--validate=false", "--filename=-")
        accepted = "created" in cluster.kubectl("create", *flags, input=stream(body), check=False)
        assert any("API server refuses" in problem.message for problem in problems(body)) is not accepted, number


def test_a_pod_of_an_earlier_template_still_needs_its_key(keyturn, cluster):
    def api(key):
        return workload("api", by_env(key=key), "StatefulSet", updateStrategy={"type": "OnDelete"})

    cluster.apply(secret("db", {"old": "a", "new": "b"}), api("old"))
    eventually(lambda: cluster.pods("api"), 20)
    cluster.apply(secret("db", {"new": "b"}), api("new"))
    findings = keyturn("check", "--live", "-o", "json").json()["findings"]
    (finding,) = [finding for finding in findings if finding["rule"] == "missing-key"]
    assert (finding["severity"], finding["object"], finding["key"]) == ("warning", "statefulset/api", "old")
    assert "pod/api-0" in finding["message"]
