"""The three forms of Ansible's `-e`."""

import codecs
import re
from pathlib import Path

from keyturn.errors import InputError, Location
from keyturn.render.inputs.inventory.files import read_variables
from keyturn.render.inputs.inventory.tree import Mapping, as_template, load, unresolved

# Spaces end a pair, except in quotes or in Jinja's marks.
_PAIR = re.compile(
    r"""(?P<name>\w+)=(?P<value>(?:"[^"]*"|'[^']*'|\{\{.*?\}\}|\{%.*?%\}|\{#.*?#\}|(?!\{[{%#]|[}%#]\})[^ \n"'])*+)"""
    r"(?:[ \n]+|\Z)",
    re.DOTALL,
)
_ESCAPE = re.compile(r"\\[\\abfnrtv]")
# Ansible's splitter gives these backslashes and marks meanings of their own.
_UNCLEAR = re.compile(r"""\\(?:["' \nNUux]|\Z)|\{[%#]\}""")


def read_extra_vars(argument: str, number: int, password_file: Path | None) -> Mapping:
    """Messages name the argument by its number, as its text may be a value."""
    location = Location(f"--extra-vars #{number}")
    if argument.startswith("@"):
        return read_variables(Path(argument[1:]).expanduser(), password_file)
    if argument.startswith(("{", "[")):
        return load(argument, location.file, on_command_line=True)
    if _UNCLEAR.search(argument):
        raise InputError("a backslash or brace here is unclear in NAME=VALUE; use JSON or @FILE", location)
    variables = Mapping(location)
    rest = argument.lstrip(" \n")
    while rest:
        pair = _PAIR.match(rest)
        if not pair:
            # Ansible drops a stray word, which cuts `password=two words` short.
            raise InputError("expected NAME=VALUE, JSON or @FILE; quote a value that has spaces or braces", location)
        value = _ESCAPE.sub(lambda escape: codecs.decode(escape[0], "unicode_escape"), pair["value"]).strip()
        if len(value) > 1 and value[0] == value[-1] and value[0] in "\"'":
            value = value[1:-1]
        variables[pair["name"]] = unresolved(value, location) or as_template(value, location, on_command_line=True)
        rest = rest[pair.end() :]
    return variables
