"""Credential plugins, beside kubectl."""

import asyncio
import json
import os
import pty
import signal
from contextlib import aclosing
from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from keyturn.cluster.client import Client, ListOptions
from keyturn.cluster.connection import connect
from keyturn.cluster.errors import Unauthorized
from keyturn.errors import ServiceError
from keyturn.kube.resources import POD, SERVICE_ACCOUNT
from tests.support.signin import EXEC_V1, agreed_name, ask_identity, keyturn_identity, kubectl_review, opened

PAST, FUTURE = "2001-01-01T00:00:00Z", "2100-01-01T01:00:00.5+01:00"


def as_status(chain, key):
    return {"clientCertificateData": chain, "clientKeyData": key}


def untrusted_certificate(days_left):
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "stranger")])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(9), now + timedelta(days_left))
    chain = builder.sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    return as_status(chain.decode(), key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()).decode())


def statuses_of(config, calls=1):
    """Make some calls at once, and return the status of every request that they took."""

    async def ask():
        statuses = []
        async with opened(config) as transport:
            transport.on_answer = lambda method, status: statuses.append(status)
            await asyncio.gather(*(ask_identity(transport) for _ in range(calls)))
        return statuses

    return asyncio.run(ask())


@pytest.fixture
def terminal():
    """The descriptor of a terminal, to give as standard input."""
    ours, theirs = pty.openpty()
    yield theirs
    os.close(theirs)
    os.close(ours)


@pytest.mark.parametrize("version", [EXEC_V1, f"{EXEC_V1}beta1"])
def test_a_plugin_is_given_what_kubectl_gives_it(config, plugin, token, version):
    settings = {"apiVersion": version, "args": ["a b", "$HOME"], "env": [{"name": "FOR_PLUGIN", "value": "x"}]}

    assert agreed_name(config(plugin.answering({"token": token}, **settings))) == "admin"

    keyturns, kubectls = plugin.take_runs()
    assert keyturns == kubectls


@pytest.mark.parametrize("extension", [None, {"audience": "shop", "ports": [1]}])
def test_a_plugin_that_asks_is_told_of_the_cluster_as_by_kubectl(config, plugin, token, extension):
    extensions = extension and [{"name": "client.authentication.k8s.io/exec", "extension": extension}]
    user = plugin.answering({"token": token}, provideClusterInfo=True)

    agreed_name(config(user, tls_server_name="localhost", disable_compression=True, extensions=extensions))

    keyturns, kubectls = plugin.take_runs()
    assert keyturns == kubectls
    assert keyturns["info"]["spec"]["cluster"]["config"] == extension


def test_a_plugin_is_sought_on_the_callers_path_and_not_its_own(config, plugin, token, monkeypatch):
    monkeypatch.setenv("PATH", str(plugin.path.parent), prepend=os.pathsep)
    user = plugin.answering({"token": token}, command="plugin", env=[{"name": "PATH", "value": "/nowhere"}])

    assert agreed_name(config(user)) == "admin"


def test_a_plugin_may_give_a_client_certificate(config, plugin, certificate):
    assert agreed_name(config(plugin.answering(as_status(*certificate)))) == "kube-apiserver"


@pytest.mark.parametrize("layout", ["yaml", "tabs"])
def test_a_plugin_may_answer_in_any_layout_that_kubectl_reads(config, plugin, token, layout):
    status = {"token": token, "expirationTimestamp": FUTURE}
    printed = {
        "yaml": f"apiVersion: {EXEC_V1}\nkind: ExecCredential\nstatus:\n  token: '{token}'",
        "tabs": json.dumps({"apiVersion": EXEC_V1, "kind": "ExecCredential", "status": status}, indent="\t").replace(
            "/", r"\/"
        ),
    }

    assert agreed_name(config(plugin.answering(printed[layout]))) == "admin"


def test_a_plugin_is_not_run_for_a_user_who_has_a_token(config, plugin, token):
    assert agreed_name(config(plugin.answering({"token": "other"}) | {"token": token})) == "admin"
    assert plugin.take_runs() == []


@pytest.mark.parametrize(("mode", "stdin"), [("Never", ""), ("IfAvailable", "terminal"), ("Always", "terminal")])
def test_a_plugin_gets_the_terminal_when_kubectl_gives_it(config, plugin, token, keyturn, terminal, mode, stdin):
    path = config(plugin.answering({"token": token}, interactiveMode=mode))

    keyturn.start("status", "--kubeconfig", path, stdin=terminal).communicate(timeout=60)
    kubectl_review(path, stdin=terminal)

    keyturns, kubectls = plugin.take_runs()
    assert keyturns == kubectls
    assert keyturns["stdin"] == stdin


def test_a_plugin_gets_nothing_of_piped_input(config, plugin, token, keyturn):
    path = config(plugin.answering({"token": token}, interactiveMode="IfAvailable"))

    keyturn("status", "--kubeconfig", path, input="s3cret")
    kubectl_review(path, input="s3cret")

    keyturns, kubectls = plugin.take_runs()
    assert keyturns == kubectls
    assert keyturns["stdin"] == ""


