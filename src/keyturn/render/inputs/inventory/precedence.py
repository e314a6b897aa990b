"""Merging an inventory's variables in Ansible's order of precedence.

Ansible works out the variables for each host, and Keyturn runs on no host. So it takes the layers that every host of
the entries' group shares. A variable that only some hosts set is an error if an entry uses it.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.render.inputs.inventory.definition import SECTIONS, InventorySettings
from keyturn.render.inputs.inventory.tree import DeferredError, LocatedMapping
from keyturn.render.inputs.inventory.variables import parse_variables, read_extra_vars, read_variables, vars_folder

_SUFFIXES = ("", ".yml", ".yaml", ".json")
_RESERVED = {"environment", "groups", "group_names"}
_GROUP_FIELDS = {"vars", "hosts", "children"}


@dataclass(eq=False)
class _GroupOrHost:
    """A group or a host of a YAML inventory."""

    name: str
    is_host: bool
    variables: LocatedMapping
    parent: "_GroupOrHost | None"


def collect_variables(text: str, name: str, folder: Path, settings: InventorySettings) -> LocatedMapping:
    """Return the variables that the entries in `text` can use, not yet rendered.

    The input is a vars file if it has a section at its top, and a YAML inventory of groups otherwise. Its sections are
    among the variables, and those of other files are not.
    """
    password_file = settings.vault_password_file
    top = parse_variables(text, name, password_file)
    _check_spelling(top)
    if _has_section(top):
        own, layers = top, _vars_file_layers(top, folder / Path(name).name, password_file)
    else:
        own, layers = _inventory_layers(top, folder, password_file)
    layers += [read_extra_vars(raw, number, password_file) for number, raw in enumerate(settings.extra_vars, 1)]

    variables = LocatedMapping(top.location)
    for layer in layers:
        variables.update(layer)
        variables.locations.update((key, layer.locate(key)) for key in layer)
    for reserved in variables.keys() & _RESERVED:
        problem = f"Ansible puts a value of its own in place of {reserved}; rename this variable"
        variables[reserved] = DeferredError(problem, variables.locate(reserved))
    for section in SECTIONS:
        if section not in own:
            variables.pop(section, None)  # Another file's Secrets are read when that file is named.
        elif variables[section] is not own[section]:
            problem = f"{section} is also set at {variables.locate(section)}, and Ansible would drop these entries"
            raise InputError(problem, own.locate(section))
    return variables


def _has_section(variables: LocatedMapping) -> bool:
    return any(section in variables for section in SECTIONS)


def _check_spelling(variables: LocatedMapping) -> None:
    """Refuse a section under a slightly wrong name, which would otherwise be passed over in silence."""
    for key, value in variables.items():
        stem = str(key).upper().replace("-", "").replace("_", "").replace("S", "")
        meant = {"ECRET": "SECRETS", "ECRETFILE": "SECRETS_FILE"}.get(stem, key)
        groups = value.values() if isinstance(value, LocatedMapping) else ()
        if meant != key and any(isinstance(group, LocatedMapping) and "values" in group for group in groups):
            raise InputError(f"{key} must be spelt {meant}", variables.locate(key))


def _vars_file_layers(own: LocatedMapping, path: Path, password_file: Path | None) -> list[LocatedMapping]:
    """Return the layers for a vars file, lowest first.

    A file under group_vars or host_vars comes with `group_vars/all`, and with the other files of its group or host.
    """
    vars_root = vars_folder(path.parent)
    if vars_root is None or not path.is_file():
        return [own]
    path = path.parent.resolve() / path.name
    top = path.relative_to(vars_root).parts[0]
    paths = [*_vars_files(vars_root.parent / "group_vars", "all"), *_files_under(vars_root / top), path]
    layers = [own if each == path else read_variables(each, password_file) for each in dict.fromkeys(paths)]

    overriding_folders = ["host_vars"] if vars_root.name == "group_vars" else []
    if overriding_folders and Path(top).stem == "all":
        overriding_folders.append("group_vars")
    others = [
        each
        for name in overriding_folders
        if (vars_root.parent / name).is_dir()
        for each in _files_under(vars_root.parent / name)
    ]
    return [
        *layers,
        _host_specific(_read_if_decryptable([each for each in others if each not in paths], password_file)),
    ]


def _read_if_decryptable(paths: list[Path], password_file: Path | None) -> Iterator[LocatedMapping]:
    for path in paths:
        try:
            yield read_variables(path, password_file)
        except InputError:
            # With this password Ansible could not read it either, so it belongs to hosts outside the play.
            if password_file is None:
                raise


def _host_specific(layers: Iterable[LocatedMapping]) -> LocatedMapping:
    """Return a layer in which each variable of these layers is an error to use, as only some hosts have it."""
    refusals = LocatedMapping(Location(""))
    for layer in layers:
        for key in layer.keys() - SECTIONS:
            problem = f"{key} is set here for some hosts only; choose its value with -e, or -e @FILE"
            refusals[key] = DeferredError(problem, layer.locate(key))
    return refusals


def _vars_files(folder: Path, name: str) -> list[Path]:
    """Return the files of one group or host. Ansible takes only the first name that exists."""
    first = next((path for suffix in _SUFFIXES if (path := folder / (name + suffix)).exists()), None)
    return list(_files_under(first)) if first and first.parent == folder else []


def _files_under(path: Path) -> Iterator[Path]:
    """Yield a file, or the files that Ansible reads from a folder, in its order."""
    if not path.is_dir():
        yield path
        return
    try:
        children = sorted(path.iterdir())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Location(str(path))) from None
    for child in children:
        wanted = ("",) if child.is_dir() else _SUFFIXES
        is_hidden_or_backup = child.name.startswith(".") or child.name.endswith("~")
        if child.suffix in wanted and not is_hidden_or_backup:
            yield from _files_under(child)


def _inventory_layers(
    top: LocatedMapping, folder: Path, password_file: Path | None
) -> tuple[LocatedMapping, list[LocatedMapping]]:
    """For a YAML inventory, return the variables that hold the sections, and all layers, lowest first."""
    all_group = _GroupOrHost("all", False, _mapping_at(_mapping_at(top, "all"), "vars"), None)
    scopes = [all_group, *_members(_mapping_at(top, "all"), all_group)]
    for name, group in top.items():
        is_group = isinstance(group, LocatedMapping) and group.keys() & _GROUP_FIELDS
        if name != "all" and (is_group or isinstance(group, DeferredError)):
            scopes += _group(name, _mapping_at(top, name), all_group)
    for scope in scopes:
        _check_spelling(scope.variables)
    owners = [scope for scope in scopes if _has_section(scope.variables)]
    if not owners:
        problem = (
            "no SECRETS or SECRETS_FILE here, at the top or under a group's vars; a manifest needs apiVersion and kind"
        )
        raise InputError(problem, Location(top.location.file))
    if len(owners) > 1:
        problem = f"Secrets are listed for both {owners[0].name} and {owners[1].name}; give each its own vars file"
        raise InputError(problem, owners[1].variables.location)

    # The layers that all of the owner's hosts share: its parents, itself, and each only child below it.
    chain = owners[:1]
    while chain[0].parent:
        chain.insert(0, chain[0].parent)
    while len(below := [scope for scope in scopes if scope.parent is chain[-1]]) == 1:
        chain += below

    def files_of(scopes: Iterable[_GroupOrHost]) -> list[Path]:
        names = dict.fromkeys(("host_vars" if scope.is_host else "group_vars", scope.name) for scope in scopes)
        return [path for kind, name in names for path in _vars_files(folder / kind, name)]

    layers = []
    for level in ([scope for scope in chain if scope.is_host == is_host] for is_host in (False, True)):
        layers += [scope.variables for scope in level]
        layers += [read_variables(path, password_file) for path in files_of(level)]

    rest = [scope for scope in scopes if scope not in chain]
    read = set(files_of(chain))
    unread = _read_if_decryptable([path for path in files_of(rest) if path not in read], password_file)
    return owners[0].variables, [*layers, _host_specific([*(scope.variables for scope in rest), *unread])]


def _group(name: object, group: LocatedMapping, parent: _GroupOrHost) -> list[_GroupOrHost]:
    scope = _GroupOrHost(str(name), False, _mapping_at(group, "vars"), parent)
    return [scope, *_members(group, scope)]


def _members(group: LocatedMapping, scope: _GroupOrHost) -> Iterator[_GroupOrHost]:
    """Yield a group's hosts, and its child groups with everything below them."""
    hosts, children = _mapping_at(group, "hosts"), _mapping_at(group, "children")
    for name in hosts:
        yield _GroupOrHost(str(name), True, _mapping_at(hosts, name), scope)
    for name in children:
        yield from _group(name, _mapping_at(children, name), scope)


def _mapping_at(parent: LocatedMapping, key: object) -> LocatedMapping:
    value = parent.get(key)
    if isinstance(value, DeferredError):
        raise value.error()
    if isinstance(value, LocatedMapping):
        return value
    empty = LocatedMapping(parent.locate(key))
    if key in ("hosts", "children") and isinstance(value, str):  # Ansible's short form for a single name.
        empty[value] = None
    elif value is not None:
        raise InputError("expected a mapping here", parent.locate(key))
    return empty
