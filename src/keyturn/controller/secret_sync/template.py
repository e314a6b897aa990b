"""From a SecretSync's template and a store to the Secret that it asks for."""

import json
from typing import NamedTuple

from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.errors import InputError, KeyturnError
from keyturn.kube.metadata import annotations, labels
from keyturn.kube.objects import Object
from keyturn.kube.well_known import SYNCED_BY
from keyturn.manifests.document import Document
from keyturn.manifests.reader import read_documents
from keyturn.plan import Desired, desired_objects
from keyturn.render.placeholders.annotations import avp_settings
from keyturn.render.provenance import ANNOTATION, Origin, read_origins
from keyturn.render.resolve import Resolver
from keyturn.stores.store import Store

_SOURCE = "spec.template"


class Filled(NamedTuple):
    desired: Desired
    origins: list[Origin]
    warnings: list[str]


def fill(sync: SecretSync, store: Store) -> Filled:
    """Blocks on the store. All or nothing: raises KeyturnError unless every placeholder has its value."""
    warnings: list[str] = []
    try:
        resolver = Resolver(lambda: store, for_delivery=True, warn=warnings.append)
        (document,) = resolver.documents(read_documents(json.dumps(_secret(sync)), _SOURCE))
        desired = _with_metadata(sync, document)
    except KeyturnError as error:
        # A line of the text that was made here would mean nothing to the reader.
        error.message = _unlocated(error.message).replace("\n", "; ")
        raise
    if taken := sorted(desired.contents.data.keys() & sync.lease_keys.keys()):
        raise InputError(f"spec.dynamic fills {', '.join(taken)}, so the template may not")
    if not desired.contents.data and not sync.lease_keys:
        raise InputError("the store gives none of the template's keys, and a Secret is never emptied")
    return Filled(desired, read_origins(document.body), list(map(_unlocated, warnings)))


def _secret(sync: SecretSync) -> Object:
    """Of the metadata, only what steers placeholders, so that no value can land there."""
    template = sync.spec["template"]
    notes = annotations(template)
    steering = {name: text for name, text in notes.items() if name.startswith("avp.kubernetes.io/") and "<" not in text}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": sync.ref.name, "annotations": steering}}
    if avp_settings(body).ignore:
        raise InputError("with avp.kubernetes.io/ignore, the Secret would hold the placeholders themselves")
    body |= {name: template[name] for name in ("data", "stringData") if name in template}
    return body | ({"data": f"<path:{template['dataFrom']}#*>"} if "dataFrom" in template else {})


def _with_metadata(sync: SecretSync, document: Document) -> Desired:
    template, (_, namespace, name, _) = sync.spec["template"], sync.ref
    notes = {key: text for key, text in annotations(template).items() if key != ANNOTATION}
    metadata = {
        "name": name,
        "labels": labels(template),
        "annotations": notes | {SYNCED_BY: f"{namespace}/{name}"},
    }
    body = document.body | {"metadata": metadata} | ({"type": template["type"]} if "type" in template else {})
    return desired_objects([Document(body, document.location)], namespace)[0]


def _unlocated(message: str) -> str:
    return message.replace(f"{_SOURCE}:1: ", "")
