"""Why an expression had no result. No message holds anything from the data."""

from keyturn.errors import InputError


class ExpressionError(InputError):
    """The expression does not fit the data that it was given."""


class UnknownKeyError(ExpressionError):
    """`key` is as the expression spells it."""

    def __init__(self, key: str) -> None:
        super().__init__(f"there is no key {key!r}; where it may be absent, give a default with || ''")
        self.key = key


class ArgumentError(Exception):
    """Raised inside a function, whose name the caller adds."""
