"""Dynamic credentials. Each lease has a token of its own, so that it can be revoked before its id is known.

Vault revokes a token's leases with it, but in the background. It ends a child token with its parent, whatever TTL the
child shows.
"""

import math
from contextlib import suppress
from dataclasses import dataclass, field
from http import HTTPStatus

import msgspec

from keyturn.errors import InputError
from keyturn.stores.json_fields import Members, fields_of
from keyturn.stores.store import UnavailableError
from keyturn.stores.vault.place import Place
from keyturn.values import Value

_CREATE = "auth/token/create"
_LOOKUP = "auth/token/lookup-self"
_REVOKE = "auth/token/revoke-accessor"
_LEASES = "sys/leases/lookup"
# Until it has its lease, so that a token which nobody came back for ends by itself.
_FIRST_TTL = "5m"
_MARGIN_SECONDS = 60


class _Token(msgspec.Struct):
    accessor: str
    ttl: int
    expire_time: str | None = None

    @property
    def seconds(self) -> float:
        return self.ttl if self.expire_time else math.inf


class _LookedUp(msgspec.Struct):
    data: _Token


class _Auth(msgspec.Struct):
    client_token: str


class _Created(msgspec.Struct):
    auth: _Auth


class _Leased(msgspec.Struct):
    lease_id: str
    lease_duration: int
    data: Members


@dataclass(frozen=True)
class Owner:
    token: str = field(repr=False)
    # Enough to revoke the token, and of no use for acting as it.
    accessor: str


@dataclass(frozen=True)
class Issued:
    lease_id: str
    fields: dict[str, Value]
    lease_seconds: float
    # Until the token behind the lease expires.
    token_seconds: float


def check_rights(place: Place) -> None:
    creates = {_CREATE: "update"} if isinstance(place.store.credentials, str) else {}
    place.require({place.path: "read", _REVOKE: "update", _LEASES: "update", **creates})
    if not _look_up(place, place.store.token()).accessor:
        raise InputError("a batch token cannot be revoked, and neither can its leases with it; use a service token")


def new_owner(place: Place) -> Owner:
    credentials = place.store.credentials
    if isinstance(credentials, str):
        answer = place.post(_CREATE, {"display_name": "keyturn", "ttl": _FIRST_TTL})
        token = place.decode(answer, _Created, _CREATE).auth.client_token
    else:
        token = credentials.token(place.store.api)
    return Owner(token, _look_up(place, token).accessor)


def issue(place: Place, owner: Owner) -> Issued:
    answer = place.store.api.call("GET", place.path, owner.token, once=True)
    if answer.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.NOT_FOUND):
        raise InputError(f"{place.store.api.name} issues nothing at {place.path}; check the mount and the role")
    leased = place.decode(answer, _Leased, place.path)
    if not leased.lease_id:
        raise InputError(f"{place.path} gives no lease; name a dynamic role, such as database/creds/app")
    # If this is refused or capped, the look-up shows it.
    place.post("auth/token/renew-self", {"increment": leased.lease_duration + _MARGIN_SECONDS}, owner.token)
    parents = [place.store.credentials] if isinstance(place.store.credentials, str) else []
    seconds = min(_look_up(place, token).seconds for token in (owner.token, *parents))
    fields = {name: found.value for name, found in fields_of(leased.data).items()}
    return Issued(leased.lease_id, fields, leased.lease_duration, seconds)


def revoke(place: Place, accessor: str) -> None:
    """It may have been revoked already. `is_live` tells when its lease has gone."""
    answer = place.post(_REVOKE, {"accessor": accessor})
    if answer.status >= HTTPStatus.BAD_REQUEST and b"invalid accessor" not in answer.body:
        raise place.failure(answer, _REVOKE)


def hasten(place: Place, lease_id: str) -> None:
    """After a failure Vault waits ever longer, and gives up at the sixth. A token that may ask has it try now."""
    path = f"sys/leases/revoke/{place.path}/{lease_id.rpartition('/')[2]}"
    with suppress(UnavailableError):
        place.store.api.call("POST", path, place.store.token(), {"sync": True}, once=True)


def is_live(place: Place, lease_id: str) -> bool:
    """Vault keeps a lease until the database has dropped its user."""
    answer = place.post(_LEASES, {"lease_id": lease_id})
    if answer.status != HTTPStatus.OK and b"invalid lease" not in answer.body:
        raise place.failure(answer, _LEASES)
    return answer.status == HTTPStatus.OK


def _look_up(place: Place, token: str) -> _Token:
    return place.decode(place.store.api.call("GET", _LOOKUP, token), _LookedUp, _LOOKUP).data
