"""The containers of a Pod, each with the variables and files that it gets and the keys that those come from."""

from collections import ChainMap
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct

from keyturn.consumers.catalog import Catalog, Fault, Unlisted
from keyturn.consumers.environment import Argument, Environment, Variable
from keyturn.consumers.mounts import Hidden, Mounts, mount_points
from keyturn.consumers.users import User, user_of
from keyturn.consumers.volumes import File, PodFile, Volume, VolumeEntry
from keyturn.kube.data import Contents, is_key
from keyturn.kube.objects import FieldPath, Object, mapping, text
from keyturn.kube.pods import KEY_REF_KINDS, Role, container_specs, projections, references
from keyturn.kube.refs import KeyRef, Ref
from keyturn.values import Value

# Nothing says how a program gets an object that only an annotation names, so it is taken to read it as it starts.
_BY_ANNOTATION = Variable("", (), "annotation", (), optional=True)


class Read(NamedTuple):
    """One way in which a key reaches a container."""

    source: KeyRef
    # The variable or file that it arrives in.
    into: Variable | File

    @property
    def via(self) -> str:
        """How the key arrives: "env", "envFrom", "$(VAR)", "mount", "subPath" or "annotation"."""
        return self.into.via

    @property
    def place(self) -> str:
        """The path of the file, or the name of the variable."""
        return self.into.path if isinstance(self.into, File) else self.into.name

    @property
    def is_by_annotation(self) -> bool:
        """Whether the read is known only from a `reload` annotation, so that no variable or file holds the key."""
        return self.into is _BY_ANNOTATION

    @property
    def requires_key(self) -> bool:
        """Whether the container waits for this very key, and not just for its object."""
        return not self.into.optional and (self.via == "env" or "items" in self.into.field)


class Container(Struct, frozen=True):
    """One container of a Pod or template, with what it would get if it started now."""

    name: str
    role: Role
    spec: Object
    pod: Object
    environment: Environment
    mounts: Mounts
    # The container's path within the Pod's spec.
    field: FieldPath
    # What would go wrong at its start.
    faults: list[Fault]

    def __repr__(self) -> str:
        # The spec is left out, as it may hold values.
        return f"<container {self.name}>"

    @property
    def variables(self) -> Mapping[str, Variable]:
        """The environment variables, by name."""
        return self.environment.variables

    @property
    def files(self) -> Mapping[str, File]:
        """The files that hold keys, by their paths in the container."""
        return self.mounts.files

    @property
    def pod_files(self) -> Mapping[str, PodFile]:
        """The other files that the kubelet writes, such as tokens, by their paths in the container."""
        return self.mounts.pod_files

    @property
    def all_files(self) -> Mapping[str, VolumeEntry]:
        """`files` and `pod_files` together."""
        return {**self.files, **self.pod_files}

    @property
    def hidden(self) -> list[Hidden]:
        """The files that another mount covers."""
        return self.mounts.hidden

    @property
    def unlisted(self) -> list[Unlisted]:
        """The objects that the container takes whole, and whose keys are not all known."""
        return self.environment.unlisted + self.mounts.unlisted

    @property
    def command(self) -> list[Argument]:
        """The items of `command`, with `$(VAR)` expanded."""
        return self._expanded("command")

    @property
    def args(self) -> list[Argument]:
        """The items of `args`, with `$(VAR)` expanded."""
        return self._expanded("args")

    @property
    def user(self) -> User:
        """Who the container's process runs as."""
        return user_of(self.spec, self.pod.get("spec") or {})

    def _expanded(self, section: str) -> list[Argument]:
        items = (((*self.field, section, index), str(text)) for index, text in enumerate(self.spec.get(section) or ()))
        environment = self.environment
        return [Argument(environment.expand(text, path), path, environment.named_in(text)) for path, text in items]

    def reads(self) -> Iterator[Read]:
        """Yield each key that reaches a variable or a file. A key that a later source overrides reaches neither."""
        for variable in self.variables.values():
            for key in variable.keys:
                yield Read(key, variable)
        for file in self.files.values():
            yield Read(file.source, file)

    def follows(self, read: Read) -> bool:
        """Whether the kubelet brings a change to this container while it runs."""
        return read.via == "mount" and self.role is not Role.INIT


