"""The functions of expressions, in one module for each subject. Importing this package registers all of them."""

from keyturn.policy.jmespath.functions import (
    arithmetic,
    collections,
    encodings,
    images,
    matching,
    passwords,
    standard,
    text,
    times,
    versions,
)

__all__ = [
    "arithmetic",
    "collections",
    "encodings",
    "images",
    "matching",
    "passwords",
    "standard",
    "text",
    "times",
    "versions",
]
