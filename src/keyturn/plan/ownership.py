"""Controllers that would put an object back as it was, so that writing to it changes nothing for long."""

from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import SYNC_MANAGERS, FieldManager
from keyturn.kube.metadata import annotations, controller_of
from keyturn.kube.objects import Object
from keyturn.kube.well_known import ROTATING, SYNCED_BY

_ARGO_MANAGERS = ("argocd-controller", "argocd-application-controller")


def is_synced(stored: LiveObject) -> bool:
    kind, namespace, name, _ = stored.ref
    return kind == "Secret" and annotations(stored.body).get(SYNCED_BY) == f"{namespace}/{name}"


def other_owner(stored: LiveObject, writer: str = FieldManager.APPLY) -> str | None:
    """The source that the object is kept in step with."""
    notes, labels = annotations(stored.body), stored.metadata.get("labels") or {}
    if writer not in SYNC_MANAGERS and is_synced(stored):
        return f"SecretSync {stored.ref.name}"
    if owner := controller_of(stored.body):
        return f"{owner['kind']} {owner['name']}"
    if "reconcile.external-secrets.io/data-hash" in notes:
        return "an ExternalSecret of External Secrets"
    if application := _argo_application(stored, notes, labels):
        return application
    if _flux_leaves_alone({**labels, **notes}):
        return None
    for kind, group in (("Kustomization", "kustomize"), ("HelmRelease", "helm")):
        if name := labels.get(f"{group}.toolkit.fluxcd.io/name"):
            return f"Flux {kind} {labels.get(f'{group}.toolkit.fluxcd.io/namespace')}/{name}"
    return None


def _argo_application(stored: LiveObject, notes: dict[str, str], labels: dict[str, str]) -> str | None:
    application, _, tracked = notes.get("argocd.argoproj.io/tracking-id", "").partition(":")
    # Argo CD disregards an id that names another object, as a copy's does.
    if tracked.endswith(f"/{stored.ref.kind}:{stored.ref.namespace}/{stored.ref.name}"):
        return f"Argo CD Application {application}"
    if name := labels.get("argocd.argoproj.io/instance"):
        return f"Argo CD Application {name}"
    # Helm charts set this label too, so it counts only on what Argo CD has written.
    name = labels.get("app.kubernetes.io/instance")
    if name and any(manager.name in _ARGO_MANAGERS for manager in stored.managers):
        return f"Argo CD Application {name}"
    return None


def _flux_leaves_alone(marks: dict[str, str]) -> bool:
    return marks.get("kustomize.toolkit.fluxcd.io/reconcile", "").lower() == "disabled" or marks.get(
        "kustomize.toolkit.fluxcd.io/ssa", ""
    ).lower() in ("ignore", "ifnotpresent")


def is_rotating(body: Object) -> bool:
    """Whether a rotation is pacing the delivery of this Secret. No controller delivers it meanwhile."""
    return ROTATING in annotations(body)
