"""The files that the kubelet writes into Secret, ConfigMap, downward API and projected volumes."""

import posixpath
from bisect import bisect_left
from collections.abc import Iterator
from functools import cached_property
from typing import TypeAlias

from msgspec import Struct

from keyturn.consumers.catalog import Catalog, Fault, FaultKind, missing_key, missing_object
from keyturn.consumers.environment import Unknown, pod_field
from keyturn.consumers.users import common_uid
from keyturn.kube.objects import FieldPath, Object
from keyturn.kube.pods import VOLUME_KINDS, Projection, is_api_access, volume_source_ref, volume_sources
from keyturn.kube.refs import KeyRef, Ref, core_ref

DEFAULT_MODE = 0o644
# Linux refuses a longer path.
_PATH_MAX = 4096
_CREDENTIALS = ("serviceAccountToken", "clusterTrustBundle")


class _VolumeFile(Struct, frozen=True, kw_only=True):
    """What all files that the kubelet writes have in common."""

    path: str
    # The mode that the container finds. An fsGroup adds 0440 to the mode that was asked for.
    mode: int
    owner: int = 0
    group: int = 0
    volume: str
    # The item or source that puts the file in the volume, and the field that sets its mode, if one does.
    field: FieldPath
    mode_field: FieldPath | None = None
    # The earlier source's file at the same path.
    overrode: "VolumeEntry | None" = None
    # The volumeMount through which the container sees the file.
    mount: FieldPath = ()
    # "mount" follows the object; "subPath" is pinned when the container starts.
    via: str = "mount"
    # False under a subPathExpr that cannot be worked out: the container may have this file, at some path.
    certain: bool = True


class File(_VolumeFile, frozen=True, kw_only=True):
    """A file that holds one key of a Secret or ConfigMap."""

    source: KeyRef
    optional: bool


class PodFile(_VolumeFile, frozen=True, kw_only=True):
    """A file that holds no key: a field of the Pod, a token or a trust bundle."""

    # Such as "serviceAccountToken" or "fieldRef metadata.name".
    source: str
    text: str | Unknown


VolumeEntry: TypeAlias = File | PodFile


def folders(path: str) -> Iterator[str]:
    """Yield the folders that a path lies in, the nearest first. The root is left out."""
    # A longer folder cannot exist, and to list each of them would take quadratic time and memory.
    path = path[: _PATH_MAX + 1]
    while path := path.rpartition("/")[0]:
        yield path


