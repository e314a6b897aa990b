"""kubectl's JSONPath templates, for the modifier `jsonPath`, and the JSON that they read and write.

A template is compiled into steps. Each step takes one item of the data and yields the items that it selects there.
Failures are ValueErrors that quote neither the template nor the data.
"""

import json
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

_Step: TypeAlias = Callable[[Any, "_Work"], Iterator[Any]]

# Each `..`, union and range multiplies the items that the next one works on, so a short template can ask for endless
# work. A run may handle this many items, and write this many characters, for each character of the template and the
# JSON. A short JSON text counts as _SHORT_TEXT characters.
_WORK_PER_CHARACTER = 20
_SHORT_TEXT = 1000

# These patterns are left for `re` to compile when they are first used, because most runs have no template.
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_PART = rf"\{{((?:{_QUOTED}|[^{{}}'\"])*+)\}}|[^{{]+"
_NAME = r"(?:[^\s.,\[\]$@{}\\]|\\.)"
_STEP = (
    rf"\s*(?:[$@]|(?P<descend>\.\.)(?P<below>{_NAME}*)|\.(?P<name>{_NAME}*)"
    rf"|\[\?\((?P<filter>(?:{_QUOTED}|[^)'\"])*+)\)\]|\[(?P<index>(?:{_QUOTED}|[^\]'\"])*+)\])\s*"
)
_COMPARISON = r"([^!<>=]+)(==|!=|<=|<)(.+)"
_OPERATORS = {"==": operator.eq, "!=": operator.ne, "<": operator.lt, "<=": operator.le}
_SLICE = r"(-?\d{1,9})?:(-?\d{1,9})?(?::([1-9]\d{0,8})?)?"
_INVALID = "the template is not valid JSONPath"
_GO_ESCAPES = {ord(char): f"\\u{ord(char):04x}" for char in "<>&\u2028\u2029"}


class JsonNumber(str):
    """A number that is kept as the digits that it was stored with, so that none is lost to rounding."""

    __slots__ = ()


class _Work:
    """What one run of a template may still do."""

    def __init__(self, size: int) -> None:
        self._left = _WORK_PER_CHARACTER * size

    def spend(self, amount: int) -> None:
        self._left -= amount
        if self._left < 0:
            raise ValueError("the template selects the same parts of the value too many times")


class _Range(NamedTuple):
    """A `{range ...}` loop: the steps that select its items, and the parts of the template up to its `{end}`."""

    steps: list[_Step]
    body: list[Any]


def load(text: str) -> Any:
    """Parse JSON, with a JsonNumber for each number. Raises ValueError."""

    def not_json(_word: str) -> None:
        raise ValueError

    try:
        return json.loads(text, parse_int=JsonNumber, parse_float=JsonNumber, parse_constant=not_json)
    except (ValueError, RecursionError):
        raise ValueError("the value is not JSON") from None


def dump(data: Any) -> str:
    """Write compact JSON as Go spells it, so that a hash of it is the same as with argocd-vault-plugin."""
    if isinstance(data, dict):
        return "{" + ",".join(f"{dump(key)}:{dump(data[key])}" for key in sorted(data)) + "}"
    if isinstance(data, list):
        return f"[{','.join(map(dump, data))}]"
    return data if isinstance(data, JsonNumber) else json.dumps(data, ensure_ascii=False).translate(_GO_ESCAPES)


def compile_template(template: str) -> Callable[[str], str]:
    """Return a function that runs the template on a JSON text. Both raise ValueError if they fail."""
    bodies: list[list[Any]] = [[]]
    for match in _matches(_PART, template):
        action = (match[1] or "").strip()
        if match[1] is None:
            bodies[-1].append(match[0])
        elif re.fullmatch(_QUOTED, action):
            bodies[-1].append(_unquoted(action))
        elif action == "end" and len(bodies) > 1:
            bodies.pop()
        elif action.startswith("range "):
            bodies[-1].append(loop := _Range(_steps(action.removeprefix("range ")), []))
            bodies.append(loop.body)
        else:
            bodies[-1].append(_steps(action))
    if "{" not in template:
        raise ValueError("the template needs braces, as in {.password}")
    if len(bodies) > 1:
        raise ValueError("a {range} has no {end}")
    return lambda text: "".join(_run(bodies[0], load(text), _Work(len(template) + max(len(text), _SHORT_TEXT))))


