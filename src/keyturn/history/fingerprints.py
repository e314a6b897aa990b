"""Fingerprints: keyed hashes that recognise a value again, and that tell nothing to anyone who lacks the key."""

import base64
import hmac

from keyturn.history.timeline import NO_KEY
from keyturn.kube.refs import Ref
from keyturn.values import Value


def fingerprint(fingerprint_key: Value, ref: Ref, key: str, value: Value | None) -> str:
    """Return what stands for a key's value in a timeline, or `NO_KEY` if it has none.

    The names are hashed with the value, so two keys with one value do not show that.
    """
    return NO_KEY if value is None else _digest(fingerprint_key, f"{ref}\0{key}\0".encode() + value.reveal(), 12)


def key_id(fingerprint_key: Value) -> str:
    """Return a short name for a fingerprint key, by which fingerprints that were made with another are recognised."""
    return _digest(fingerprint_key, b"key id", 6)


def _digest(fingerprint_key: Value, message: bytes, size: int) -> str:
    return base64.urlsafe_b64encode(hmac.digest(fingerprint_key.reveal(), message, "sha256")[:size]).decode()
