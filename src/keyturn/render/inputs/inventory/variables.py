"""Reading one source of variables: a vars file, which may be encrypted, or an `-e` argument."""

import codecs
import re
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.manifests import ansible_vault
from keyturn.manifests.files import decode, read_text
from keyturn.render.inputs.inventory.tree import LocatedMapping, as_template, load, placeholder_error

VARS_FOLDERS = ("group_vars", "host_vars")
# Spaces end a pair, except in quotes or in Jinja's marks.
_PAIR = re.compile(
    r"""(?P<name>\w+)=(?P<value>(?:"[^"]*"|'[^']*'|\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|(?!\{[{%#]|[}%#]\})[^ \n"'])*+)"""
    r"(?:[ \n]+|\Z)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\[\\abfnrtv]")
# Ansible's splitter gives these backslashes and marks meanings of their own.
_UNCLEAR = re.compile(r"""\\(?:["' \nNUux]|\Z)|\{[%#]\}""")


def parse_variables(text: str, name: str, password_file: Path | None) -> LocatedMapping:
    """Return the variables in the text of the file `name`, which is decrypted first if need be."""
    if ansible_vault.is_encrypted(text):
        text = decode(ansible_vault.decrypt(text, password_file, Location(name)), name)
    return load(text, name)


def read_variables(path: Path, password_file: Path | None) -> LocatedMapping:
    """Return the variables in a file, which is decrypted first if need be."""
    return parse_variables(read_text(path), str(path), password_file)


def vars_folder(folder: Path) -> Path | None:
    """Return the `group_vars` or `host_vars` that `folder` is or is in, or None if there is none."""
    folder = folder.resolve()
    return next((path for path in (folder, *folder.parents[:2]) if path.name in VARS_FOLDERS), None)


def read_extra_vars(argument: str, number: int, password_file: Path | None) -> LocatedMapping:
    """Return the variables of one `-e` argument: `NAME=VALUE ...`, JSON or YAML, or `@FILE`.

    Messages name the argument by its `number`, because its text may be a value.
    """
    location = Location(f"--extra-vars #{number}")
    if argument.startswith("@"):
        return read_variables(Path(argument[1:]).expanduser(), password_file)
    if argument.startswith(("{", "[")):
        return load(argument, location.file, on_command_line=True)
    if _UNCLEAR.search(argument):
        raise InputError("a backslash or brace here is unclear in NAME=VALUE; use JSON or @FILE", location)
    variables = LocatedMapping(location)
    rest = argument.lstrip(" \n")
    while rest:
        pair = _PAIR.match(rest)
        if not pair:
            # Ansible drops a stray word, which cuts `password=two words` short.
            raise InputError("expected NAME=VALUE, JSON or @FILE; quote a value that has spaces or braces", location)
        value = _ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), pair["value"]).strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        variables[pair["name"]] = placeholder_error(value, location) or as_template(
            value, location, on_command_line=True
        )
        rest = rest[pair.end() :]
    return variables
