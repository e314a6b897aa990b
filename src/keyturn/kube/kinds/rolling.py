"""Workloads whose controller replaces their Pods when the template is edited, in what Kubernetes calls a rollout."""

from collections.abc import Mapping
from typing import ClassVar, NamedTuple

from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import annotations, conditions, is_terminating
from keyturn.kube.objects import Object
from keyturn.kube.pods import Role, container_specs
from keyturn.kube.well_known import RESTARTED_FOR

# Keyturn and `kubectl rollout restart` edit these annotations of a template only to have its Pods replaced.
RESTART_ANNOTATIONS = (RESTARTED_FOR, "kubectl.kubernetes.io/restartedAt")
_DEADLINE_PASSED = "ProgressDeadlineExceeded"


class RolloutProgress(NamedTuple):
    """How far a rollout has come, as `kubectl rollout status` counts."""

    updated: int
    to_update: int
    is_complete: bool


class RollingWorkload(Workload):
    """The behaviour that such kinds share. A subclass overrides what its own controller does differently."""

    template_path = ("spec", "template")
    known_to_reloader = True
    # Whether the old Pods keep serving when a new one fails. Such a workload is the safest to try a value on.
    keeps_old_pods_on_failure: ClassVar[bool] = False
    # Whether one broken Pod stops all further rollouts until it is deleted, even the one that would mend it.
    stalls_on_broken_pod: ClassVar[bool] = False
    # Whether Reloader's `pause-period` annotation applies.
    has_pause_period: ClassVar[bool] = False

    @property
    def strategy(self) -> Object:
        """The update strategy, under either of the names that Kubernetes has for it."""
        return self.spec.get("strategy") or self.spec.get("updateStrategy") or {}

    @property
    def rolls(self) -> bool:
        """Whether an edit of the template starts a rollout now."""
        return self._why_no_rollout() is None

    @property
    def is_observed(self) -> bool:
        """Whether its controller has seen the latest template. Until then, the status is about an earlier one."""
        # An Argo Rollout has this as a string, which in old releases is not a number.
        seen = str(self.status.get("observedGeneration", 0))
        return seen.isdecimal() and int(seen) >= int(self.body["metadata"].get("generation", 1))

    @property
    def restart_time(self) -> float | None:
        """For a workload that is restarted by a time in its spec, that time, or 0 if it has never been set.

        None means that the workload is restarted by an annotation on its template.
        """
        return None

    @property
    def awaits_promotion(self) -> bool:
        """Whether the rollout has stopped until a person lets it go on."""
        return False

    @property
    def restarts_around_edit(self) -> bool:
        """Whether its rollout has been stopped, and a restart makes each Pod again from the template that it has."""
        return False

    @property
    def aborted_at(self) -> float | None:
        """When the latest rollout was aborted, or None if it is not known to have been."""
        return None

    def restart_obstacle(self, pod: Object) -> str | None:
        return self._why_no_rollout()

    def restart_patch(self, template_annotations: Mapping[str, str], not_before: float) -> Object:
        """Return the merge patch of `spec` that restarts the workload. No Pod older than `not_before` may remain."""
        return {"template": {"metadata": {"annotations": template_annotations}}}

    def rollout_downtime(self) -> str | None:
        """Say why a rollout would leave no Pod serving, or return None. Rollouts ignore disruption budgets."""
        if self.strategy.get("type") == "Recreate":
            return "its strategy is Recreate"
        return "its maxUnavailable covers every replica" if self._max_unavailable() >= self.replicas else None

    def is_outdated(self, pod: Object) -> bool:
        """Whether the Pod is known to come from an earlier template, so that a rollout is going to replace it."""
        if not self.is_observed:
            return False
        made_from, latest = self.revision_of(pod), self.latest_revision
        return bool(made_from and latest and made_from != latest)

    @property
    def updated_pods(self) -> list[Object]:
        """The Pods that are known to come from the present template, and are not terminating."""
        latest = self.latest_revision if self.is_observed else None
        return [pod for pod in self.pods if latest and self.revision_of(pod) == latest and not is_terminating(pod)]

    def lacks_edit(self, pod: Object) -> bool:
        """Whether the template is known to differ from this Pod's by someone's edit, and not by a mere restart."""
        if not self.is_outdated(pod):
            return False
        # The earlier template is not at hand. If no restart lies between the two, an edit must. If one does, an edit
        # can still show in the images, which are compared between Pods because admission may rewrite them.
        was_restarted = any(
            annotations(pod).get(name) != annotations(self.template).get(name) for name in RESTART_ANNOTATIONS
        )
        return not was_restarted or any(_images(updated) != _images(pod) for updated in self.updated_pods[:1])

    @property
    def latest_revision(self) -> str | None:
        """The name that the workload's controller has for the present template, if it is known."""
        raise NotImplementedError

    def revision_of(self, pod: Object) -> str | None:
        """Return the name of the template that the Pod was made from, if it is known."""
        raise NotImplementedError

    def is_stuck_on(self, pod: Object) -> bool:
        """Whether the rollout cannot go on until this Pod is deleted."""
        return False

    def is_overlooked(self, now: float) -> bool:
        """Whether the rollout could go on, but its controller will not notice until the workload is edited."""
        return False

    def progress(self) -> RolloutProgress:
        """Return how far the latest rollout has come."""
        if not self.is_observed:
            return RolloutProgress(0, self.replicas, is_complete=False)
        updated, available, total = self._pod_counts()
        to_update = self._pods_to_update()
        is_complete = updated >= to_update and available >= self.replicas and total <= self.replicas
        return RolloutProgress(min(updated, to_update), to_update, is_complete)

    def failure(self) -> str | None:
        """Say why the workload's own controller has given up on the rollout. Return None if it has not."""
        reason = conditions(self.body).get("Progressing", {}).get("reason")
        return "it passed its progress deadline" if reason == _DEADLINE_PASSED and self.is_observed else None

    def _why_no_rollout(self) -> str | None:
        if not self.body:
            return f"Keyturn cannot restart a {self.ref.kind}"
        if self.spec.get("paused"):
            return f"the {self.ref.kind} is paused, so a template edit replaces nothing"
        if self._updates_on_delete():
            return "its update strategy is OnDelete, so a template edit replaces nothing"
        return None

    def _updates_on_delete(self) -> bool:
        return self.strategy.get("type") == "OnDelete"

    def _pod_counts(self) -> tuple[int, int, int]:
        """Return how many Pods are updated, how many are available, and how many there are."""
        status = self.status
        return status.get("updatedReplicas", 0), status.get("availableReplicas", 0), status.get("replicas", 0)

    def _pods_to_update(self) -> int:
        return self.replicas

    def _rolling_update(self) -> Object:
        return self.strategy.get("rollingUpdate") or {}

    def _max_unavailable(self) -> int:
        allowed = str(self._rolling_update().get("maxUnavailable") or 0)
        digits = allowed.removesuffix("%")
        number = int(digits) if digits.isdecimal() else 0
        return number * self.replicas // 100 if allowed.endswith("%") else number


def _images(pod: Object) -> list[str]:
    return [each.get("image", "") for each, role, _ in container_specs(pod["spec"]) if role is not Role.EPHEMERAL]
