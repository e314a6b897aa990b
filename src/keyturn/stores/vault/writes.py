"""Changing some fields of a KV 2 secret, with check-and-set."""

from collections.abc import Mapping
from http import HTTPStatus

import msgspec

from keyturn.errors import InputError, ServiceError
from keyturn.stores.json_fields import Members, fields_of
from keyturn.stores.store import Address
from keyturn.stores.vault.place import Place
from keyturn.values import Value

_TRIES = 5


class _Version(msgspec.Struct):
    version: int


class _Versioned(msgspec.Struct):
    data: Members
    metadata: _Version


class _Read(msgspec.Struct):
    data: _Versioned


class _Written(msgspec.Struct):
    data: _Version


def read_strings(place: Place) -> dict[str, Value]:
    """The fields that can be rotated."""
    return {name: field.value for name, field in fields_of(_read(place).data).items() if field.type == "string"}


def check_writable(place: Place) -> None:
    place.require({place.path: "update"})


def swap(place: Place, before: Mapping[str, Value], after: Mapping[str, Value]) -> int:
    """Gives the version that holds `after`. Other fields stay as they are, even if they change meanwhile."""
    for _ in range(_TRIES):
        found = _read(place)
        held = {name: field.value for name, field in fields_of(found.data).items() if name in after}
        if held == after:
            return found.metadata.version
        if held != before:
            raise ServiceError(f"something else changed {', '.join(after)} at {place.path} during the rotation")
        data = {**found.data, **{name: value.reveal().decode() for name, value in after.items()}}
        answer = place.post(place.path, {"data": data, "options": {"cas": found.metadata.version}})
        if answer.status != HTTPStatus.BAD_REQUEST or b"check-and-set" not in answer.body:
            return place.decode(answer, _Written, place.path).data.version
    raise ServiceError(f"something else keeps writing to {place.path}")


def _read(place: Place) -> _Versioned:
    # Reading any other engine's path could issue a credential.
    if "/data/" in place.path:
        answer = place.store.api.call("GET", place.path, place.store.token())
        if answer.status != HTTPStatus.OK:
            raise place.store.refusal(Address(place.path), answer)
        try:
            return place.decode(answer, _Read, place.path).data
        except ServiceError:
            pass
    raise InputError(f"{place.path} is not a KV 2 path, such as kv/data/db; only those have check-and-set")
