"""The variables that every rule has: `request`, `images` and the service account's."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any

from keyturn.kube.objects import Object
from keyturn.policy.changes import at
from keyturn.policy.jmespath.functions.images import image_parts
from keyturn.policy.objects import TEMPLATES, plural
from keyturn.policy.scope import Scope, Source

if TYPE_CHECKING:
    from keyturn.policy.run import Run

_CONTAINERS = ("initContainers", "containers", "ephemeralContainers")
_ACCOUNT = "system:serviceaccount:"


def variables(run: "Run") -> dict[str, Source]:
    def account(index: int) -> str:
        name = str((run.session.request.user or {}).get("username") or "")
        return name.removeprefix(_ACCOUNT).partition(":")[index] if name.startswith(_ACCOUNT) else ""

    sources: dict[str, Source] = {
        "images": lambda scope: _images(scope.seen_as(run.body)),
        "serviceAccountNamespace": lambda _: account(0),
        "serviceAccountName": lambda _: account(2),
    }
    return {name: source for name, source in sources.items() if name not in run.given} | {
        "request": lambda scope: _request(run, scope)
    }


def _request(run: "Run", scope: Scope) -> Object:
    session = run.session
    request, identity = session.request, session.identity
    group, _, version = identity.api_version.rpartition("/")
    given = run.given.get("request") or {}
    fields = {
        "operation": request.operation,
        # On DELETE this is the old object, as in Kyverno.
        "object": scope.seen_as(overlaid(run.view, given.get("object", {}))),
        "oldObject": scope.seen_as(overlaid(session.old and run.view_of(session.old), given.get("oldObject", {}))),
        "name": identity.name,
        "namespace": identity.name if identity.kind == "Namespace" else identity.namespace,
        "kind": {"group": group, "version": version, "kind": identity.kind},
        "resource": {"group": group, "version": version, "resource": plural(identity.kind)},
        "userInfo": request.user or {},
        "dryRun": request.dry_run,
    }
    if run.rule.reads_controller:
        fields["controller"] = scope.seen_as(run.body)
    if run.rule.reads_roles:
        fields["roles"], fields["clusterRoles"] = session.roles()
    rest = {key: value for key, value in given.items() if key not in ("object", "oldObject")}
    return dict(overlaid(fields, rest))


def overlaid(base: Any, top: Any) -> Any:
    if not isinstance(top, Mapping):
        return top
    if not top:
        return base
    below = base if isinstance(base, dict) else {}
    return below | {key: overlaid(below.get(key), value) for key, value in top.items()}


def _images(body: Object) -> Object:
    spec = at(body, (*TEMPLATES.get(str(body.get("kind")), ()), "spec"), None)
    found = {section: dict(_section(at(spec, (section,), None))) for section in _CONTAINERS}
    return {section: images for section, images in found.items() if images}


def _section(containers: Any) -> Iterator[tuple[str, Object]]:
    for container in containers if isinstance(containers, list) else ():
        if isinstance(container, dict) and isinstance(container.get("image"), str):
            yield str(container.get("name")), image_parts(container["image"])
