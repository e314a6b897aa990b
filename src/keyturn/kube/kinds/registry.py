"""The one list of workload kinds, and the ways to look a kind up in it."""

from keyturn.kube.kinds.argo_rollout import ArgoRollout
from keyturn.kube.kinds.daemon_set import DaemonSet
from keyturn.kube.kinds.deployment import Deployment
from keyturn.kube.kinds.non_rolling import BarePod, CronJob, Job, ReplicaSet, ReplicationController
from keyturn.kube.kinds.stateful_set import StatefulSet
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.kube.resources import RESOURCES, Resource

KINDS: tuple[type[Workload], ...] = (
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    ReplicationController,
    ArgoRollout,
    Job,
    CronJob,
    BarePod,
)

_BY_GROUP_AND_KIND = {(kind.resource.group, kind.resource.kind): kind for kind in KINDS}
_RESOURCES = {(each.group, each.kind): each for each in (*RESOURCES, *(kind.resource for kind in KINDS))}
_SHORT_NAMES = {"cm": "configmap"} | {name: kind.resource.kind.lower() for kind in KINDS for name in kind.short_names}


def kind_of(ref: Ref) -> type[Workload] | None:
    """Return the class for the kind that `ref` names, or None if it is not a workload that Keyturn knows."""
    return _BY_GROUP_AND_KIND.get((ref.group, ref.kind))


def make_workload(ref: Ref, body: Object) -> Workload:
    """Return the workload for an object, with no Pods yet. An unknown kind gives a plain `Workload`."""
    return (kind_of(ref) or Workload)(ref, body)


def resource_of(ref: Ref) -> Resource:
    """Return the API's name for a workload's kind, or for one in `kube.resources`. Raises KeyError for any other."""
    return _RESOURCES[ref.group, ref.kind]


def typed_kind(typed: str) -> str:
    """Return a kind's name in lower case, from any form that kubectl accepts: `deploy` or `Deployments.apps`."""
    word = typed.lower().partition(".")[0]
    return _SHORT_NAMES.get(word) or word.removesuffix("s")
