"""The rules that the controller runs, and the date from which each counts."""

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
from keyturn.policy.load import read_policies
from keyturn.policy.objects import parse_kind
from keyturn.policy.rules import Generator, Policies, PolicyRule, Targets

DATES = "keyturn-rule-dates"


def load_background_rules(paths: Sequence[Path], namespace: str) -> Policies:
    """Other rules are the webhook's. Raises InputError for one that needs to see a request, as state shows none."""
    rules = [rule for rule in read_policies(paths, namespace).rules if rule.stage in ("generate", "targets")]
    for rule in rules:
        if problem := _problem(rule):
            raise InputError(f"the controller cannot run rule {rule.name}: {problem}", rule.location)
    return Policies(rules)


def trigger_kinds(rule: PolicyRule) -> set[tuple[str, str]]:
    return {parse_kind(kind) for each in _filters(rule, "match") for kind in each.get("resources", {}).get("kinds", ())}


def generated_kinds(rule: PolicyRule) -> set[tuple[str, str]]:
    """Those that the rule spells out."""
    generate = json.loads(rule.text).get("generate") or {}
    found = set()
    for recipe in generate.get("foreach") or [generate]:
        found |= set(map(parse_kind, (recipe.get("cloneList") or {}).get("kinds") or ()))
        if recipe.get("kind"):
            usual_version, kind = parse_kind(recipe["kind"])
            found.add((recipe.get("apiVersion") or usual_version, kind))
    return {each for each in found if "{{" not in "".join(each)}


def covers_existing(rule: PolicyRule) -> bool:
    """Whether triggers count that have not changed since the rule came."""
    action = rule.action
    return (
        action.covers_existing
        if isinstance(action, Generator)
        else isinstance(action, Targets) and action.on_policy_update
    )


def digest(*names: str) -> str:
    """Of names, never of values."""
    return hashlib.sha256("\0".join(names).encode()).hexdigest()[:16]


async def rule_dates(client: Client, namespace: str, policies: Policies) -> dict[str, float]:
    """When each rule was first loaded, by full name. A file has no such date, so a ConfigMap keeps them."""
    keys = {rule.full_name: digest(rule.full_name) for rule in policies.rules if not covers_existing(rule)}
    if not keys:
        return {}
    body = await client.get(CONFIG_MAP.ref(namespace, DATES))
    known = {key: text for key, text in ((body or {}).get("data") or {}).items() if text.partition(" ")[0].isdecimal()}
    if new := {key: f"{math.floor(client.clock.now())} {name}" for name, key in keys.items() if key not in known}:
        if body:
            patch = {"metadata": {"resourceVersion": body["metadata"]["resourceVersion"]}, "data": new}
            await client.patch(CONFIG_MAP.ref(namespace, DATES), patch, FieldManager.POLICIES)
        else:
            metadata = {"name": DATES, "namespace": namespace, "labels": {"app.kubernetes.io/managed-by": "keyturn"}}
            await client.create(
                {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": new}, FieldManager.POLICIES
            )
    return {name: int((known | new)[key].partition(" ")[0]) for name, key in keys.items()}


def _filters(rule: PolicyRule, section: str) -> Iterator[Object]:
    block = json.loads(rule.text).get(section) or {}
    for each in (block, *(block.get("any") or ()), *(block.get("all") or ())):
        yield {name: given for name, given in each.items() if given}


def _problem(rule: PolicyRule) -> str | None:
    filters = [*_filters(rule, "match"), *_filters(rule, "exclude")]
    if any(name in each for each in filters for name in ("subjects", "roles", "clusterRoles")):
        return "it asks who made a request, which an object does not show"
    operations = [set(each.get("resources", {}).get("operations") or ()) for each in _filters(rule, "match")]
    if any(
        each and (each <= {"DELETE", "CONNECT"} or ("DELETE" in each and rule.stage == "generate"))
        for each in operations
    ):
        return "it is set off by a deletion, which leaves nothing to see"
    if "oldObject" in rule.text:
        return "it reads request.oldObject, and earlier versions of an object are not kept"
    if any(set("*?") & set("".join(kind)) for kind in trigger_kinds(rule)):
        return "it matches kinds by a wildcard; name each, as Kind or group/version/Kind"
    return None
