"""Signing in with what a kubeconfig and its files hold, beside kubectl."""

import asyncio
import base64
import json
import subprocess
import time
from unittest.mock import ANY

import pytest

from keyturn.cluster.connection import connect
from keyturn.cluster.errors import Unauthorized
from keyturn.errors import InputError, ServiceError
from tests.support.proxy import Proxy
from tests.support.signin import (
    agreed_name,
    ask_identity,
    keyturn_identity,
    kubectl_identity,
    kubectl_review,
    opened,
    write_config,
)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def id_token(expires):
    return f"e30.{base64.urlsafe_b64encode(json.dumps({'exp': int(expires)}).encode()).decode().rstrip('=')}.c2ln"


def oidc_user(token, issuer="https://127.0.0.1:1"):
    settings = {"idp-issuer-url": issuer, "client-id": "cli", "id-token": token, "refresh-token": "only-once"}
    return {"auth-provider": {"name": "oidc", "config": settings}}


@pytest.fixture
def account_token(cluster):
    """A JSON Web Token that the server accepts."""
    return cluster.kubectl("create", "token", "default").strip()


def test_a_token_file_is_found_beside_the_kubeconfig(config, token, tmp_path):
    (tmp_path / "token").write_text(f"{token}\n")

    assert agreed_name(config({"tokenFile": "token"})) == "admin"


def test_a_token_file_comes_before_a_token(config, token, tmp_path):
    (tmp_path / "token").write_text(token)

    assert agreed_name(config({"tokenFile": "token", "token": "outdated"})) == "admin"


def test_a_token_stands_in_for_a_missing_file(config, token):
    assert agreed_name(config({"tokenFile": "missing", "token": token})) == "admin"


def test_a_token_file_is_read_again_when_its_token_is_rejected(config, token, tmp_path):
    (tmp_path / "token").write_text("expired")

    async def renew_and_ask():
        async with opened(config({"tokenFile": "token"})) as transport:
            (tmp_path / "token").write_text(token)
            return await ask_identity(transport)

    assert asyncio.run(renew_and_ask())["username"] == "admin"


def test_a_token_file_is_read_again_within_the_minute_that_client_go_allows(tmp_path):
    (tmp_path / "token").write_text("first")
    credentials = connect(write_config(tmp_path / "config", user={"tokenFile": "token"}), None).credentials

    assert asyncio.run(credentials.get()).expires <= time.time() + 60


def test_the_last_token_is_kept_while_its_file_is_being_replaced(tmp_path):
    (tmp_path / "token").write_text("first")
    credentials = connect(write_config(tmp_path / "config", user={"tokenFile": "token"}), None).credentials
    first = asyncio.run(credentials.get())
    (tmp_path / "token").write_text("")

    assert asyncio.run(credentials.get(rejected=first)).authorization == "Bearer first"


def test_a_wrong_token_is_refused(config):
    wrong = config({"token": "wrong"})

    assert "must be logged in" in kubectl_review(wrong).stderr
    with pytest.raises(Unauthorized):
        keyturn_identity(wrong)


def test_a_client_certificate_is_presented(config, certificate, tmp_path):
    chain, key = certificate
    (tmp_path / "client.crt").write_text(chain)

    assert (
        agreed_name(config({"client-certificate": "client.crt", "client-key-data": encoded(key)})) == "kube-apiserver"
    )


def test_one_file_may_hold_both_the_certificate_and_its_key(config, certificate, tmp_path):
    (tmp_path / "both.pem").write_text("".join(certificate))

    assert agreed_name(config({"client-certificate": "both.pem", "client-key": "both.pem"})) == "kube-apiserver"


def test_every_part_of_an_impersonated_identity_arrives(config, token):
    extra = {"example.com/team": ["a b", "c"], "scopes": ["view"], "50%": ["é"]}
    acting = config({"token": token, "as": "jo", "as-uid": "7", "as-groups": ["dev", "ops"], "as-user-extra": extra})

    identity = keyturn_identity(acting)

    assert identity == kubectl_identity(acting)
    assert identity == {"username": "jo", "uid": "7", "groups": ["dev", "ops", ANY], "extra": extra}


def test_a_stored_oidc_token_is_used(config, cluster, account_token):
    assert agreed_name(config(oidc_user(account_token))) == f"system:serviceaccount:{cluster.namespace}:default"


def test_an_expired_oidc_token_is_left_for_kubectl_to_renew(config, account_token):
    with Proxy("http://127.0.0.1:1") as issuer:
        answer = {"token_endpoint": f"{issuer.address}/token", "access_token": "unused", "id_token": account_token}
        issuer.fault = lambda method, path, body: (200, {}, answer)
        expired = config(oidc_user(id_token(time.time() - 1), issuer.address))
        before = expired.read_text()

        with pytest.raises(ServiceError, match=r"has expired; to renew it, .*: kubectl --context one version$"):
            keyturn_identity(expired)

        assert issuer.requests == []
        assert expired.read_text() == before
        subprocess.run(["kubectl", "--kubeconfig", expired, "--context", "one", "version"], check=True, timeout=60)
    assert agreed_name(expired).startswith("system:serviceaccount:")


def test_an_oidc_token_that_kubectl_stores_during_a_command_is_picked_up(config, account_token):
    async def renew_and_ask():
        async with opened(config(oidc_user(id_token(time.time() + 600)))) as transport:
            config(oidc_user(account_token))
            return await ask_identity(transport)

    assert asyncio.run(renew_and_ask())["username"].startswith("system:serviceaccount:")


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        ({"token": "s3cret", "username": "jo"}, "has both a token and a username"),
        ({"token": "s3cret", "as-groups": ["dev"]}, "but no `as`"),
        ({"token": "s3cret", "as": "jo\nX-Other: 1"}, "has a line break"),
        ({"token": "s3cret\nX-Other: 1"}, "not one line of text"),
        ({"token": ["s3cret"]}, "is not valid"),
        ({"tokenFile": "s3cret"}, "names a tokenFile that cannot be read"),
        ({"client-certificate-data": encoded("s3cret"), "client-key-data": encoded("s3cret")}, "both in PEM"),
        ({"auth-provider": {"name": "gcp"}}, "such as gke-gcloud-auth-plugin"),
    ],
)
def test_what_kubectl_refuses_is_refused_with_the_file_and_without_the_credential(config, user, cause):
    unusable = config(user)

    with pytest.raises(InputError) as refused:
        keyturn_identity(unusable)

    assert kubectl_review(unusable).returncode
    assert str(refused.value).startswith(f"{unusable}: user one ")
    assert cause in str(refused.value)
    assert "s3cret" not in str(refused.value)
