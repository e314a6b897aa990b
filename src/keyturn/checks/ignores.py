"""Which findings the user has asked not to see, by annotation or in keyturn.toml."""

import os
from collections.abc import Collection, Iterator, Sequence
from fnmatch import fnmatchcase

from keyturn.checks.findings import RULES, WARNING, Problem
from keyturn.checks.suggestions import NameMatcher, suggestion
from keyturn.config import CheckIgnore
from keyturn.errors import InputError, Location
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import FieldPath, Object
from keyturn.kube.refs import Ref

IGNORE = "keyturn.dev/ignore"
_ALL = frozenset(("all", "*"))


def ignored_rules(body: Object) -> list[str]:
    """Return the rules that an object's `keyturn.dev/ignore` annotation lists."""
    listed = annotations(body).get(IGNORE)
    return str(listed).lower().replace(",", " ").split() if listed else []


def covers(names: Collection[str], rule: str) -> bool:
    """Whether a list of rules includes this one, by its name or as `all`."""
    return any(name in names for name in (rule, *_ALL))


def unknown_rule(body: Object, path: FieldPath = ()) -> Iterator[Problem]:
    """Report each name in the ignore annotation that is not a rule. `path` leads from the object to `body`."""
    for name in ignored_rules(body):
        if name not in RULES and name not in _ALL:
            field = (*path, "metadata", "annotations", IGNORE)
            yield Problem("unknown-rule", WARNING, field, f"{IGNORE} lists {name}, which is no rule", _hint(name))


class Ignores:
    """The rules to ignore according to keyturn.toml and the command line."""

    def __init__(self) -> None:
        self._entries: list[CheckIgnore] = []

    def add(self, entries: Sequence[str | CheckIgnore], origin: Location) -> None:
        """Add entries, of which a string is a rule's name. Raises InputError, at `origin`, for an unknown rule."""
        for given in entries:
            entry = CheckIgnore(rule=given) if isinstance(given, str) else given
            if entry.rule not in RULES and entry.rule not in _ALL:
                raise InputError(f"there is no rule {entry.rule} to ignore; {_hint(entry.rule)}", origin)
            self._entries.append(entry)

    def cover(self, ref: Ref, file: str | None, problem: Problem) -> bool:
        """Whether any entry applies to a problem of the object `ref`, which is written in `file`."""
        return any(
            (entry.rule == problem.rule or entry.rule in _ALL)
            and fnmatchcase(ref.namespace, entry.namespace)
            and any(named and _matches_object(entry.object, named) for named in (ref, problem.about))
            and (entry.file == "*" or (file is not None and fnmatchcase(os.path.relpath(file), entry.file)))
            for entry in self._entries
        )


def _matches_object(pattern: str, ref: Ref) -> bool:
    return fnmatchcase(str(ref) if "/" in pattern else ref.name, pattern.lower())


def _hint(name: str) -> str:
    return suggestion(NameMatcher(RULES).closest(name), "see `keyturn check --rules`")
