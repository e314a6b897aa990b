"""What a workload declares about changes, in Keyturn's annotation or in Reloader's.

The declarations answer two questions. *Which objects does it read?* Reloader's `reload` annotation can name an object
that the Pod does not refer to, because the program fetches it through the API. Every command counts such a workload as
a consumer. *May it be restarted without anyone being asked?* Only the controller needs that consent.
"""

from collections.abc import Callable, Mapping

from keyturn.consumers.reloader import ReloaderSettings
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.kinds import Workload
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, core_ref
from keyturn.kube.resources import SECRET
from keyturn.kube.well_known import HISTORY_PREFIX, JOURNAL_PREFIX, ON_CHANGE, STATE_SECRET

ON_CHANGE_VALUES = ("auto", "refresh", "restart", "ignore")
_CONSENTING_VALUES = ("auto", "refresh", "restart")


def on_change(workload: Workload) -> str:
    """Return the workload's `keyturn.dev/on-change` in lower case, or "auto". The value may be an invalid one."""
    for declared in (workload.annotations, annotations(workload.template), *map(annotations, workload.pods[:1])):
        if ON_CHANGE in declared:
            return str(declared[ON_CHANGE]).strip().lower()
    return "auto"


def declares_anything(workload: Workload, reloader: ReloaderSettings) -> bool:
    """Whether the workload or its template has any annotation that opts it in or out."""
    deciding = {ON_CHANGE, *(name for kind in DATA_FIELDS for name in reloader.names.deciding(kind))}
    return not deciding.isdisjoint([*workload.annotations, *annotations(workload.template)])


def inherit_opt_in(workload: Workload, source: Workload, reloader: ReloaderSettings) -> None:
    """Give a workload that declares nothing the annotations of the one that it takes its template from.

    Reloader does the same for an Argo Rollout with a `workloadRef`. Nothing is inherited while the source has Pods of
    its own, since its restart edits the shared template and so restarts both.
    """
    if not source.replicas and not declares_anything(workload, reloader):
        workload.inherited_annotations = annotations(source.template) | source.annotations


def has_opted_in(workload: Workload, ref: Ref, body: Object, reloader: ReloaderSettings) -> bool:
    """Whether the workload consents to be restarted for each change of an object, even if that takes it down.

    `body` is the object, of which only the metadata is read.
    """
    if on_change(workload) not in _CONSENTING_VALUES or not reloader.watches(ref, body):
        return False
    if reloader.is_ignored(body) or reloader.is_excluded(workload, ref):
        return False
    is_annotated = ON_CHANGE in workload.annotations or ON_CHANGE in annotations(workload.template)
    return (is_annotated and ref in workload.references) or reloader.trigger(workload, ref, body) is not None


def named_objects(
    workload: Workload, reloader: ReloaderSettings, existing: Callable[[str], Mapping[str, Object]]
) -> set[Ref]:
    """Return the objects that the workload names in a `reload` annotation and that its Pods do not refer to.

    A plain name counts whether or not there is such an object. A pattern is matched against `existing(kind)`, which
    gives the objects of the workload's namespace by name, and passes over those that Reloader is told to ignore.
    """
    found = set()
    for kind in DATA_FIELDS:
        listed = reloader.reload_list(workload, kind)
        bodies = existing(kind) if listed.patterns else {}
        matching = (name for name in bodies if listed.matches(name) and not reloader.is_ignored(bodies[name]))
        found |= {core_ref(kind, workload.ref.namespace, name) for name in (*listed.names, *matching)}
    return {
        ref
        for ref in found
        if ref not in workload.references and not reloader.is_excluded(workload, ref) and not is_keyturns_own(ref)
    }


def is_keyturns_own(ref: Ref) -> bool:
    """Whether this is a page of a namespace's state, or a rotation's journal.

    Each delivery changes these, so a workload whose pattern took one in would be restarted without end.
    """
    return SECRET.matches(ref) and (ref.name == STATE_SECRET or ref.name.startswith((HISTORY_PREFIX, JOURNAL_PREFIX)))
