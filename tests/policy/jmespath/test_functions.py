"""Each function, on the inputs where Go and Python part ways."""

import base64
import itertools
import re
import traceback
from fnmatch import fnmatchcase
from fractions import Fraction
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.go.encoding import equal, from_bytes, to_json
from keyturn.go.times import RFC3339, Time, parse_time
from keyturn.policy.jmespath.errors import ExpressionError, ExpressionLimitError
from keyturn.policy.jmespath.expression import compile
from keyturn.policy.jmespath.quantities import Quantity, parse_quantity
from keyturn.policy.jmespath.registry import FUNCTIONS
from testbed import certificates

FF = from_bytes(b"\xff")
NOON = "2024-02-29T12:00:00+02:00"


def call(name, *arguments):
    return compile(f"{name}({', '.join(f'@[{index}]' for index in range(len(arguments)))})").search(list(arguments))


CASES = [
    ("to_upper", "straße ᾀ" + FF, "STRAßE ᾈ\ufffd"),
    ("to_lower", "ΟΔΟΣ İ", "οδοσ i"),
    ("equal_fold", "\u017f\u212aς", "SkΣ", True),
    ("equal_fold", "ß", "ss", False),
    ("compare", FF, "😀", 1),
    ("replace", "aaa", "a", "b", 2, "bba"),
    ("replace", "aaa", "a", "b", -1, "bbb"),
    ("replace_all", "é" + FF, "", "-", f"-é-{FF}-"),
    ("replace_all", "é", from_bytes(b"\xa9"), from_bytes(b"\xa8"), "è"),
    ("split", "aé", "", ["a", "é"]),
    ("split", "", ",", [""]),
    ("trim", " xax ", " x", "a"),
    ("trim", " a ", "", " a "),
    ("trim_prefix", "aab", "a", "ab"),
    ("trim_suffix", "abb", "b", "ab"),
    ("truncate", "ééé", 2, "éé"),
    ("truncate", "abc", -1, ""),
    ("to_boolean", "TRUE", True),
    ("path_canonicalize", "//a/./b/../c/", "/a/c"),
    ("path_canonicalize", "", ""),
    ("regex_match", "^a$", "a\n", False),
    ("regex_match", r"^\w$", "é", False),
    ("regex_match", "^12$", 12, True),
    ("regex_replace_all", "(a)(?P<n>b)", "ab", "$2${1}x$1x$n$$$9$", "baxb$$"),
    ("regex_replace_all", "a*", "baac", "-", "-b-c-"),
    ("regex_replace_all", "^(.)(.)", FF + "é!", "$2$1", f"é{FF}!"),
    ("regex_replace_all", r"\B", "aéa", "-", "aéa"),
    ("regex_replace_all_literal", "(a)", "a", r"$1\1", r"$1\1"),
    ("pattern_match", "a[*?", "a[\nb", True),
    ("pattern_match", "a?", "a", False),
    ("base64_decode", "/w\r\n==\n", FF),
    ("base64_encode", FF, "/w=="),
    ("md5", FF, "00594fd4f42ba43fc1ca0427a0576295"),
    ("sha1", "abc", "a9993e364706816aba3e25717850c26c9cd0d89d"),
    ("sha256", "abc", "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"),
    ("parse_json", ' {"a": [1.0, null]}\n', {"a": [1, None]}),
    ("parse_yaml", "a: 0440\nb: y\nc: 12:30", {"a": 288, "b": True, "c": "12:30"}),
    ("parse_yaml", "", None),
    ("to_string", {"b": "<é>" + FF, "a": [1.0, 1e21, 1e-7]}, '{"a":[1,1e+21,1e-7],"b":"\\u003cé\\u003e\\ufffd"}'),
    ("to_number", "1e3", 1000),
    ("to_number", " 1_0", None),
    ("length", "é" + FF, 2),
    ("join", "", [from_bytes(b"\xc3"), from_bytes(b"\xa9")], "é"),
    ("lookup", [1, 2], -1, None),
    ("lookup", {"a": 1}, "a", 1),
    ("items", {"b": 1, "a": 2}, "k", "v", [{"k": "a", "v": 2}, {"k": "b", "v": 1}]),
    ("object_from_lists", ["a", 2], [1], {"a": 1, "2": None}),
    ("label_match", {"a": "1"}, {"a": "1", "b": "2"}, True),
    ("label_match", {"a": None}, {}, False),
    ("add", "1Gi", "512Mi", "1536Mi"),
    ("add", "5m", "5m", "10m"),
    ("add", "1h", "90s", "1h1m30s"),
    ("subtract", "1Ki", "24", "1k"),
    ("sum", [1, 2.5, 0.5], 4),
    ("multiply", 1.5, "1e3", "1500"),
    ("multiply", "2s", 0.25, "500ms"),
    ("divide", "1Gi", 4, "256Mi"),
    ("divide", "1", 3, "0"),
    ("divide", "1h", "30m0s", 2),
    ("modulo", -7, 2, -1),
    ("round", 2.5, 0, 3),
    ("round", -0.125, 2, -0.13),
    ("semver_compare", "1.2.3-rc.10", "> 1.2.3-rc.9 <1.2.3", True),
    ("semver_compare", "4.2.9", "<2.0.0 || 4.2.x", True),
    ("semver_compare", "4.3.0", "<=4.2.x", False),
    ("semver_compare", "latest", "<0.0.1", True),
    ("time_parse", "Mon Jan _2 3:04PM -0700 06", "thu FEB  1 12:05AM +0530 24", "2024-02-01T00:05:00+05:30"),
    ("time_parse", "15:04:05", "09:30:01.5", "0000-01-01T09:30:01Z"),
    ("time_parse", "2006 002", "2024 060", "2024-02-29T00:00:00Z"),
    ("time_parse", "1702691171", "86400", "1970-01-02T00:00:00Z"),
    ("time_since", "2006-01-02", "2024-02-28", "2024-03-01", "48h0m0s"),
    ("time_utc", NOON, "2024-02-29T10:00:00Z"),
    ("time_add", NOON, "-36h", "2024-02-28T00:00:00+02:00"),
    ("time_diff", NOON, "2024-02-29T10:00:00.25Z", "250ms"),
    ("time_diff", NOON, "9999-01-01T00:00:00Z", "2562047h47m16.854775807s"),
    ("time_truncate", NOON, "168h", "2024-02-26T02:00:00+02:00"),
    ("time_before", NOON, "2024-02-29T11:00:00Z", True),
    ("time_after", NOON, "2024-02-29T11:00:00Z", False),
    ("time_between", NOON, NOON, "2025-01-01T00:00:00Z", False),
    ("time_to_cron", NOON, "0 12 29 2 4"),
    ("image_normalize", "nginx", "docker.io/nginx:latest"),
    ("image_normalize", "localhost:5000/a/b:1", "localhost:5000/a/b:1"),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case[0])
