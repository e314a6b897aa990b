"""Reading secrets from Vault. A path is the API's, so KV 2 paths hold /data/, and any readable endpoint will do."""

import re
from collections.abc import Mapping
from contextlib import suppress
from http import HTTPStatus

import msgspec

from keyturn.errors import InputError, KeyturnError, ServiceError
from keyturn.stores.json_fields import MALFORMED, Members, fields_of, members_of
from keyturn.stores.once import Once
from keyturn.stores.store import Address, NotFoundError, Secret, Store, UnavailableError
from keyturn.stores.vault.api import Answer, Api
from keyturn.stores.vault.login import Login, credentials

_NO_SUCH_SECRET = re.compile(rb'\s*\{\s*"errors":\s*\[\s*\]\s*\}\s*')


class _Read(msgspec.Struct):
    data: Members
    lease_id: str = ""


class _Metadata(msgspec.Struct):
    version: int
    created_time: str


class _VaultSecret(Secret):
    """One answer, which KV 1 and KV 2 read differently: the second has its keys one level down, under `data`."""

    def __init__(self, members: Members, kv_version: str | None, default: str | None) -> None:
        self._members, self._default = members, default
        version = None
        nested = bytes(members.get("data", b"")).startswith(b"{")
        if nested and "metadata" in members:
            with suppress(msgspec.ValidationError):
                version = str(msgspec.json.decode(members["metadata"], type=_Metadata).version)
        # Unless told, go by the answer's shape: asking for the engine's version would need another permission.
        match kv_version or default:
            case None | "":
                nested = version is not None
            case "1":
                nested = False
            case "2":
                pass
            case _:
                raise InputError("the KV version must be 1 or 2")
        super().__init__(fields_of(members_of(members["data"]) if nested else members), version)

    def as_kv(self, kv_version: str | None) -> Secret:
        return _VaultSecret(self._members, kv_version, self._default) if kv_version else self


class VaultStore(Store):
    def __init__(self, settings: Mapping[str, str], login: Login | None = None) -> None:
        """`login` stands in for the credentials of the settings."""
        self._kv_version = settings.get("AVP_KV_VERSION", "").strip()
        if self._kv_version not in ("", "1", "2"):
            raise InputError("AVP_KV_VERSION must be 1 or 2")
        self.api = Api(settings)
        self.credentials = login or credentials(settings)
        self._logins: Once[Login, str] = Once(lambda login: login.token(self.api))
        # By path, the ids of the leases that reads have made.
        self.leases: dict[str, str] = {}

    def token(self) -> str:
        """Logs in when first asked."""
        return self.credentials if isinstance(self.credentials, str) else self._logins(self.credentials)

    def read(self, address: Address) -> Secret:
        if address.version is not None and not re.fullmatch(r"[0-9]{1,9}", address.version):
            raise InputError(f"the version of {address.path} must be a number")
        query = f"version={address.version}" if address.version else ""
        answer = self.api.call("GET", address.path, self.token(), query=query)
        if answer.status != HTTPStatus.OK:
            raise self.refusal(address, answer)
        try:
            read = msgspec.json.decode(answer.body, type=_Read)
            if read.lease_id:
                self.leases[address.path] = read.lease_id
            secret = _VaultSecret(read.data, address.kv_version, self._kv_version)
        except MALFORMED:
            raise ServiceError(
                f"the answer of {self.api.name} for {address} is not a secret; check VAULT_ADDR"
            ) from None
        # Version 0 is Vault's name for the latest.
        if int(address.version or 0) and secret.version is None:
            raise InputError(f"{address.path} is not in a KV 2 engine, so it has no versions")
        return secret

    def close(self) -> None:
        # Revoking a token revokes its leases, and with them the credentials that were just read.
        if not self.leases:
            for token in self._logins.made.values():
                with suppress(KeyturnError):
                    self.api.call("POST", "auth/token/revoke-self", token, patient=False)
        self.api.close()

    def refusal(self, address: Address, answer: Answer) -> KeyturnError:
        (status, body), name = answer, self.api.name
        add_data = "a KV 2 path needs /data/ after the mount's name"
        if status == HTTPStatus.NOT_FOUND:
            if b"versioned K/V" in body:
                return InputError(f"{name} has no path {address}: {add_data}")
            if b'"deletion_time"' in body:
                return NotFoundError(f"{address} has been deleted from {name}")
            if _NO_SUCH_SECRET.fullmatch(body):
                return NotFoundError(f"{name} has no path {address}")
            # A wrong namespace, mount or proxy says nothing of the secret, so no default may stand in for it.
            return ServiceError(f"{name} has no engine that serves {address}; check the mount and VAULT_NAMESPACE")
        if status == HTTPStatus.FORBIDDEN:
            if b"invalid token" in body:
                token = "VAULT_TOKEN" if isinstance(self.credentials, str) else "the login's token"
                return UnavailableError(f"{name} denied access: {token} is invalid or has expired")
            hint = "" if "/data/" in address.path else f" ({add_data})"
            return ServiceError(f"{name} denied access to {address}: the token needs read on that path{hint}")
        return ServiceError(f"{name} answered HTTP {status} for {address}")
