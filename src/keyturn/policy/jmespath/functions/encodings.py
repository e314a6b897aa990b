"""Functions that encode, hash and parse."""

import base64
import hashlib
import json
import re
from typing import Any

from keyturn.errors import InputError, Location
from keyturn.go.encoding import from_bytes, runes, to_bytes
from keyturn.manifests.json_text import parse_json
from keyturn.manifests.stream import read_sources
from keyturn.policy.jmespath.errors import ArgumentError
from keyturn.policy.jmespath.registry import function

_BASE64 = re.compile(r"[A-Za-z0-9+/]*+={0,2}")

function("base64_encode(text)")(lambda text: base64.b64encode(to_bytes(text)).decode())
function("sha256(text)")(lambda text: hashlib.sha256(to_bytes(text)).hexdigest())
function("sha1(text)")(lambda text: hashlib.sha1(to_bytes(text), usedforsecurity=False).hexdigest())
function("md5(text)")(lambda text: hashlib.md5(to_bytes(text), usedforsecurity=False).hexdigest())


@function("base64_decode(text)")
def _base64_decode(text: str) -> str:
    joined = text.replace("\n", "").replace("\r", "")
    # Python, unlike Go, lets surplus padding pass.
    if len(joined) % 4 or not _BASE64.fullmatch(joined):
        raise ArgumentError("the text is not padded, standard base64")
    return from_bytes(base64.b64decode(joined))


@function("parse_json(text)")
def _parse_json(text: str) -> Any:
    text = runes(text).strip(" \t\r\n")
    try:
        data, end = parse_json(text, 0, Location("text"))
    except json.JSONDecodeError as error:
        raise ArgumentError(f"the text is not JSON (line {error.lineno})") from None
    except InputError as error:
        raise ArgumentError(error.message) from None
    if end < len(text):
        raise ArgumentError("the text goes on after its JSON value")
    return data


@function("parse_yaml(text)")
def _parse_yaml(text: str) -> Any:
    try:
        documents = read_sources(text.removeprefix("\ufeff"), "text")
    except InputError as error:
        line = f" (line {error.location.line})" if error.location and error.location.line else ""
        raise ArgumentError(f"the text is not YAML{line}") from None
    return documents[0].data if documents else None


@function("x509_decode(pem)")
def _x509_decode(pem: str) -> dict[str, Any]:
    # Few policies use it, and the library is slow to import.
    from keyturn.policy.jmespath.certificates import decode

    return decode(to_bytes(pem))
