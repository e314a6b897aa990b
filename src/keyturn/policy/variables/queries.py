"""JMESPath expressions that may have variables nested in them.

Kyverno pastes a nested variable into the text of its expression. Here its value is quoted to suit the place where it
stands, so that it stays data and cannot add syntax.
"""

import json
import re
from collections.abc import Sequence
from typing import Any

from keyturn.errors import InputError
from keyturn.go.encoding import as_text
from keyturn.policy import jmespath
from keyturn.policy.jmespath import MAX_SIZE, TOO_LARGE, ExpressionError, ExpressionLimitError, UnknownKeyError, size_of
from keyturn.policy.results import RuleError
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables.braces import ParsedVariable, Part
from keyturn.policy.variables.scope import VariableScope

# Stands in the text of an expression for each variable that is nested in it.
_HOLE = "\0"
# A quoted text or a word. A quote that is not closed takes the rest, so that the rest is not searched for each one.
_TOKEN = re.compile(
    r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+"|`(?:\\.|[^`\\])*+`|[\w\x00]+|(?P<unclosed>['"`].*)""", re.DOTALL
)
_JSON_TOKEN = re.compile(r'"(?:\\.|[^"\\])*+"?|\x00')
_WORD = re.compile(r"-?\w+", re.ASCII)
_UNSUPPORTED = ("request.requestKind", "request.requestResource", "request.options")
_MAX_SOURCE_LENGTH = 200
_SELF = "@"
# Kyverno's way for a rule on Pods to read the controller itself, and not its Pod template.
_UNTRANSLATED = 'request."object"'


class UnresolvedVariableError(RuleError):
    """An expression names a key that is not there."""


class Query:
    """One expression of a policy. Compiling it adds what the expression reads to the rule's facts.

    `at_root` is false for an expression that runs on a given value, such as an apiCall's answer, and not on the
    variables.
    """

    def __init__(self, parts: Sequence[Part], node: PolicyNode, *, at_root: bool = True) -> None:
        if any(isinstance(part, str) and _HOLE in part for part in parts):
            raise node.error("an expression holds a NUL character")
        self._text = "".join(_HOLE if isinstance(part, ParsedVariable) else part for part in parts).strip()
        if _UNTRANSLATED in self._text:
            self._text = self._text.replace(_UNTRANSLATED, "request.controller")
            node.facts.reads_controller = True
        self._inner = [Query(part.parts, node) for part in parts if isinstance(part, ParsedVariable)]
        self.source = " ".join("".join(part if isinstance(part, str) else part.source for part in parts).split())
        if len(self.source) > _MAX_SOURCE_LENGTH:
            self.source = f"{self.source[:_MAX_SOURCE_LENGTH]}..."
        try:
            self._expression = jmespath.compile(self._with_stand_ins() if self._inner else self._text)
        except InputError as error:
            raise node.error(f"in {{{{ {self.source} }}}}: {error.message}") from None
        self._reads_current_value = at_root and self._expression.roots == {_SELF}
        facts = node.facts
        facts.has_variables = True
        facts.reads_clock |= "time_now" in self._text or "time_since" in self._text
        facts.is_random |= bool(re.search(r"\brandom\s*\(", self._text))
        facts.reads_roles |= bool(re.search(r"\brequest\.(?:roles|clusterRoles)\b", self._text))
        for name in _UNSUPPORTED:
            if name in self._text:
                raise node.error(f"{name} is not supported")
        if at_root and not self._inner:
            facts.used |= dict.fromkeys(self._expression.roots - facts.used.keys(), node)

    def run(self, scope: VariableScope) -> Any:
        """Return the result of the expression on the variables of `scope`. Raises RuleError."""
        if self._reads_current_value:
            return self.search(scope, scope.current())
        return self.search(scope, scope)

    def search(self, scope: VariableScope, data: Any) -> Any:
        """Return the result of the expression on `data`, with nested variables from `scope`. Raises RuleError."""
        try:
            if not self._inner:
                return self._expression.search(data)
            return jmespath.compile(self._with_values([query.run(scope) for query in self._inner])).search(data)
        except UnknownKeyError as error:
            # A key that a nested variable gave may be a value.
            named = not self._inner or error.key in self._text
            raise UnresolvedVariableError(
                f"{{{{ {self.source} }}}}: {error.message if named else 'a key is missing'}"
            ) from None
        except InputError as error:
            is_safe = isinstance(error, ExpressionError | ExpressionLimitError) or not self._inner
            problem = error.message if is_safe else "a nested variable does not fit its place; put it in quotes"
            raise RuleError(f"{{{{ {self.source} }}}}: {problem}") from None

    def _with_stand_ins(self) -> str:
        """Return the text with a stand-in for each nested variable, to check the rest of the syntax at load."""

        def stand_in(token: re.Match[str]) -> str:
            if _HOLE not in token[0] or token["unclosed"]:
                return token[0]
            before, after = _neighbours(token)
            is_index = token[0] == _HOLE and before in ("[", ":") and after in ("]", ":")
            if is_index:
                return "0"
            return "x.x" if before != "." and token[0][0] in "'`" else "x"

        return _TOKEN.sub(stand_in, self._text)

    def _with_values(self, values: list[Any]) -> str:
        """Return the text with the values of the nested variables, each quoted for the token that it is in."""
        pending = iter(values)

        def pasted(text: str, escape: bool = False) -> str:
            def one(_: object) -> str:
                value = as_text(next(pending))
                return json.dumps(value)[1:-1] if escape else value

            return re.sub(_HOLE, one, text)

        def fill(found: re.Match[str]) -> str:
            token = found[0]
            if _HOLE not in token:
                return token
            if token[0] == "'":
                return _literal(json.dumps(pasted(token[1:-1].replace("\\'", "'"))))
            if token[0] == '"':
                return pasted(token, escape=True)
            if token[0] == "`":
                inside = token[1:-1].replace("\\`", "`")
                return _literal(_JSON_TOKEN.sub(lambda each: _in_json(each[0], pasted), inside))
            text, (before, after) = pasted(token), _neighbours(found)
            if before == ".":
                return json.dumps(text)
            if _WORD.fullmatch(text) and after != "(":
                return text
            return _literal(_one_value(text))

        return _TOKEN.sub(fill, self._text)


def _neighbours(token: re.Match[str]) -> tuple[str, str]:
    """Return the nearest character on each side of a token that is not white space, or "" where there is none."""
    text = token.string
    before, after = (
        next((text[index] for index in indexes if not text[index].isspace()), "")
        for indexes in (reversed(range(token.start())), range(token.end(), len(text)))
    )
    return before, after


def _in_json(token: str, pasted: Any) -> str:
    return _one_value(pasted(token)) if token == _HOLE else str(pasted(token, True))


def _one_value(text: str) -> str:
    """Return the text as JSON: as it is if it is valid JSON, and otherwise as a string."""
    try:
        return json.dumps(json.loads(text))
    except (ValueError, RecursionError):
        return json.dumps(text)


def _literal(json_text: str) -> str:
    return "`" + json_text.replace("`", "\\u0060") + "`"


def within_size_limit(value: Any) -> Any:
    """Return the value unchanged, or raise RuleError if it is too large."""
    if size_of(value) > MAX_SIZE:
        raise RuleError(TOO_LARGE)
    return value
