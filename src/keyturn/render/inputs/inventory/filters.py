"""The filters and tests that a template may use. Each is known to give Ansible's result, and all others are refused."""

import base64
import datetime
import hashlib
import json
import posixpath
import re
import shlex
from collections.abc import Callable, Iterator
from typing import Any

import yaml
from jinja2 import Environment, Undefined


class UnsupportedError(Exception):
    """A template cannot be rendered as Ansible would. The message is Keyturn's own, and holds no value."""


class MandatoryError(Exception):
    """The `mandatory` filter met an undefined variable, which no later `default` may replace."""


class DecryptedText(str):
    """The text of a `!vault` value. It is marked because Ansible's `to_yaml` would leave it encrypted."""


def to_plain_data(value: Any) -> Any:
    """Return a value as lists, dicts and scalars only. Raises an error if any part is undefined or of another type."""
    if isinstance(value, Undefined):
        value._fail_with_undefined_error()
    if isinstance(value, dict):
        return {key: to_plain_data(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [to_plain_data(item) for item in value]
    if value is None or isinstance(value, str | int | float | datetime.date):
        return value
    raise UnsupportedError(
        "the result is not text, a number, a list or a mapping; a call's () or `| list` may be missing"
    )


def _bytes(value: Any, encoding: str = "utf-8") -> bytes:
    to_plain_data(value)
    return str(value).encode(encoding, "surrogateescape")


def _b64encode(value: Any, encoding: str = "utf-8", urlsafe: bool = False) -> str:
    return base64.b64encode(_bytes(value, encoding), b"-_" if urlsafe else None).decode()


def _b64decode(value: Any, encoding: str = "utf-8", urlsafe: bool = False) -> str:
    return base64.b64decode(_bytes(value), b"-_" if urlsafe else None).decode(encoding, "surrogateescape")


def _hash(value: Any, hashtype: str = "sha1") -> str:
    return hashlib.new(hashtype, _bytes(value)).hexdigest()


def _to_json(value: Any, **options: Any) -> str:
    return json.dumps(to_plain_data(value), default=lambda date: date.isoformat(), **options)


def _parts(value: Any) -> Iterator[Any]:
    """Yield a value and everything that is nested in it."""
    yield value
    for item in value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ():
        yield from _parts(item)


def _to_yaml(value: Any, *, default_flow_style: bool | None = None, **options: Any) -> str:
    parts = list(_parts(value))
    if any(isinstance(part, DecryptedText) for part in parts):
        raise UnsupportedError("Ansible's to_yaml would leave a !vault value encrypted; use to_json")
    shared = [id(part) for part in parts if isinstance(part, dict | list | tuple | datetime.date)]
    if len(set(shared)) < len(shared):
        raise UnsupportedError("to_yaml of data that holds one list or mapping twice is not supported; use to_json")
    text: str = yaml.dump(
        to_plain_data(value),
        None,
        yaml.CSafeDumper,
        allow_unicode=True,
        default_flow_style=default_flow_style,
        **options,
    )
    return text


def _pattern(pattern: str, ignorecase: bool = False, multiline: bool = False) -> re.Pattern[str]:
    return re.compile(pattern, (re.IGNORECASE if ignorecase else 0) | (re.MULTILINE if multiline else 0))


def _regex_replace(
    value: Any, pattern: str, replacement: str = "", ignorecase: bool = False, multiline: bool = False, count: int = 0
) -> str:
    return _pattern(pattern, ignorecase, multiline).sub(replacement, str(value), count)


def _regex_search(value: Any, regex: str, *references: str, **flags: bool) -> Any:
    found = _pattern(regex, **flags).search(str(value))
    if not found or not references:
        return found and found[0]
    return [found[text[3:-1] if text.startswith("\\g<") else int(text.partition("\\")[2])] for text in references]


def _regex_findall(value: Any, regex: str, multiline: bool = False, ignorecase: bool = False) -> list[Any]:
    return _pattern(regex, ignorecase, multiline).findall(str(value))


def _bool(value: Any) -> bool:
    word = str(value).lower()
    if word not in ("true", "yes", "on", "1", "false", "no", "off", "0", "", "none"):
        raise UnsupportedError("the bool filter got neither a true nor a false word")
    return word in ("true", "yes", "on", "1")


def _mandatory(value: Any, msg: str = "") -> Any:
    if isinstance(value, Undefined):
        try:
            value._fail_with_undefined_error()
        except Exception as undefined:
            raise MandatoryError from undefined
    return value


def _ternary(value: Any, true_val: Any, false_val: Any, none_val: Any = None) -> Any:
    choices = {True: true_val, False: false_val}
    return choices[bool(value)] if value is not None or none_val is None else none_val


def _combine(*mappings: Any, recursive: bool = False) -> dict[Any, Any]:
    merged: dict[Any, Any] = {}
    for mapping in (each for item in mappings for each in (item if isinstance(item, list) else [item])):
        for key, value in mapping.items():
            deep = recursive and isinstance(value, dict) and isinstance(merged.get(key), dict)
            merged[key] = _combine(merged[key], value, recursive=True) if deep else value
    return merged


# These decide for themselves what an undefined argument means.
TAKE_UNDEFINED = {"default", "d", "mandatory", "ternary", "defined", "undefined"}

# These filters of Jinja are refused: `random` would change at each run, and the others behave differently in Ansible.
_REFUSED_FILTERS = {"random", "pprint", "groupby", "attr"}

_JINJA: Any = Environment()

FILTERS: dict[str, Callable[..., Any]] = {
    **{name: function for name, function in _JINJA.filters.items() if name not in _REFUSED_FILTERS},
    "b64decode": _b64decode,
    "b64encode": _b64encode,
    "basename": posixpath.basename,
    "bool": _bool,
    "checksum": lambda value: _hash(value),
    "combine": _combine,
    "dict2items": lambda mapping, key_name="key", value_name="value": [
        {key_name: key, value_name: value} for key, value in mapping.items()
    ],
    "dirname": posixpath.dirname,
    "from_json": lambda text: json.loads(text),
    "from_yaml": lambda text: yaml.load(str.__str__(text), yaml.SafeLoader),
    "hash": _hash,
    "items2dict": lambda items, key_name="key", value_name="value": {
        item[key_name]: item[value_name] for item in items
    },
    "mandatory": _mandatory,
    "md5": lambda value: _hash(value, "md5"),
    "quote": lambda value: shlex.quote("" if value is None else str(value)),
    "regex_escape": lambda value: re.escape(str(value)),
    "regex_findall": _regex_findall,
    "regex_replace": _regex_replace,
    "regex_search": _regex_search,
    "sha1": lambda value: _hash(value),
    "split": str.split,
    "ternary": _ternary,
    "to_json": _to_json,
    "to_nice_json": lambda value, indent=4, sort_keys=True, ensure_ascii=True: _to_json(
        value, indent=indent, sort_keys=sort_keys, ensure_ascii=ensure_ascii, separators=(",", ": ")
    ),
    "to_nice_yaml": lambda value, indent=4, **options: _to_yaml(
        value, indent=indent, **{"default_flow_style": False, **options}
    ),
    "to_yaml": _to_yaml,
    "zip": lambda *lists: zip(*lists, strict=False),
}

TESTS: dict[str, Callable[..., Any]] = {
    # `filter` and `test` ask what is installed, and Keyturn's answer would not be Ansible's.
    **{name: function for name, function in _JINJA.tests.items() if name not in ("filter", "test")},
    "match": lambda value, *pattern, **flags: bool(_pattern(*pattern, **flags).match(value)),
    "search": lambda value, *pattern, **flags: bool(_pattern(*pattern, **flags).search(value)),
}
