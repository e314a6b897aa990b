"""Durations mean to Keyturn what they mean to Go's `time.ParseDuration`."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keyturn.go import SECOND, format_duration, parse_duration, parse_seconds, parse_seconds_or_number

seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)
MINUTE, HOUR = 60 * SECOND, 3600 * SECOND
UNITS = {"ns": 1, "us": 1000, "\u00b5s": 1000, "\u03bcs": 1000, "ms": 10**6, "s": SECOND, "m": MINUTE, "h": HOUR}


@pytest.mark.parametrize(
    "text",
    ["1d", "5mm", "1w", "1y", "1H", "5", "", "-", ".s", "s", "1h 30m", " 1s", "1s\n", "1h-5m", "1e3s", "\u0661s"],
)
def test_what_go_refuses_is_refused(text):
    assert parse_duration(text) is None


@pytest.mark.parametrize(
    ("text", "nanoseconds"),
    [
        ("0", 0),
        ("-0", 0),
        ("+5m", 5 * MINUTE),
        ("5ms", 5 * 10**6),
        ("-1.5h", -90 * MINUTE),
        ("30m1h30m", 2 * HOUR),
        ("1.s", SECOND),
        (".5s", SECOND // 2),
        ("1.9ns", 1),
        ("0.3333333333333333333h", 20 * MINUTE),
        ("9223372036854775807ns", 2**63 - 1),
        ("9223372036854775808ns", None),
        ("-9223372036854775808ns", -(2**63)),
        ("2562048h", None),
    ],
)
def test_a_duration_has_the_value_that_go_gives_it(text, nanoseconds):
    assert parse_duration(text) == nanoseconds


def by_the_rules_of_go(text):
    """A sign, and then terms. A term's unit is all that stands before the next digit or point."""
    sign, rest = re.fullmatch(r"([-+]?)(.*)", text, re.DOTALL).groups()
    if rest == "0":
        return 0
    if not rest:
        return None
    total = 0
    while rest:
        whole, fraction, unit, rest = re.fullmatch(r"([0-9]*)(?:\.([0-9]*))?([^0-9.]*)(.*)", rest, re.DOTALL).groups("")
        if not (whole or fraction) or unit not in UNITS:
            return None
        # Go reads the digits of a fraction for as long as they fit in 63 bits, and scales them as floats.
        numerator, scale = 0, 1.0
        for digit in fraction:
            if numerator * 10 + int(digit) > 2**63:
                break
            numerator, scale = numerator * 10 + int(digit), scale * 10
        total += int(whole or 0) * UNITS[unit] + int(float(numerator) * (UNITS[unit] / scale))
    total = -total if sign == "-" else total
    return total if -(2**63) <= total < 2**63 else None


digits = st.text("0123456789", max_size=3) | st.text("0139", max_size=24)
terms = st.tuples(digits, st.just("") | digits.map(".".__add__), st.sampled_from(list(UNITS))).map("".join)
well_formed = st.tuples(st.sampled_from(["", "+", "-"]), st.lists(terms, max_size=3).map("".join)).map("".join)
mistyped = st.lists(st.sampled_from([*UNITS, *"015.+-d \n"]), max_size=6).map("".join)


@seeded
@given(well_formed | mistyped)
def test_any_text_is_read_by_the_rules_of_go(text):
    assert parse_duration(text) == by_the_rules_of_go(text)


@seeded
@given(st.integers(-(2**63), 2**63 - 1))
def test_a_duration_reads_back(nanoseconds):
    assert parse_duration(format_duration(nanoseconds)) == nanoseconds


@pytest.mark.parametrize("text", ["0s", "1ns", "1.5\u00b5s", "999ms", "1m0s", "-1h0m0.5s", "48h0m0s"])
def test_a_duration_is_printed_as_go_prints_it(text):
    assert format_duration(parse_duration(text)) == text


def test_a_duration_that_go_cannot_hold_is_not_printed():
    with pytest.raises(OverflowError):
        format_duration(2**63)


@pytest.mark.parametrize(("text", "seconds"), [("1m30s", 90), ("0", 0), ("-1s", None), ("90", None), ("1d", None)])
def test_a_length_of_time_has_a_unit_and_is_not_negative(text, seconds):
    assert parse_seconds(text) == seconds


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("0.5", 0.5), ("2m", 120), ("-1", None), ("inf", None), ("nan", None)]
)
def test_a_bare_number_is_seconds_where_one_is_allowed(text, seconds):
    assert parse_seconds_or_number(text) == seconds
