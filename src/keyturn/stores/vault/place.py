"""One path in one Vault, opened for a rotation. `writes` and `leases` make their requests through it."""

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
from keyturn.stores.vault.client import VaultResponse
from keyturn.stores.vault.kv import VaultStore

_T = TypeVar("_T")


class _Capabilities(msgspec.Struct):
    data: dict[str, list[str]]


@dataclass(frozen=True)
class Place:
    """A path, as Vault knows it, together with the store that serves the path."""

    store: VaultStore
    path: str

    def post(self, path: str, body: Any = None, token: str = "") -> VaultResponse:
        """Send a POST to any path of the same Vault, with the store's token unless another is given."""
        return self.store.client.call("POST", path, token or self.store.token(), body or {})

    def decode(self, answer: VaultResponse, shape: type[_T], path: str) -> _T:
        """Return a response's body as `shape`. Raises ServiceError, naming `path`, for a failure or another shape."""
        if answer.status != HTTPStatus.OK:
            raise self.failure(answer, path)
        try:
            return msgspec.json.decode(answer.body, type=shape)
        except MALFORMED:
            raise ServiceError(
                f"the answer of {self.store.client.name} for {path} is not of the expected form"
            ) from None

    def failure(self, answer: VaultResponse, path: str) -> ServiceError:
        """Return the error for a request to `path` that failed. Vault's own message is not passed on."""
        name = self.store.client.name
        if answer.status != HTTPStatus.FORBIDDEN:
            return ServiceError(f"{name} answered HTTP {answer.status} for {path}")
        cause = "is invalid or has expired" if b"invalid token" in answer.body else "has no right to it"
        return ServiceError(f"{name} denied access to {path}: the token {cause}")

    def require(self, needed: dict[str, str]) -> None:
        """Raise ServiceError unless the token has the capability that `needed` gives for each path.

        A rotation calls this before it starts, so that a missing right does not leave a credential half rotated.
        """
        path = "sys/capabilities-self"
        granted = self.decode(self.post(path, {"paths": list(needed)}), _Capabilities, path).data
        missing = [
            f"{capability} on {target}"
            for target, capability in needed.items()
            if {capability, "root"}.isdisjoint(granted.get(target, ()))
        ]
        if missing:
            raise ServiceError(f"the token for {self.store.client.name} needs {', '.join(missing)}")


@contextmanager
def opened(open_store: Callable[[], Store], path: str) -> Iterator[Place]:
    """Yield the Vault path that a placeholder's path leads to. Raises InputError if another store serves it.

    The stores are opened for this block alone, and so log in afresh, because a rotation can outlast a login.
    """
    with closing(open_store()) as stores:
        try:
            store, address = stores.route(Address(path)) if isinstance(stores, Stores) else (stores, Address(path))
        except NoStoreError:
            raise InputError(f"{path} needs a Vault: set VAULT_ADDR and VAULT_TOKEN, or the AVP_ settings") from None
        if not isinstance(store, VaultStore):
            raise InputError(f"{path} is not served by Vault or OpenBao, and Keyturn writes to no other store")
        yield Place(store, address.path.strip("/"))
