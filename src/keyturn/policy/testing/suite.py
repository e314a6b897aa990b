"""Reading one `kyverno-test.yaml`, together with the policies, resources and values that it names."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from keyturn.errors import InputError, Location
from keyturn.kube.objects import Object
from keyturn.manifests.document import Document
from keyturn.manifests.files import find_files, is_folder, read_text
from keyturn.manifests.reader import read_documents
from keyturn.manifests.stream import read_sources
from keyturn.policy.load import load_policies, read_policy_documents
from keyturn.policy.objects import as_stored
from keyturn.policy.results import ObjectId
from keyturn.policy.rules import PolicyRule
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import overlaid

FILE_NAMES = ("kyverno-test.yaml", "kyverno-test.yml")
DEFAULT_NAMESPACE = "default"
_HEAD = ("apiVersion", "kind", "metadata")
_PATCHED = ("patchedResources", "patchedResource")
_GENERATED = ("generatedResource", "generatedResources")


@dataclass(frozen=True, slots=True)
class Expectation:
    """One entry of `results`."""

    location: Location
    policy: str
    rule: str
    kind: str
    # Each is `name` or `namespace/name`. An empty list means every resource.
    names: list[str]
    result: str
    operation: str
    # None where the entry gives no such file.
    patched: list[Object] | None
    generated: list[Object] | None


def find_suites(path: Path) -> list[Path]:
    """Return the test files under a folder, or the path itself if it is a file. Raises InputError if there are none."""
    if not is_folder(path):
        return [path]
    found = []
    for folder, children, files in os.walk(path):
        # Kyverno's own policies keep their tests in a hidden folder.
        children[:] = sorted(name for name in children if name == ".kyverno-test" or not name.startswith("."))
        found += [Path(folder, name) for name in sorted(files) if name.lower() in FILE_NAMES]
    if not found:
        raise InputError(f"holds no {FILE_NAMES[0]}", Location(str(path)))
    return found


def read_suites(path: Path) -> list["Suite"]:
    """Return one suite for each document of a test file. Raises InputError if a file cannot be used."""
    suites = [Suite(root, path.parent) for root in _roots(path)]
    if not suites:
        raise InputError("holds no test", Location(str(path)))
    return suites


class Suite:
    """One test: its rules, the objects that they meet, and the results that it expects."""

    def __init__(self, root: PolicyNode, folder: Path) -> None:
        self._folder = folder
        root.allow(
            *(*_HEAD, "name", "policies", "resources", "targetResources", "clusterResources", "results"),
            *("variables", "values", "userinfo", "context"),
        )
        documents = [each for node in root["policies"].items() for each in read_policy_documents(self._path(node))]
        # A test runs its policies in the order that it lists them in.
        order = {each.location.file: index for index, each in reversed(list(enumerate(documents)))}
        rules = load_policies(documents, DEFAULT_NAMESPACE).rules
        self.rules = sorted(rules, key=lambda rule: (order[rule.location.file], rule.location.line or 0))
        self.resources = self._objects(*root["resources"].items())
        self.targets = self._objects(*root["targetResources"].items())
        values = self._file(root["variables"]) if root["variables"] else root["values"]
        self._values = values.allow(*_HEAD, "globalValues", "policies", "namespaceSelector", "namespaces")
        for policy in values["policies"].items():
            for entry in policy.allow("name", "rules", "resources")["rules"].items() + policy["resources"].items():
                entry.allow("name", "values")
        self.namespace_labels = {
            each["name"].text(): each["labels"].mapping() for each in values["namespaceSelector"].items()
        }
        user = self._file(root["userinfo"]).allow(*_HEAD, "userInfo", "roles", "clusterRoles")
        self.user = user["userInfo"].mapping() if user else None
        self.roles, self.cluster_roles = user["roles"].texts(), user["clusterRoles"].texts()
        results = root["results"].items()
        self.expectations = [self._expectation(node) for node in results]
        if not results:
            raise root["results"].error("a test needs at least one result")
        # What look-ups can find, besides the resources and targets.
        self.other_objects = [
            *self._objects(*(node["cloneSourceResource"] for node in results if node["cloneSourceResource"].value)),
            *(each.mapping() for each in values["namespaces"].items()),
            *(as_stored(each.mapping(), DEFAULT_NAMESPACE) for each in self._cluster_resources(root)),
        ]

    def values_for(self, rule: PolicyRule, resource: ObjectId) -> dict[str, Any]:
        """Return the test's variables for one rule and resource.

        The resource's values override the rule's, and those override the global ones. Dotted names become mappings.
        """
        layers = [self._values["globalValues"]]
        for policy in self._values["policies"].items():
            if names_policy(policy["name"].text(), rule):
                layers += [each["values"] for each in policy["rules"].items() if each["name"].value == rule.name]
                layers += [
                    each["values"] for each in policy["resources"].items() if each["name"].value == resource.name
                ]
        merged: dict[str, Any] = {}
        for layer in layers:
            for name, value in layer.mapping().items():
                merged = overlaid(merged, _nested(name, value))
        return merged

    def _expectation(self, node: PolicyNode) -> Expectation:
        node.allow(
            *("policy", "rule", "kind", "resources", "resource", "resourceSpecs", "namespace", "result", "status"),
            *("operation", "cloneSourceResource", *_PATCHED, *_GENERATED),
        )
        names = node["resources"].texts() + ([node["resource"].text()] if node["resource"] else [])
        if namespace := node["namespace"].text(""):
            names = [name if "/" in name else f"{namespace}/{name}" for name in names]
        for spec in node["resourceSpecs"].items():
            names.append("/".join(filter(None, (spec["namespace"].text(""), spec["name"].text()))))
        patched, generated = (
            self._objects(*files) if (files := [file for name in fields for file in _one_or_many(node[name])]) else None
            for fields in (_PATCHED, _GENERATED)
        )
        result = node["status"] if node["status"] else node["result"]
        return Expectation(
            node.location,
            node["policy"].text(),
            node["rule"].text(),
            node["kind"].text("").rpartition("/")[2],
            names,
            result.choice("pass", "fail", "warn", "error", "skip"),
            node["operation"].choice("CREATE", "UPDATE", "DELETE", default=""),
            patched,
            generated,
        )

    def _cluster_resources(self, root: PolicyNode) -> Iterator[PolicyNode]:
        for name in (*_one_or_many(root["context"]), *root["clusterResources"].items()):
            yield from self._file(name)["spec"].allow("resources")["resources"].items()

    def _path(self, node: PolicyNode) -> Path:
        if "://" in node.text():
            raise node.error("a URL is not supported; download the file")
        return self._folder / node.text()

    def _file(self, node: PolicyNode) -> PolicyNode:
        return next(_roots(self._path(node)), node.with_value(None)) if node else node

    def _objects(self, *names: PolicyNode) -> list[Object]:
        paths = [self._path(name) for name in names]
        files = [file for path in paths for file in (find_files(path) if is_folder(path) else [path])]
        return [
            as_stored(document.body, DEFAULT_NAMESPACE)
            for file in files
            for document in read_documents(read_text(file), str(file))
        ]


def names_policy(name: str, rule: PolicyRule) -> bool:
    """Whether `name`, with or without a namespace, is that of the rule's policy."""
    return name in (rule.policy.name, rule.policy.name.rpartition("/")[2])


def _one_or_many(node: PolicyNode) -> list[PolicyNode]:
    return node.items() if isinstance(node.value, list) else [node] if node.value else []


def _roots(path: Path) -> Iterator[PolicyNode]:
    """Yield each document of a file. Older test and values files have no kind, so none is required."""
    for source in read_sources(read_text(path), str(path)):
        yield PolicyNode(source.data, Document(source.data, source.start, partial(source.line_of, ())))


def _nested(name: str, value: Any) -> Mapping[str, Any]:
    for step in reversed(re.findall(r'"[^"]*"|[^.]+', name) or [name]):
        value = {step.strip('"'): value}
    return dict(value)
