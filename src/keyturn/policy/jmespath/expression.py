"""Compiling an expression, with messages that say how to mend the usual mistakes."""

from collections.abc import Iterator
from typing import Any

import jmespath
import jmespath.exceptions

from keyturn.errors import InputError
from keyturn.policy.jmespath.errors import ExpressionError
from keyturn.policy.jmespath.interpreter import SyntaxNode, build

# After the first child of these, names are looked up in that child's result.
_CHAINS = ("subexpression", "index_expression", "pipe", "projection", "value_projection", "filter_projection")


class Expression:
    """A compiled expression. `roots` are the top-level names that it reads, with `@` for the whole of its data."""

    __slots__ = ("_run", "roots", "text", "tree")

    def __init__(self, text: str, tree: SyntaxNode) -> None:
        self.text = text
        self.tree = tree
        self._run = build(tree)
        # JMESPath has no word null, but `x != null` is common and works, as a key that is missing.
        self.roots = frozenset(_roots(tree)) - {"null"}

    def search(self, data: Any) -> Any:
        """Return the result of the expression on `data`. Raises ExpressionError if the data does not fit.

        Any Mapping serves as an object, and its errors pass through, except for KeyError. The result may share parts
        with `data` and with later results, so copy it before changing it.
        """
        try:
            return self._run(data)
        except RecursionError:
            raise ExpressionError("the data is nested too deeply") from None


def compile(text: str) -> Expression:
    """Compile an expression. Raises InputError for bad syntax, or for a call that cannot be right."""
    try:
        return Expression(text, jmespath.compile(text).parsed)
    except jmespath.exceptions.EmptyExpressionError:
        problem = "the expression is empty"
    except jmespath.exceptions.IncompleteExpressionError:
        problem = "the expression ends too early"
    except jmespath.exceptions.ParseError as error:
        problem = f"bad JMESPath syntax at character {error.lex_position + 1}{_hint(text, error.lex_position)}"
    except ValueError:
        problem = "a number in the expression is too long"
    except RecursionError:
        problem = "the expression is nested too deeply"
    raise InputError(problem)


def _hint(text: str, position: int) -> str:
    found = text[position : position + 1]
    if found.isdigit() and text[:position].rstrip().endswith((",", "(", "=", "<", ">", "|")):
        return ": a number goes in backticks, as `1`"
    if found in ("-", "/") or found.isdigit():
        return ': a key with - or / in it goes in double quotes, as data."tls-key"'
    if found in ("'", '"', "`"):
        return ": look for a quote that is not closed, or a missing comma"
    return ""


def _roots(node: SyntaxNode) -> Iterator[str]:
    kind = node["type"]
    if kind == "field":
        yield node["value"]
    elif kind in ("current", "identity"):
        yield "@"
    elif kind not in ("expref", "slice"):
        for child in node["children"][: 1 if kind in _CHAINS else None]:
            yield from _roots(child)
