"""All that an explanation draws on, from an input or from the cluster."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from keyturn.checks.promises import promises
from keyturn.checks.uses import Use, uses
from keyturn.consumers import Catalog, Described, describe
from keyturn.errors import InputError, Location
from keyturn.explain.origins import Origins, WrittenOrigins
from keyturn.explain.subject import find
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.objects import FieldPath
from keyturn.kube.refs import Ref, ref_of
from keyturn.manifests.document import Document
from keyturn.plan import Options
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts import KeyStatus


@dataclass(repr=False)
class Scene:
    subject: Ref
    # Where the subject is a workload or Pod, it has one workload: the subject, or the owner that would be restarted.
    snapshot: ClusterSnapshot
    catalog: Catalog
    origins: Origins
    options: Options
    # The subject, unless that is a Secret or ConfigMap.
    workload: Workload | None
    documents: Mapping[Ref, Document] = field(default_factory=dict)
    # The verdicts on containers that have started.
    statuses: list[KeyStatus] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    uses: list[Use] = field(default_factory=list)

    def others(self, ref: Ref) -> list[tuple[Ref, str]]:
        """What uses the object without a container reading a key, and how."""
        return list(dict.fromkeys((use.user, use.via) for use in self.uses if use.secret == ref))

    @property
    def is_live(self) -> bool:
        return self.snapshot.now is not None


def locate(workload: Workload, path: FieldPath) -> Location | None:
    """Where a field of the Pod's spec is written."""
    document = workload.document
    return document.locate(*workload.template_path, "spec", *path) if document else None


def from_input(
    subject: Ref,
    documents: Sequence[Document],
    unresolved: Sequence[Document] | None,
    options: Options,
    *,
    any_namespace: bool,
) -> Scene:
    """`unresolved` is the same input with its placeholders left in, or None if that is not to be had."""
    described = _describe(documents, subject.namespace)
    written = described if unresolved is documents else _describe(unresolved or (), subject.namespace)
    # As with `kubectl apply`, the later of two definitions counts.
    workloads = {workload.ref: workload for workload in described.workloads}
    named = {ref for workload in workloads.values() for ref in workload.references}
    kept = (document.body for document in documents if not document.absent)
    used = list(uses(workloads.values(), ((ref_of(body, subject.namespace), body) for body in kept)))
    named.update(use.secret for use in used)
    subject = find(subject, {*described.catalog, *workloads, *named}, any_namespace=any_namespace)
    chosen = [workloads[subject]] if subject in workloads else list(workloads.values())
    _refuse_flaws(described, workloads[subject].references if subject in workloads else [subject])
    scene = Scene(
        subject,
        ClusterSnapshot({}, chosen, None),
        described.catalog,
        WrittenOrigins(described, written),
        options,
        workloads.get(subject),
        described.documents,
        uses=used,
    )
    if unresolved is None:
        scene.notes.append("a pipe can be read only once, so every value counts as one that came from the store")
    return scene


def _describe(documents: Sequence[Document], namespace: str) -> Described:
    return describe(documents, namespace, promises(documents, namespace).contents)


def _refuse_flaws(described: Described, refs: Iterable[Ref]) -> None:
    """A flaw in some other object is no reason to refuse."""
    wanted = set(refs)
    for flaw in described.flaws:
        if flaw.object in wanted and not flaw.is_pending:
            raise InputError(flaw.message, flaw.location)
