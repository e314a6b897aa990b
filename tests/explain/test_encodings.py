"""`explain` hides a value, and says where it came from, however the renderer or a chart has written it."""

import json

import pytest

from keyturn.values.encodings import Encoder
from tests.explain.views import env, run
from tests.support.manifests import config_map, container, secret, workload

VALUE = 'zebra&o\'k\\ "q" $x/y:<é>+quokka'
PLACEHOLDER = "<path:shop/db#password>"
# For each format that the renderer knows, a key's name and its text.
FORMATS = {
    "plain": PLACEHOLDER,
    "url": f"postgres://app:{PLACEHOLDER}@db/shop",
    "a.json": json.dumps({"password": PLACEHOLDER}),
    "a.yaml": f"password: '{PLACEHOLDER}'\n",
    "a.xml": f"<password>{PLACEHOLDER}</password>",
    "a.properties": f"password={PLACEHOLDER}\n",
    ".pgpass": f"db:5432:shop:app:{PLACEHOLDER}\n",
    "dsn": f"host=db user=app password='{PLACEHOLDER}'",
    "a.sh": f'#!/bin/sh\nlogin "{PLACEHOLDER}"\n',
    "encoded": "<path:shop/db#password | base64encode>",
    "hashed": "<path:shop/db#password | sha256sum>",
}
# The same as a chart leaves it, when it encodes the placeholder in the belief that it is the value.
ENCODED_PLACEHOLDERS = {
    "base64": Encoder.BASE64.write(f"app:{PLACEHOLDER}"),
    "twice": Encoder.BASE64.write(json.dumps({"auth": Encoder.BASE64.write(f"app:{PLACEHOLDER}")})),
    "percent": f"postgres://app:{Encoder.URL_COMPONENT.write(PLACEHOLDER)}@db",
    "form": "postgres://app:%3Cpath%3Ashop%2Fdb%23password+%7C+base64encode%3E@db",
    "go.json": r'{"password": "\u003cpath:shop/db#password\u003e"}',
    "escaped.xml": f"<password>{Encoder.XML.write(PLACEHOLDER)}</password>",
}
WRITTEN = FORMATS | ENCODED_PLACEHOLDERS


@pytest.fixture
def store(tmp_path):
    (tmp_path / "store.json").write_text(json.dumps({"shop/db": {"password": VALUE}}))
    return "--secrets", tmp_path / "store.json"


def literal(text):
    return workload("api", {"containers": [container(env=[{"name": "COPY", "value": text}])]})


@pytest.mark.parametrize("encoder", Encoder, ids=lambda encoder: encoder.name)
def test_a_copy_of_a_secret_in_a_config_map_is_withheld(explain, encoder):
    data = {"copy": f"before {encoder.write(VALUE)} after", "other": f"before {encoder.write('no secret')} after"}
    view = explain("cm/c", [secret("db", {"password": VALUE}), config_map("c", data)])
    assert {key["key"]: key["value"] for key in view["keys"]} == {"copy": None, "other": data["other"]}


@pytest.mark.parametrize("encoder", Encoder, ids=lambda encoder: encoder.name)
def test_a_copy_of_a_secret_in_a_literal_is_withheld_under_two_encodings(explain, encoder):
    text = Encoder.URL_COMPONENT.write(f"before {encoder.write(VALUE)} after")
    found = env(explain("deploy/api", [secret("db", {"password": VALUE}), literal(text)]))["COPY"]
    assert found["value"] is None
    assert found["pattern"] is None


@pytest.mark.parametrize("is_resolved", [False, True])
@pytest.mark.parametrize("name", WRITTEN)
def test_a_key_is_withheld_and_traced_to_the_store(explain, store, name, is_resolved):
    [key] = explain("cm/c", [config_map("c", {name: WRITTEN[name]})], *store if is_resolved else ())["keys"]
    assert key["value"] is None
    assert key["store"] == ["shop/db#password"]
    assert key["known"] is is_resolved


@pytest.mark.parametrize("name", ENCODED_PLACEHOLDERS)
def test_a_literal_with_an_encoded_placeholder_is_traced_to_the_store(explain, name):
    found = env(explain("deploy/api", [literal(ENCODED_PLACEHOLDERS[name])]))["COPY"]
    assert found["value"] is None
    assert found["store"] == ["shop/db#password"]


def test_what_the_renderer_wrote_is_withheld_even_without_its_record(explain, store):
    rendered = json.loads(run("render", "-", *store, input=json.dumps(config_map("c", WRITTEN))))
    view = explain("cm/c", [secret("db", {"password": VALUE}), config_map("c", rendered["data"])])
    assert {key["key"]: key["value"] for key in view["keys"]} == dict.fromkeys(WRITTEN)