def test_result(case):
    *arguments, expected = case
    result = call(*arguments)
    assert equal(result, expected) and type(result) is type(expected), ascii(result)


@pytest.mark.parametrize(
    "case",
    [
        ("base64_decode", "QQ"),
        ("base64_decode", "QUJD===="),
        ("base64_decode", "QQ== "),
        ("parse_json", "{} {}"),
        ("regex_match", "(?=a)", "a"),
        ("add", 1, "1"),
        ("divide", "1Gi", 0),
        ("modulo", 1.5, 1),
        ("multiply", 1e308, 10),
        ("time_utc", "2023-02-29T00:00:00Z"),
        ("time_add", NOON, "1d"),
        ("semver_compare", "1.0.0", ">0.1.0 || 2.0"),
        ("random", "a" * 5000),
        ("random", "((a{9,}){9,}){9,}"),
        ("sort", [1, "a"]),
    ],
    ids=lambda case: case[0],
)
def test_refusal(case, capfd):
    with pytest.raises(ExpressionError, match=rf"^{case[0]}\("):
        call(*case)
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("case", "cause"),
    [
        (("replace_all", "a" * 10_000, "a", "b" * 10_000), "larger than 16 MiB"),
        (("regex_replace_all", ".+", "a" * 100_000, "$0" * 10_000), "larger than 16 MiB"),
        (("regex_match", "a{1000}" * 20 + "b", "a" * 100_000), "pattern is too large"),
        (("pattern_match", "*" + "a?" * 20_000 + "b*", "a" * 100_000), "pattern is too large"),
    ],
    ids=lambda case: case[0] if isinstance(case, tuple) else "",
)
def test_a_call_past_a_limit_is_refused(case, cause):
    with pytest.raises(ExpressionLimitError, match=cause):
        call(*case)