def containers(pod: Object, namespace: str, catalog: Catalog) -> list[Container]:
    """Return what each container of a Pod or Pod template would get if it started now."""
    spec = pod.get("spec") or {}
    specs = list(container_specs(spec))
    volumes = {
        volume.get("name", ""): Volume(volume, ("volumes", index), pod, namespace, catalog)
        for index, volume in enumerate(spec.get("volumes") or ())
    }
    # An ephemeral container comes when the volumes have long been written.
    nested = mount_points((container, path) for container, role, path in specs if role is not Role.EPHEMERAL)
    found = []
    for container, role, path in specs:
        environment = Environment(container, path, pod, namespace, catalog)
        mounts = Mounts(container, path, volumes, nested, environment, catalog)
        faults = environment.faults + mounts.faults
        found.append(Container(container.get("name", ""), role, container, pod, environment, mounts, path, faults))
    return found


def reads(
    pod: Object, namespace: str, catalog: Catalog, removed: Mapping[Ref, Collection[str]]
) -> Iterator[tuple[Container, Read]]:
    """Yield each read of a key that exists, and each read that one of the `removed` keys had before it went.

    A name that no key can have stands for all unknown keys. That includes the missing ones which the Pod asks for.
    """
    present = containers(pod, namespace, catalog)
    for container in present:
        yield from ((container, read) for read in container.reads())
    restored = {}
    missing: dict[Ref, set[str]] = {}
    for ref in references(pod, namespace) & removed.keys() if removed else ():
        contents = catalog.get(ref) or Contents({})
        missing[ref] = set(removed[ref])
        if not all(map(is_key, removed[ref])):
            missing[ref] |= _keys_asked_for(present, ref) - contents.data.keys()
        restored[ref] = Contents({**contents.data, **dict.fromkeys(sorted(missing[ref]), Value(b""))}, contents.binary)
    if restored:
        # A second pass, because a removed key no longer shadows anything.
        earlier = containers(pod, namespace, ChainMap(restored, catalog))  # type: ignore[arg-type]
        for container, before in zip(present, earlier, strict=True):
            for read in before.reads():
                if read.source.key in missing.get(read.source.object, ()):
                    yield container, read


def _keys_asked_for(found: Sequence[Container], ref: Ref) -> set[str]:
    """Return the keys of an object that a Pod's containers name: in `env`, in a volume's `items`, or as a `subPath`."""
    keys: set[str] = set()
    for container in found:
        for entry in container.spec.get("env") or ():
            selectors = ((kind, mapping(entry, "valueFrom", name)) for name, kind in KEY_REF_KINDS.items())
            keys |= {text(each, "key") for kind, each in selectors if (kind, each.get("name")) == (ref.kind, ref.name)}
        present = {*container.all_files}
        for volume in container.pod["spec"].get("volumes") or ():
            for projection in (each for each in projections(volume, (), ref.namespace) if each.object == ref):
                keys |= {text(item, "key") for item in projection.selector.get("items") or ()}
                mounts = (each for each in container.spec.get("volumeMounts") or () if each["name"] == volume["name"])
                if not projection.selector.get("items"):
                    keys |= {text(each, "subPath") for each in mounts if each["mountPath"] not in present}
    return set(filter(is_key, keys))


def reads_by_annotation(pod: Object, namespace: str, keys: Collection[KeyRef]) -> Iterator[tuple[Container, Read]]:
    """Yield a read of each key by each main container, for objects that only a `reload` annotation names."""
    for container in containers(pod, namespace, {}):
        if container.role is Role.APP:
            yield from ((container, Read(key, _BY_ANNOTATION)) for key in keys)
