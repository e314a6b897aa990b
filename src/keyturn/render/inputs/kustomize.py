"""Kustomizations as input. Kustomize sees placeholders and never a value; they are resolved in what it prints."""

import hashlib
import json
import re
import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from keyturn.errors import InputError, Location, ServiceError
from keyturn.kube.fields import leaves
from keyturn.kube.objects import Object
from keyturn.manifests import files
from keyturn.manifests.document import Document
from keyturn.manifests.reader import read_documents
from keyturn.manifests.stream import read_sources
from keyturn.render.inputs import programs
from keyturn.render.inputs.classify import KUSTOMIZATIONS
from keyturn.render.inputs.kustomize_messages import build_error
from keyturn.render.resolve import Resolver

# Kustomize swaps these, so that a suffix spells no word.
_SUFFIX_LETTERS = str.maketrans("013ae", "ghkmt")
_GO_ESCAPES = re.compile("[<>&\u2028\u2029]")
# The fields that name YAML files and further kustomizations.
_NAMING = ("resources", "bases", "components", "patches", "patchesStrategicMerge", "generators", "transformers")
_ALIAS = re.compile(r"\*(?<![^\s\[{,:]\*)\w")


def build(folder: Path, resolver: Resolver | None, helm_program: str | None) -> list[Document]:
    """With `helm_program`, the kustomization may inflate charts."""
    command = ["kustomize", "build"] if shutil.which("kustomize") else ["kubectl", "kustomize"]
    if not shutil.which(command[0]):
        raise ServiceError("a kustomization needs kustomize or kubectl, and neither was found", Location(str(folder)))
    _check_limits(folder)
    command += ["--enable-helm", f"--helm-command={helm_program}"] if helm_program else []
    done = programs.run([*command, folder.absolute()])
    if done.returncode:
        raise build_error(programs.error_text(done), folder, command)
    name = f"{folder} (built)"
    documents = read_documents(files.decode(done.stdout, name), name)
    return _renamed(documents, resolver.documents(documents)) if resolver else documents


def _check_limits(folder: Path) -> None:
    """Kustomize reads a file of any size, and expands aliases until memory runs out. Other faults are its to tell."""
    pending, seen = [folder], set()
    while pending:
        path = pending.pop()
        try:
            with suppress(OSError, ValueError, RuntimeError):
                if (real := path.resolve()) in seen:
                    continue
                seen.add(real)
                if path.is_dir():
                    pending += [path / name for name in KUSTOMIZATIONS]
                elif path.is_file():
                    pending += _named_in(path)
        except files.LimitError:
            raise
        except InputError:
            continue


def _named_in(path: Path) -> list[Path]:
    text = files.read_text(path)
    if path.name not in KUSTOMIZATIONS and not _ALIAS.search(text):
        return []
    found = [source.data for source in read_sources(text, str(path)) if path.name in KUSTOMIZATIONS]
    named = [data.get(field) for data in found if isinstance(data, dict) for field in _NAMING]
    return [path.parent / leaf for _, leaf in leaves(named) if isinstance(leaf, str) and leaf]


def _renamed(before: list[Document], after: list[Document]) -> list[Document]:
    """A generated name ends in a hash of the content. Make it the one that Kustomize would give the real content."""
    names: dict[tuple[str | None, str], str] = {}
    for old, new in zip(before, after, strict=True):
        if old.body["kind"] in ("Secret", "ConfigMap") and old.body is not new.body:
            stem, _, suffix = str((old.body.get("metadata") or {}).get("name")).rpartition("-")
            if suffix == _suffix(old.body):
                names[_namespace(old), f"{stem}-{suffix}"] = f"{stem}-{_suffix(new.body)}"
    if not names:
        return after
    anywhere = {old: new for (_, old), new in names.items()}
    renamed = []
    for old, new in zip(before, after, strict=True):
        nearest = anywhere | {name: to for (namespace, name), to in names.items() if namespace == _namespace(old)}
        renamed.append(replace(new, body=_with_names(new.body, nearest)))
    return renamed


def _namespace(document: Document) -> str | None:
    return (document.body.get("metadata") or {}).get("namespace")


def _with_names(node: Any, names: dict[str, str]) -> Any:
    if isinstance(node, dict):
        return {key: _with_names(child, names) for key, child in node.items()}
    if isinstance(node, list):
        return [_with_names(child, names) for child in node]
    # `replacements` can put a name amid other text.
    for old, new in names.items() if isinstance(node, str) else ():
        node = node.replace(old, new)
    return node


def _suffix(body: Object) -> str:
    hashed = {"kind": body["kind"], "name": "", "data": body.get("data", "")}
    if body["kind"] == "Secret":
        hashed["type"] = body.get("type", "")
    extra = "stringData" if body["kind"] == "Secret" else "binaryData"
    if isinstance(body.get(extra), dict):
        hashed[extra] = body[extra]
    text = json.dumps(hashed, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    text = _GO_ESCAPES.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
    return hashlib.sha256(text.encode()).hexdigest()[:10].translate(_SUFFIX_LETTERS)
