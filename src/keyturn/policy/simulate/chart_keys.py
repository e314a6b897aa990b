"""Keys that a Helm chart makes anew at each render, such as a random password or a time.

Delivery keeps such a key as the cluster has it. Rules must therefore see the live value, or they would derive other
fields from a value that is never written.
"""

import base64
from collections.abc import Collection
from dataclasses import replace

from keyturn.kube.data import read_data
from keyturn.kube.objects import Object
from keyturn.manifests.document import Document
from keyturn.policy.diff import NamedPath, copy_fields
from keyturn.policy.markers import Marker, marker_name, with_marker
from keyturn.policy.objects import as_stored, as_written, is_secret
from keyturn.policy.rules import Policies


def with_live_keys(document: Document, live: Object, policies: Policies, namespace: str, *, times: bool) -> Document:
    """Return the document with the live values of its varying keys. Times are among them only with `times`."""
    body, live_data = as_stored(document.body, namespace), read_data(live)
    taken: list[NamedPath] = []
    for key, varying in document.varying.items():
        if key not in (body.get("data") or {}) or (varying.cause == "clock" and not times):
            continue
        if varying.merged:
            # A rule may have moved the hash to another key.
            content = varying.merged([live_data[key]] if key in live_data else list(live_data.values())).reveal()
            text = (base64.b64encode(content) if is_secret(body) else content).decode()
            body = body | {"data": body["data"] | {key: text}}
        elif key in (live.get("data") or {}):
            taken.append(("data", key))
    body = _with_live_markers(copy_fields(body, live, taken), live, policies, taken)
    return replace(document, body=as_written(body, document.body, namespace))


def after_rules(document: Document, live: Object) -> Document:
    """Return the document with only those keys marked as varying that are random and that no rule changed.

    Delivery would otherwise put the live value back, and undo the rule's work.
    """
    new, old = (as_stored(body).get("data") or {} for body in (document.body, live))
    random = {key: varying for key, varying in document.varying.items() if varying.cause == "random"}
    return replace(document, varying={key: random[key] for key in random if key not in old or new.get(key) == old[key]})


def needs_new_time(document: Document, live: Object) -> bool:
    """Whether the chart's time must move on. It says when the other keys last changed, and now one has."""
    has_time = any(varying.cause == "clock" for varying in document.varying.values())
    return has_time and not read_data(document.body, document.locate).items() <= read_data(live).items()


def _with_live_markers(body: Object, live: Object, policies: Policies, taken: Collection[NamedPath]) -> Object:
    """Copy the markers of the keys that were taken from the cluster, so that no rule transforms them again."""
    for rule in policies.rules:
        name = marker_name(rule.full_name)
        if (marker := Marker.read(live, name)) and (fields := marker.fields.intersection(taken)):
            body = with_marker(body, name, Marker(fields, 0).text(rule.full_name))
    return body
