"""The variables that every rule has: `request`, `images`, and the name and namespace of the service account."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from keyturn.kube.objects import Object
from keyturn.policy.diff import value_at
from keyturn.policy.jmespath import image_parts
from keyturn.policy.objects import POD_TEMPLATES, plural
from keyturn.policy.request import SERVICE_ACCOUNT_PREFIX, RequestState
from keyturn.policy.syntax import RuleFacts
from keyturn.policy.variables.scope import VariableScope, VariableSource

_CONTAINERS = ("initContainers", "containers", "ephemeralContainers")


def builtin_variables(
    state: RequestState, body: Object, view_of: Callable[[Object], Object], facts: RuleFacts, given: Mapping[str, Any]
) -> dict[str, VariableSource]:
    """Return the built-in variables for one rule.

    `body` is the object as earlier rules left it, and `view_of` gives the part of an object that the rule sees. `given`
    has a policy test's variables, which override these.
    """

    def account(index: int) -> str:
        name = str((state.request.user or {}).get("username") or "")
        return (
            name.removeprefix(SERVICE_ACCOUNT_PREFIX).partition(":")[index]
            if name.startswith(SERVICE_ACCOUNT_PREFIX)
            else ""
        )

    def request(scope: VariableScope) -> Object:
        overrides = dict(given.get("request") or {})
        fields = _describe(state)
        # On DELETE, `object` is the old object, as in Kyverno.
        for name, found in (("object", body), ("oldObject", state.old)):
            fields[name] = scope.seen_as(overlaid(found and view_of(found), overrides.pop(name, {})))
        if facts.reads_controller:
            fields["controller"] = scope.seen_as(body)
        if facts.reads_roles:
            fields["roles"], fields["clusterRoles"] = state.roles()
        return dict(overlaid(fields, overrides))

    sources: dict[str, VariableSource] = {
        "images": lambda scope: _images(scope.seen_as(body)),
        "serviceAccountNamespace": lambda _: account(0),
        "serviceAccountName": lambda _: account(2),
    }
    return {name: source for name, source in sources.items() if name not in given} | {"request": request}


def _describe(state: RequestState) -> Object:
    """Return the fields of the variable `request` that hold no object."""
    request, identity = state.request, state.identity
    group, _, version = identity.api_version.rpartition("/")
    return {
        "operation": request.operation,
        "name": identity.name,
        "namespace": identity.name if identity.kind == "Namespace" else identity.namespace,
        "kind": {"group": group, "version": version, "kind": identity.kind},
        "resource": {"group": group, "version": version, "resource": plural(identity.kind)},
        "userInfo": request.user or {},
        "dryRun": request.dry_run,
    }


def overlaid(base: Any, top: Any) -> Any:
    """Return `base` with the entries of `top` laid over it, at every depth of mappings."""
    if not isinstance(top, Mapping):
        return top
    if not top:
        return base
    below = base if isinstance(base, dict) else {}
    return below | {key: overlaid(below.get(key), value) for key, value in top.items()}


def _images(body: Object) -> Object:
    """Return the parts of each container's image, by the section and name of the container."""
    spec = value_at(body, (*POD_TEMPLATES.get(str(body.get("kind")), ()), "spec"), None)
    found = {section: dict(_section(value_at(spec, (section,), None))) for section in _CONTAINERS}
    return {section: images for section, images in found.items() if images}


def _section(containers: Any) -> Iterator[tuple[str, Object]]:
    for container in containers if isinstance(containers, list) else ():
        if isinstance(container, dict) and isinstance(container.get("image"), str):
            yield str(container.get("name")), image_parts(container["image"])
