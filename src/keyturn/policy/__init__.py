"""x"""

__all__ = [
    "engine",
    "load",
    "lookups",
    "nondeterminism",
    "objects",
    "ownership",
    "request",
    "results",
    "rules",
    "simulate",
    "testing",
]
