"""A KV 2 secret's latest version, from its metadata, so that a token needs no right to the values."""

from http import HTTPStatus

import msgspec

from keyturn.errors import ServiceError
from keyturn.stores.json_fields import MALFORMED
from keyturn.stores.store import Address
from keyturn.stores.vault.kv import VaultStore


class _Metadata(msgspec.Struct):
    current_version: int


class _Answer(msgspec.Struct):
    data: _Metadata


def latest_version(store: VaultStore, path: str) -> str | None:
    """None if the path is not of KV 2, or has no version."""
    mount, is_kv2, rest = path.partition("/data/")
    if not is_kv2:
        return None
    address = Address(f"{mount}/metadata/{rest}")
    answer = store.api.call("GET", address.path, store.token())
    if answer.status == HTTPStatus.FORBIDDEN and b"invalid token" not in answer.body:
        raise ServiceError(f"{store.api.name} denied access to {address}: the token needs read on that path")
    if answer.status != HTTPStatus.OK:
        raise store.refusal(address, answer)
    try:
        version = msgspec.json.decode(answer.body, type=_Answer).data.current_version
    except MALFORMED:
        return None
    return str(version) if version else None
