"""Parses JSON as kubectl does.

JSON is nearly a subset of YAML, but libyaml cannot be used for it: libyaml refuses surrogate pairs, the DEL character
and long keys.
"""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml

from keyturn.errors import InputError, Location
from keyturn.manifests import scalars
from keyturn.manifests.tree import TOO_DEEP, AliasBudget, OutlineNode, Outliner, is_too_deep

_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"|[{}\[\]\n]|[^\s,:{}\[\]]+')
_SURROGATE_ESCAPE = re.compile(r"\\u[dD][89a-fA-F]")


def _integer(text: str) -> scalars.Scalar:
    """Parse an integer. Only one of 19 or more characters can be outside int64, and so become a float."""
    return int(text) if len(text) < 19 else scalars.as_json(int(text))


def _refuse_constant(_word: str) -> None:
    raise json.JSONDecodeError("NaN and Infinity are not JSON", "", 0)


_DECODER = json.JSONDecoder(
    parse_int=_integer, parse_float=lambda text: scalars.as_json(float(text)), parse_constant=_refuse_constant
)


def parse_json(text: str, index: int, start: Location) -> tuple[Any, int]:
    """Return the JSON value that begins at `index`, and the index at which it ends.

    Raises JSONDecodeError if the text is not JSON, so that the caller can try YAML. JSON that Kubernetes cannot hold
    raises InputError at `start`.
    """
    try:
        data, end = _DECODER.raw_decode(text, index)
        if is_too_deep(data):
            raise InputError(TOO_DEEP, start)
        if _SURROGATE_ESCAPE.search(text, index, end):
            # Encoding fails if an escape is half of a pair.
            json.dumps(data, ensure_ascii=False).encode()
    except json.JSONDecodeError:
        raise
    except RecursionError:
        raise InputError(TOO_DEEP, start) from None
    except UnicodeEncodeError:
        raise InputError("a \\u escape in this object is half of a surrogate pair", start) from None
    except (ValueError, OverflowError):
        raise InputError("a number in this object is too large", start) from None
    return data, end


def outline_json(text: str, start: Location, builder: type[Outliner] = Outliner) -> OutlineNode:
    """Return the outline of a JSON value. The text must be one that `parse_json` has accepted."""
    events = _events(text)
    return OutlineNode(0, builder(events.__next__, start, AliasBudget(0)).node(next(events), 1))


def _events(text: str) -> Iterator[yaml.Event]:
    """Yield the events that libyaml would give for valid JSON, so that one builder serves both formats."""
    line = 0
    for match in _TOKEN.finditer(text):
        token = match[0]
        if token == "\n":
            line += 1
            continue
        start, end = (yaml.Mark("", index, line, 0, None, 0) for index in match.span())
        if token in "{[":
            yield (yaml.MappingStartEvent if token == "{" else yaml.SequenceStartEvent)(None, None, True, start, end)
        elif token in "}]":
            yield (yaml.MappingEndEvent if token == "}" else yaml.SequenceEndEvent)(start, end)
        elif token[0] == '"':
            yield yaml.ScalarEvent(None, None, (False, True), json.loads(token), start, end, '"')
        else:
            yield yaml.ScalarEvent(None, None, (True, False), token, start, end)
