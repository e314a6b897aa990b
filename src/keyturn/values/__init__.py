"""Secret values: the type that they travel in, and the code that finds and hides them in text."""

from keyturn.values.value import Value

__all__ = ["Value"]
