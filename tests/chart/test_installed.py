"""The chart's Pods on the kubelet, under the chart's own rights and admission policy."""

import json
import re
from urllib.parse import urlsplit

import pytest
import yaml

from testbed.api import ApiError
from testbed.node import ADDRESS
from tests.chart.release import POLICIES, define_argo, own_scope
from tests.chart.routing import forwarding, routed
from tests.support.controller import histories
from tests.support.manifests import by_env, by_mount, decoded, secret, workload
from tests.support.syncs import CRD, define

# The release's namespace admits no other kind of Pod.
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
REFUSAL = re.compile("missing permission|ValidatingAdmissionPolicy|denied|forbidden", re.IGNORECASE)
REFRESH = "argocd.argoproj.io/refresh"
COPY = """
apiVersion: kyverno.io/v1
kind: ClusterPolicy
metadata: {name: copy}
spec:
  rules:
    - name: copy
      match: {any: [{resources: {kinds: [Secret], names: [db]}}]}
      generate:
        apiVersion: v1
        kind: Secret
        name: copy
        namespace: "{{ request.object.metadata.namespace }}"
        synchronize: true
        generateExisting: true
        clone: {namespace: "{{ request.object.metadata.namespace }}", name: db}
"""


@pytest.fixture
def on_node(node, python_image):
    """The values that any release needs here."""
    repository, tag = python_image().split(":")
    server = {"KUBERNETES_SERVICE_HOST": ADDRESS, "KUBERNETES_SERVICE_PORT": str(urlsplit(node.server).port)}
    env = [{"name": name, "value": value} for name, value in server.items()]
    return {"image": {"repository": repository, "tag": tag}, "pods": {"env": env}}


def output(cluster, app, script):
    """Of the app's one running Pod, or None."""
    pods = cluster.pods(app)
    is_running = [pod["status"]["phase"] for pod in pods] == ["Running"]
    return cluster.exec(pods[0], "sh", "-c", script) if is_running else None


def uids(pods):
    return [pod["metadata"]["uid"] for pod in pods]


def assert_untroubled(release, *values):
    logs = release.logs()
    entries = [json.loads(line.partition("] ")[2]) for line in logs.splitlines() if "] {" in line]
    assert "running" in [entry["message"] for entry in entries]
    assert [entry for entry in entries if entry["level"] == "error" or REFUSAL.search(entry["message"])] == []
    assert not [value for value in values if value in logs]
    assert all(pod["status"]["containerStatuses"][0]["restartCount"] == 0 for pod in release.pods("controller"))


def test_cluster_wide_it_restarts_refreshes_and_copies(node, on_node, new_release):
    release, outside = new_release(), node.new_namespace()
    scope = own_scope(node, node.namespace)
    policies = {"generate": {"enabled": True}, "policies": {"copy.yaml": COPY}}
    release.install(on_node | policies | {"scope": scope, "controller": {"args": ["--fold=0"]}})
    node.apply(
        secret("db", {"password": "first-value"}),
        secret("db", {"password": "first-value"}, metadata={"namespace": outside}),
        workload("env", by_env(), on_change="auto"),
        workload("files", by_mount(), on_change="refresh"),
        workload("other", by_env()),
    )
    release.wait_ready("controller")
    node.wait_ready("deploy/env", "deploy/files", "deploy/other")
    release.eventually(lambda: "secret/db" in histories(node))
    staying = uids(node.pods("files") + node.pods("other"))
    path = node.pods("files")[0]["spec"]["containers"][0]["volumeMounts"][0]["mountPath"] + "/password"

    node.apply(secret("db", {"password": "second-value"}))

    release.eventually(lambda: "keyturn.dev/refreshed-for" in node.pods("files")[0]["metadata"].get("annotations", {}))
    release.eventually(lambda: output(node, "env", "echo $PASSWORD") == b"second-value\n")
    # The stamp does not wait for a kubelet that has stalled. The rollout did.
    assert output(node, "files", f"cat {path}") == b"second-value"
    release.eventually(lambda: decoded(node.get("secret", "copy") or {}) == {"password": "second-value"})
    release.eventually(lambda: [e for e in node.list("event") if e["source"].get("component") == "keyturn-controller"])
    assert uids(node.pods("files") + node.pods("other")) == staying
    assert [body["metadata"]["name"] for body in node.list("secret", namespace=outside)] == ["db"]
    pods = f"/api/v1/namespaces/{release.namespace}/pods"
    metrics = [f"{pods}/{pod['metadata']['name']}:9090/proxy/metrics" for pod in release.pods("controller")]
    assert sorted("keyturn_leader 1.0" in node.kubectl("get", "--raw", path) for path in metrics) == [False, True]
    assert_untroubled(release, "first-value", "second-value")


