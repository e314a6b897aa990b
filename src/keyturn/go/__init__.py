"""Durations, times, strings, JSON, regular expressions, booleans and proxies as Go has them.

Users write their settings for tools that are written in Go, such as Kyverno, Reloader and Vault, and the same text must
mean the same thing to Keyturn. Few commands need `encoding` and `times`, so those are imported as modules.
"""

from keyturn.go.durations import SECOND, format_duration, parse_duration, parse_seconds, parse_seconds_or_number
from keyturn.go.syntax import FALSE, INT64, TRUE, regex

__all__ = [
    "FALSE",
    "INT64",
    "SECOND",
    "TRUE",
    "encoding",
    "format_duration",
    "parse_duration",
    "parse_seconds",
    "parse_seconds_or_number",
    "proxies",
    "regex",
    "times",
]
