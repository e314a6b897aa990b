"""Argo Rollouts, which roll like a Deployment but in canary or blue-green steps, and report it in their own words."""

import math
from collections.abc import Mapping

from keyturn.kube.kinds.deployment import Deployment, ReplicaSetOwner
from keyturn.kube.kinds.rolling import RolloutProgress
from keyturn.kube.kinds.workload import Listing
from keyturn.kube.metadata import annotations, format_timestamp, labels, parse_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import Resource
from keyturn.kube.well_known import RELOADER_DOMAIN

_STRATEGY_ANNOTATION = f"{RELOADER_DOMAIN}/rollout-strategy"


class ArgoRollout(ReplicaSetOwner):
    """A Rollout is restarted by an edit of its template, or in place by `spec.restartAt`.

    In place, Argo replaces each older Pod with no new revision and no canary steps. That is used where the Rollout
    asks for it with Reloader's annotation, and where it has a `workloadRef` and so no template to edit.
    """

    resource = Resource("argoproj.io/v1alpha1", "Rollout", "rollouts")
    listing = Listing.IF_IN_USE

    @property
    def template_source(self) -> Ref | None:
        source = self.spec.get("workloadRef") or {}
        if source.get("kind") != Deployment.resource.kind:
            return None
        return Deployment.resource.ref(self.ref.namespace, source.get("name", ""))

    @property
    def restart_time(self) -> float | None:
        if "workloadRef" not in self.spec and annotations(self.body).get(_STRATEGY_ANNOTATION) != "restart":
            return None
        return parse_timestamp(self.spec["restartAt"]) if self.spec.get("restartAt") else 0

    @property
    def awaits_promotion(self) -> bool:
        if not self.is_observed:
            return False
        reasons = {pause.get("reason") for pause in self.status.get("pauseConditions") or ()}
        if "CanaryPauseStep" in reasons:
            steps = (self._rolling_update().get("steps") or [])[self.status.get("currentStepIndex", 0) :]
            return bool(steps) and "duration" not in (steps[0].get("pause") or {})
        if "BlueGreenPause" in reasons:
            return (self.strategy.get("blueGreen") or {}).get("autoPromotionEnabled") is False
        return bool(reasons)

    @property
    def latest_revision(self) -> str | None:
        # A degraded Rollout stays on the Pods that it had, so none of them is about to be replaced.
        return None if self._is_degraded() else self.status.get("currentPodHash")

    def revision_of(self, pod: Object) -> str | None:
        return labels(pod).get("rollouts-pod-template-hash")

    def restart_patch(self, template_annotations: Mapping[str, str], not_before: float) -> Object:
        if self.restart_time is None:
            return super().restart_patch(template_annotations, not_before)
        return {"restartAt": format_timestamp(math.ceil(not_before))}

    def rollout_downtime(self) -> str | None:
        return super().rollout_downtime() if self.restart_time is None else self.eviction_downtime()

    def progress(self) -> RolloutProgress:
        return super().progress()._replace(is_complete=self.is_observed and self.status.get("phase") == "Healthy")

    def failure(self) -> str | None:
        return "it is degraded" if self.is_observed and self._is_degraded() else None

    def _is_degraded(self) -> bool:
        """Whether the rollout was aborted or has passed its deadline."""
        return self.status.get("phase") == "Degraded"

    def _rolling_update(self) -> Object:
        return self.strategy.get("canary") or {}
