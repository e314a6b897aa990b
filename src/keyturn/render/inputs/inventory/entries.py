"""Making a Secret of each entry under `SECRETS` and `SECRETS_FILE`.

Each section maps free labels to lists of entries. An entry gives a name, a namespace, and a value or a file's path.
"""

import base64
import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from keyturn.errors import InputError, Location
from keyturn.kube.data import is_key
from keyturn.kube.objects import Object
from keyturn.kube.refs import is_name, is_namespace
from keyturn.manifests import ansible_vault
from keyturn.manifests.document import Document
from keyturn.render.inputs.inventory.definition import SECTIONS, InventorySettings
from keyturn.render.inputs.inventory.limits import BeginStep, run_limited
from keyturn.render.inputs.inventory.precedence import collect_variables
from keyturn.render.inputs.inventory.renderer import VariableRenderer
from keyturn.render.inputs.inventory.secret_files import SecretFiles
from keyturn.render.inputs.inventory.tree import NEEDS_QUOTES, DeferredError, LocatedMapping
from keyturn.values import Value

MAX_SECRET_BYTES = 2**20  # The API server's limit.
_IGNORED_FIELDS = ("description", "comment")
_FIELDS = {
    "SECRETS": ("name", "namespace", "state", "value"),
    "SECRETS_FILE": ("name", "namespace", "state", "path", "template"),
}
_IS_PRESENT = {"present": True, "true": True, "absent": False, "false": False}


class _Secret(NamedTuple):
    namespace: str
    name: str
    location: Location
    content: Value | None  # None if the entry is absent.


