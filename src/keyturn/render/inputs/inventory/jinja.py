"""Jinja as ansible-core 2.19 and later configure it, in a sandbox.

Ansible differs from plain Jinja in three main ways. A variable is rendered only when it is used, a template that is one
expression keeps that expression's type, and an undefined value passes through filters until something prints it.
"""

import ast
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NoReturn

from jinja2 import ChainableUndefined, StrictUndefined, Undefined, nodes, pass_context
from jinja2.lexer import Lexer, Token
from jinja2.nativetypes import NativeCodeGenerator
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment, modifies_known_mutable
from jinja2.visitor import NodeTransformer

from keyturn.render.inputs.inventory.filters import FILTERS, TAKE_UNDEFINED, TESTS, UnsupportedError, to_plain_data

_HEADER = "#jinja2:"
_HEADER_OPTIONS: dict[str, type] = {
    **{f"{mark}_{side}_string": str for mark in ("block", "variable", "comment") for side in ("start", "end")},
    **dict.fromkeys(("line_statement_prefix", "line_comment_prefix", "newline_sequence"), str),
    **dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), bool),
}
# These internal names hold a space, so that no template can spell them.
_FORCE = "force value"
_RESOLVE = "resolve name"


class AnsibleUndefined(StrictUndefined, ChainableUndefined):
    """An undefined value. `a.b.c | default(x)` works on it, but printing it in any way is an error."""

    __slots__ = ()

    def __repr__(self) -> NoReturn:
        self._fail_with_undefined_error()


class LazyValue:
    """A variable, or a part of one, that is rendered only when it is used. So `db.url` may refer to `db.host`."""

    def __init__(self, raw: Any, evaluate: Callable[[Any], Any]) -> None:
        self._raw = raw
        self._evaluate = evaluate

    def force(self) -> Any:
        """Render the whole value, and return it."""
        return self._evaluate(self._raw)

    def part(self, key: Any) -> Any:
        """Return one item without rendering the others, or None if Jinja must look at the whole value."""
        if isinstance(self._raw, dict) and isinstance(key, str | int) and not hasattr(dict, str(key)):
            return LazyValue(self._raw[key], self._evaluate) if key in self._raw else AnsibleUndefined(name=str(key))
        if isinstance(self._raw, list) and isinstance(key, int) and -len(self._raw) <= key < len(self._raw):
            return LazyValue(self._raw[key], self._evaluate)
        return None


class SharedDict(dict[Any, Any]):
    """A mapping that is part of a variable. Every template sees the same object, so none may change it."""


class SharedList(list[Any]):
    """A list that is part of a variable. Every template sees the same object, so none may change it."""


def _force(value: Any) -> Any:
    return value.force() if isinstance(value, LazyValue) else value


class _ForceReferences(NodeTransformer):
    """Forces each whole reference such as `a.b[c]`, so that only a further `.` or `[]` ever sees a LazyValue."""

    def _reference(self, node: nodes.Expr) -> nodes.Expr:
        if isinstance(node, nodes.Name) and node.ctx != "load":
            return node
        return nodes.Filter(self._chain(node), _FORCE, [], [], None, None, lineno=node.lineno)

    visit_Name = visit_Getattr = visit_Getitem = _reference

    def _chain(self, node: nodes.Expr) -> Any:
        if isinstance(node, nodes.Getitem):
            node.arg = self.visit(node.arg)
            # Jinja slices without asking the environment.
            node.node = self.visit(node.node) if isinstance(node.arg, nodes.Slice) else self._chain(node.node)
        elif isinstance(node, nodes.Getattr):
            node.node = self._chain(node.node)
        elif not isinstance(node, nodes.Name):
            return self.visit(node)
        return node


class _LiteralBackslashes(Lexer):
    """Takes a backslash in a string inside `{{ }}` literally, as Ansible does for templates that are in YAML."""

    def wrap(self, stream: Iterable[tuple[int, str, str]], *args: Any, **kwargs: Any) -> Iterator[Token]:
        def protect() -> Iterator[tuple[int, str, str]]:
            opened_by = ""
            for line, kind, text in stream:
                opened_by = kind if kind.endswith("_begin") else opened_by
                literal = kind == "string" and opened_by == "variable_begin"
                yield line, kind, text.replace("\\", r"\\") if literal else text

        return super().wrap(protect(), *args, **kwargs)


class _Variables(Context):
    """Looks each name up in the inventory at the moment when a template uses it."""

    def resolve_or_missing(self, key: str) -> Any:
        if key in self.vars:
            return self.vars[key]
        # A variable named `namespace` or `range` hides Jinja's function.
        found = self.parent[_RESOLVE](key)
        return self.parent.get(key, found) if isinstance(found, AnsibleUndefined) else found


