"""Checking a call when its expression is compiled, and suggesting the right call for a wrong one."""

import difflib
import re
from typing import Any

from keyturn.errors import InputError
from keyturn.policy.jmespath import functions  # noqa: F401  (fills the table)
from keyturn.policy.jmespath.registry import FUNCTIONS, Function, type_name

_REFUSED = {"is_external_url": "it asks a DNS server, and policies here call no other service"}
# What Helm's templates and other languages call them.
_KNOWN_AS = {
    "b64enc": "base64_encode",
    "b64dec": "base64_decode",
    "upper": "to_upper",
    "lower": "to_lower",
    "sha256sum": "sha256",
    "from_json": "parse_json",
    "from_yaml": "parse_yaml",
    "to_json": "to_string",
    "concat": "join",
    "len": "length",
    "now": "time_now",
}


def find_function(name: str, arguments: list[dict[str, Any]]) -> Function:
    """Return the function that a call names. `arguments` are nodes of the syntax tree.

    Raises InputError for an unknown name, a wrong number of arguments, or a literal of the wrong type.
    """
    if name in _REFUSED:
        raise InputError(f"the function {name} is not supported: {_REFUSED[name]}")
    found = FUNCTIONS.get(name)
    if found is None:
        raise InputError(f"there is no function {name}{_suggestion(name)}")
    if not found.takes(len(arguments)):
        count = len(found.parameters)
        wanted = f"{'at least ' * found.variadic}{count} argument{'s' * (count != 1)}"
        other = f", or {FUNCTIONS['replace_all'].usage}" if name == "replace" else ""
        raise InputError(f"{name} takes {wanted}, not {len(arguments)}: write {found.usage}{other}")
    for index, node in enumerate(arguments):
        if node["type"] in ("literal", "expref"):
            given = "&expression" if node["type"] == "expref" else type_name(node["value"])
            if problem := found.mismatch(index, given):
                raise InputError(problem + "; a number goes in backticks, as `1`" * ("must be number" in problem))
    return found


def _suggestion(name: str) -> str:
    snake = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", name).lower()
    close = difflib.get_close_matches(_KNOWN_AS.get(snake, snake), FUNCTIONS, n=1, cutoff=0.7)
    return f": write {FUNCTIONS[close[0]].usage}" if close else ""
