"""DaemonSets, which run one Pod on each node."""

from functools import cached_property

from keyturn.kube.kinds.rolling import RollingWorkload
from keyturn.kube.metadata import annotations, labels
from keyturn.kube.objects import Object
from keyturn.kube.resources import Resource

_TEMPLATE_GENERATION = "deprecated.daemonset.template.generation"


class DaemonSet(RollingWorkload):
    """A DaemonSet has no number of replicas, and replacing the Pod on a node is not counted as downtime."""

    resource = Resource("apps/v1", "DaemonSet", "daemonsets")
    short_names = ("ds",)

    @property
    def replicas(self) -> int:
        return int(self.status.get("desiredNumberScheduled", 1))

    @cached_property
    def latest_revision(self) -> str | None:
        # The status does not name the revision, but a Pod that was made from the present template does. The generation
        # alone would mislead: it moves on when an earlier template comes back, and that template's Pods then stay.
        generation = annotations(self.body).get(_TEMPLATE_GENERATION)
        newest = (pod for pod in self.pods if generation and labels(pod).get("pod-template-generation") == generation)
        return next(map(self.revision_of, newest), None)

    def revision_of(self, pod: Object) -> str | None:
        return labels(pod).get("controller-revision-hash")

    def is_outdated(self, pod: Object) -> bool:
        # The latest revision is read from Pods and not from the status, so the status need not be up to date.
        return bool(self.latest_revision) and self.revision_of(pod) not in (None, self.latest_revision)

    def eviction_changes_template(self, pod: Object) -> bool:
        if not self._updates_on_delete():
            return False
        if self.latest_revision:
            return self.is_outdated(pod)
        # No Pod was made since the last edit. The status tells whether that edit brought an earlier template back.
        updated, scheduled = (self.status.get(name, 0) for name in ("updatedNumberScheduled", "currentNumberScheduled"))
        return not self.is_observed or updated < scheduled

    def eviction_downtime(self) -> str | None:
        return None

    def rollout_downtime(self) -> str | None:
        return None

    def _pod_counts(self) -> tuple[int, int, int]:
        status = self.status
        return (
            status.get("updatedNumberScheduled", 0),
            status.get("numberAvailable", 0),
            status.get("desiredNumberScheduled", 0),
        )
