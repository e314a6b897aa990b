"""JMESPath as Kyverno runs it: a missing key is an error, and the functions behave as Go's do.

`compile` turns text into an `Expression`. The jmespath library parses it, `interpreter` evaluates it, and each function
registers itself in `registry`. Strings are Go's, as `go.encoding` describes them.
"""

from keyturn.policy.jmespath.errors import ExpressionError, ExpressionLimitError, UnknownKeyError
from keyturn.policy.jmespath.expression import compile
from keyturn.policy.jmespath.functions.images import image_parts
from keyturn.policy.jmespath.functions.matching import matches_glob
from keyturn.policy.jmespath.functions.passwords import random_text
from keyturn.policy.jmespath.limits import MAX_SIZE, TOO_LARGE, size_of
from keyturn.policy.jmespath.quantities import parse_quantity
from keyturn.policy.jmespath.replay import Draw, Replay, draw_other, replaying
from keyturn.policy.jmespath.time_limit import BASE_SECONDS, TimeLimit, allow_time_for, check_time

__all__ = [
    "BASE_SECONDS",
    "MAX_SIZE",
    "TOO_LARGE",
    "Draw",
    "ExpressionError",
    "ExpressionLimitError",
    "Replay",
    "TimeLimit",
    "UnknownKeyError",
    "allow_time_for",
    "check_time",
    "compile",
    "draw_other",
    "image_parts",
    "matches_glob",
    "parse_quantity",
    "random_text",
    "replay",
    "replaying",
    "size_of",
]
