"""Rules must see a chart's varying key as it stays in the cluster, and not as the chart made it up just now."""

import base64
from collections.abc import Collection
from dataclasses import replace

from keyturn.kube.data import read_data
from keyturn.kube.objects import Object
from keyturn.manifests.document import Document
from keyturn.policy.diff import NamedPath, copy_fields
from keyturn.policy.markers import Marker, marker_name
from keyturn.policy.objects import as_stored, as_written, is_secret
from keyturn.policy.rules import Policies


def with_live_keys(document: Document, live: Object, policies: Policies, namespace: str, *, times: bool) -> Document:
    """With `times`, the time of rendering is the cluster's too."""
    body, held = as_stored(document.body, namespace), read_data(live)
    taken: list[NamedPath] = []
    for key, varying in document.varying.items():
        if key not in (body.get("data") or {}) or (varying.cause == "clock" and not times):
            continue
        if varying.merged:
            # A rule may have moved the hash to another key.
            content = varying.merged([held[key]] if key in held else list(held.values())).reveal()
            text = (base64.b64encode(content) if is_secret(body) else content).decode()
            body = body | {"data": body["data"] | {key: text}}
        elif key in (live.get("data") or {}):
            taken.append(("data", key))
    body = _vouching(copy_fields(body, live, taken), live, policies, taken)
    return replace(document, body=as_written(body, document.body, namespace))


def after_rules(document: Document, live: Object) -> Document:
    """Only a random key that the rules left as it was stays marked, so that delivery does not undo their work."""
    new, old = (as_stored(body).get("data") or {} for body in (document.body, live))
    random = {key: varying for key, varying in document.varying.items() if varying.cause == "random"}
    return replace(document, varying={key: random[key] for key in random if key not in old or new.get(key) == old[key]})


def needs_new_time(document: Document, live: Object) -> bool:
    """A chart's time says when the other keys last changed."""
    has_time = any(varying.cause == "clock" for varying in document.varying.values())
    return has_time and not read_data(document.body, document.locate).items() <= read_data(live).items()


def _vouching(body: Object, live: Object, policies: Policies, taken: Collection[NamedPath]) -> Object:
    """What a rule has transformed in the cluster is not transformed again."""
    for rule in policies.rules:
        name = marker_name(rule.full_name)
        if (marker := Marker.read(live, name)) and (fields := marker.fields.intersection(taken)):
            source = {"metadata": {"annotations": {name: Marker(fields, 0).text(rule.full_name)}}}
            body = copy_fields(body, source, [("metadata", "annotations", name)])
    return body
