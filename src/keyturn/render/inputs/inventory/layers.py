"""Collect an inventory's variables in Ansible's order of precedence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.render.inputs.inventory.detect import SECTIONS
from keyturn.render.inputs.inventory.extra_vars import read_extra_vars
from keyturn.render.inputs.inventory.files import parse_variables, read_variables, vars_folder
from keyturn.render.inputs.inventory.settings import InventorySettings
from keyturn.render.inputs.inventory.tree import Mapping, Refused

_SUFFIXES = ("", ".yml", ".yaml", ".json")
_RESERVED = {"environment", "groups", "group_names"}
_GROUP_FIELDS = {"vars", "hosts", "children"}


@dataclass(eq=False)
class _Scope:
    """A group or a host of a YAML inventory."""

    name: str
    is_host: bool
    variables: Mapping
    parent: "_Scope | None"


def collect_variables(text: str, name: str, folder: Path, settings: InventorySettings) -> Mapping:
    password_file = settings.vault_password_file
    top = parse_variables(text, name, password_file)
    _check_spelling(top)
    if _has_section(top):
        own, layers = top, _vars_file_layers(top, folder / Path(name).name, password_file)
    else:
        own, layers = _inventory_layers(top, folder, password_file)
    layers += [read_extra_vars(raw, number, password_file) for number, raw in enumerate(settings.extra_vars, 1)]

    variables = Mapping(top.location)
    for layer in layers:
        variables.update(layer)
        variables.locations.update((key, layer.locate(key)) for key in layer)
    for reserved in variables.keys() & _RESERVED:
        problem = f"Ansible puts a value of its own in place of {reserved}; rename this variable"
        variables[reserved] = Refused(problem, variables.locate(reserved))
    for section in SECTIONS:
        if section not in own:
            variables.pop(section, None)  # Another file's Secrets are read when that file is named.
        elif variables[section] is not own[section]:
            problem = f"{section} is also set at {variables.locate(section)}, and Ansible would drop these entries"
            raise InputError(problem, own.locate(section))
    return variables


def _has_section(variables: Mapping) -> bool:
    return any(section in variables for section in SECTIONS)


def _check_spelling(variables: Mapping) -> None:
    """A section under a slightly different name would otherwise be passed over in silence."""
    for key, value in variables.items():
        stem = str(key).upper().replace("-", "").replace("_", "").replace("S", "")
        meant = {"ECRET": "SECRETS", "ECRETFILE": "SECRETS_FILE"}.get(stem, key)
        groups = value.values() if isinstance(value, Mapping) else ()
        if meant != key and any(isinstance(group, Mapping) and "values" in group for group in groups):
            raise InputError(f"{key} must be spelt {meant}", variables.locate(key))


def _vars_file_layers(own: Mapping, path: Path, password_file: Path | None) -> list[Mapping]:
    """Under group_vars or host_vars, a file comes with `group_vars/all` and the rest of its own group or host."""
    inside = vars_folder(path.parent)
    if inside is None or not path.is_file():
        return [own]
    path = path.parent.resolve() / path.name
    top = path.relative_to(inside).parts[0]
    paths = [*_vars_files(inside.parent / "group_vars", "all"), *_expand(inside / top), path]
    layers = [own if each == path else read_variables(each, password_file) for each in dict.fromkeys(paths)]

    above = ["host_vars"] if inside.name == "group_vars" else []
    if above and Path(top).stem == "all":
        above.append("group_vars")
    others = [each for name in above if (inside.parent / name).is_dir() for each in _expand(inside.parent / name)]
    return [*layers, _by_host(_readable([each for each in others if each not in paths], password_file))]


def _readable(paths: list[Path], password_file: Path | None) -> Iterator[Mapping]:
    for path in paths:
        try:
            yield read_variables(path, password_file)
        except InputError:
            # With this password Ansible could not read it either, so it belongs to hosts outside the play.
            if password_file is None:
                raise


def _by_host(layers: Iterable[Mapping]) -> Mapping:
    """Keyturn runs on no host, so it cannot pick among values that only some hosts have."""
    refusals = Mapping(Location(""))
    for layer in layers:
        for key in layer.keys() - SECTIONS:
            problem = f"{key} is set here for some hosts only; choose its value with -e, or -e @FILE"
            refusals[key] = Refused(problem, layer.locate(key))
    return refusals


def _vars_files(folder: Path, name: str) -> list[Path]:
    first = next((path for suffix in _SUFFIXES if (path := folder / (name + suffix)).exists()), None)
    return list(_expand(first)) if first and first.parent == folder else []


def _expand(path: Path) -> Iterator[Path]:
    if not path.is_dir():
        yield path
        return
    try:
        children = sorted(path.iterdir())
    except OSError as error:
        raise InputError(f"cannot be read: {error.strerror}", Location(str(path))) from None
    for child in children:
        wanted = ("",) if child.is_dir() else _SUFFIXES
        if child.suffix in wanted and not child.name.startswith(".") and not child.name.endswith("~"):
            yield from _expand(child)


def _inventory_layers(top: Mapping, folder: Path, password_file: Path | None) -> tuple[Mapping, list[Mapping]]:
    """The variables that hold the sections, and every layer that a play on those hosts would see."""
    everyone = _Scope("all", False, _mapping_at(_mapping_at(top, "all"), "vars"), None)
    scopes = [everyone, *_members(_mapping_at(top, "all"), everyone)]
    for name, group in top.items():
        if name != "all" and (
            isinstance(group, Refused) or (isinstance(group, Mapping) and group.keys() & _GROUP_FIELDS)
        ):
            scopes += _group(name, _mapping_at(top, name), everyone)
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

    chain = owners[:1]
    while chain[0].parent:
        chain.insert(0, chain[0].parent)
    while len(below := [scope for scope in scopes if scope.parent is chain[-1]]) == 1:
        chain += below

    def files_of(scopes: Iterable[_Scope]) -> list[Path]:
        names = dict.fromkeys(("host_vars" if scope.is_host else "group_vars", scope.name) for scope in scopes)
        return [path for kind, name in names for path in _vars_files(folder / kind, name)]

    layers = []
    for level in ([scope for scope in chain if scope.is_host == is_host] for is_host in (False, True)):
        layers += [scope.variables for scope in level]
        layers += [read_variables(path, password_file) for path in files_of(level)]

    rest = [scope for scope in scopes if scope not in chain]
    read = set(files_of(chain))
    unread = _readable([path for path in files_of(rest) if path not in read], password_file)
    return owners[0].variables, [*layers, _by_host([*(scope.variables for scope in rest), *unread])]


def _group(name: object, group: Mapping, parent: _Scope) -> list[_Scope]:
    scope = _Scope(str(name), False, _mapping_at(group, "vars"), parent)
    return [scope, *_members(group, scope)]


def _members(group: Mapping, scope: _Scope) -> Iterator[_Scope]:
    hosts, children = _mapping_at(group, "hosts"), _mapping_at(group, "children")
    for name in hosts:
        yield _Scope(str(name), True, _mapping_at(hosts, name), scope)
    for name in children:
        yield from _group(name, _mapping_at(children, name), scope)


def _mapping_at(parent: Mapping, key: object) -> Mapping:
    value = parent.get(key)
    if isinstance(value, Refused):
        raise value.error()
    if isinstance(value, Mapping):
        return value
    empty = Mapping(parent.locate(key))
    if key in ("hosts", "children") and isinstance(value, str):  # Ansible's short form for a single name.
        empty[value] = None
    elif value is not None:
        raise InputError("expected a mapping here", parent.locate(key))
    return empty
