"""Choosing a context, beside kubectl."""

import json
import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from keyturn.cluster.kubeconfig import find_context
from tests.support.signin import write_config

# A mount namespace of its own gives the command the files that a Pod has, and hides them from everything else.
IN_POD = """
mount -t tmpfs tmpfs /var/run
mkdir -p /var/run/secrets/kubernetes.io
cp -r "$0" /var/run/secrets/kubernetes.io/serviceaccount
exec "$@"
"""


@pytest.fixture
def in_pod(node, tmp_path):
    """Call it to run a command as in a Pod of the test's namespace, whose service account may do anything."""
    account = tmp_path / "account"
    account.mkdir()
    for name, text in {"token": node.token, "ca.crt": node.ca_file.read_text(), "namespace": node.namespace}.items():
        (account / name).write_text(text)
    server = urlsplit(node.server)
    pod = {"KUBERNETES_SERVICE_HOST": server.hostname, "KUBERNETES_SERVICE_PORT": str(server.port), "KUBECONFIG": ""}

    def run(*command, **variables):
        wrapped = ["unshare", "--mount", "--propagation=private", "sh", "-ec", IN_POD, account, *command]
        done = subprocess.run(wrapped, env=os.environ | pod | variables, capture_output=True, text=True, timeout=60)
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


def test_of_several_files_the_first_chooses_the_context(programs, tmp_path, monkeypatch):
    (tmp_path / "empty").touch()
    written = [write_config(tmp_path / name, name, namespace=f"{name}-space") for name in ("one", "two")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(map(str, [tmp_path / "missing", tmp_path / "empty", *written])))

    kubectls = subprocess.run(["kubectl", "config", "current-context"], capture_output=True, text=True).stdout

    assert find_context(None, None).name == kubectls.strip() == "one"
    assert find_context(None, "two").namespace == "two-space"


@pytest.mark.parametrize("case", ["service account", "POD_NAMESPACE", "no namespace", "own namespace"])
def test_in_a_pod_the_cluster_and_the_namespace_are_kubectls(in_pod, node, config, tmp_path, case):
    if case == "own namespace":
        own = json.loads(config().read_text())
        own["contexts"][0]["context"]["namespace"] = "default"
        (tmp_path / "own").write_text(json.dumps(own))
    variables, expected = {
        "service account": ({}, node.namespace),
        "POD_NAMESPACE": ({"POD_NAMESPACE": "kube-public"}, "kube-public"),
        "no namespace": ({"KUBECONFIG": str(config())}, node.namespace),
        "own namespace": ({"KUBECONFIG": str(tmp_path / "own")}, "default"),
    }[case]
    (tmp_path / "in.yaml").write_text("{apiVersion: v1, kind: ConfigMap, metadata: {name: planned}}")

    kubectls = in_pod("kubectl", "get", "serviceaccount/default", "-o=jsonpath={.metadata.namespace}", **variables)
    plan = in_pod(sys.executable, "-m", "keyturn", "plan", tmp_path / "in.yaml", "-o", "json", **variables)

    assert kubectls == expected
    assert f'"namespace": "{expected}"' in json.dumps(json.loads(plan))


def test_a_broken_kubeconfig_is_named_and_not_quoted(keyturn, tmp_path):
    (tmp_path / "config").write_text("users: [{name: a, user: {token: s3cret}]")

    result = keyturn("status", "--kubeconfig", tmp_path / "config")

    assert result.returncode == 2
    assert result.stderr == f"error: {tmp_path / 'config'}:1: invalid YAML: did not find expected ',' or '}}'\n"


def test_without_a_kubeconfig_the_error_says_how_to_give_one(keyturn):
    assert "no cluster is configured: give --kubeconfig" in keyturn("status").stderr
