"""What every workload has: a Pod template, the Pods that run, and a way to have them replaced or not."""

from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import ClassVar, Protocol

from keyturn.errors import Location
from keyturn.kube.metadata import annotations, controller_of
from keyturn.kube.objects import FieldPath, Object
from keyturn.kube.pods import references
from keyturn.kube.refs import Ref, owner_ref
from keyturn.kube.resources import Resource
from keyturn.kube.selectors import selector_query


class Declaration(Protocol):
    """The place in an input where a workload is written."""

    @property
    def location(self) -> Location:
        """The file and line at which the workload begins."""

    def locate(self, *path: str | int) -> Location:
        """Return the file and line of one of its fields."""


class Listing(Enum):
    """When Keyturn asks the API server for the objects of a kind."""

    ALWAYS = auto()
    # Only in a namespace where something is owned by this kind. This suits a custom resource, which may not be
    # installed, and which a user may have no right to list.
    IF_IN_USE = auto()
    # The kind is known only from inputs and from the owner references of its Pods.
    NEVER = auto()


@dataclass
class Workload:
    """Something that people deploy and that runs Pods, together with those Pods.

    This class itself stands for a kind that Keyturn knows only as the owner of Pods, and cannot restart. Use
    `make_workload` to get the subclass for a kind.
    """

    # The kind's name in the API. Only the subclasses have one.
    resource: ClassVar[Resource]
    # What kubectl accepts in place of the kind's name.
    short_names: ClassVar[tuple[str, ...]] = ()
    # Where the object keeps its Pod template.
    template_path: ClassVar[FieldPath] = ()
    # The kind that stands between the workload and its Pods, as a ReplicaSet does for a Deployment.
    intermediate: ClassVar[Resource | None] = None
    listing: ClassVar[Listing] = Listing.ALWAYS
    # Whether its Pods run to completion. They are then never restarted, as the next run reads the new value.
    is_batch: ClassVar[bool] = False
    # Whether Reloader acts on its annotations on this kind.
    known_to_reloader: ClassVar[bool] = False

    ref: Ref
    # Empty if the object itself has not been read.
    body: Object = field(repr=False)
    # The Pods that have not finished.
    pods: list[Object] = field(default_factory=list, repr=False)
    # Its ReplicaSets, past and present.
    revisions: list[Object] = field(default_factory=list, repr=False)
    # Set if the workload comes from an input and not from the cluster.
    document: Declaration | None = None
    # The annotations that it takes over from its `template_source`.
    inherited_annotations: dict[str, str] = field(default_factory=dict, repr=False)

    @property
    def annotations(self) -> dict[str, str]:
        """The workload's own annotations, together with any that it inherits."""
        own = annotations(self.body)
        return self.inherited_annotations | own if self.inherited_annotations else own

    @property
    def spec(self) -> Object:
        """The object's spec, or an empty mapping."""
        return self.body.get("spec") or {}

    @property
    def status(self) -> Object:
        """The object's status, or an empty mapping."""
        return self.body.get("status") or {}

    @cached_property
    def template(self) -> Object:
        """The Pod template. It is empty if the workload has none that Keyturn knows."""
        found = self.body
        for step in self.template_path:
            found = found.get(str(step)) or {}
        return found

    @property
    def template_source(self) -> Ref | None:
        """The workload from which this one takes its Pod template, if it has none of its own."""
        return None

    @property
    def pod(self) -> Object:
        """The best description of what the workload runs: its template, or else one of its Pods."""
        return self.template or next(iter(self.pods), {})

    @cached_property
    def references(self) -> set[Ref]:
        """The Secrets and ConfigMaps that the template or any running Pod names."""
        return set().union(*(references(pod, self.ref.namespace) for pod in (self.template, *self.pods)))

    @property
    def replicas(self) -> int:
        """How many Pods the workload should have."""
        wanted = self.spec.get("replicas")
        return wanted if isinstance(wanted, int) else max(1, len(self.pods))

    @property
    def pod_selector(self) -> str:
        """The label selector with which to list the workload's Pods. It may match Pods of others too."""
        return selector_query(self.spec.get("selector") or {})

    def owns(self, pod: Object) -> bool:
        """Whether a Pod that matches `pod_selector` belongs to this workload."""
        owner = controller_of(pod)
        return owner is not None and owner_ref(owner, self.ref.namespace) == self.ref

    @property
    def is_bare_pod(self) -> bool:
        """Whether this is a Pod with no controller, which nothing would make again."""
        return False

    def restart_obstacle(self, pod: Object) -> str | None:
        """Say why an edit of the template would leave this Pod running. Return None if it would be replaced."""
        return f"Keyturn cannot restart a {self.ref.kind}"

    def eviction_changes_template(self, pod: Object) -> bool:
        """Whether the Pod's replacement may come from another template, one that its owner has kept from this Pod."""
        return False

    def eviction_downtime(self) -> str | None:
        """Say why evicting its Pods one at a time would leave none serving. Return None if one would always be."""
        return "it has one replica" if self.replicas == 1 else None
