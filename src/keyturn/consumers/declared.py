"""Workloads as an input declares them. No API server has validated these, so their field types are checked here."""

import re
from collections.abc import Iterable
from typing import Any, TypedDict

import msgspec

from keyturn.errors import InputError
from keyturn.kube.kinds import KINDS, Workload, kind_of
from keyturn.kube.objects import FieldPath, group_of
from keyturn.kube.refs import Ref
from keyturn.manifests.document import Document

# A built-in kind under the wrong one of these groups is an old or mistyped manifest, and not a custom resource.
_BUILT_IN_GROUPS = ("", "apps", "batch", "extensions")
_BUILT_IN_KINDS = {kind.resource.kind: kind for kind in KINDS if kind.resource.group in _BUILT_IN_GROUPS}


class _Selector(TypedDict, total=False):
    name: str
    key: str
    fieldPath: str
    optional: bool | None


class _Origin(TypedDict, total=False):
    secretKeyRef: _Selector | None
    configMapKeyRef: _Selector | None
    fieldRef: _Selector | None


class _Variable(TypedDict, total=False):
    name: str
    value: str | None
    valueFrom: _Origin | None


class _VariableSource(TypedDict, total=False):
    prefix: str | None
    secretRef: _Selector | None
    configMapRef: _Selector | None


class _Mount(TypedDict, total=False):
    name: str
    mountPath: str
    subPath: str | None
    subPathExpr: str | None


class _Capabilities(TypedDict, total=False):
    add: list[str] | None
    drop: list[str] | None


class _Security(TypedDict, total=False):
    """An id may be a string that a later step replaces."""

    runAsUser: int | str | None
    runAsGroup: int | str | None
    fsGroup: int | str | None
    supplementalGroups: list[int | str] | None
    capabilities: _Capabilities | None


class _Container(TypedDict, total=False):
    name: str
    command: list[Any] | None
    args: list[Any] | None
    securityContext: _Security | None
    env: list[_Variable] | None
    envFrom: list[_VariableSource] | None
    volumeMounts: list[_Mount] | None


class _Item(TypedDict, total=False):
    key: str
    path: str
    mode: int | None
    fieldRef: _Selector | None


class _Projection(TypedDict, total=False):
    name: str
    secretName: str
    items: list[_Item] | None
    defaultMode: int | None
    optional: bool | None


class _Source(TypedDict, total=False):
    secret: _Projection | None
    configMap: _Projection | None
    downwardAPI: _Projection | None
    serviceAccountToken: _Item | None
    clusterTrustBundle: _Item | None


class _Projected(TypedDict, total=False):
    sources: list[_Source] | None
    defaultMode: int | None


class _Driver(TypedDict, total=False):
    driver: str
    nodePublishSecretRef: _Selector | None
    secretRef: _Selector | None
    secretName: str | None


class _Volume(_Source, total=False):
    name: str
    projected: _Projected | None
    csi: _Driver | None
    azureFile: _Driver | None
    cephfs: _Driver | None
    cinder: _Driver | None
    flexVolume: _Driver | None
    iscsi: _Driver | None
    rbd: _Driver | None
    scaleIO: _Driver | None
    storageos: _Driver | None


class _Metadata(TypedDict, total=False):
    name: str | None
    namespace: str | None
    labels: dict[str, Any] | None
    annotations: dict[str, Any] | None


class _Rolling(TypedDict, total=False):
    partition: int | None
    maxUnavailable: int | str | None


class _Strategy(TypedDict, total=False):
    type: str | None
    rollingUpdate: _Rolling | None


class _Object(TypedDict, total=False):
    """A workload, a Job template or a Pod: each has metadata and a spec, and the specs' fields do not clash."""

    metadata: _Metadata | None
    spec: "_Spec | None"
    status: dict[str, Any] | None


class _Spec(TypedDict, total=False):
    template: _Object | None
    jobTemplate: _Object | None
    strategy: _Strategy | None
    updateStrategy: _Strategy | None
    containers: list[_Container] | None
    initContainers: list[_Container] | None
    ephemeralContainers: list[_Container] | None
    volumes: list[_Volume] | None
    securityContext: _Security | None
    imagePullSecrets: list[_Selector] | None


def declared_workloads(documents: Iterable[Document], namespace: str) -> list[Workload]:
    """Return the workloads among the documents. `namespace` is for those that name none.

    Raises InputError, with the line, for a field that Keyturn reads and that has the wrong type.
    """
    workloads = []
    for document in documents:
        name, group = document.body["kind"], group_of(document.body)
        kind = _BUILT_IN_KINDS.get(name) if group in _BUILT_IN_GROUPS else kind_of(Ref(name, "", "", group))
        if kind is None:
            continue
        try:
            msgspec.convert(document.body, _Object)
        except msgspec.ValidationError as error:
            # msgspec names types and fields, never what a field holds.
            cause, _, place = str(error).replace("`", "").partition(" - at $.")
            path: FieldPath = tuple(int(step) if step.isdigit() else step for step in re.findall(r"\w+", place))
            advice = "; quote it" if re.match(r"Expected str( \| null)?, got (int|float|bool)", cause) else ""
            raise InputError(f"{place}: {cause.lower()}{advice}", document.locate(*path)) from None
        metadata = document.body.get("metadata") or {}
        name = metadata.get("name") or str(metadata.get("generateName", ""))
        ref = kind.resource.ref(metadata.get("namespace") or namespace, name)
        workloads.append(kind(ref, document.body, document=document))
    return workloads
