"""Reading policy files, and compiling them into rules.

A policy is checked whole when it is loaded. Anything that Keyturn cannot run is refused here, with its name, file and
line, so that no part of a policy is silently ignored.
"""

from collections.abc import Iterable, Iterator
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests.document import Document
from keyturn.manifests.files import find_files, is_folder, read_text
from keyturn.manifests.reader import read_documents
from keyturn.manifests.stream import read_sources
from keyturn.policy.objects import POD_TEMPLATES
from keyturn.policy.rules import (
    Action,
    Enforcement,
    Generator,
    Mutation,
    Policies,
    Policy,
    PolicyRule,
    Preconditions,
    Selection,
    Targets,
    Validation,
)
from keyturn.policy.syntax import PolicyNode

_VERSIONS = ("kyverno.io/v1", "kyverno.io/v2beta1")
_AUTOGEN = "pod-policies.kyverno.io/autogen-controllers"
_ACTIONS = ("mutate", "validate", "generate")
# These steer Kyverno's own reports and webhook registration, and no verdict.
_NO_EFFECT = ("schemaValidation", "webhookTimeoutSeconds", "useServerSideApply", "emitWarning")


def read_policies(paths: Iterable[Path], namespace: str = "default") -> Policies:
    """Load the policies in these files and folders. Raises InputError for a path that holds none."""
    documents = []
    for path in paths:
        found = read_policy_documents(path)
        if not found:
            raise InputError("holds no ClusterPolicy or Policy", Location(str(path)))
        documents += found
    return load_policies(documents, namespace)


def policy_files(paths: Iterable[Path]) -> Iterator[Path]:
    """Yield the files that `read_policies` would look in."""
    for path in paths:
        yield from find_files(path) if is_folder(path) else [path]


def read_policy_documents(path: Path) -> list[Document]:
    """Return every document of a file. Of a folder, return only those that may be policies, and not tests."""
    if not is_folder(path):
        return read_documents(read_text(path), str(path))
    documents = []
    for file in find_files(path):
        text = read_text(file)
        if any(_may_hold_policy(source.data) for source in read_sources(text, str(file))):
            documents += [each for each in read_documents(text, str(file)) if _may_hold_policy(each.body)]
    return documents


def load_policies(documents: Iterable[Document], namespace: str = "default") -> Policies:
    """Compile the documents, and raise InputError unless each is a policy that can be run whole.

    `namespace` is used for a Policy that names none.
    """
    rules: list[PolicyRule] = []
    places: dict[str, Location] = {}
    for document in documents:
        root = PolicyNode(document.body, document)
        policy = _policy(root, namespace)
        if policy.name in places:
            raise InputError(f"policy {policy.name} is also defined at {places[policy.name]}", document.location)
        places[policy.name] = document.location
        rules += _rules(root, policy)
    return Policies(rules)


def _may_hold_policy(data: object) -> bool:
    """Whether a document looks like a policy. Kinds that Keyturn cannot run count too, so that they are refused."""
    if not isinstance(data, dict):
        return False
    group = str(data.get("apiVersion")).partition("/")[0].lower()
    kind = str(data.get("kind")).lower()
    if kind.endswith("list"):
        return isinstance(data.get("items"), list) and any(map(_may_hold_policy, data["items"]))
    return (
        (group.endswith("kyverno.io") and group != "cli.kyverno.io")
        or kind == "clusterpolicy"
        or kind.endswith("admissionpolicy")
    )


def _policy(root: PolicyNode, namespace: str) -> Policy:
    kind = root["kind"].text()
    if kind not in ("ClusterPolicy", "Policy"):
        raise root["kind"].error(f"{kind} is not supported: Keyturn runs ClusterPolicy and Policy of kyverno.io/v1")
    root["apiVersion"].choice(*_VERSIONS)
    root.allow("apiVersion", "kind", "metadata", "spec", "status")
    spec = root["spec"].allow(
        *("rules", "applyRules", "admission", "background", "failurePolicy", "webhookConfiguration"),
        *("validationFailureAction", "validationFailureActionOverrides", "mutateExistingOnPolicyUpdate"),
        *("generateExisting", "generateExistingOnPolicyUpdate", *_NO_EFFECT),
    )
    webhook = spec["webhookConfiguration"].allow("failurePolicy", "timeoutSeconds")
    failure_policy = webhook["failurePolicy"] if webhook["failurePolicy"] else spec["failurePolicy"]
    name = root["metadata"]["name"].text()
    home = root["metadata"]["namespace"].text(namespace) if kind == "Policy" else ""
    return Policy(
        name=f"{home}/{name}" if home else name,
        namespace=home,
        fails_closed=failure_policy.choice("Fail", "Ignore", default="Fail") == "Fail",
        stops_at_first=spec["applyRules"].choice("All", "One", default="All") == "One",
        at_admission=spec["admission"].flag(True),
    )


def _rules(root: PolicyNode, policy: Policy) -> list[PolicyRule]:
    spec = root["spec"]
    rules: dict[str, PolicyRule] = {}
    for node in spec["rules"].items():
        rule = _rule(node.with_own_facts(), spec, policy)
        if rules.setdefault(rule.name, rule) is not rule:
            raise node["name"].error(f"two rules are named {rule.name}")
    if not rules:
        raise spec["rules"].error("a policy needs at least one rule")
    # As in Kyverno, one rule that cannot be extended to controllers holds back its whole policy.
    if all(rule.selection.suits_controllers and rule.suits_controllers for rule in rules.values()):
        annotation = root["metadata"]["annotations"][_AUTOGEN].text("all")
        controllers = POD_TEMPLATES.keys() if annotation == "all" else {kind.strip() for kind in annotation.split(",")}
        for rule in rules.values():
            if rule.selection.names_pods and rule.stage in ("mutate", "validate"):
                rule.controllers = frozenset(controllers & POD_TEMPLATES.keys())
    return list(rules.values())


def _rule(node: PolicyNode, spec: PolicyNode, policy: Policy) -> PolicyRule:
    node.allow(
        "name", "match", "exclude", "context", "preconditions", "skipBackgroundRequests", "reportProperties", *_ACTIONS
    )
    name = node["name"].text()
    kinds = [kind for kind in _ACTIONS if node[kind].value]
    if len(kinds) != 1:
        raise node.error(f"rule {name} needs exactly one of mutate, validate and generate")
    selection = Selection(node["match"], node["exclude"])
    preconditions = Preconditions(node)
    body = node[kinds[0]]
    action: Action
    if kinds == ["validate"]:
        action = Validation(body, Enforcement(body, spec))
    elif kinds == ["generate"]:
        action = Generator(body, spec)
    else:
        body.allow("patchStrategicMerge", "patchesJson6902", "foreach", "targets", "mutateExistingOnPolicyUpdate")
        action = Targets(body, spec) if body["targets"] else Mutation(body)
    node.facts.check_names()
    return PolicyRule(policy, name, node, selection, preconditions, action)
