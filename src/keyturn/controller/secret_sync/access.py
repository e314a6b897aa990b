"""What a SecretSync may read: what Vault lets its ServiceAccount, or else what the path rules give its namespace."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase

from keyturn.cluster.client import Client
from keyturn.config import Config, Route
from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.errors import InputError, KeyturnError
from keyturn.kube.metadata import annotations
from keyturn.kube.resources import SERVICE_ACCOUNT
from keyturn.stores.registry import Stores, with_bao_names
from keyturn.stores.rules import ForbiddenError, check_path
from keyturn.stores.store import Address, Secret, Store
from keyturn.stores.vault import VaultStore
from keyturn.stores.vault.login import Login, login_path

# On a ServiceAccount. Whoever may edit that decides whether SecretSyncs may act as it, and which.
ROLE = "keyturn.dev/vault-role"
LENT_TO = "keyturn.dev/secret-syncs"
# The shortest that the API server grants.
_TOKEN_SECONDS = 600


class Leased(InputError):
    """The path makes a new credential at each read."""


@dataclass(frozen=True, slots=True)
class Account:
    name: str
    role: str
    audience: str
    token: str = field(repr=False)


async def borrow_account(client: Client, sync: SecretSync, audience: str) -> Account | None:
    """The audience is the administrator's, so that Vault never gets a token which the API server would accept."""
    if not (name := sync.spec.get("serviceAccountName")):
        return None
    namespace = sync.ref.namespace
    notes = annotations(await client.get(SERVICE_ACCOUNT.ref(namespace, name)) or {})
    if not (role := notes.get(ROLE, "").strip()):
        raise ForbiddenError(
            f"there is no serviceaccount/{name} with the annotation {ROLE}, which names its Vault role"
        )
    if not any(fnmatchcase(sync.ref.name, pattern.strip()) for pattern in notes.get(LENT_TO, "*").split(",")):
        raise ForbiddenError(f"the annotation {LENT_TO} of serviceaccount/{name} does not list this SecretSync")
    token = await client.request_token(SERVICE_ACCOUNT.ref(namespace, name), audience, _TOKEN_SECONDS)
    return Account(name, role, audience, token)


class TenantStores(Stores):
    """The controller's stores, as far as one SecretSync may read them, for one read."""

    def __init__(self, config: Config, namespace: str, account: Account | None) -> None:
        self._tenant, self._account, self._tenant_rules = namespace, account, config.paths
        self._vaults: list[VaultStore] = []
        super().__init__(config, os.environ)

    @property
    def has_leases(self) -> bool:
        return any(vault.leases for vault in self._vaults)

    def route(self, address: Address) -> tuple[Store, Address]:
        if self._account:
            return super().route(address)
        # To `check_path`, no table means no limit.
        if self._tenant_rules.namespaces is None:
            raise ForbiddenError(
                "give spec.serviceAccountName, or have the administrator allow the path in [paths.namespaces]"
            )
        check_path(address.path, self._tenant_rules, namespace=self._tenant)
        store, inner = super().route(address)
        if isinstance(store, VaultStore) and "/auth/token/" in "/".join(["", *filter(None, inner.path.split("/"))]):
            raise ForbiddenError(f"{address.path} is about the controller's own token, whatever the path rules allow")
        return store, inner

    def open_route(self, route: Route, settings: Mapping[str, str]) -> Store:
        store = (
            self._as_account(route, settings, self._account) if self._account else super().open_route(route, settings)
        )
        if isinstance(store, VaultStore):
            self._vaults.append(store)
        return store

    def read(self, address: Address) -> Secret:
        secret = super().read(address)
        store, inner = self.route(address)
        if isinstance(store, VaultStore) and inner.path in store.leases:
            raise Leased(f"{address.path} gives a new credential with a lease at each read; use spec.dynamic")
        return secret

    def close(self) -> None:
        """Nobody was given what a lease holds. Vault ends it with the login, or here if the token has the right."""
        for vault in self._vaults:
            for lease in vault.leases.values() if isinstance(vault.credentials, str) else ():
                with suppress(KeyturnError):
                    vault.api.call("POST", "sys/leases/revoke", vault.token(), {"lease_id": lease}, patient=False)
            vault.leases.clear()
        super().close()

    @staticmethod
    def _as_account(route: Route, given: Mapping[str, str], account: Account) -> VaultStore:
        if route.type not in ("vault", "openbao"):
            raise ForbiddenError(f"a ServiceAccount reads only Vault, and this path is in a store of type {route.type}")
        settings = with_bao_names(given) if route.type == "openbao" else dict(given)
        # An agent may put its own token in place of the tenant's.
        if settings.pop("VAULT_AGENT_ADDR", None) and not settings.get("VAULT_ADDR"):
            raise InputError("a ServiceAccount logs in to Vault itself and not to an agent, so it needs VAULT_ADDR")
        shares_mount = settings.get("AVP_AUTH_TYPE", "").strip() == "k8s"
        mount = settings.get("AVP_K8S_MOUNT_PATH") or (shares_mount and settings.get("AVP_MOUNT_PATH")) or "kubernetes"
        suspects = f"that the role in {ROLE} is bound to serviceaccount/{account.name} and audience {account.audience}"
        return VaultStore(
            settings, Login("k8s", login_path(mount), {"role": account.role, "jwt": account.token}, suspects)
        )