@pytest.fixture
def vault_values(node, vault):
    """Vault as Pods reach it, with roles for the controller and a tenant that each read a path of that name."""
    mount = vault.kv2
    vault.request("POST", f"sys/auth/{mount}", {"type": "kubernetes"})
    login = {"kubernetes_host": node.server, "kubernetes_ca_cert": node.ca_file.read_text()}
    reviewer = {"token_reviewer_jwt": node.kubectl("create", "token", "default").strip(), "disable_local_ca_jwt": True}
    vault.request("POST", f"auth/{mount}/config", login | reviewer)
    account = f"--serviceaccount={node.namespace}:default"
    node.kubectl("create", "clusterrolebinding", mount, "--clusterrole=system:auth-delegator", account)
    for name, audience in (("keyturn-controller", {}), ("tenant", {"audience": "vault"})):
        rules = {"path": {f"{mount}/+/{name}": {"capabilities": ["read"]}}}
        vault.request("PUT", f"sys/policies/acl/{mount}-{name}", {"policy": json.dumps(rules)})
        bounds = {"bound_service_account_names": name, "bound_service_account_namespaces": node.namespace}
        vault.request("POST", f"auth/{mount}/role/{name}", bounds | audience | {"token_policies": [f"{mount}-{name}"]})
    address = urlsplit(vault.address)
    with forwarding(ADDRESS, 0, lambda: (address.hostname, address.port)) as port:
        yield {"address": f"http://{ADDRESS}:{port}", "role": "keyturn-controller", "authPath": f"auth/{mount}"}
    node.kubectl("delete", "clusterrolebinding", mount)
    vault.request("DELETE", f"sys/auth/{mount}")


def secret_sync(name, path, **spec):
    spec |= {"interval": "1s", "template": {"stringData": {"password": f"<path:{path}#password>"}}}
    return {"apiVersion": "keyturn.dev/v1alpha1", "kind": "SecretSync", "metadata": {"name": name}, "spec": spec}


def rendered_by_argocd(namespace, path):
    record = json.dumps({"format": 1, "secrets": [{"path": path, "version": "1"}]})
    yield secret("rendered", {}, metadata={"annotations": {"keyturn.dev/rendered-from": record}})
    listed = {"version": "v1", "kind": "Secret", "namespace": namespace, "name": "rendered", "status": "Synced"}
    destination = {"server": "https://kubernetes.default.svc", "namespace": namespace}
    body = {"spec": {"project": "shop", "destination": destination}, "status": {"resources": [listed]}}
    yield {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "metadata": {"name": "shop"}, **body}