class Volume:
    """One volume of a Pod, with the files that the kubelet would write into it now.

    `files` is keyed by the path within the volume, and `complete` says whether it lists them all. `faults` says why the
    kubelet could not write the volume.
    """

    def __init__(self, volume: Object, path: FieldPath, pod: Object, namespace: str, catalog: Catalog) -> None:
        self.name: str = volume.get("name", "")
        self.files: dict[str, VolumeEntry] = {}
        self.faults: list[Fault] = []
        self.projections: list[Projection] = []
        # The objects that add files whose names are not known.
        self.unlisted: list[Projection] = []
        self.complete = True
        # Whether the kubelet writes the volume, as opposed to an emptyDir, a claim and the like.
        self.written = False
        self._pod, self._namespace = pod, namespace
        self._group: int | None = (pod["spec"].get("securityContext") or {}).get("fsGroup")
        for name, selector, field in volume_sources(volume, path):
            self.written = True
            parent, place = (volume["projected"], (*path, "projected")) if "projected" in volume else (selector, field)
            self._default = (parent.get("defaultMode"), (*place, "defaultMode"))
            if name in VOLUME_KINDS and not is_api_access(volume):
                self._project(Projection(volume_source_ref(name, selector, namespace), selector, field), catalog)
            elif name in _CREDENTIALS:
                self._add_credential(name, selector, field)
            elif name == "downwardAPI" or name in VOLUME_KINDS:
                self._add_fields(selector, field)
            else:
                self.complete = False
        self._find_file_in_file()

    @property
    def about(self) -> Ref:
        """The object under which a fault of the whole volume is reported."""
        return self.projections[0].object if self.projections else core_ref("Volume", self._namespace, self.name)

    def names_under(self, path: str) -> list[str]:
        """Return the name of the file at `path` and those of the files in a folder of that name, in written order."""
        # "0" is the character after "/", so the names in the folder are those that sort between the two bounds.
        start, end = (bisect_left(self._sorted_names, bound) for bound in (f"{path}/", f"{path}0"))
        names = self._sorted_names[start:end] + ([path] if path in self.files else [])
        return sorted(names, key=self._positions.__getitem__)

    @cached_property
    def _sorted_names(self) -> list[str]:
        return sorted(self.files)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {name: position for position, name in enumerate(self.files)}

    def _mode(self, item: Object, field: FieldPath) -> tuple[int, FieldPath | None]:
        """Return the mode of an item's file, and the field that sets the mode, if one does."""
        mode, place = (item["mode"], (*field, "mode")) if item.get("mode") is not None else self._default
        added = 0 if self._group is None else 0o440
        return (DEFAULT_MODE | added, None) if mode is None else (mode | added, place)

    def _project(self, projection: Projection, catalog: Catalog) -> None:
        self.projections.append(projection)
        ref, selector, path = projection
        optional = bool(selector.get("optional"))
        contents = catalog.get(ref)
        if ref in catalog and not contents:
            if not optional:
                self.faults.append(missing_object(ref, path))
            return
        listed = selector.get("items")
        if not listed and (not contents or contents.open):
            self.complete = False
            self.unlisted.append(projection)
        items = listed or [{"key": key, "path": key} for key in (contents.data if contents else ())]
        for index, item in enumerate(items):
            key, field = item.get("key", ""), (*path, "items", index) if listed else path
            if contents and contents.lacks(key):
                if not optional:
                    self.faults.append(missing_key(ref, key, field))
                continue
            mode, mode_field = self._mode(item, field)
            name = posixpath.normpath(item.get("path", "")) if listed else key
            self.files[name] = File(
                path=name,
                source=KeyRef(ref, key),
                optional=optional,
                mode=mode,
                group=self._group or 0,
                volume=self.name,
                field=field,
                mode_field=mode_field,
                overrode=self.files.get(name),
            )

    def _add_fields(self, selector: Object, path: FieldPath) -> None:
        for index, item in enumerate(selector.get("items") or ()):
            text: str | Unknown
            if name := (item.get("fieldRef") or {}).get("fieldPath"):
                source, text = f"fieldRef {name}", pod_field(self._pod, self._namespace, name)
            else:
                source = "the cluster's CA certificate" if "key" in item else "resourceFieldRef"
                text = Unknown(source)
            field = (*path, "items", index)
            self._add(item, field, source, text, *self._mode(item, field))

    def _add_credential(self, source: str, selector: Object, field: FieldPath) -> None:
        owner = common_uid(self._pod["spec"])
        if owner is None and self._group is None:
            self._add(selector, field, source, Unknown(source), *self._mode({}, field))
        else:
            self._add(selector, field, source, Unknown(source), 0o600 if self._group is None else 0o640, None, owner)

    def _add(
        self,
        item: Object,
        field: FieldPath,
        source: str,
        text: str | Unknown,
        mode: int,
        mode_field: FieldPath | None,
        owner: int | None = None,
    ) -> None:
        name = posixpath.normpath(str(item.get("path", "")))
        self.files[name] = PodFile(
            path=name,
            source=source,
            text=text,
            mode=mode,
            owner=owner or 0,
            group=self._group or 0,
            volume=self.name,
            field=field,
            mode_field=mode_field,
            overrode=self.files.get(name),
        )

    def _find_file_in_file(self) -> None:
        """Record a fault for each path that is needed both as a file and as a folder."""
        for name, inner in self.files.items():
            for folder in folders(name) if "/" in name else ():
                if outer := self.files.get(folder):
                    keys = [file.source for file in (outer, inner) if isinstance(file, File)]
                    ref, key = keys[0] if keys else (self.about, None)
                    message = f"its volume {self.name} needs {folder} as a file and as the folder of {name}"
                    self.faults.append(Fault(FaultKind.UNMOUNTABLE, ref, key, inner.field, message))