@given(st.text("ab*?", max_size=7), st.text("ab*\n", max_size=7))
def test_a_glob_matches_as_in_the_standard_library(pattern, text):
    assert call("pattern_match", pattern, text) == fnmatchcase(text, pattern)


@given(st.text("ab\u00e9 "), st.text("ab\u00e9"))
def test_trim_cuts_as_strip_does(text, characters):
    assert call("trim", text, characters) == text.strip(characters)


@pytest.mark.parametrize(
    "name", [name for name, each in FUNCTIONS.items() if each.parameters and "time_now" not in name]
)
def test_no_failure_quotes_an_argument(name):
    word = "".join(["hun", "ter2"])
    samples = [f"({word}: [{FF}", word + "\ud800", [word, 1], {word: word}, 1e308, None]
    failures = 0
    for arguments in itertools.product(samples, repeat=len(FUNCTIONS[name].parameters)):
        try:
            to_json(call(name, *arguments))
        except ExpressionError as error:
            failures += 1
            assert word not in "".join(traceback.format_exception(error, limit=0))
    assert failures


@given(st.binary())
def test_any_bytes_survive_a_trip_through_text_functions(content):
    encoded = base64.b64encode(content).decode()
    trip = "base64_encode(join('a', split(regex_replace_all('(?s)(.)', base64_decode(@), '$1'), 'a')))"
    assert compile(trip).search(encoded) == encoded


@pytest.mark.parametrize(("name", "arguments"), [("add", ["2000000h", "2000000h"]), ("multiply", ["1h", 1e7])])
def test_a_duration_past_the_limit_of_go_is_explained(name, arguments):
    with pytest.raises(ExpressionError, match="longer than 292 years"):
        call(name, *arguments)


@given(st.integers(-(10**9), 10**9), st.sampled_from([Fraction(1, 1000), 1, 1024, 10**6]), st.integers(0, 2))
def test_a_quantity_reads_back(digits, unit, style):
    quantity = Quantity(Fraction(digits) * unit, ("binary", "decimal", "exponent")[style])
    assert parse_quantity(str(quantity)).amount == quantity.amount


@given(st.integers(-62_000_000_000, 253_000_000_000), st.integers(-720, 720))
def test_a_time_reads_back(seconds, minutes):
    time = Time(seconds * 10**9, minutes * 60)
    assert parse_time(RFC3339, str(time)) == time


@pytest.mark.parametrize("regex", ["[0-9a-z]{24}", r"^key-(\d{8}|[[:upper:]]{9,12})\.[^a-z]{8}x?$", r"(?:\w\W){12}"])
def test_random_matches_and_does_not_repeat(regex):
    drawn = {call("random", regex) for _ in range(20)}
    assert len(drawn) == 20
    assert all(re.fullmatch(regex.replace("[[:upper:]]", "[A-Z]"), text) and text.isprintable() for text in drawn)


def test_x509_decode_gives_go_s_fields(tmp_path):
    certificates.write(tmp_path, ["127.0.0.1"])
    authority = (tmp_path / "ca.crt").read_text()
    leaf = call("x509_decode", (tmp_path / "tls.crt").read_text() + authority)
    assert (leaf["Subject"]["CommonName"], leaf["Issuer"]["CommonName"]) == ("kube-apiserver", "testbed-ca")
    assert (leaf["DNSNames"], leaf["IPAddresses"], leaf["IsCA"]) == (["localhost"], ["127.0.0.1"], False)
    assert call("time_diff", leaf["NotBefore"], leaf["NotAfter"]) == "2161h0m0s"
    assert call("time_between", call("time_now"), leaf["NotBefore"], leaf["NotAfter"])
    assert compile("x509_decode(@).[IsCA, MaxPathLenZero, KeyUsage]").search(authority) == [True, True, 33]


def test_the_manual_shows_every_call():
    manual = (Path(__file__).parents[3] / "docs/policy-functions.md").read_text()
    assert [each.usage for each in FUNCTIONS.values() if f"`{each.usage}`" not in manual] == []
