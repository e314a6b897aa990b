"""Decides what a SecretSync may read.

A SecretSync that names a ServiceAccount logs in as that account, and the store's own policies decide. Any other uses
the controller's login, and may read only what the path rules give its namespace.
"""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from keyturn.cluster.client import Client
from keyturn.config import Config, StoreRoute
from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.errors import InputError
from keyturn.kube.metadata import annotations
from keyturn.kube.resources import SERVICE_ACCOUNT
from keyturn.stores.protocols import LeasingStore, MultiTenantStore
from keyturn.stores.registry import Stores
from keyturn.stores.rules import ForbiddenError, check_path
from keyturn.stores.store import Address, Secret, Store
from keyturn.stores.store_types import STORE_TYPES

# These two annotations are on the ServiceAccount, so that whoever may edit it decides who may act as it. The first
# names its role in Vault, and the second lists patterns for the names of the SecretSyncs that may use it.
_ROLE = "keyturn.dev/vault-role"
_ALLOWED_SYNCS = "keyturn.dev/secret-syncs"
# This is the shortest life that the API server grants a token.
_TOKEN_SECONDS = 600


class Leased(InputError):
    """The path issues a new credential at each read, so a SecretSync must name it under `spec.dynamic`."""


@dataclass(frozen=True, slots=True)
class Account:
    """A ServiceAccount that a SecretSync may act as, with its Vault role and a short-lived token."""

    name: str
    role: str
    audience: str
    token: str = field(repr=False)


async def borrow_account(client: Client, sync: SecretSync, audience: str) -> Account | None:
    """Return the ServiceAccount that a SecretSync names, with a new token, or None if it names none.

    Raises ForbiddenError unless the account's annotations allow this SecretSync. The administrator chooses the
    `audience`, and not the tenant, so that Vault never gets a token which the API server would accept.
    """
    if not (name := sync.spec.get("serviceAccountName")):
        return None
    namespace = sync.ref.namespace
    account_annotations = annotations(await client.get(SERVICE_ACCOUNT.ref(namespace, name)) or {})
    if not (role := account_annotations.get(_ROLE, "").strip()):
        raise ForbiddenError(
            f"there is no serviceaccount/{name} with the annotation {_ROLE}, which names its Vault role"
        )
    patterns = account_annotations.get(_ALLOWED_SYNCS, "*").split(",")
    if not any(fnmatchcase(sync.ref.name, pattern.strip()) for pattern in patterns):
        raise ForbiddenError(f"the annotation {_ALLOWED_SYNCS} of serviceaccount/{name} does not list this SecretSync")
    token = await client.request_token(SERVICE_ACCOUNT.ref(namespace, name), audience, _TOKEN_SECONDS)
    return Account(name, role, audience, token)


class TenantStores(Stores):
    """The controller's stores, limited to what one SecretSync may read. An instance serves one sync of it.

    A read that makes a lease raises `Leased`. The credential is given to nobody, so `close` revokes it.
    """

    def __init__(self, config: Config, namespace: str, account: Account | None) -> None:
        super().__init__(config, os.environ)
        self._tenant_namespace, self._account = namespace, account

    @property
    def has_leases(self) -> bool:
        """Whether any read so far has made a lease."""
        return any(store.leased_paths() for store in self._leasing_stores())

    def route(self, address: Address) -> tuple[Store, Address]:
        if self._account:
            return super().route(address)
        # `check_path` takes a missing table for no limit, but the controller's own login must never be unlimited.
        if self._rules.namespaces is None:
            raise ForbiddenError(
                "give spec.serviceAccountName, or have the administrator allow the path in [paths.namespaces]"
            )
        check_path(address.path, self._rules, namespace=self._tenant_namespace)
        store, store_address = super().route(address)
        if isinstance(store, MultiTenantStore) and store.exposes_own_login(store_address.path):
            raise ForbiddenError(f"{address.path} is about the controller's own token, whatever the path rules allow")
        return store, store_address

    def open_route(self, route: StoreRoute, settings: Mapping[str, str]) -> Store:
        if not (account := self._account):
            return super().open_route(route, settings)
        store_class = STORE_TYPES[route.type].load()
        if not issubclass(store_class, MultiTenantStore):
            raise ForbiddenError(f"a ServiceAccount reads only Vault, and this path is in a store of type {route.type}")
        advice = f"that the role in {_ROLE} is bound to serviceaccount/{account.name} and audience {account.audience}"
        return store_class.for_service_account(settings, role=account.role, token=account.token, advice=advice)

    def read(self, address: Address) -> Secret:
        secret = super().read(address)
        store, store_address = self.route(address)
        if isinstance(store, LeasingStore) and store_address.path in store.leased_paths():
            raise Leased(f"{address.path} gives a new credential with a lease at each read; use spec.dynamic")
        return secret

    def close(self) -> None:
        for store in self._leasing_stores():
            store.revoke_leases()
        super().close()

    def _leasing_stores(self) -> list[LeasingStore]:
        return [store for store in self.opened_stores() if isinstance(store, LeasingStore)]
