"""The codecs that several formats share."""

import html
import json

import pytest
import yaml

from keyturn.errors import InputError
from tests.support.placeholders import P, Run, b64, manifest


def test_entities():
    assert html.unescape(Run(pw="<&'").field(html.escape(P))) == "<&'"


def test_bytes_travel_only_under_an_encoding():
    assert Run(pw=b"\xff\0").body(manifest("Secret", data={"a": b64(P)}))["data"] == {"a": b64(b"\xff\0")}
    with pytest.raises(InputError, match="not UTF-8"):
        Run(pw=b"\xff").field(P)


@pytest.mark.parametrize(("name", "frame"), [("a.json", '{"key": "@"}'), ("a.yaml", 'key: "@"\n')])
def test_generate_refuses_a_key_that_was_stored_escaped(name, frame):
    pem = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
    escaped = json.dumps(pem)[1:-1]
    with pytest.raises(InputError, match="escaped already"):
        Run(avp=True, pw=escaped).field(frame.replace("@", P), name)
    for stored, written in ((escaped, f"{P[:-1]} | raw>"), (pem, P)):
        text = Run(avp=True, pw=stored).field(json.dumps({name: frame.replace("@", written)}))
        assert yaml.safe_load(json.loads(text)[name]) == {"key": pem}
