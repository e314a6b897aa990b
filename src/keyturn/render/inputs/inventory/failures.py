"""Say why a template failed, and where, without quoting a value."""

import re
import traceback

from jinja2 import TemplateRuntimeError, TemplateSyntaxError, UndefinedError, nodes

from keyturn.errors import InputError, Location
from keyturn.render.inputs.inventory import dialect
from keyturn.render.inputs.inventory.filters import Unsupported
from keyturn.render.inputs.inventory.tree import Template

_IF_LITERAL = "if the text is not a template, tag the value !unsafe or give the file's entry `template: false`"


class UndefinedVariable(InputError):
    """A template that needs an undefined variable is itself undefined, which `default` can still mend."""


def check_features(environment: dialect.Dialect, tree: nodes.Template, template: Template) -> None:
    for node in tree.find_all((nodes.Filter, nodes.Test, nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        kind = type(node).__name__.lower()
        if not isinstance(node, nodes.Filter | nodes.Test):
            problem = f"{{% {kind.replace('fromimport', 'from')} %}} is not supported; use the template lookup"
        elif node.name not in (environment.filters if kind == "filter" else environment.tests):
            problem = f"the {kind} {named(node.name, template)}is not supported"
        else:
            continue
        raise InputError(problem, _locate(template, node.lineno))


def final(error: BaseException, template: Template) -> InputError:
    """A failure that `default` cannot mend."""
    failure = error if isinstance(error, InputError) else explain(error, template)
    return InputError(failure.message, failure.location)


def explain(error: BaseException, template: Template) -> InputError:
    """Our own words for a failure, since Jinja's and Python's quote the data."""
    if isinstance(error, TemplateSyntaxError):
        return InputError(f"this is not valid Jinja; {_IF_LITERAL}", _locate(template, error.lineno))
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "<template>"]
    location = _locate(template, lines[-1] if lines else None)
    if isinstance(error, Unsupported):
        return InputError(str(error).strip(), location)
    if isinstance(error, UndefinedError):
        found = re.search(r"'(\w+)'(?: is undefined)?$", str(error))
        if found and (name := named(found[1], template)):
            return UndefinedVariable(
                f"{name}is undefined; set it in the inventory or with -e", _first_use(template, found[1])
            )
        return UndefinedVariable(
            f"a variable is undefined; {_IF_LITERAL}", _first_use(template, found[1]) if found else location
        )
    if isinstance(error, TemplateRuntimeError) and (
        found := re.match(r"No (filter|test) named '([\w.]+)'", str(error))
    ):
        return InputError(f"the {found[1]} {named(found[2], template)}is not supported", location)
    if isinstance(error, RecursionError):
        return InputError("templates or variables are nested too deeply", location)
    return InputError(f"the template failed with {type(error).__name__}; check each filter's arguments", location)


def named(name: str, template: Template) -> str:
    """`name` and a space if it is plainly code. In a password such as `k{{Xq7}}z` it is a piece of the value."""
    if not re.fullmatch(r"[\w.]+", name) or name not in template.source:
        return ""
    spaced = re.search(rf"\{{[{{%]-?\s[^{{}}]*\b{re.escape(name)}\b", template.source)
    return f"{name} " if spaced or re.fullmatch(r"[a-z]+(?:_[a-z0-9]+)+", name) else ""


def _first_use(template: Template, name: str) -> Location:
    use = re.search(rf"\{{[{{%][^{{}}]*\b{name}\b", template.source) if template.is_file else None
    return template.location._replace(line=template.source.count("\n", 0, use.end()) + 1) if use else template.location


def _locate(template: Template, line: int | None) -> Location:
    if not template.is_file or line is None:
        return template.location
    return template.location._replace(line=line + dialect.has_header(template.source))
