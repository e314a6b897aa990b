"""Which rules the controller can run, which kinds they need watched, and the date from which each applies."""

import hashlib
import json
import math
from collections.abc import Iterator, Sequence
from pathlib import Path

from keyturn.cluster.client import Client
from keyturn.errors import InputError
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.resources import CONFIG_MAP
from keyturn.kube.well_known import MANAGED_BY_KEYTURN
from keyturn.policy.load import read_policies
from keyturn.policy.objects import parse_kind
from keyturn.policy.rules import Generator, Policies, PolicyRule, Targets

_DATES_CONFIG_MAP = "keyturn-rule-dates"


def load_background_rules(paths: Sequence[Path], namespace: str) -> Policies:
    """Load the generate and mutate-existing rules, and leave the others to the webhook.

    Raises InputError for a rule that needs to see a request, since the controller sees only stored objects.
    """
    rules = [rule for rule in read_policies(paths, namespace).rules if rule.stage in ("generate", "targets")]
    for rule in rules:
        if problem := _obstacle(rule):
            raise InputError(f"the controller cannot run rule {rule.name}: {problem}", rule.location)
    return Policies(rules)


def trigger_kinds(rule: PolicyRule) -> set[tuple[str, str]]:
    """Return the apiVersion and kind of everything that the rule matches."""
    return {parse_kind(kind) for each in _filters(rule, "match") for kind in each.get("resources", {}).get("kinds", ())}


def generated_kinds(rule: PolicyRule) -> set[tuple[str, str]]:
    """Return the apiVersion and kind of what the rule generates, except where a variable gives them."""
    generate = json.loads(rule.text).get("generate") or {}
    found = set()
    for entry in generate.get("foreach") or [generate]:
        found |= set(map(parse_kind, (entry.get("cloneList") or {}).get("kinds") or ()))
        if entry.get("kind"):
            usual_version, kind = parse_kind(entry["kind"])
            found.add((entry.get("apiVersion") or usual_version, kind))
    return {each for each in found if "{{" not in "".join(each)}


def covers_existing(rule: PolicyRule) -> bool:
    """Whether the rule also applies to triggers that have not changed since it was first loaded."""
    action = rule.action
    return (
        action.covers_existing
        if isinstance(action, Generator)
        else isinstance(action, Targets) and action.on_policy_update
    )


def digest(*names: str) -> str:
    """Return a short hash of some names. It has no key, so it must never be given a secret value."""
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:16]


async def rule_dates(client: Client, namespace: str, policies: Policies) -> dict[str, float]:
    """Return when each rule was first loaded, by its full name. A file has no such date, so a ConfigMap keeps them."""
    keys = {rule.full_name: digest(rule.full_name) for rule in policies.rules if not covers_existing(rule)}
    if not keys:
        return {}
    body = await client.get(CONFIG_MAP.ref(namespace, _DATES_CONFIG_MAP))
    known = {key: text for key, text in ((body or {}).get("data") or {}).items() if text.partition(" ")[0].isdecimal()}
    if new := {key: f"{math.floor(client.clock.now())} {name}" for name, key in keys.items() if key not in known}:
        if body:
            patch = {"metadata": {"resourceVersion": body["metadata"]["resourceVersion"]}, "data": new}
            await client.patch(CONFIG_MAP.ref(namespace, _DATES_CONFIG_MAP), patch, FieldManager.POLICIES)
        else:
            metadata = {"name": _DATES_CONFIG_MAP, "namespace": namespace, "labels": MANAGED_BY_KEYTURN}
            await client.create(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": new}, FieldManager.POLICIES
            )
    return {name: int((known | new)[key].partition(" ")[0]) for name, key in keys.items()}


def _filters(rule: PolicyRule, section: str) -> Iterator[Object]:
    block = json.loads(rule.text).get(section) or {}
    for each in (block, *(block.get("any") or ()), *(block.get("all") or ())):
        yield {name: given for name, given in each.items() if given}


def _obstacle(rule: PolicyRule) -> str | None:
    """Say why the controller cannot run the rule. Return None if it can."""
    filters = [*_filters(rule, "match"), *_filters(rule, "exclude")]
    if any(name in each for each in filters for name in ("subjects", "roles", "clusterRoles")):
        return "it asks who made a request, which an object does not show"
    operations = [set(each.get("resources", {}).get("operations") or ()) for each in _filters(rule, "match")]
    needs_request = any(each and each <= {"DELETE", "CONNECT"} for each in operations)
    generates_on_deletion = rule.stage == "generate" and any("DELETE" in each for each in operations)
    if needs_request or generates_on_deletion:
        return "it is set off by a deletion, which leaves nothing to see"
    if "oldObject" in rule.text:
        return "it reads request.oldObject, and earlier versions of an object are not kept"
    if any(set("*?") & set("".join(kind)) for kind in trigger_kinds(rule)):
        return "it matches kinds by a wildcard; name each, as Kind or group/version/Kind"
    return None
