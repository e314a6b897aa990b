"""Keys that are made of a dynamic credential's fields, such as a URL. They change with it, in the same write."""

import json
from collections.abc import Mapping

from keyturn.errors import InputError, KeyturnError
from keyturn.manifests.reader import read_documents
from keyturn.render.resolve import Resolver
from keyturn.rotation.credential import Values
from keyturn.stores.store import Address, Field, Secret, Store
from keyturn.values import Value

FIELDS = ("username", "password")
_PATH = "lease"
_SOURCE = "templates"


class _CredentialStore(Store):
    """A store of one secret, so that the renderer fills a template as it does any other text."""

    def __init__(self, fields: Values) -> None:
        self._secret = Secret({name: Field(fields[name]) for name in FIELDS})

    def read(self, address: Address) -> Secret:
        if address.path != _PATH:
            raise InputError("only <username> and <password> are filled in here")
        return self._secret


def fill_templates(templates: Mapping[str, str], fields: Values) -> Values:
    """Return the value of each template's key. A field is encoded for where it stands, as any placeholder is."""
    return {key: _fill(key, text, fields) for key, text in templates.items()}


def check_templates(templates: Mapping[str, str]) -> None:
    """Raise InputError for a template that cannot be filled or that uses no field. This needs no credential."""
    one, other = (fill_templates(templates, dict.fromkeys(FIELDS, Value(sample))) for sample in (b"one", b"other"))
    if fixed := [key for key in templates if one[key] == other[key]]:
        raise InputError(f"the template of {', '.join(fixed)} has neither <username> nor <password>")


def _fill(key: str, text: str, fields: Values) -> Value:
    metadata = {"name": "credential", "annotations": {"avp.kubernetes.io/path": _PATH}}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": {key: text}}
    resolver = Resolver(lambda: _CredentialStore(fields), for_delivery=True, warn=lambda _: None)
    try:
        (document,) = resolver.documents(read_documents(json.dumps(body), _SOURCE))
    except KeyturnError as error:
        cause = error.message.rpartition(f"{key}: ")[2]
        raise InputError(f"the template of {key} cannot be filled from <username> and <password>: {cause}") from None
    return Value(document.body["stringData"][key].encode())
