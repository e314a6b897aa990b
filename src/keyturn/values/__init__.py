"""Secret values: the type that they travel in, and the code that finds and hides them in text.

- `Value` holds secret bytes and does not print them.
- `Search` finds values in a text under any nesting of encodings, and reports each place as a `ValueMatch`.
- `scrub` hides values in a message that another program wrote.
- `encodings` is the table of encodings that the renderer writes with and the search reads with.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from keyturn.values.value import Value

__all__ = ["Search", "SearchLimitError", "Value", "ValueMatch", "encodings", "scrub"]

if TYPE_CHECKING:
    from keyturn.values.search import Search, SearchLimitError, ValueMatch
else:

    def __getattr__(name: str) -> object:
        # Every command imports Value and few of them search, so the search is loaded when it is first asked for.
        if name in ("Search", "SearchLimitError", "ValueMatch"):
            return getattr(import_module("keyturn.values.search"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