def _adapt(name: str, function: Callable[..., Any], *, is_test: bool) -> Callable[..., Any]:
    """Wrap a filter or test, so that it treats undefined arguments and iterators as Ansible's do.

    An undefined argument passes through a filter, for a later `default`, and fails a test. An iterator becomes a list.
    """

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        if name not in TAKE_UNDEFINED:
            for argument in (*args, *kwargs.values()):
                if isinstance(argument, AnsibleUndefined):
                    return to_plain_data(argument) if is_test else argument
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) else result

    return adapted


_FILTERS = {name: _adapt(name, function, is_test=False) for name, function in FILTERS.items()}
_FILTERS |= {f"ansible.builtin.{name}": function for name, function in _FILTERS.items()} | {_FORCE: _force}
_TESTS = {name: _adapt(name, function, is_test=True) for name, function in TESTS.items()}


def _join(pieces: Iterable[Any]) -> Any:
    """Join the pieces of a template's output. None prints as nothing, and a piece that stands alone keeps its type."""
    kept = [piece for piece in pieces if piece is not None]
    if len(kept) > 1:
        return "".join(str(to_plain_data(piece)) for piece in kept)
    return kept[0] if kept else None


@pass_context  # This also keeps Jinja from turning constants into text as it compiles.
def _finalize(_context: Context, value: Any) -> Any:
    # The plain Undefined comes from an `if` expression without `else`.
    return "" if type(value) is Undefined else value


class AnsibleEnvironment(SandboxedEnvironment):
    """A sandboxed Jinja environment with Ansible's rules, and with only the supported filters and tests.

    `in_yaml` says that its templates are values in YAML and not files. `options` come from a `#jinja2:` line.
    """

    code_generator_class = NativeCodeGenerator
    context_class = _Variables
    concat = staticmethod(_join)

    def __init__(self, in_yaml: bool, **options: Any) -> None:
        super().__init__(
            **{"trim_blocks": True, **options}, undefined=AnsibleUndefined, finalize=_finalize, optimized=False
        )
        self.filters, self.tests = dict(_FILTERS), dict(_TESTS)
        del self.globals["lipsum"]
        self._lexer = (_LiteralBackslashes if in_yaml else Lexer)(self)

    @property
    def lexer(self) -> Lexer:
        """The lexer for this environment's rule about backslashes. Jinja's own is shared between environments."""
        return self._lexer

    def getattr(self, obj: Any, attribute: str) -> Any:
        """Look up `obj.attribute`, and render only that part of a lazy variable."""
        part = obj.part(attribute) if isinstance(obj, LazyValue) else None
        return super().getattr(_force(obj), attribute) if part is None else part

    def getitem(self, obj: Any, argument: Any) -> Any:
        """Look up `obj[argument]`, and render only that part of a lazy variable."""
        if isinstance(argument, AnsibleUndefined):
            argument._fail_with_undefined_error()
        part = obj.part(argument) if isinstance(obj, LazyValue) else None
        return super().getitem(_force(obj), argument) if part is None else part

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        """Apply the sandbox's rules. Raises UnsupportedError for a method that would change a variable."""
        if isinstance(obj, SharedDict | SharedList) and modifies_known_mutable(obj, attr):
            raise UnsupportedError(f"{attr}() would change an inventory variable; work on a copy()")
        return super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        """Raise UnsupportedError, where Jinja would return an undefined value that `default` could hide."""
        raise UnsupportedError("the template reaches outside its sandbox")


@functools.lru_cache(maxsize=32)
def _environment(header: str | None, in_yaml: bool) -> AnsibleEnvironment:
    try:
        pairs = [] if header is None else [pair.split(":", 1) for pair in header.split(",")]
        options = {name.strip(): ast.literal_eval(value) for name, value in pairs}
        if all(isinstance(value, _HEADER_OPTIONS.get(name, ())) for name, value in options.items()):
            return AnsibleEnvironment(in_yaml, **options)
    except (ValueError, SyntaxError, TypeError, AssertionError):
        pass
    raise UnsupportedError("the #jinja2: line must be like `#jinja2: trim_blocks: False, lstrip_blocks: True`")


def parse(source: str, *, in_yaml: bool) -> tuple[AnsibleEnvironment, nodes.Template]:
    """Return the environment that a template asks for, and the template's syntax tree.

    Line numbers in the tree do not count a `#jinja2:` line.
    """
    header = None
    if has_header(source):
        header, _, source = source.removeprefix(_HEADER).partition("\n")
    environment = _environment(header, in_yaml)
    return environment, environment.parse(source)


def has_header(source: str) -> bool:
    """Whether the template starts with a `#jinja2:` line, which changes Jinja's settings."""
    return source.startswith(_HEADER)


def run(environment: AnsibleEnvironment, tree: nodes.Template, resolve: Callable[[str], Any]) -> Any:
    """Render a parsed template, and return its result, which need not be text. `resolve` looks up a variable."""
    return _join(environment.from_string(_ForceReferences().visit(tree)).generate({_RESOLVE: resolve}))