def read_documents(text: str, name: str, folder: Path, settings: InventorySettings) -> list[Document]:
    """Return the Namespaces and Secrets of an inventory. This does the work of `read_inventory`."""
    if not is_key(settings.key):
        raise InputError("--data-key is invalid: use up to 253 letters, digits, '-', '_' and '.'")
    if not is_name("a" + settings.suffix):
        raise InputError("--name-suffix is invalid: use lower-case letters, digits, '-' and '.'")
    if settings.vault_password_file:
        # The passwords are read before the fork, so that a password script runs once, and outside the limits.
        ansible_vault.read_passwords(settings.vault_password_file)
    variables = collect_variables(text, name, folder, settings)
    reader = _EntryReader(variables, SecretFiles(folder, settings.vault_password_file), settings)
    secrets = run_limited(
        lambda begin_step: list(reader.secrets(begin_step)), Location(name), settings.max_entry_seconds
    )

    namespaces: dict[str, Document] = {}
    documents = []
    for secret in secrets:
        metadata = {"name": secret.name, "namespace": secret.namespace}
        body: Object = {"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "type": "Opaque"}
        if secret.content is not None:
            body["data"] = {settings.key: base64.b64encode(secret.content.reveal()).decode()}
            namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": secret.namespace}}
            namespaces.setdefault(secret.namespace, Document(namespace, secret.location))
        documents.append(Document(body, secret.location, absent=secret.content is None))
    return [*namespaces.values(), *documents]


class _EntryReader:
    """Checks and renders the entries. It runs in the limited process, since any field may be a template."""

    def __init__(self, variables: LocatedMapping, files: SecretFiles, settings: InventorySettings) -> None:
        self._variables = variables
        self._files = files
        self._renderer = VariableRenderer(variables, files, settings)
        self._suffix = settings.suffix

    def secrets(self, begin_step: BeginStep) -> Iterator[_Secret]:
        seen: dict[tuple[str, str], Location] = {}
        for section in SECTIONS:
            for entry in self._entries(section):
                begin_step(entry.location)
                secret = self._secret(section, entry)
                if earlier := seen.get((secret.namespace, secret.name)):
                    problem = f"this entry and the one at {earlier} both name Secret {secret.namespace}/{secret.name}"
                    raise InputError(problem, entry.location)
                seen[secret.namespace, secret.name] = entry.location
                yield secret

    def _entries(self, section: str) -> Iterator[LocatedMapping]:
        shape = f"{section} must map each label to `values:`, a list of entries"
        groups = self._mapping(self._variables.get(section), self._variables.locate(section), shape)
        for label, raw in groups.items():
            group = self._mapping(raw, groups.locate(label), shape)
            _check_fields(group, ("values",))
            entries = self._renderer.shallow_value(group.get("values"))
            if not isinstance(entries, list | None):
                raise InputError(shape, group.locate("values"))
            for entry in entries or ():
                yield self._mapping(entry, group.locate("values"), "each entry must be a mapping of fields")

    def _mapping(self, raw: Any, location: Location, problem: str) -> LocatedMapping:
        found = self._renderer.shallow_value(raw)
        if isinstance(found, LocatedMapping):
            return found
        if not isinstance(found, dict | None):
            raise InputError(problem, location)
        mapping = LocatedMapping(location)  # Empty, or made by a template, so its parts have no lines of their own.
        mapping.update(found or {})
        return mapping

    def _secret(self, section: str, entry: LocatedMapping) -> _Secret:
        _check_fields(entry, _FIELDS[section])
        name = self._text(entry, "name").lower().replace("_", "-") + self._suffix
        if not is_name(name):
            problem = "name is invalid: use letters, digits, '_', '-' and '.', starting with a letter or digit, "
            raise InputError(problem + "and at most 253 of them with the suffix", entry.locate("name"))
        namespace = self._text(entry, "namespace")
        if not is_namespace(namespace):
            problem = "namespace is invalid: use up to 63 lower-case letters, digits and '-'"
            raise InputError(problem, entry.locate("namespace"))
        present = _IS_PRESENT.get(str(self._renderer.value(entry.get("state", True))).lower())
        if present is None:
            raise InputError("state must be present (or true) or absent (or false)", entry.locate("state"))
        if not present:
            return _Secret(namespace, name, entry.location, None)

        field = "value" if section == "SECRETS" else "path"
        content = self._text(entry, field).encode(errors="surrogateescape") if field == "value" else self._file(entry)
        if not content:
            raise InputError("the file is empty, or renders to nothing", entry.locate(field))
        if len(content) > MAX_SECRET_BYTES:
            raise InputError("this is larger than 1 MiB, the most that a Secret holds", entry.locate(field))
        return _Secret(namespace, name, entry.location, Value(content))

    def _file(self, entry: LocatedMapping) -> bytes:
        path, location = self._text(entry, "path"), entry.locate("path")
        is_template = self._renderer.value(entry.get("template", True))
        if not isinstance(is_template, bool):
            raise InputError("template must be true or false", entry.locate("template"))
        if not is_template:
            return self._files.read(path, location)[0]
        result = self._renderer.file(path, location)
        return b"" if result is None else str(result).encode(errors="surrogateescape")

    def _text(self, entry: LocatedMapping, field: str) -> str:
        """Return a required field, rendered, as text that is not empty."""
        location = entry.locate(field)
        if field not in entry:
            raise InputError(f"this entry has no {field}", location)
        if isinstance(entry[field], bool | dict | list):
            raise InputError(NEEDS_QUOTES, location)
        value = self._renderer.value(entry[field])
        if value is None or value == "":
            hint = "; if it is null or ~, or starts with # or &, put it in quotes" if entry[field] is None else ""
            raise InputError(f"{field} is empty{hint}", location)
        return str(value)


def _check_fields(mapping: LocatedMapping, known: tuple[str, ...]) -> None:
    """Refuse a field that is unknown or given twice."""
    for key, value in mapping.items():
        if key not in known and key not in _IGNORED_FIELDS:
            # The key is not shown, because in `{value: a,b}` or `{value:a}` it is a piece of the value.
            close = difflib.get_close_matches(str(key).lower(), known, 1)
            hint = f"did you mean {close[0]}?" if close else "a value with a comma needs quotes"
            raise InputError(f"unknown field, not one of {', '.join(known)}; {hint}", mapping.locate(key))
        if isinstance(value, DeferredError) and value.is_duplicate:
            raise value.error()
