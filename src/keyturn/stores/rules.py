"""Who may read which paths."""

import re
from collections.abc import Iterable, Mapping

from keyturn import go
from keyturn.config import PathRules
from keyturn.errors import InputError

# A single star ends wherever a path's step, a Secret's namespace or a URL's host does.
_WILDCARDS = {"**": ".*", "*": r"[^/:?#\\]*"}
_SPECIAL = re.compile(r"(\*\*?|\{project\}|\{namespace\})")
# Longer than any store allows; it bounds the time that a pattern takes.
_MAX_PATH = 2048


class ForbiddenError(InputError):
    """The administrator's rules do not allow the path. The store was not asked, so this says nothing of it."""


def matches(text: str, patterns: Iterable[str], *, project: str | None, namespace: str | None) -> bool:
    """`*` stands for one part of a path, and `**` for anything. With an unknown name, nothing matches."""
    names = {"{project}": project, "{namespace}": namespace}
    parts = _WILDCARDS | {variable: re.escape(name) if name else "(?!)" for variable, name in names.items()}
    return len(text) <= _MAX_PATH and any(
        re.fullmatch("".join(parts.get(part) or re.escape(part) for part in _SPECIAL.split(pattern)), text)
        for pattern in patterns
    )


def check_path(path: str, rules: PathRules, *, project: str | None = None, namespace: str | None = None) -> None:
    """Raise ForbiddenError unless the rules for this project and for this namespace both allow the path.

    None leaves that kind of rule out, as for a reader that belongs to no project.
    """
    for kind, table, name in (("project", rules.projects, project), ("namespace", rules.namespaces, namespace)):
        if table is not None and name is not None:
            _check_plain(path)
            if not matches(path, [*table.get(name, ()), *table.get("*", ())], project=project, namespace=namespace):
                raise ForbiddenError(f'{kind} "{name}" may not read {path}: see [paths.{kind}s] in keyturn.toml')


def check_validation(path: str, settings: Mapping[str, str]) -> None:
    """AVP_PATH_VALIDATION, which here must match from the path's start."""
    if not (pattern := settings.get("AVP_PATH_VALIDATION")):
        return
    if (allowed := go.regex(pattern)) is None:
        raise InputError("AVP_PATH_VALIDATION is not a valid RE2 pattern")
    _check_plain(path)
    if not allowed.match(path):
        hint = "; the pattern must match from the path's start" if allowed.search(path) else ""
        raise ForbiddenError(f"AVP_PATH_VALIDATION does not allow {path}{hint}")


def _check_plain(path: str) -> None:
    if {".", ".."} & set(path.split("/")):
        raise ForbiddenError(f"where path rules hold, {path} may not have . or .. as a part")
