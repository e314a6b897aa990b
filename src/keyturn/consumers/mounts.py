"""The paths at which one container sees the files of its Pod's volumes."""

import posixpath
from collections.abc import Iterable, Mapping
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from keyturn.consumers.catalog import Catalog, Fault, FaultKind, Unlisted
from keyturn.consumers.environment import Environment, Unresolved, content
from keyturn.consumers.volumes import File, PodFile, Volume, VolumeEntry, folders
from keyturn.kube.data import holds_placeholder
from keyturn.kube.objects import FieldPath, Object


class VolumeMount(NamedTuple):
    target: str
    volume: str
    # Within the Pod's spec.
    field: FieldPath


class Hidden(NamedTuple):
    """A file that the container would see, were it not for another mount, which may be another container's."""

    file: VolumeEntry
    by: VolumeMount


# For each volume, the directories that the kubelet makes in it for the mounts that lie inside it.
MountPoints: TypeAlias = Mapping[str, Mapping[str, VolumeMount]]


def mount_points(containers: Iterable[tuple[Object, FieldPath]]) -> MountPoints:
    """The directories are made before the files are linked, so they displace files for every container of the Pod."""
    found: dict[str, dict[str, VolumeMount]] = {}
    for container, path in containers:
        if len(container.get("volumeMounts") or ()) < 2:
            continue
        mounts = {mount.target: mount for mount, _ in _mounts(container, path)}
        for inner in mounts.values():
            if outer := next((folder for folder in folders(inner.target) if folder in mounts), None):
                point = inner.target.removeprefix(f"{outer}/")
                for name in (point, *folders(point)):
                    found.setdefault(mounts[outer].volume, {}).setdefault(name, inner)
    return found


class _Placed(NamedTuple):
    target: str
    volume: Volume | None
    # None if it is not known.
    subpath: str | None


class Mounts:
    def __init__(
        self,
        container: Object,
        path: FieldPath,
        volumes: Mapping[str, Volume],
        points: MountPoints,
        environment: Environment,
        catalog: Catalog,
    ) -> None:
        self.files: dict[str, File] = {}
        self.pod_files: dict[str, PodFile] = {}
        self.hidden: list[Hidden] = []
        self.unlisted: list[Unlisted] = []
        self.faults: list[Fault] = []
        placed: dict[str, _Placed] = {}
        # The runtime mounts outer paths first, so an inner mount of any kind hides what is there.
        for mount, spec in sorted(_mounts(container, path), key=lambda pair: pair[0].target):
            volume = volumes.get(mount.volume)
            subpath, flaw = _subpath(spec, mount, environment, catalog)
            outer = next((placed[folder] for folder in folders(mount.target) if folder in placed), None)
            if outer or mount.target in placed:
                self._hide(mount)
            placed[mount.target] = this = _Placed(mount.target, volume, subpath)
            if volume and volume.written:
                self.faults.extend(volume.faults)
                if flaw := flaw or _leads_through_file(subpath, volume, points.get(volume.name, {})):
                    self._refuse(volume, mount, f"its subPath for {mount.target} {flaw}")
                    continue
                self._mount(volume, mount, subpath, points.get(volume.name, {}))
            if outer and outer.volume and (flaw := _lacks_mount_point(this, outer, points)):
                self._refuse(volume if volume and volume.projections else outer.volume, mount, flaw)

    def _refuse(self, volume: Volume, mount: VolumeMount, message: str) -> None:
        self.faults.append(Fault(FaultKind.UNMOUNTABLE, volume.about, None, mount.field, message))

    def _hide(self, mount: VolumeMount) -> None:
        for files in (self.files, self.pod_files):
            for name in [name for name in files if _below(name, mount.target) is not None]:
                self.hidden.append(Hidden(files.pop(name), mount))

    def _mount(
        self, volume: Volume, mount: VolumeMount, subpath: str | None, points: Mapping[str, VolumeMount]
    ) -> None:
        whole = subpath in (None, ".", "..data")
        via = "mount" if subpath == "." else "subPath"
        # The names at a volume's top are links into ..data, where no mount point can displace a file.
        is_direct = (subpath or "").partition("/")[0] == "..data"
        found = False
        for name, file in volume.files.items():
            rest = name if whole else _below(name, (subpath or "").removeprefix("..data/"))
            if rest is None:
                continue
            found = True
            place = posixpath.join(mount.target, rest) if rest else mount.target
            seen = replace(file, path=place, via=via, certain=subpath is not None, mount=mount.field)
            if points and not is_direct and (point := points.get(name.partition("/")[0])):
                self.hidden.append(Hidden(seen, point))
            elif isinstance(seen, File):
                self.files[place] = seen
            else:
                self.pod_files[place] = seen
        if whole or not found:
            for ref, selector, _ in volume.unlisted:
                self.unlisted.append(Unlisted(ref, via, mount.target, mount.field, bool(selector.get("optional"))))
        if not found and not whole and volume.complete and not volume.faults:
            for ref in dict.fromkeys(projection.object for projection in volume.projections):
                message = (
                    f"its subPath for {mount.target} names no file of {ref}, so the kubelet mounts an empty directory"
                )
                self.faults.append(Fault(FaultKind.SUBPATH_MISSING, ref, None, mount.field, message))


