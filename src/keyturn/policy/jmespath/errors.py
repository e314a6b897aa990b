"""The reasons why an expression can have no result. No message holds anything from the data."""

from keyturn.errors import InputError


class ExpressionError(InputError):
    """The expression does not fit the data that it was given."""


class UnknownKeyError(ExpressionError):
    """The data lacks a key. `key` is spelled as in the expression."""

    def __init__(self, key: str) -> None:
        super().__init__(f"there is no key {key!r}; where it may be absent, give a default with || ''")
        self.key = key


class ExpressionLimitError(InputError):
    """The expression needs more space or work than is allowed.

    This is no ExpressionError, which a projection around the expression would take for null.
    """


class ArgumentError(Exception):
    """A function cannot use its arguments. `Function.call` adds the function's name to the message."""
