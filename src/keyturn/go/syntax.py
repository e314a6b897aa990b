"""Go's spelling of booleans, its range of integers and its dialect of regular expressions."""

from functools import lru_cache
from typing import Any

# The texts that strconv.ParseBool accepts.
TRUE = frozenset(("1", "t", "T", "true", "True", "TRUE"))
FALSE = frozenset(("0", "f", "F", "false", "False", "FALSE"))
INT64 = range(-(2**63), 2**63)


@lru_cache(maxsize=256)
def regex(pattern: str) -> Any:
    """Compile a pattern, or return None if Go could not. RE2 has Go's syntax and, like Go, takes linear time."""
    import re2

    options = re2.Options()
    # RE2 would write a bad pattern to standard error.
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except (re2.error, UnicodeEncodeError):
        return None