def _lacks_mount_point(inner: _Placed, outer: _Placed, points: MountPoints) -> str | None:
    """A volume that the kubelet writes is read-only, so the runtime can only mount on what is there already."""
    if not outer.volume or not outer.volume.written or outer.volume.faults or outer.subpath is None:
        return None
    rest = inner.target.removeprefix(f"{outer.target}/")
    there = _kind(outer.volume, posixpath.normpath(posixpath.join(outer.subpath, rest)), points)
    wanted = "unknown"
    if inner.volume and inner.subpath is not None and (inner.volume.written or inner.subpath == "."):
        # A subPath that names nothing becomes a directory.
        wanted = _kind(inner.volume, inner.subpath, points) or "directory"
    where = f"at {inner.target}, inside read-only volume {outer.volume.name}"
    if there is None:
        return f"it mounts {where}, whose subPath has nothing there to mount on"
    if there != wanted and "unknown" not in (there, wanted):
        return f"it mounts a {wanted} {where}, where only a {there} can be mounted"
    return None


def _kind(volume: Volume, path: str, points: MountPoints) -> str | None:
    """Whether a path in a volume is a "file", a "directory" or "unknown". None if nothing is there."""
    made = points.get(volume.name, {})
    if path in (".", "..data") or path in made:
        return "directory"
    if path.partition("/")[0] in made:
        return None
    path = path.removeprefix("..data/")
    if path in volume.files:
        return "file"
    if any(path in folders(name) for name in volume.files):
        return "directory"
    return None if volume.complete else "unknown"


def _mounts(container: Object, path: FieldPath) -> Iterable[tuple[VolumeMount, Object]]:
    for index, spec in enumerate(container.get("volumeMounts") or ()):
        target = posixpath.normpath("/" + spec.get("mountPath", "").lstrip("/"))
        yield VolumeMount(target, spec.get("name", ""), (*path, "volumeMounts", index)), spec


def _subpath(
    spec: Object, mount: VolumeMount, environment: Environment, catalog: Catalog
) -> tuple[str | None, str | None]:
    """The path within the volume, if it is known, and why the kubelet refuses it, if it does."""
    text = spec.get("subPath") or "."
    if spec.get("subPathExpr"):
        parts = environment.expand(spec["subPathExpr"], mount.field)
        pieces = [content(part, catalog) for part in parts]
        # A reference that a variable's own value holds is only text by now.
        unset = [part.name for part in parts if isinstance(part, Unresolved) and part.field == mount.field]
        for variable in environment.named_in(spec["subPathExpr"]):
            unset += [variable.name] if all(content(part, catalog) == b"" for part in variable.parts) else []
        if unset:
            return None, f"needs variable {unset[0]}, which is empty or not set"
        if None in pieces:
            return None, None
        text = b"".join(filter(None, pieces)).decode(errors="replace")
    if holds_placeholder(text):
        return None, None
    if text.startswith("/") or ".." in text.split("/"):
        return None, "is absolute or has a .. in it"
    return posixpath.normpath(text), None


def _leads_through_file(subpath: str | None, volume: Volume, points: Mapping[str, VolumeMount]) -> str | None:
    for folder in folders(subpath or ""):
        if folder in volume.files and folder.partition("/")[0] not in points:
            return f"takes {folder} for a directory, and it is a file"
    return None


def _below(path: str, folder: str) -> str | None:
    """The rest of `path` if it is `folder` or lies in it."""
    if path == folder:
        return ""
    prefix = folder.rstrip("/") + "/"
    return path[len(prefix) :] if path.startswith(prefix) else None