def test_a_plugin_that_needs_a_terminal_is_not_run_without_one(config, plugin, token, keyturn):
    path = config(plugin.answering({"token": token}, interactiveMode="Always"))

    assert "standard input is not a terminal" in kubectl_review(path).stderr
    assert "needs a terminal (interactiveMode: Always)" in keyturn("status", "--kubeconfig", path).stderr
    assert plugin.take_runs() == []


def test_a_login_prompt_shows_while_the_plugin_waits_and_can_be_interrupted(config, plugin, keyturn):
    running = keyturn.start("status", "--kubeconfig", config(plugin.running("echo 'Enter ABCD' >&2; exec sleep 60")))

    assert running.stderr.readline() == "Enter ABCD\n"
    os.killpg(running.pid, signal.SIGINT)

    assert "Traceback" not in running.communicate(timeout=30)[1]
    assert running.returncode


def test_a_failed_plugin_says_why_and_its_output_is_withheld(config, plugin, keyturn):
    path = config(plugin.running("echo s3cret; echo 'Session expired' >&2; exit 3"))

    failed = keyturn("status", "--kubeconfig", path)

    assert kubectl_review(path).stderr.startswith("Session expired\n")
    error = "error: the credential plugin ./plugin of context one failed with exit status 3"
    assert failed.stderr.splitlines() == ["Session expired", error]
    assert failed.stdout == ""
    assert failed.returncode == 2


def test_a_missing_plugin_shows_its_install_hint(config, plugin, keyturn):
    hint = "Install it:\n  brew install cloud-login"
    path = config(plugin.running("", command="no-such-login", installHint=hint))

    assert hint in kubectl_review(path).stderr
    assert f"no-such-login of context one is not installed\n{hint}" in keyturn("status", "--kubeconfig", path).stderr


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ("s3cret", "did not print an ExecCredential"),
        ("{s3cret", "did not print an ExecCredential"),
        ({"token": "s3cret", "expirationTimestamp": "s3cret"}, "did not print an ExecCredential"),
        ('{"apiVersion": "v1", "status": {"token": "s3cret"}}', "did not answer in"),
        ({}, "gave neither a token nor a client certificate"),
        ({"token": "s3cret\nX-Other: 1"}, "not one line of text"),
        ({"clientKeyData": "s3cret"}, "did not give a client certificate and its key"),
    ],
)
def test_an_answer_that_kubectl_refuses_is_refused_and_not_quoted(config, plugin, answer, cause):
    path = config(plugin.answering(answer))

    with pytest.raises(ServiceError, match=cause) as refused:
        keyturn_identity(path)

    assert "s3cret" not in str(refused.value)
    assert kubectl_review(path).returncode


def test_a_plugin_is_run_once_while_its_token_lasts(config, plugin, token):
    path = config(plugin.answering({"token": token, "expirationTimestamp": FUTURE}))

    assert statuses_of(path, calls=5) + statuses_of(path) == [201] * 6
    assert len(plugin.take_runs()) == 1


def test_a_rejected_token_is_renewed_as_by_kubectl_and_the_call_repeated(config, plugin, token):
    path = config(plugin.answering({"token": "revoked"}, {"token": token}))
    kubectl_review(path)
    kubectls = plugin.take_runs()

    assert statuses_of(path) == [401, 201]
    assert plugin.take_runs() == kubectls


def test_calls_that_are_rejected_together_share_one_renewal(config, plugin, token):
    assert statuses_of(config(plugin.answering({"token": "revoked"}, {"token": token})), calls=10).count(201) == 10
    assert len(plugin.take_runs()) == 2


def test_a_second_rejection_is_final(config, plugin):
    with pytest.raises(Unauthorized):
        keyturn_identity(config(plugin.answering({"token": "one"}, {"token": "two"}, {"token": "three"})))

    assert len(plugin.take_runs()) == 2


def test_an_expired_token_is_renewed_before_it_is_sent(config, plugin, token):
    assert statuses_of(config(plugin.answering({"token": "old", "expirationTimestamp": PAST}, {"token": token}))) == [
        201
    ]


def test_an_expired_certificate_is_renewed_before_it_is_presented(config, plugin, certificate):
    assert statuses_of(config(plugin.answering(untrusted_certificate(-1), as_status(*certificate)))) == [201]


def test_a_rejected_certificate_is_replaced_on_a_new_connection(config, plugin, certificate):
    assert statuses_of(config(plugin.answering(untrusted_certificate(1), as_status(*certificate)))) == [401, 201]


def test_a_watch_renews_a_rejected_token(config, plugin, token, cluster):
    path = config(plugin.answering({"token": "revoked"}, {"token": token}))
    version = cluster.get("namespace", cluster.namespace)["metadata"]["resourceVersion"]

    async def first_event():
        async with (
            Client(connect(path, None)) as client,
            aclosing(client.watch(SERVICE_ACCOUNT, cluster.namespace, ListOptions(), version)) as events,
        ):
            return await anext(events)

    assert asyncio.run(first_event())[1]["metadata"]["name"] == "default"


def test_a_command_in_a_container_renews_a_rejected_token(config, plugin, token):
    async def execute():
        async with Client(connect(config(plugin.answering({"token": "revoked"}, {"token": token})), None)) as client:
            return await client.execute(POD.ref("default", "absent"), "app", ["true"])

    assert asyncio.run(execute()) is None
    assert len(plugin.take_runs()) == 2
