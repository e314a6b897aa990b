"""The built-in kinds whose Pods stay as they are when the template is edited."""

from keyturn.kube.kinds.workload import Listing, Workload
from keyturn.kube.metadata import controller_of
from keyturn.kube.objects import Object
from keyturn.kube.resources import POD, Resource


class BarePod(Workload):
    """A Pod with no controller. It is its own template."""

    resource = POD
    short_names = ("po",)

    @property
    def is_bare_pod(self) -> bool:
        return True

    def owns(self, pod: Object) -> bool:
        return controller_of(pod) is None and pod["metadata"]["name"] == self.ref.name

    def restart_obstacle(self, pod: Object) -> str | None:
        return "nothing would make a bare Pod again; delete it and create it anew"


class ReplicaSet(Workload):
    """A ReplicaSet that no known kind owns. It makes a Pod again only when one is evicted."""

    resource = Resource("apps/v1", "ReplicaSet", "replicasets")
    short_names = ("rs",)
    template_path = ("spec", "template")

    def restart_obstacle(self, pod: Object) -> str | None:
        return f"a template edit replaces none of a {self.ref.kind}'s Pods"


class ReplicationController(ReplicaSet):
    """The forerunner of the ReplicaSet. It is too rare to spend a list call on."""

    resource = Resource("v1", "ReplicationController", "replicationcontrollers")
    short_names = ("rc",)
    listing = Listing.NEVER


class Job(Workload):
    """A Job that no CronJob owns."""

    resource = Resource("batch/v1", "Job", "jobs")
    template_path = ("spec", "template")
    is_batch = True
    known_to_reloader = True


class CronJob(Workload):
    """A CronJob, together with the Pods of its running Jobs."""

    resource = Resource("batch/v1", "CronJob", "cronjobs")
    short_names = ("cj",)
    template_path = ("spec", "jobTemplate", "spec", "template")
    intermediate = Job.resource
    is_batch = True
    known_to_reloader = True
