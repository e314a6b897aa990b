"""Saying why and where a template failed, without quoting a value.

The messages of Jinja and of the libraries behind the filters quote the data, so none is ever shown. A failure is
described by its type, and by names that are plainly code in the template.
"""

import re
import traceback

from jinja2 import TemplateRuntimeError, TemplateSyntaxError, UndefinedError, nodes

from keyturn.errors import InputError, Location
from keyturn.render.inputs.inventory import jinja
from keyturn.render.inputs.inventory.filters import UnsupportedError
from keyturn.render.inputs.inventory.tree import JinjaTemplate

_IF_LITERAL = "if the text is not a template, tag the value !unsafe or give the file's entry `template: false`"


class UndefinedVariableError(InputError):
    """A template needs an undefined variable. The template is then undefined too, so `default` can replace it."""


def check_features(environment: jinja.AnsibleEnvironment, tree: nodes.Template, template: JinjaTemplate) -> None:
    """Raise InputError if the template has a filter, a test or a tag that is not supported."""
    for node in tree.find_all((nodes.Filter, nodes.Test, nodes.Include, nodes.Import, nodes.FromImport, nodes.Extends)):
        kind = type(node).__name__.lower()
        if not isinstance(node, nodes.Filter | nodes.Test):
            problem = f"{{% {kind.replace('fromimport', 'from')} %}} is not supported; use the template lookup"
        elif node.name not in (environment.filters if kind == "filter" else environment.tests):
            problem = f"the {kind} {name_if_code(node.name, template)}is not supported"
        else:
            continue
        raise InputError(problem, _locate(template, node.lineno))


def fatal_error(error: BaseException, template: JinjaTemplate) -> InputError:
    """Return the error for a failure that no `default` may replace."""
    failure = error if isinstance(error, InputError) else template_error(error, template)
    return InputError(failure.message, failure.location)


def template_error(error: BaseException, template: JinjaTemplate) -> InputError:
    """Return an error that is safe to show for any exception from a template."""
    if isinstance(error, TemplateSyntaxError):
        return InputError(f"this is not valid Jinja; {_IF_LITERAL}", _locate(template, error.lineno))
    lines = [line for frame, line in traceback.walk_tb(error.__traceback__) if frame.f_code.co_filename == "<template>"]
    location = _locate(template, lines[-1] if lines else None)
    if isinstance(error, UnsupportedError):
        return InputError(str(error).strip(), location)
    if isinstance(error, UndefinedError):
        found = re.search(r"'(\w+)'(?: is undefined)?$", str(error))
        if found and (name := name_if_code(found[1], template)):
            return UndefinedVariableError(
                f"{name}is undefined; set it in the inventory or with -e", _first_use(template, found[1])
            )
        return UndefinedVariableError(
            f"a variable is undefined; {_IF_LITERAL}", _first_use(template, found[1]) if found else location
        )
    if isinstance(error, TemplateRuntimeError) and (
        found := re.match(r"No (filter|test) named '([\w.]+)'", str(error))
    ):
        return InputError(f"the {found[1]} {name_if_code(found[2], template)}is not supported", location)
    if isinstance(error, RecursionError):
        return InputError("templates or variables are nested too deeply", location)
    return InputError(f"the template failed with {type(error).__name__}; check each filter's arguments", location)


def name_if_code(name: str, template: JinjaTemplate) -> str:
    """Return `name` and a space if the name is plainly code in the template, and otherwise nothing.

    In a password such as `k{{Xq7}}z`, what Jinja takes for a name is a piece of the value.
    """
    if not re.fullmatch(r"[\w.]+", name) or name not in template.source:
        return ""
    in_spaced_braces = re.search(rf"\{{[{{%]-?\s[^{{}}]*\b{re.escape(name)}\b", template.source)
    is_snake_case = re.fullmatch(r"[a-z]+(?:_[a-z0-9]+)+", name)
    return f"{name} " if in_spaced_braces or is_snake_case else ""


def _first_use(template: JinjaTemplate, name: str) -> Location:
    """Return the line on which a template file first uses the name."""
    use = re.search(rf"\{{[{{%][^{{}}]*\b{name}\b", template.source) if template.is_file else None
    return template.location._replace(line=template.source.count("\n", 0, use.end()) + 1) if use else template.location


def _locate(template: JinjaTemplate, line: int | None) -> Location:
    if not template.is_file or line is None:
        return template.location
    return template.location._replace(line=line + jinja.has_header(template.source))
