"""Changes some fields of a KV 2 secret. Every write uses check-and-set, so that no other writer's change is lost."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec

from keyturn.errors import InputError, ServiceError
from keyturn.stores.json_fields import Members, fields_of
from keyturn.stores.store import Address
from keyturn.stores.vault.place import Place
from keyturn.values import Value

_MAX_CONFLICTS = 5


class _Version(msgspec.Struct):
    version: int


class _Versioned(msgspec.Struct):
    data: Members
    metadata: _Version


class _ReadResponse(msgspec.Struct):
    data: _Versioned


class _WriteResponse(msgspec.Struct):
    data: _Version


def read_strings(place: Place) -> dict[str, Value]:
    """Return the secret's string fields, which are the only ones that can be rotated."""
    return {name: field.value for name, field in fields_of(_read(place).data).items() if field.type == "string"}


def check_writable(place: Place) -> None:
    """Raise ServiceError unless the token may write a new version of the secret."""
    place.require({place.path: "update"})


def swap(place: Place, before: Mapping[str, Value], after: Mapping[str, Value]) -> int:
    """Change the given fields from `before` to `after`, and return the version that holds `after`.

    Other fields keep their values, even if they change meanwhile. If the secret already holds `after`, nothing is
    written, so the call can be repeated. Raises ServiceError if it holds neither.
    """
    for _ in range(_MAX_CONFLICTS):
        found = _read(place)
        stored = {name: field.value for name, field in fields_of(found.data).items() if name in after}
        if stored == after:
            return found.metadata.version
        if stored != before:
            raise ServiceError(f"something else changed {', '.join(after)} at {place.path} during the rotation")
        data = {**found.data, **{name: value.reveal().decode() for name, value in after.items()}}
        answer = place.post(place.path, {"data": data, "options": {"cas": found.metadata.version}})
        is_conflict = answer.status == HTTPStatus.BAD_REQUEST and b"check-and-set" in answer.body
        if not is_conflict:
            return place.decode(answer, _WriteResponse, place.path).data.version
    raise ServiceError(f"something else keeps writing to {place.path}")


def _read(place: Place) -> _Versioned:
    # Reading any other engine's path could issue a credential.
    if "/data/" in place.path:
        answer = place.store.client.call("GET", place.path, place.store.token())
        if answer.status != HTTPStatus.OK:
            raise place.store.refusal(Address(place.path), answer)
        try:
            return place.decode(answer, _ReadResponse, place.path).data
        except ServiceError:
            pass
    raise InputError(f"{place.path} is not a KV 2 path, such as kv/data/db; only those have check-and-set")
