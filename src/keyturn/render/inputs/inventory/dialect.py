"""Jinja as ansible-core 2.19 and later configure it, in a sandbox."""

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

from keyturn.render.inputs.inventory.filters import FILTERS, TAKE_UNDEFINED, TESTS, Unsupported, plain

_HEADER = "#jinja2:"
_HEADER_OPTIONS: dict[str, type] = {
    **{f"{mark}_{side}_string": str for mark in ("block", "variable", "comment") for side in ("start", "end")},
    **dict.fromkeys(("line_statement_prefix", "line_comment_prefix", "newline_sequence"), str),
    **dict.fromkeys(("trim_blocks", "lstrip_blocks", "keep_trailing_newline"), bool),
}
# No template can spell these names.
_FORCE = "force value"
_RESOLVE = "resolve name"


class Missing(StrictUndefined, ChainableUndefined):
    """Undefined. `a.b.c | default(x)` works; printing it in any way, even inside a list, does not."""

    __slots__ = ()

    def __repr__(self) -> NoReturn:
        self._fail_with_undefined_error()


class Lazy:
    """A variable, or part of one, that is rendered only if it is used, so `db.url` may refer to `db.host`."""

    def __init__(self, raw: Any, evaluate: Callable[[Any], Any]) -> None:
        self._raw = raw
        self._evaluate = evaluate

    def force(self) -> Any:
        return self._evaluate(self._raw)

    def part(self, key: Any) -> Any:
        """One item, without rendering the others; None if Jinja has to look at the whole."""
        if isinstance(self._raw, dict) and isinstance(key, str | int) and not hasattr(dict, str(key)):
            return Lazy(self._raw[key], self._evaluate) if key in self._raw else Missing(name=str(key))
        if isinstance(self._raw, list) and isinstance(key, int) and -len(self._raw) <= key < len(self._raw):
            return Lazy(self._raw[key], self._evaluate)
        return None


class SharedDict(dict[Any, Any]):
    """Part of a variable. Every template sees the same one, so none may change it."""


class SharedList(list[Any]):
    """As SharedDict."""


def _force(value: Any) -> Any:
    return value.force() if isinstance(value, Lazy) else value


class _ForceReferences(NodeTransformer):
    """Wraps each whole `a.b[c]`, so that nothing but a further `.` or `[]` ever sees a Lazy."""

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
    """In YAML, which has escapes of its own, a backslash in a string inside `{{ }}` is only a backslash."""

    def wrap(self, stream: Iterable[tuple[int, str, str]], *args: Any, **kwargs: Any) -> Iterator[Token]:
        def protect() -> Iterator[tuple[int, str, str]]:
            opened_by = ""
            for line, kind, text in stream:
                opened_by = kind if kind.endswith("_begin") else opened_by
                literal = kind == "string" and opened_by == "variable_begin"
                yield line, kind, text.replace("\\", r"\\") if literal else text

        return super().wrap(protect(), *args, **kwargs)


class _Variables(Context):
    def resolve_or_missing(self, key: str) -> Any:
        if key in self.vars:
            return self.vars[key]
        # A variable named `namespace` or `range` hides Jinja's function.
        found = self.parent[_RESOLVE](key)
        return self.parent.get(key, found) if isinstance(found, Missing) else found


def _adapt(name: str, function: Callable[..., Any], *, is_test: bool) -> Callable[..., Any]:
    """Undefined passes through a filter, for a later `default`, and fails a test. Iterators come out as lists."""

    @functools.wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        if name not in TAKE_UNDEFINED:
            for argument in (*args, *kwargs.values()):
                if isinstance(argument, Missing):
                    return plain(argument) if is_test else argument
        result = function(*args, **kwargs)
        return list(result) if isinstance(result, Iterator) else result

    return adapted


_FILTERS = {name: _adapt(name, function, is_test=False) for name, function in FILTERS.items()}
_FILTERS |= {f"ansible.builtin.{name}": function for name, function in _FILTERS.items()} | {_FORCE: _force}
_TESTS = {name: _adapt(name, function, is_test=True) for name, function in TESTS.items()}


def _join(pieces: Iterable[Any]) -> Any:
    """None prints as nothing, and a piece that stands alone keeps its type."""
    kept = [piece for piece in pieces if piece is not None]
    if len(kept) > 1:
        return "".join(str(plain(piece)) for piece in kept)
    return kept[0] if kept else None


@pass_context  # This also keeps Jinja from turning constants into text as it compiles.
def _finalize(_context: Context, value: Any) -> Any:
    # The plain Undefined comes from an `if` expression without `else`.
    return "" if type(value) is Undefined else value


class Dialect(SandboxedEnvironment):
    code_generator_class = NativeCodeGenerator
    context_class = _Variables
    concat = staticmethod(_join)

    def __init__(self, in_yaml: bool, **options: Any) -> None:
        super().__init__(**{"trim_blocks": True, **options}, undefined=Missing, finalize=_finalize, optimized=False)
        self.filters, self.tests = dict(_FILTERS), dict(_TESTS)
        del self.globals["lipsum"]
        self._lexer = (_LiteralBackslashes if in_yaml else Lexer)(self)

    @property
    def lexer(self) -> Lexer:
        return self._lexer

    def getattr(self, obj: Any, attribute: str) -> Any:
        part = obj.part(attribute) if isinstance(obj, Lazy) else None
        return super().getattr(_force(obj), attribute) if part is None else part

    def getitem(self, obj: Any, argument: Any) -> Any:
        if isinstance(argument, Missing):
            argument._fail_with_undefined_error()
        part = obj.part(argument) if isinstance(obj, Lazy) else None
        return super().getitem(_force(obj), argument) if part is None else part

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if isinstance(obj, SharedDict | SharedList) and modifies_known_mutable(obj, attr):
            raise Unsupported(f"{attr}() would change an inventory variable; work on a copy()")
        return super().is_safe_attribute(obj, attr, value)

    def unsafe_undefined(self, obj: Any, attribute: str) -> NoReturn:
        raise Unsupported("the template reaches outside its sandbox")


@functools.lru_cache(maxsize=32)
def _dialect(header: str | None, in_yaml: bool) -> Dialect:
    try:
        pairs = [] if header is None else [pair.split(":", 1) for pair in header.split(",")]
        options = {name.strip(): ast.literal_eval(value) for name, value in pairs}
        if all(isinstance(value, _HEADER_OPTIONS.get(name, ())) for name, value in options.items()):
            return Dialect(in_yaml, **options)
    except (ValueError, SyntaxError, TypeError, AssertionError):
        pass
    raise Unsupported("the #jinja2: line must be like `#jinja2: trim_blocks: False, lstrip_blocks: True`")


def parse(source: str, *, in_yaml: bool) -> tuple[Dialect, nodes.Template]:
    """Line numbers in the tree do not count a `#jinja2:` line."""
    header = None
    if has_header(source):
        header, _, source = source.removeprefix(_HEADER).partition("\n")
    dialect = _dialect(header, in_yaml)
    return dialect, dialect.parse(source)


def has_header(source: str) -> bool:
    return source.startswith(_HEADER)


def run(dialect: Dialect, tree: nodes.Template, resolve: Callable[[str], Any]) -> Any:
    return _join(dialect.from_string(_ForceReferences().visit(tree)).generate({_RESOLVE: resolve}))
