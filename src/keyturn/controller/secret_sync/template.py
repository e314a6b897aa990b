"""Filling a SecretSync's template from a store, with the same renderer as the commands use."""

import json
from typing import NamedTuple

from keyturn.controller.secret_sync.resource import SecretSync
from keyturn.errors import InputError, KeyturnError
from keyturn.kube.metadata import annotations, labels
from keyturn.kube.objects import Object
from keyturn.manifests.document import Document
from keyturn.manifests.reader import read_documents
from keyturn.plan import Desired, desired_objects
from keyturn.render.placeholders.annotations import avp_settings
from keyturn.render.provenance import ANNOTATION, Origin, read_origins
from keyturn.render.resolve import Resolver
from keyturn.stores.store import Store

_SOURCE = "spec.template"


class FilledTemplate(NamedTuple):
    """The Secret that a template asks for, the paths that were read for it, and the renderer's warnings."""

    desired: Desired
    origins: list[Origin]
    warnings: list[str]


def fill_template(sync: SecretSync, store: Store) -> FilledTemplate:
    """Fill the template, blocking on the store. Raises KeyturnError unless every placeholder gets its value."""
    warnings: list[str] = []
    try:
        resolver = Resolver(lambda: store, for_delivery=True, warn=warnings.append)
        (document,) = resolver.documents(read_documents(json.dumps(_secret_to_render(sync)), _SOURCE))
        desired = _with_metadata(sync, document)
    except KeyturnError as error:
        # A line of the text that was made here would mean nothing to the reader.
        error.message = _without_location(error.message).replace("\n", "; ")
        raise
    if taken := sorted(desired.contents.data.keys() & sync.lease_keys.keys()):
        raise InputError(f"spec.dynamic fills {', '.join(taken)}, so the template may not")
    if not desired.contents.data and not sync.lease_keys:
        raise InputError("the store gives none of the template's keys, and a Secret is never emptied")
    return FilledTemplate(desired, read_origins(document.body), list(map(_without_location, warnings)))


def _secret_to_render(sync: SecretSync) -> Object:
    """Return the template as a Secret, with only the metadata that steers placeholders, so no value can land there."""
    template = sync.spec["template"]
    given = annotations(template)
    steering = {name: text for name, text in given.items() if name.startswith("avp.kubernetes.io/") and "<" not in text}
    body = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": sync.ref.name, "annotations": steering}}
    if avp_settings(body).ignore:
        raise InputError("with avp.kubernetes.io/ignore, the Secret would hold the placeholders themselves")
    body |= {name: template[name] for name in ("data", "stringData") if name in template}
    return body | ({"data": f"<path:{template['dataFrom']}#*>"} if "dataFrom" in template else {})


def _with_metadata(sync: SecretSync, document: Document) -> Desired:
    """Return the rendered Secret with the template's labels, annotations and type, which are taken as they are."""
    template, namespace, name = sync.spec["template"], sync.ref.namespace, sync.ref.name
    given = {key: text for key, text in annotations(template).items() if key != ANNOTATION}
    metadata = {
        "name": name,
        "labels": labels(template),
        "annotations": given | sync.secret_annotations,
    }
    body = document.body | {"metadata": metadata} | ({"type": template["type"]} if "type" in template else {})
    return desired_objects([Document(body, document.location)], namespace)[0]


def _without_location(message: str) -> str:
    return message.replace(f"{_SOURCE}:1: ", "")
