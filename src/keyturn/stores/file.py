"""The store of type `file`: a local YAML or JSON file of the form `PATH: {KEY: value}`.

The file, or single values in it, may be encrypted with Ansible Vault. It is read as an outline and not as data, so that
an unquoted value such as `0123` or `yes` stays the text that was typed.
"""

import json
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from yaml import AliasEvent, ScalarEvent

from keyturn.errors import InputError, Location
from keyturn.kube.data import decode_base64
from keyturn.manifests import files
from keyturn.manifests.ansible_vault import decrypt, is_encrypted
from keyturn.manifests.json_text import outline_json
from keyturn.manifests.scalars import TAG
from keyturn.manifests.stream import read_sources
from keyturn.manifests.tree import OutlineNode, Outliner
from keyturn.stores.store import Address, Field, FieldType, NotFoundError, Secret, Store, refuse_version
from keyturn.values import Value

_NULL = {"", "~", "null", "Null", "NULL"}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")
_TEXT_TAGS = {None, f"{TAG}str", "!unsafe"}


class _SecretsOutliner(Outliner):
    """Outlines a secrets file, and refuses YAML that would silently change or lose a value.

    Keys stay as they were typed and may not repeat, since a parser cannot know which of two passwords was meant.
    """

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # The keys seen so far, with the id of their mapping. The mapping is held so that its id cannot be reused.
        self._written: dict[tuple[int, str], dict[str, Any]] = {}
        self._unused_anchors: dict[str, Any] = {}

    def document(self) -> Any:
        root = super().document()
        for event in self._unused_anchors.values():
            # The password &ab:cd would be delivered as :cd.
            raise self.error("YAML takes a value that starts with & for an anchor; quote it", event)
        return root

    def node(self, event: Any, depth: int) -> Any:
        if isinstance(event, AliasEvent):
            self._unused_anchors.pop(str(event.anchor), None)
        elif isinstance(event, ScalarEvent) and event.anchor and not event.style and not event.tag:
            self._unused_anchors[event.anchor] = event
        return super().node(event, depth)

    def key(self, event: Any, mapping: dict[str, Any]) -> str:
        if (id(mapping), event.value) in self._written:
            raise self.error(f"this key repeats the one on line {self.locate(mapping[event.value].line).line}", event)
        self._written[id(mapping), event.value] = mapping
        return str(event.value)

    def merge(self, mapping: dict[str, Any], merged: dict[str, Any]) -> None:
        """Apply `<<` by YAML's own rule and not by Kubernetes': a written key wins wherever it stands."""
        mapping.update(merged | mapping)


class FileStore(Store):
    """Serves the file that KEYTURN_SECRETS names. The file is read and checked when the store is created."""

    def __init__(self, settings: Mapping[str, str]) -> None:
        if not settings.get("KEYTURN_SECRETS"):
            raise InputError("a store of type file needs the setting KEYTURN_SECRETS, which names the file")
        path = Path(settings["KEYTURN_SECRETS"])
        password_file = Path(named) if (named := settings.get("ANSIBLE_VAULT_PASSWORD_FILE")) else None
        self._name = name = str(path)
        self._secrets: dict[str, _LazyFields] = {}
        text = files.read_text(path)
        if is_encrypted(text):
            text = files.decode(decrypt(text, password_file, Location(name)), name)
        for source in read_sources(text, name, _SecretsOutliner):
            root = outline_json(source.text, source.start, _SecretsOutliner).content if source.is_json else source.data
            first_line = source.start.line or 1
            if not isinstance(root, dict):
                if _is_empty(root):
                    continue
                raise InputError("expected a mapping of PATH: {KEY: value}", source.start)
            for secret_path, node in root.items():
                where = Location(name, first_line + node.line)
                if secret_path in self._secrets:
                    raise InputError("this path repeats one in an earlier document", where)
                self._secrets[secret_path] = _LazyFields(node, source.start, password_file)

    def read(self, address: Address) -> Secret:
        """Return the keys under a path of the file. The file has no versions, so asking for one is an error."""
        refuse_version(address, self._name)
        if address.path not in self._secrets:
            raise NotFoundError(f"{self._name} has no path {address.path}")
        return Secret(self._secrets[address.path])


class _LazyFields(Mapping[str, Field]):
    """The keys under one path. A value is decrypted only when it is asked for, so an unused one needs no password."""

    def __init__(self, node: OutlineNode, start: Location, password_file: Path | None) -> None:
        self._start = start
        self._password_file = password_file
        self._decoded: dict[str, Field] = {}
        if not isinstance(node.content, dict) and not _is_empty(node.content):
            raise InputError("expected a mapping of KEY: value under this path", self._locate(node))
        self._nodes: dict[str, OutlineNode] = node.content if isinstance(node.content, dict) else {}

    def __getitem__(self, key: str) -> Field:
        if key not in self._decoded:
            self._decoded[key] = self._field(self._nodes[key])
        return self._decoded[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._nodes)

    def __len__(self) -> int:
        return len(self._nodes)

    def _field(self, node: OutlineNode) -> Field:
        content = node.content
        if isinstance(content, dict):
            members = (f"{json.dumps(key)}:{self._json(item)}" for key, item in content.items())
            return Field(Value(f"{{{','.join(members)}}}".encode()), "object")
        if isinstance(content, list):
            return Field(Value(f"[{','.join(map(self._json, content))}]".encode()), "list")
        if content.tag == "!vault":
            return Field(Value(decrypt(content.value, self._password_file, self._locate(node))))
        if content.tag == f"{TAG}binary":
            try:
                return Field(Value(decode_base64("".join(content.value.split()))))
            except ValueError:
                raise InputError("!!binary is not valid base64", self._locate(node)) from None
        if content.tag not in _TEXT_TAGS:
            raise InputError("YAML takes a value that starts with ! for a tag; quote it", self._locate(node))
        kind = "string" if content.tag or content.style else _type_of(content.value)
        return Field(Value(b"null" if kind == "null" else content.value.encode()), kind)

    def _json(self, node: OutlineNode) -> str:
        field = self._field(node)
        try:
            text = field.value.reveal().decode()
        except UnicodeDecodeError:
            raise InputError("a value inside an object or list must be UTF-8 text", self._locate(node)) from None
        return json.dumps(text) if field.type == "string" else text

    def _locate(self, node: OutlineNode) -> Location:
        return Location(self._start.file, (self._start.line or 1) + node.line)


def _is_empty(content: Any) -> bool:
    """Whether an outline's content is a scalar with no text, as in an empty document or after a bare `key:`."""
    return isinstance(content, ScalarEvent) and content.value == ""


def _type_of(text: str) -> FieldType:
    """Return the type of an unquoted value. It is a string unless another type would print as the same text."""
    if text in _NULL:
        return "null"
    if text in ("true", "false"):
        return "boolean"
    return "number" if _NUMBER.fullmatch(text) else "string"