def _run(body: list[Any], data: Any, work: _Work) -> Iterator[str]:
    for part in body:
        if isinstance(part, str):
            work.spend(1 + len(part))
            yield part
        elif isinstance(part, _Range):
            for item in _select(part.steps, data, work):
                yield from _run(part.body, item, work)
        elif found := _select(part, data, work):
            yield " ".join(_printed(item, work) for item in found)
        else:
            raise ValueError("the template matches nothing in the value")


def _printed(item: Any, work: _Work) -> str:
    text = item if isinstance(item, str) else dump(item)
    work.spend(len(text))
    return text


def _select(steps: list[_Step], data: Any, work: _Work) -> list[Any]:
    work.spend(1 + len(steps))
    found = [data]
    for step in steps:
        parents, found = found, []
        for parent in parents:
            for child in step(parent, work):
                work.spend(1)
                found.append(child)
    return found


def _matches(pattern: str, text: str) -> Iterator[re.Match[str]]:
    """Yield matches that cover the whole text, one after the other, or raise ValueError."""
    index = 0
    while index < len(text):
        if not (match := re.compile(pattern).match(text, index)):
            raise ValueError(_INVALID)
        index = match.end()
        yield match


def _steps(expression: str) -> list[_Step]:
    steps: list[_Step] = []
    for match in _matches(_STEP, expression):
        if match["descend"]:
            steps.append(_descendants)
        if name := match["below"] or match["name"]:
            steps.append(_children if name == "*" else _member(re.sub(r"\\(.)", r"\1", name)))
        elif match["filter"] is not None:
            steps.append(_filter(match["filter"]))
        elif match["index"] is not None:
            steps.append(_union([_subscript(part.strip()) for part in match["index"].split(",")]))
    return steps


def _children(data: Any, _work: _Work) -> Iterator[Any]:
    return iter(data.values() if isinstance(data, dict) else data if isinstance(data, list) else ())


def _descendants(data: Any, work: _Work) -> Iterator[Any]:
    if isinstance(data, dict | list):
        yield data
        work.spend(len(data))
        for child in _children(data, work):
            yield from _descendants(child, work)


def _member(name: str) -> _Step:
    return lambda data, _work: iter([data[name]] if isinstance(data, dict) and name in data else ())


def _union(steps: list[_Step]) -> _Step:
    def select(data: Any, work: _Work) -> Iterator[Any]:
        work.spend(len(steps))
        return (item for step in steps for item in step(data, work))

    return select


def _subscript(text: str) -> _Step:
    if text == "*":
        return _children
    if re.fullmatch(_QUOTED, text):
        return _member(re.sub(r"\\(.)", r"\1", text[1:-1]))
    if re.fullmatch(r"-?\d{1,9}", text):
        part = slice(int(text), int(text) + 1 or None)
    elif match := re.fullmatch(_SLICE, text):
        part = slice(*(int(bound) if bound else None for bound in match.groups()))
    else:
        raise ValueError(_INVALID)
    return lambda data, _work: iter(data[part] if isinstance(data, list) else ())


def _filter(condition: str) -> _Step:
    match = re.fullmatch(_COMPARISON, condition)
    left = _steps(match[1] if match else condition)
    right = _operand(match[3].strip()) if match else None

    def holds(item: Any, work: _Work) -> bool:
        found = _select(left, item, work)
        if not match or not right:
            return bool(found)
        pairs = ((_comparable(one), _comparable(other)) for one in found for other in right(item, work))
        try:
            return any(_OPERATORS[match[2]](*pair) for pair in pairs)
        except TypeError:
            raise ValueError("a filter compares values of different types") from None

    return lambda data, work: (item for item in _children(data, work) if holds(item, work))


def _operand(text: str) -> Callable[[Any, _Work], list[Any]]:
    if text.startswith(("@", ".")):
        steps = _steps(text)
        return lambda item, work: _select(steps, item, work)
    try:
        constant = _unquoted(text) if re.fullmatch(_QUOTED, text) else load(text)
    except ValueError:
        raise ValueError(_INVALID) from None
    return lambda _item, _work: [constant]


def _comparable(item: Any) -> Any:
    return json.loads(item) if isinstance(item, JsonNumber) else item


def _unquoted(text: str) -> str:
    return re.sub(r"\\(.)", lambda match: {"n": "\n", "t": "\t", "r": "\r"}.get(match[1], match[1]), text[1:-1])
