"""JMESPath as Kyverno runs it: a missing key is an error, and the functions behave as Go's do.

A Go string holds any bytes. Here those that are not UTF-8 travel in a str as lone surrogates (surrogateescape).
"""

from keyturn.policy.jmespath.errors import ArgumentError, ExpressionError, UnknownKeyError
from keyturn.policy.jmespath.expression import compile
from keyturn.policy.jmespath.functions.images import image_parts
from keyturn.policy.jmespath.functions.matching import compile_regex, matches_glob
from keyturn.policy.jmespath.functions.passwords import random_text
from keyturn.policy.jmespath.limits import MAX_SIZE, TOO_LARGE, size_of
from keyturn.policy.jmespath.quantities import parse_quantity
from keyturn.policy.jmespath.replay import Draw, Replay, another, fixed

__all__ = [
    "MAX_SIZE",
    "TOO_LARGE",
    "ArgumentError",
    "Draw",
    "ExpressionError",
    "Replay",
    "UnknownKeyError",
    "another",
    "compile",
    "compile_regex",
    "fixed",
    "image_parts",
    "matches_glob",
    "parse_quantity",
    "random_text",
    "replay",
    "size_of",
]
