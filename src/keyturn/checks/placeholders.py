"""The rule about placeholders that reached the cluster, or output that is bound for it."""

from collections.abc import Iterator

from keyturn.checks.findings import ERROR, Problem
from keyturn.kube.fields import field_name
from keyturn.kube.objects import Object
from keyturn.kube.well_known import LAST_APPLIED
from keyturn.render.placeholders.leftovers import find_leftovers

# An Application hands its placeholders to the plugin, and a CRD only describes fields.
_EXEMPT = ("Application", "ApplicationSet", "CustomResourceDefinition")


def unresolved_placeholder(body: Object) -> Iterator[Problem]:
    """Report each field of a final object that still holds a placeholder, whole or damaged."""
    if body.get("kind") in _EXEMPT:
        return
    # managedFields and status are large, and only repeat the other fields.
    metadata = {name: value for name, value in (body.get("metadata") or {}).items() if name != "managedFields"}
    for field, cause in find_leftovers({**body, "metadata": metadata, "status": None}):
        if field[-1] != LAST_APPLIED:
            message = f"in {field_name(field)}, {cause.partition(';')[0]}, so its readers take it for the value"
            fix = "send the manifest through `keyturn render` or the Argo CD plugin before it is applied"
            yield Problem("unresolved-placeholder", ERROR, field, message, fix)
