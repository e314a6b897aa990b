"""StatefulSets, which replace their numbered Pods one after another, from the highest number down."""

from keyturn.kube.kinds.rolling import RollingWorkload
from keyturn.kube.metadata import has_condition, is_terminating, labels
from keyturn.kube.objects import Object
from keyturn.kube.resources import Resource


class StatefulSet(RollingWorkload):
    """A StatefulSet stops each old Pod before it starts the new one, and leaves the Pods below its partition."""

    resource = Resource("apps/v1", "StatefulSet", "statefulsets")
    short_names = ("sts",)
    stalls_on_broken_pod = True

    @property
    def latest_revision(self) -> str | None:
        return self.status.get("updateRevision")

    def revision_of(self, pod: Object) -> str | None:
        return labels(pod).get("controller-revision-hash")

    def restart_obstacle(self, pod: Object) -> str | None:
        if obstacle := super().restart_obstacle(pod):
            return obstacle
        if self._is_below_partition(pod):
            return f"its partition is {self._partition()}, so a template edit does not replace the Pods below that"
        return None

    def eviction_changes_template(self, pod: Object) -> bool:
        if self._is_below_partition(pod):
            # Such a Pod is made again from the template of the last rollout that reached every Pod.
            return self.revision_of(pod) != self.status.get("currentRevision")
        return self._updates_on_delete() and (not self.is_observed or self.is_outdated(pod))

    def rollout_downtime(self) -> str | None:
        return self.eviction_downtime() or super().rollout_downtime()

    def is_stuck_on(self, pod: Object) -> bool:
        # An ordered StatefulSet replaces no Pod while one is unready, not even the unready one.
        is_ordered = self.spec.get("podManagementPolicy") != "Parallel"
        is_unready = not is_terminating(pod) and not has_condition(pod, "Ready")
        return is_ordered and is_unready and self.is_outdated(pod)

    def _pods_to_update(self) -> int:
        return max(0, self.replicas - self._partition())

    def _is_below_partition(self, pod: Object) -> bool:
        if not (partition := self._partition()):
            return False
        ordinal = str((pod.get("metadata") or {}).get("name", "")).rpartition("-")[2]
        first = (self.spec.get("ordinals") or {}).get("start", 0)
        return not ordinal.isdecimal() or int(ordinal) - first < partition

    def _partition(self) -> int:
        return int(self._rolling_update().get("partition") or 0)
