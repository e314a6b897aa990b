"""Argo Rollouts, which roll like a Deployment but in canary or blue-green steps, and report it in their own words."""

import math
from collections.abc import Mapping
from functools import cached_property
from itertools import product

from keyturn.kube.kinds.deployment import Deployment, ReplicaSetOwner
from keyturn.kube.kinds.rolling import RolloutProgress
from keyturn.kube.kinds.workload import Listing
from keyturn.kube.metadata import annotations, format_timestamp, has_condition, labels, parse_timestamp
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import Resource
from keyturn.kube.well_known import RELOADER_DOMAIN

_STRATEGY_ANNOTATION = f"{RELOADER_DOMAIN}/rollout-strategy"
_ROLE_METADATA = ("canaryMetadata", "stableMetadata", "previewMetadata", "activeMetadata")


class ArgoRollout(ReplicaSetOwner):
    """A Rollout is restarted by an edit of its template, or in place by `spec.restartAt`.

    In place, Argo replaces each older Pod with no new revision and no canary steps. That is used where the Rollout
    asks for it with Reloader's annotation, and where it has a `workloadRef` and so no template to edit. It is also
    used where someone's release has been stopped, because on any edit of the template Argo forgets an abort or a pause
    and tries the release again.
    """

    resource = Resource("argoproj.io/v1alpha1", "Rollout", "rollouts")
    listing = Listing.IF_IN_USE
    hash_label = "rollouts-pod-template-hash"

    @property
    def template_source(self) -> Ref | None:
        source = self.spec.get("workloadRef") or {}
        if source.get("kind") != Deployment.resource.kind:
            return None
        return Deployment.resource.ref(self.ref.namespace, source.get("name", ""))

    @property
    def restart_time(self) -> float | None:
        asks_for_it = annotations(self.body).get(_STRATEGY_ANNOTATION) == "restart"
        if not (asks_for_it or "workloadRef" in self.spec or self.restarts_around_edit):
            return None
        return parse_timestamp(self.spec["restartAt"]) if self.spec.get("restartAt") else 0

    @cached_property
    def restarts_around_edit(self) -> bool:
        is_stopped = bool(self.spec.get("paused") or self.status.get("abort"))
        is_stuck = self._is_updating() and (self._is_degraded() or self._is_at_open_pause())
        # If it is Keyturn's own restart that was stopped, a restart in place would force the same value on every Pod.
        return (is_stopped or is_stuck) and not self._updates_only_to_restart()

    @property
    def aborted_at(self) -> float | None:
        is_known = self.status.get("abort") and self.status.get("abortedAt")
        return parse_timestamp(self.status["abortedAt"]) if is_known else None

    @property
    def awaits_promotion(self) -> bool:
        return self.is_observed and self._is_at_open_pause() and not self.restarts_around_edit

    @property
    def latest_revision(self) -> str | None:
        return self.status.get("currentPodHash")

    def revision_of(self, pod: Object) -> str | None:
        return labels(pod).get(self.hash_label)

    def is_outdated(self, pod: Object) -> bool:
        # A degraded or stopped Rollout stays on the Pods that it has, so none of them is about to be replaced.
        return not (self._is_degraded() or self.restarts_around_edit) and super().is_outdated(pod)

    def lacks_edit(self, pod: Object) -> bool:
        is_stable = self.revision_of(pod) == self.status.get("stableRS")
        return is_stable and self._is_updating() and not self._updates_only_to_restart()

    def restart_patch(self, template_annotations: Mapping[str, str], not_before: float) -> Object:
        if self.restart_time is None:
            return super().restart_patch(template_annotations, not_before)
        return {"restartAt": format_timestamp(math.ceil(not_before))}

    def rollout_downtime(self) -> str | None:
        return super().rollout_downtime() if self.restart_time is None else self.eviction_downtime()

    def progress(self) -> RolloutProgress:
        if self.restarts_around_edit:
            # The phase goes on telling of the stopped release, whatever becomes of the restart.
            has_restarted = self.status.get("restartedAt") == self.spec.get("restartAt")
            is_complete = has_restarted and self.status.get("availableReplicas", 0) >= self.replicas
        else:
            is_complete = self.status.get("phase") == "Healthy"
        return super().progress()._replace(is_complete=self.is_observed and is_complete)

    def failure(self) -> str | None:
        has_failed = self.is_observed and self._is_degraded() and not self.restarts_around_edit
        return "it is degraded" if has_failed else None

    def _why_no_rollout(self) -> str | None:
        if has_condition(self.body, "InvalidSpec"):
            return "Argo Rollouts finds its spec invalid, and replaces nothing until that is mended"
        return None if self.restarts_around_edit else super()._why_no_rollout()

    def _is_updating(self) -> bool:
        """Whether the latest template has yet to become the stable one."""
        return self.status.get("stableRS") not in (None, "", self.latest_revision)

    def _updates_only_to_restart(self) -> bool:
        """Whether an update is unfinished, and is known to change nothing but the annotations of a restart."""
        # The Rollout's own template lacks the API server's defaults, so only ReplicaSets can be compared.
        by_hash = {labels(each).get(self.hash_label): each for each in self.revisions}
        stable, latest = by_hash.get(self.status.get("stableRS")), by_hash.get(self.latest_revision)
        if not (self._is_updating() and stable and latest):
            return False
        return self._as_written(stable) == self._as_written(latest)

    def _as_written(self, owner: Object) -> Object:
        written = super()._as_written(owner)
        strategy = self.strategy.get("canary") or self.strategy.get("blueGreen") or {}
        # Argo adds metadata to a ReplicaSet for the role that it has, and an affinity that names the stable one.
        for role, section in product(_ROLE_METADATA, ("labels", "annotations")):
            for name in (strategy.get(role) or {}).get(section) or ():
                written[section].pop(name, None)
        if strategy.get("antiAffinity"):
            affinity = written["spec"].get("affinity") or {}
            written["spec"] = written["spec"] | {"affinity": affinity | {"podAntiAffinity": None}}
        return written

    def _is_at_open_pause(self) -> bool:
        """Whether the rollout is at a pause that does not end by itself."""
        reasons = {pause.get("reason") for pause in self.status.get("pauseConditions") or ()}
        if "CanaryPauseStep" in reasons:
            steps = (self._rolling_update().get("steps") or [])[self.status.get("currentStepIndex", 0) :]
            return bool(steps) and "duration" not in (steps[0].get("pause") or {})
        if "BlueGreenPause" in reasons:
            return (self.strategy.get("blueGreen") or {}).get("autoPromotionEnabled") is False
        return bool(reasons)

    def _is_degraded(self) -> bool:
        """Whether the rollout was aborted or has passed its deadline."""
        return self.status.get("phase") == "Degraded"

    def _rolling_update(self) -> Object:
        return self.strategy.get("canary") or {}
