"""All that an explanation draws on, from an input or from the cluster."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from keyturn.checks.generated import generated_objects
from keyturn.checks.uses import SecretUse, secret_uses
from keyturn.consumers import Catalog, DescribedInput, describe
from keyturn.errors import InputError, Location, did_you_mean
from keyturn.explain.origins import InputOrigins, Origins
from keyturn.kube.kinds import KINDS, Workload, typed_kind
from keyturn.kube.objects import FieldPath
from keyturn.kube.refs import Ref, is_name, ref_of
from keyturn.kube.resources import CONFIG_MAP, SECRET
from keyturn.manifests.document import Document
from keyturn.plan import Options
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts import KeyStatus


@dataclass(repr=False)
class ExplainContext:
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
    uses: list[SecretUse] = field(default_factory=list)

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
) -> ExplainContext:
    """`unresolved` is the same input with its placeholders left in, or None if that is not to be had."""
    described = _describe(documents, subject.namespace)
    written = described if unresolved is documents else _describe(unresolved or (), subject.namespace)
    # As with `kubectl apply`, the later of two definitions counts.
    workloads = {workload.ref: workload for workload in described.workloads}
    named = {ref for workload in workloads.values() for ref in workload.references}
    kept = (document.body for document in documents if not document.absent)
    used = list(secret_uses(workloads.values(), ((ref_of(body, subject.namespace), body) for body in kept)))
    named.update(use.secret for use in used)
    subject = _find(subject, {*described.catalog, *workloads, *named}, any_namespace=any_namespace)
    chosen = [workloads[subject]] if subject in workloads else list(workloads.values())
    _refuse_invalid_entries(described, workloads[subject].references if subject in workloads else [subject])
    context = ExplainContext(
        subject,
        ClusterSnapshot({}, chosen, None),
        described.catalog,
        InputOrigins(described, written),
        options,
        workloads.get(subject),
        described.documents,
        uses=used,
    )
    if unresolved is None:
        context.notes.append("a pipe can be read only once, so every value counts as one that came from the store")
    return context


def _describe(documents: Sequence[Document], namespace: str) -> DescribedInput:
    return describe(documents, namespace, generated_objects(documents, namespace).contents)


def _refuse_invalid_entries(described: DescribedInput, refs: Iterable[Ref]) -> None:
    """A flaw in some other object is no reason to refuse."""
    wanted = set(refs)
    for flaw in described.invalid_entries:
        if flaw.object in wanted and not flaw.is_pending:
            raise InputError(flaw.message, flaw.location)


_KINDS = {each.kind.lower(): each for each in (SECRET, CONFIG_MAP, *(kind.resource for kind in KINDS))}


def parse_subject(typed: str) -> Ref:
    """Its namespace is left empty."""
    kind, _, name = typed.partition("/")
    if typed_kind(kind) not in _KINDS or not is_name(name):
        kinds = ", ".join(_KINDS)
        raise InputError(f"name what to explain as KIND/NAME, before any INPUT; KIND is one of {kinds}")
    return _KINDS[typed_kind(kind)].ref("", name)


def _find(subject: Ref, present: Collection[Ref], *, any_namespace: bool) -> Ref:
    """`any_namespace` accepts the only object of that name, wherever the input puts it."""
    if subject in present:
        return subject
    elsewhere = sorted(ref for ref in present if (ref.kind, ref.name) == (subject.kind, subject.name))
    if len(elsewhere) == 1 and any_namespace:
        return elsewhere[0]
    if elsewhere:
        namespaces = ", ".join(ref.namespace for ref in elsewhere)
        raise InputError(f"the input has {subject} in {namespaces}, not in {subject.namespace}; choose with -n")
    hint = did_you_mean(str(subject), map(str, present), cutoff=0.7)
    raise InputError(f"the input has no {subject}{hint}")
