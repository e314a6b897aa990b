"""Reaching the API server over TLS and through proxies, beside kubectl."""

import asyncio
import ssl
from urllib.parse import urlsplit

import pytest

from keyturn.cluster.client import Client
from keyturn.cluster.connection import connect
from keyturn.cluster.exec import read_file
from keyturn.errors import InputError, ServiceError
from keyturn.values import Value
from testbed.node import ADDRESS
from tests.support.manifests import by_env, secret, workload
from tests.support.signin import agreed_name, keyturn_identity, kubectl_review, write_config
from tests.support.tunnel import Tunnel

# Only the proxy knows this name.
BEHIND_PROXY = {"server": "https://cluster.invalid:6443", "tls_server_name": "localhost"}


@pytest.fixture
def tunnel(testbed_state):
    with Tunnel(testbed_state.server) as running:
        yield running


def test_a_server_with_the_wrong_name_gets_no_request(config):
    path = config(tls_server_name="elsewhere.example")

    assert "not elsewhere.example" in kubectl_review(path).stderr
    with pytest.raises(ServiceError, match="Hostname mismatch"):
        keyturn_identity(path)


def test_a_server_of_an_unknown_authority_gets_no_request(config):
    path = config(certificate_authority_data=None)

    assert "unknown authority" in kubectl_review(path).stderr
    with pytest.raises(ServiceError, match="certificate"):
        keyturn_identity(path)


def test_verification_can_be_switched_off(config):
    assert agreed_name(config(certificate_authority_data=None, insecure_skip_tls_verify=True)) == "admin"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"insecure_skip_tls_verify": True}, "has both a certificate-authority and insecure-skip-tls-verify"),
        ({"insecure_skip_tls_verify": "false", "certificate_authority_data": None}, "Expected `bool`, got `str`"),
        ({"certificate_authority_data": "czNjcmV0"}, "holds no certificate in PEM"),
        ({"proxy_url": "ftp://jo:s3cret@127.0.0.1:1"}, "must be an http, https or socks5 URL"),
    ],
)
def test_settings_that_kubectl_refuses_are_refused(config, settings, cause):
    path = config(**settings)

    with pytest.raises(InputError, match=cause) as refused:
        keyturn_identity(path)

    assert "s3cret" not in str(refused.value)
    assert kubectl_review(path).returncode


@pytest.mark.parametrize(("host", "expected"), [("cluster.invalid", ""), ("127.0.0.1", "Bearer s3cret")])
def test_without_tls_a_token_is_sent_only_to_this_machine(tmp_path, host, expected):
    path = write_config(tmp_path / "config", cluster={"server": f"http://{host}:1"}, user={"token": "s3cret"})

    assert asyncio.run(connect(path, None).credentials.get()).authorization == expected


@pytest.mark.parametrize("login", ["", "jo:p%40ss@"])
@pytest.mark.parametrize(("scheme", "protocol"), [("http", "connect"), ("socks5", "socks5")])
def test_proxy_url_is_used_and_the_proxy_resolves_the_name(config, tunnel, scheme, protocol, login):
    tunnel.login = "jo:p@ss" if login else None

    assert agreed_name(config(**BEHIND_PROXY, proxy_url=f"{scheme}://{login}{tunnel.address}")) == "admin"
    assert tunnel.asked == [(protocol, "cluster.invalid")] * 2


def test_a_proxy_may_itself_be_reached_over_tls(config, tunnel, testbed_state):
    tunnel.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tunnel.tls.load_cert_chain(testbed_state.folder / "tls.crt", testbed_state.folder / "tls.key")

    assert agreed_name(config(**BEHIND_PROXY, proxy_url=f"https://{tunnel.address}")) == "admin"


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_the_server_is_verified_through_a_proxy(config, tunnel, scheme):
    with pytest.raises(ServiceError, match="Hostname mismatch"):
        keyturn_identity(config(server=BEHIND_PROXY["server"], proxy_url=f"{scheme}://{tunnel.address}"))


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_a_proxy_that_refuses_the_login_is_named_without_the_password(config, tunnel, scheme):
    tunnel.login = "jo:right"

    with pytest.raises(ServiceError, match=f"through the proxy at {scheme}://{tunnel.address}: the proxy") as refused:
        keyturn_identity(config(proxy_url=f"{scheme}://jo:s3cret@{tunnel.address}"))

    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    ("variable", "prefix"), [("HTTPS_PROXY", ""), ("https_proxy", "http://"), ("HTTPS_PROXY", "socks5://")]
)
def test_the_environment_names_a_proxy(config, tunnel, monkeypatch, variable, prefix):
    monkeypatch.setenv(variable, prefix + tunnel.address)

    assert agreed_name(config(**BEHIND_PROXY)) == "admin"


def test_the_environments_proxy_is_not_used_for_this_machine(config, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.address)

    assert agreed_name(config()) == "admin"
    assert tunnel.asked == []


@pytest.mark.parametrize(
    ("no_proxy", "tunnels"), [("*", 0), (f"a.example, {ADDRESS}", 0), (f"{ADDRESS}/16", 0), (f"{ADDRESS}:1", 2)]
)
def test_no_proxy_is_read_as_by_kubectl(config, node, tunnel, monkeypatch, no_proxy, tunnels):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.address)
    monkeypatch.setenv("NO_PROXY", no_proxy)

    assert agreed_name(config(server=f"https://{ADDRESS}:{urlsplit(node.server).port}")) == "admin"
    assert len(tunnel.asked) == tunnels


def test_no_proxy_does_not_apply_to_proxy_url(config, tunnel, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")

    assert agreed_name(config(proxy_url=f"http://{tunnel.address}")) == "admin"
    assert len(tunnel.asked) == 2


def test_a_file_in_a_container_is_read_through_either_kind_of_proxy(config, node, tunnel):
    node.apply(secret("db", {"password": "x"}), workload("web", by_env()))
    node.wait_ready("deployment/web")
    (pod,) = node.pods("web")
    name, container = pod["metadata"]["name"], pod["spec"]["containers"][0]["name"]

    async def read(scheme):
        async with Client(connect(config(**BEHIND_PROXY, proxy_url=f"{scheme}://{tunnel.address}"), None)) as client:
            return await read_file(client, node.namespace, name, container, "/etc/hostname")

    expected = Value(node.exec(pod, "cat", "/etc/hostname"))
    assert asyncio.run(read("http")) == expected
    assert asyncio.run(read("socks5")) == expected
