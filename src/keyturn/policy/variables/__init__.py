"""The `{{ variables }}` in a policy: finding them, computing them and filling them in.

A policy's text is parsed once, when it is loaded, into the trees of `trees`. Those are rendered in a `VariableScope`,
which holds the variables of `builtins` and `context`. Whatever a variable brings is data, and is never parsed again.
"""

from keyturn.policy.variables.braces import ParsedVariable, Part
from keyturn.policy.variables.builtins import builtin_variables, overlaid
from keyturn.policy.variables.context import compile_entry
from keyturn.policy.variables.queries import Query, UnresolvedVariableError, within_size_limit
from keyturn.policy.variables.scope import VariableScope
from keyturn.policy.variables.trees import (
    Constant,
    Interpolation,
    ListTree,
    MapEntry,
    MapTree,
    TextField,
    Tree,
    compile_tree,
    from_data,
    parse_field,
    to_compare,
)

__all__ = [
    "Constant",
    "Interpolation",
    "ListTree",
    "MapEntry",
    "MapTree",
    "ParsedVariable",
    "Part",
    "Query",
    "TextField",
    "Tree",
    "UnresolvedVariableError",
    "VariableScope",
    "builtin_variables",
    "compile_entry",
    "compile_tree",
    "from_data",
    "overlaid",
    "parse_field",
    "to_compare",
    "within_size_limit",
]
