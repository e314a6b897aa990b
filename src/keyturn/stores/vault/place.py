"""One path in one Vault, for work that goes beyond reading it."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http import HTTPStatus
from typing import Any, TypeVar

import msgspec

from keyturn.errors import InputError, ServiceError
from keyturn.stores.json_fields import MALFORMED
from keyturn.stores.registry import NoStoreError, Stores
from keyturn.stores.store import Address, Store
from keyturn.stores.vault.api import Answer
from keyturn.stores.vault.kv import VaultStore

_T = TypeVar("_T")


class _Capabilities(msgspec.Struct):
    data: dict[str, list[str]]


@dataclass(frozen=True)
class Place:
    store: VaultStore
    path: str

    def post(self, path: str, body: Any = None, token: str = "") -> Answer:
        return self.store.api.call("POST", path, token or self.store.token(), body or {})

    def decode(self, answer: Answer, shape: type[_T], path: str) -> _T:
        if answer.status != HTTPStatus.OK:
            raise self.failure(answer, path)
        try:
            return msgspec.json.decode(answer.body, type=shape)
        except MALFORMED:
            raise ServiceError(f"the answer of {self.store.api.name} for {path} is not of the expected form") from None

    def failure(self, answer: Answer, path: str) -> ServiceError:
        name = self.store.api.name
        if answer.status != HTTPStatus.FORBIDDEN:
            return ServiceError(f"{name} answered HTTP {answer.status} for {path}")
        cause = "is invalid or has expired" if b"invalid token" in answer.body else "has no right to it"
        return ServiceError(f"{name} denied access to {path}: the token {cause}")

    def require(self, needed: dict[str, str]) -> None:
        """`needed` gives a capability for each path. Find out now, and not with a credential half rotated."""
        path = "sys/capabilities-self"
        granted = self.decode(self.post(path, {"paths": list(needed)}), _Capabilities, path).data
        if missing := [f"{verb} on {at}" for at, verb in needed.items() if not {verb, "root"} & {*granted.get(at, ())}]:
            raise ServiceError(f"the token for {self.store.api.name} needs {', '.join(missing)}")


@contextmanager
def opened(open_store: Callable[[], Store], path: str) -> Iterator[Place]:
    """With a login of its own each time, since a rotation can outlast one."""
    with closing(open_store()) as stores:
        try:
            store, address = stores.route(Address(path)) if isinstance(stores, Stores) else (stores, Address(path))
        except NoStoreError:
            raise InputError(f"{path} needs a Vault: set VAULT_ADDR and VAULT_TOKEN, or the AVP_ settings") from None
        if not isinstance(store, VaultStore):
            raise InputError(f"{path} is not served by Vault or OpenBao, and Keyturn writes to no other store")
        yield Place(store, address.path.strip("/"))
