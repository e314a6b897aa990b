"""Writes documents as text from which kubectl reads exactly their bodies.

A document that came from text keeps as much of that text as it can, so that a diff shows only what changed.
"""

import json
import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import yaml

from keyturn.errors import InputError
from keyturn.kube.objects import Object
from keyturn.manifests.document import Document
from keyturn.manifests.scalars import TAG, read_plain
from keyturn.manifests.splice import splice
from keyturn.manifests.stream import Source
from keyturn.manifests.tree import parse

_WORD = re.compile(r"[A-Za-z0-9/][-A-Za-z0-9/._+=]*")
_LINES = re.compile(r"[!-~][ -~]*\n[ -~\n]*")


class _Dumper(yaml.CSafeDumper):
    """Writes no aliases, and quotes every string that kubectl could take for something else."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        # PyYAML quotes what it would misread itself, but not y, 1e3 or 089, which kubectl would.
        is_word = _WORD.fullmatch(text) and read_plain(text) == text
        return self.represent_scalar(f"{TAG}str", text, "" if is_word else "|" if _LINES.fullmatch(text) else '"')


_Dumper.add_representer(str, _Dumper.represent_text)


def dump(body: Object) -> str:
    """Return an object as new YAML, with its keys in order and no line folded."""
    return yaml.dump(body, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=-1)


def write_documents(documents: Iterable[Document]) -> str:
    """Return the documents as one stream, without those that are to be deleted.

    The stream is JSON if every source was JSON, and otherwise YAML, since kubectl does not read a mixture.
    """
    present = (document for document in documents if not document.absent)
    groups = [(source, list(group)) for source, group in groupby(present, lambda document: document.source)]
    if all(source and _is_only_json(source) for source, _ in groups):
        return "".join(_json_text(source, group) for source, group in groups if source)
    texts = []
    for source, group in groups:
        if source:
            texts.append(source.before + _yaml_text(source, _wanted_data(source, group)) + source.after)
        else:
            texts += [dump(document.body) for document in group]
    stream = "".join(_join(texts))
    # kubectl would take a stream that opens with a brace for JSON.
    return f"---\n{stream}" if stream.lstrip().startswith("{") else stream


def _is_only_json(source: Source) -> bool:
    """Whether the source is JSON with nothing but space around it, so no YAML separator or comment."""
    return source.is_json and not (source.before + source.after).strip()


def _join(texts: list[str]) -> Iterator[str]:
    for index, text in enumerate(texts):
        if index and not text.startswith("---"):
            yield "---\n"
        yield _with_final_newline(text)


def _with_final_newline(text: str) -> str:
    return text if text.endswith("\n") else text + "\n"


def _wanted_data(source: Source, documents: list[Document]) -> Object:
    """Return the data that a source's text must now hold. For a List, `documents` are its remaining items."""
    if not documents[0].prefix:
        return documents[0].body
    items = []
    for document in documents:
        written = source.data["items"][document.prefix[-1]]
        inherited = {"apiVersion", "kind"} - written.keys()
        items.append({key: value for key, value in document.body.items() if key not in inherited})
    return {**source.data, "items": items}


def _json_text(source: Source, documents: list[Document]) -> str:
    data = _wanted_data(source, documents)
    spliced = splice(source, data)
    return _with_final_newline(source.before + (spliced.text if spliced else json.dumps(data, indent=2)) + source.after)


def _yaml_text(source: Source, data: Object) -> str:
    if data == source.data and not source.is_json:
        return source.text
    spliced = splice(source, data)
    # Doubtful edits are parsed again. That catches JSON which is not valid YAML, and an edited anchor, whose aliases
    # would change with it.
    try:
        if spliced and (spliced.is_sure or parse(spliced.text, source.start).content == data):
            return _with_final_newline(spliced.text)
    except InputError:
        pass
    return dump(data)
