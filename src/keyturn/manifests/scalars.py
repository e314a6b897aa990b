"""Says what a YAML scalar means to Kubernetes, which reads YAML 1.1 with Go's number syntax and converts it to JSON.

A scalar that Kubernetes cannot hold raises ValueError. The message never quotes the scalar, which may be a secret.
"""

import math
import re
import struct
from decimal import Decimal
from typing import TypeAlias

from keyturn.go import INT64
from keyturn.kube.data import decode_base64

Scalar: TypeAlias = str | int | float | bool | None

# The prefix that `!!` stands for.
TAG = "tag:yaml.org,2002:"

# The characters that JSON allows in a string, but that YAML forbids or takes for a line break.
UNPRINTABLE = re.compile("[\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")
_SPELLINGS: list[tuple[Scalar, str]] = [
    (True, "y Y yes Yes YES true True TRUE on On ON"),
    (False, "n N no No NO false False FALSE off Off OFF"),
    (None, "~ null Null NULL"),
    (math.nan, ".nan .NaN .NAN"),
    (math.inf, ".inf .Inf .INF +.inf +.Inf +.INF"),
    (-math.inf, "-.inf -.Inf -.INF"),
]
# The plain scalars that have a fixed meaning and are not strings.
WORDS = {"": None} | {word: meaning for meaning, words in _SPELLINGS for word in words.split()}
_INTEGER = re.compile(
    r"([-+]?)(?:0[xX](?P<b16>[0-9a-fA-F]+)|0[bB](?P<b2>[01]+)|0[oO]?(?P<b8>[0-7]+)|(?P<b10>0|[1-9][0-9]{0,19}))"
)
_SIGNED_BINARY = re.compile(r"0b([-+][01]+)")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_FRACTION = re.compile(r"\.[0-9]+(?:_[0-9]+)*(?:[eE][-+]?[0-9]+(?:_[0-9]+)*)?")
_TYPES = {f"{TAG}int": (int,), f"{TAG}float": (int, float), f"{TAG}bool": (bool,), f"{TAG}null": (type(None),)}


def read_plain(text: str) -> Scalar:
    """Return the value of a scalar that has neither quotes nor a tag, such as True for `yes` or 83 for `0123`."""
    if text in WORDS:
        return WORDS[text]
    if text[0] not in "+-.0123456789":
        return text
    digits = text.replace("_", "")
    if match := _INTEGER.fullmatch(digits):
        base = str(match.lastgroup)
        whole = int(match[1] + match[base], int(base[1:]))
        fits_uint64 = not match[1] and whole < 2**64
        if whole in INT64 or fits_uint64:
            return whole
    if (match := _SIGNED_BINARY.fullmatch(digits)) and int(match[1], 2) in INT64:
        return int(match[1], 2)
    is_float = _FRACTION.fullmatch(text) if text[0] == "." else _FLOAT.fullmatch(digits)
    return float(digits) if is_float and math.isfinite(float(digits)) else text


def read_tagged(text: str, tag: str) -> Scalar:
    """Return the value of a scalar that has a tag. With a tag that Kubernetes does not know, it is a string."""
    if tag == f"{TAG}binary":
        try:
            return decode_base64(text).decode()
        except ValueError:
            # kubectl would put U+FFFD in place of each byte that is not UTF-8.
            raise ValueError("!!binary must be the base64 of UTF-8 text; put other bytes under data") from None
    if tag not in _TYPES:
        return text
    value = read_plain(text)
    if type(value) not in _TYPES[tag]:
        raise ValueError(f"the value does not fit its tag, !!{tag.removeprefix(TAG)}")
    return float(value) if tag == f"{TAG}float" and isinstance(value, int) else value


def as_json(value: Scalar) -> Scalar:
    """Return a scalar as it is after conversion to JSON: an int if it is whole and fits int64, or else a float.

    Strings, booleans and None are returned unchanged.
    """
    if isinstance(value, float):
        if not math.isfinite(value):
            raise ValueError("Kubernetes has no infinity or NaN; quote the value")
        if value.is_integer() and (whole := int(Decimal(repr(value)))) in INT64:
            return whole
    elif isinstance(value, int) and value not in INT64:
        return float(value)
    return value


def as_key(value: Scalar) -> str:
    """Return the string that a scalar becomes as the key of a mapping, since JSON has only string keys."""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return _float_key(value)
    if value is None or (isinstance(value, int) and value not in INT64):
        raise ValueError("a key is null or too large a number; quote it")
    return str(value)


def _float_key(value: float) -> str:
    """Format a float as Kubernetes does for a key, which is Go's shortest `%g` of a float32."""
    if math.isnan(value):
        return ".nan"
    single = _float32(value)
    if math.isinf(single):
        return ".inf" if single > 0 else "-.inf"
    shortest = next(text for places in range(9) if _float32(float(text := f"{single:.{places}e}")) == single)
    return format(Decimal(shortest), "f") if -4 <= int(shortest.partition("e")[2]) < 6 else shortest


def _float32(value: float) -> float:
    try:
        return float(struct.unpack("<f", struct.pack("<f", value))[0])
    except OverflowError:
        return math.copysign(math.inf, value)


def escape_unprintable(text: str) -> str:
    """Escape the characters that JSON allows in a string but YAML does not, so that both read the JSON alike."""
    return UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)