def test_in_one_namespace_a_value_goes_from_vault_to_a_container(node, on_node, new_release, vault, vault_values):
    define(node, yaml.safe_load(CRD.read_text()))
    define_argo(node)
    release = new_release(node.namespace, "helm3")
    shared, own = f"{vault.kv2}/data/keyturn-controller", f"{vault.kv2}/data/tenant"
    vault.put(shared, {"password": "shared-value"})
    vault.put(own, {"password": "first-value"})
    values = {
        "scope": {"namespaces": [node.namespace]},
        "sync": {"enabled": True, "serviceAccounts": ["tenant"]},
        "argocd": {"enabled": True, "namespace": node.namespace},
        "vault": vault_values,
        "config": f'[paths.namespaces]\n"*" = ["{shared}"]\n',
        "controller": {"replicas": 1, "args": ["--fold=0", "--argocd-interval=1s"]},
    }
    release.install(on_node | values)
    tenant = {"name": "tenant", "annotations": {"keyturn.dev/vault-role": "tenant"}}
    node.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": tenant},
        secret_sync("shared", shared),
        secret_sync("db", own, serviceAccountName="tenant"),
        *rendered_by_argocd(node.namespace, shared),
    )
    release.eventually(lambda: node.get("secret", "db") and node.get("secret", "shared"))
    assert decoded(node.get("secret", "shared")) == {"password": "shared-value"}
    node.apply(workload("app", by_env(securityContext=RESTRICTED), on_change="auto"))
    node.wait_ready("deploy/app")
    assert output(node, "app", "echo $PASSWORD") == b"first-value\n"

    vault.put(own, {"password": "second-value"})
    vault.put(shared, {"password": "shared-value", "more": "keys"})

    release.eventually(lambda: node.get("application", "shop")["metadata"]["annotations"].get(REFRESH) == "hard")
    release.eventually(lambda: output(node, "app", "echo $PASSWORD") == b"second-value\n")
    release.eventually(lambda: node.get("secretsync", "db")["status"].get("containers", {}).get("summary") == "1/1")
    assert len(node.list("replicaset", "app=app")) == 2
    assert_untroubled(release, "first-value", "second-value", "shared-value")
    release.uninstall()
    assert decoded(node.get("secret", "db")) == {"password": "second-value"}


def test_the_webhook_mutates_keeps_its_certificate_and_locks_nobody_out(node, on_node, new_release):
    release, outside = new_release(), node.new_namespace()
    node.apply(secret("older", {"username": "lower"}))
    scope = own_scope(node, node.namespace, release.namespace)
    values = on_node | POLICIES | {"scope": scope, "controller": {"replicas": 0}}
    release.install(values | {"webhook": {"enabled": True, "replicas": 1}})

    def stored(namespace):
        """None if the write is refused."""
        path = f"/api/v1/namespaces/{namespace}/secrets?dryRun=All"
        try:
            return decoded(node.api.request("POST", path, secret("db", {"username": "lower"})))["username"]
        except ApiError as error:
            assert "failed calling webhook" in str(error)
            return None

    def certificate():
        return node.get("secret", "keyturn-certificate", release.namespace)["data"]

    def jobs():
        return node.list("job", namespace=release.namespace)

    def upgrade(**webhook):
        release.install(values | {"webhook": {"enabled": True, "replicas": 1, **webhook}})
        release.eventually(lambda: [job["status"].get("succeeded") for job in jobs()] == [1])

    release.wait_ready("webhook")
    with routed(node, "keyturn-webhook", release.namespace):
        release.eventually(lambda: stored(node.namespace) == "LOWER")
        assert stored(outside) == "lower"
        assert not release.may("get", "secrets", node.namespace, user=release.user.replace("controller", "webhook"))
        note = '--patch={"metadata": {"annotations": {"keyturn.dev/keys": "1"}}}'
        node.kubectl("patch", "secret/older", note, "--field-manager=keyturn-tracker", f"--as={release.user}")
        assert decoded(node.get("secret", "older")) == {"username": "lower"}

        first = certificate()
        node.kubectl("delete", "mutatingwebhookconfiguration", f"keyturn.{release.namespace}")
        release.eventually(lambda: stored(node.namespace) == "lower")
        upgrade()
        assert certificate() == first
        release.eventually(lambda: stored(node.namespace) == "LOWER")
        upgrade(certificate={"serial": 2})
        second = decoded({"data": certificate()})
        assert certificate()["tls.key"] != first["tls.key"]
        assert second["ca.crt"] == second["tls.crt"] + decoded({"data": first})["tls.crt"]
        assert stored(node.namespace) == "LOWER"

    node.kubectl("scale", "deploy/keyturn-webhook", "--replicas=0", f"--namespace={release.namespace}")
    release.eventually(lambda: stored(node.namespace) is None)
    assert stored(release.namespace) == "lower"
    release.uninstall()
    release.eventually(lambda: stored(node.namespace) == "lower")
    assert release.cluster_wide_objects() == []
    assert node.list("secret", namespace=release.namespace) == []
