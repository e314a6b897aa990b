"""Recognising the controllers that would put an object back as it was, so that a write to it would not last."""

from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import SYNC_MANAGERS, FieldManager
from keyturn.kube.metadata import annotations, controller_of, labels
from keyturn.kube.objects import Object
from keyturn.kube.resources import SECRET
from keyturn.kube.well_known import ROTATING, SYNCED_BY

_ARGO_MANAGERS = ("argocd-controller", "argocd-application-controller")


def other_owner(live: LiveObject, manager: FieldManager = FieldManager.APPLY) -> str | None:
    """Name the controller that would undo a write by `manager`, such as `ExternalSecret db`, or return None."""
    if manager not in SYNC_MANAGERS and is_synced(live):
        return f"SecretSync {live.ref.name}"
    if owner := controller_of(live.body):
        return f"{owner['kind']} {owner['name']}"
    if "reconcile.external-secrets.io/data-hash" in annotations(live.body):
        return "an ExternalSecret of External Secrets"
    if application := _argo_application(live):
        return f"Argo CD Application {application}"
    return _flux_owner(live)


def is_synced(live: LiveObject) -> bool:
    """Whether a SecretSync keeps this Secret. A copy of one has the annotation too, with another name in it."""
    ref = live.ref
    return SECRET.matches(ref) and annotations(live.body).get(SYNCED_BY) == f"{ref.namespace}/{ref.name}"


def is_rotating(body: Object) -> bool:
    """Whether a rotation is pacing the delivery of this Secret. No controller delivers it meanwhile."""
    return ROTATING in annotations(body)


def _argo_application(live: LiveObject) -> str | None:
    ref, own_labels = live.ref, labels(live.body)
    application, _, tracked = annotations(live.body).get("argocd.argoproj.io/tracking-id", "").partition(":")
    # Argo CD disregards an id that names another object, as a copy's does.
    if tracked.endswith(f"/{ref.kind}:{ref.namespace}/{ref.name}"):
        return application
    if name := own_labels.get("argocd.argoproj.io/instance"):
        return name
    # Helm charts set this label too, so it counts only on what Argo CD has written.
    was_written_by_argo = any(manager.name in _ARGO_MANAGERS for manager in live.managers)
    return own_labels.get("app.kubernetes.io/instance") if was_written_by_argo else None


def _flux_owner(live: LiveObject) -> str | None:
    own_labels = labels(live.body)
    settings = own_labels | annotations(live.body)
    is_disabled = settings.get("kustomize.toolkit.fluxcd.io/reconcile", "").lower() == "disabled"
    is_applied_once = settings.get("kustomize.toolkit.fluxcd.io/ssa", "").lower() in ("ignore", "ifnotpresent")
    if is_disabled or is_applied_once:
        return None
    for kind, group in (("Kustomization", "kustomize"), ("HelmRelease", "helm")):
        if name := own_labels.get(f"{group}.toolkit.fluxcd.io/name"):
            return f"Flux {kind} {own_labels.get(f'{group}.toolkit.fluxcd.io/namespace')}/{name}"
    return None
