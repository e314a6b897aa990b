"""A local YAML or JSON file of `PATH: {KEY: value}`, plain or encrypted with Ansible Vault."""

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
from keyturn.manifests.tree import Entry, Outliner
from keyturn.stores.store import Address, Field, FieldType, NotFoundError, Secret, Store, refuse_version
from keyturn.values import Value

_NULL = {"", "~", "null", "Null", "NULL"}
_NUMBER = re.compile(r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]*[1-9])?")
_TEXT_TAGS = {None, f"{TAG}str", "!unsafe"}


class _Outliner(Outliner):
    """Keys are as typed, and may not repeat: which of two passwords was meant is not for a parser to choose."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # Holding each mapping keeps its id from being reused.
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
        """This is no manifest, so YAML's own rule holds: a written key wins wherever it stands."""
        mapping.update(merged | mapping)


class FileStore(Store):
    def __init__(self, path: Path, password_file: Path | None = None) -> None:
        self._name = name = str(path)
        self._secrets: dict[str, _Fields] = {}
        text = files.read_text(path)
        if is_encrypted(text):
            text = files.decode(decrypt(text, password_file, Location(name)), name)
        for source in read_sources(text, name, _Outliner):
            root = outline_json(source.text, source.start, _Outliner).content if source.is_json else source.data
            first_line = source.start.line or 1
            if not isinstance(root, dict):
                if getattr(root, "value", None) == "":
                    continue
                raise InputError("expected a mapping of PATH: {KEY: value}", source.start)
            for secret_path, entry in root.items():
                where = Location(name, first_line + entry.line)
                if secret_path in self._secrets:
                    raise InputError("this path repeats one in an earlier document", where)
                self._secrets[secret_path] = _Fields(entry, source.start, password_file)

    def read(self, address: Address) -> Secret:
        refuse_version(address, self._name)
        if address.path not in self._secrets:
            raise NotFoundError(f"{self._name} has no path {address.path}")
        return Secret(self._secrets[address.path])


class _Fields(Mapping[str, Field]):
    """Values are opened when asked for, so one that is not used needs no password and costs no key derivation."""

    def __init__(self, entry: Entry, start: Location, password_file: Path | None) -> None:
        self._start = start
        self._password_file = password_file
        self._opened: dict[str, Field] = {}
        if not isinstance(entry.content, dict) and getattr(entry.content, "value", None) != "":
            raise InputError("expected a mapping of KEY: value under this path", self._locate(entry))
        self._entries: dict[str, Entry] = entry.content if isinstance(entry.content, dict) else {}

    def __getitem__(self, key: str) -> Field:
        if key not in self._opened:
            self._opened[key] = self._field(self._entries[key])
        return self._opened[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._entries)

    def __len__(self) -> int:
        return len(self._entries)

    def _field(self, entry: Entry) -> Field:
        content = entry.content
        if isinstance(content, dict):
            members = (f"{json.dumps(key)}:{self._json(item)}" for key, item in content.items())
            return Field(Value(f"{{{','.join(members)}}}".encode()), "object")
        if isinstance(content, list):
            return Field(Value(f"[{','.join(map(self._json, content))}]".encode()), "list")
        if content.tag == "!vault":
            return Field(Value(decrypt(content.value, self._password_file, self._locate(entry))))
        if content.tag == f"{TAG}binary":
            try:
                return Field(Value(decode_base64("".join(content.value.split()))))
            except ValueError:
                raise InputError("!!binary is not valid base64", self._locate(entry)) from None
        if content.tag not in _TEXT_TAGS:
            raise InputError("YAML takes a value that starts with ! for a tag; quote it", self._locate(entry))
        kind = "string" if content.tag or content.style else _type_of(content.value)
        return Field(Value(b"null" if kind == "null" else content.value.encode()), kind)

    def _json(self, entry: Entry) -> str:
        field = self._field(entry)
        try:
            text = field.value.reveal().decode()
        except UnicodeDecodeError:
            raise InputError("a value inside an object or list must be UTF-8 text", self._locate(entry)) from None
        return json.dumps(text) if field.type == "string" else text

    def _locate(self, entry: Entry) -> Location:
        return Location(self._start.file, (self._start.line or 1) + entry.line)


def _type_of(text: str) -> FieldType:
    """An unquoted value is the text that was typed. It has another type only if that would print the same."""
    if text in _NULL:
        return "null"
    if text in ("true", "false"):
        return "boolean"
    return "number" if _NUMBER.fullmatch(text) else "string"
