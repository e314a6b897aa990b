"""Deployments, which keep one ReplicaSet for each version of their template."""

from keyturn.kube.kinds.non_rolling import ReplicaSet
from keyturn.kube.kinds.rolling import RollingWorkload
from keyturn.kube.metadata import annotations, controller_of
from keyturn.kube.objects import Object
from keyturn.kube.resources import Resource

_REVISION = "deployment.kubernetes.io/revision"
# A ReplicaSet is named after its workload, cut to this length to leave room for a hash.
_MAX_NAME_PREFIX = 242


class ReplicaSetOwner(RollingWorkload):
    """A workload that runs its Pods through ReplicaSets, as a Deployment and an Argo Rollout do."""

    intermediate = ReplicaSet.resource

    def owns(self, pod: Object) -> bool:
        replica_set = (controller_of(pod) or {}).get("name", "")
        if any(revision["metadata"]["name"] == replica_set for revision in self.revisions):
            return True
        # A rollout makes a ReplicaSet that is not among the revisions yet.
        return bool(replica_set.rpartition("-")[0] == self.ref.name[:_MAX_NAME_PREFIX])


class Deployment(ReplicaSetOwner):
    """A Deployment numbers its templates, in an annotation on itself and on each ReplicaSet."""

    resource = Resource("apps/v1", "Deployment", "deployments")
    short_names = ("deploy",)
    keeps_old_pods_on_failure = True
    has_pause_period = True

    @property
    def latest_revision(self) -> str | None:
        return annotations(self.body).get(_REVISION)

    def revision_of(self, pod: Object) -> str | None:
        uid = (controller_of(pod) or {}).get("uid")
        replica_set = next((each for each in self.revisions if each["metadata"]["uid"] == uid), {})
        return annotations(replica_set).get(_REVISION)
