"""Texts that hold a placeholder, each with an independent decoder that reads the value back as a consumer would."""

import base64
import configparser
import json
import re
import tomllib
from urllib.parse import parse_qs, quote, quote_plus, unquote, unquote_plus, urlsplit
from xml.etree import ElementTree

import yaml
from hypothesis import strategies as st

from tests.support.placeholders import P, b64

TOKEN = "zq0123456789abcdefzq"


TRICKY = [*" \"'\\\n\r\t#:@/%+&=$(){}[]<>,;!*|-?`~é\x85\u2028\x7f😀", "$$", "$(A)", ": ", " #", "%41", "a", "0", P]


WORDS = ["", "0123", "12345", "yes", "true", "null", "~", "1e3", "1.10", "1:30", "2001-01-01", "=", "<<", "---", "-"]


passwords = st.one_of(
    st.lists(st.sampled_from(TRICKY), max_size=8).map("".join), st.sampled_from(WORDS), st.text(max_size=12)
)


def go_json(data):
    return json.dumps(data).replace("<", "\\u003c").replace(">", "\\u003e").replace("&", "\\u0026")


def unb64(text):
    return base64.b64decode(text, validate=True).decode()


def to_yaml(style, width=80):
    return lambda text: yaml.safe_dump({"db": [{"password": text, "z": 1}]}, default_style=style, width=width)


def from_yaml(text):
    data = yaml.safe_load(text)
    assert data.keys() == {"db"} and len(data["db"]) == 1 and data["db"][0].keys() == {"password", "z"}
    assert data == yaml.load(text, yaml.CSafeLoader)
    return data["db"][0]["password"]


# Each writes any text as a chart's function would, and reads it back as a consumer would.
LAYERS = {
    "b64enc": (b64, unb64),
    "toJson": (lambda text: go_json({"password": text}), lambda text: json.loads(text)["password"]),
    "json": (lambda text: json.dumps({"a": [text]}, indent=2), lambda text: json.loads(text)["a"][0]),
    "urlquery": (quote_plus, unquote_plus),
    "auth": (
        lambda text: go_json({"auth": b64(f"u:{text}")}),
        lambda text: unb64(json.loads(text)["auth"]).removeprefix("u:"),
    ),
    "query": (
        lambda text: f"https://h/p?a=1&pw={quote_plus(text)}&z=1",
        lambda text: parse_qs(urlsplit(text).query, keep_blank_values=True)["pw"][0],
    ),
    **{f"yaml{style or ''}": (to_yaml(style), from_yaml) for style in (None, "'", '"', "|")},
}


def url_password(text):
    parts = urlsplit(text)
    assert (parts.hostname, parts.path) == ("h", "/0")
    return unquote(parts.password)


def yaml_key(*path):
    def read(text):
        data = yaml.safe_load(text)
        for step in path:
            data = data[step]
        return data

    return read


# Each is written around a placeholder by hand, and never refuses.
IDIOMS = {
    "alone": (lambda text: text, lambda text: text),
    "url": ("redis://u:{}@h:1/0".format, url_password),
    "harbor": (lambda text: f"redis://:{quote_plus(text)}@h/0", url_password),
    "harbor database": (lambda text: f"postgres://u:{quote(text, '')}@h/0", url_password),
    "airflow": (lambda text: f"postgresql://u:{quote_plus(text, '$&+,;=')}@h/0", url_password),
    "plain": ("a:\n  password: {} # why\n  b: 1\n".format, yaml_key("a", "password")),
    "flow": ("a: {{password: {}, b: [1]}}".format, yaml_key("a", "password")),
    "in a scalar": ("a: x{}y\n".format, lambda text: yaml_key("a")(text)[1:-1]),
    "block": ("a:\n  ca: |\n    {}\n  b: 1\n".format, lambda text: yaml_key("a", "ca")(text)[:-1]),
    "folded": ("a:\n- >-\n  {}\n- b\n".format, yaml_key("a", 0)),
    "key": ("users:\n  {}: 1\n".format, lambda text: next(iter(yaml_key("users")(text)))),
    "bare json": ('{{"password": {}}}'.format, lambda text: json.loads(text)["password"]),
}


def ini(text):
    parser = configparser.ConfigParser(interpolation=None, inline_comment_prefixes=("#", ";"))
    parser.read_string(text)
    return parser["db"]["password"]


def properties(text):
    """The rules of java.util.Properties.load, for one line."""
    (line,) = text.encode("latin-1").decode("latin-1").rstrip("\n").split("\n")
    escapes = {"n": "\n", "t": "\t", "r": "\r", "f": "\f"}
    units = re.sub(
        r"\\(?:u(....)|(.))",
        lambda match: chr(int(match[1], 16)) if match[1] else escapes.get(match[2], match[2]),
        line.removeprefix("password=").lstrip(" \t\f"),
    )
    return units.encode("utf-16", "surrogatepass").decode("utf-16")


def libpq(text):
    pairs = re.findall(r"(\w+)\s*=\s*(?:'((?:[^'\\]|\\.)*)'|((?:[^\s\\]|\\.)*))", text, re.DOTALL)
    assert [key for key, *_ in pairs] == ["host", "password", "dbname"]
    return re.sub(r"\\(.)", r"\1", pairs[1][1] + pairs[1][2])


FORMATS = [
    ("a.ini", "[db]\npassword = {}\nhost = h\n", ini),
    ("a", "[db]\npassword={}\n", ini),
    ("a.toml", '[db]\npassword = "{}"\n', lambda text: tomllib.loads(text)["db"]["password"]),
    ("a.toml", "password = '{}'\n", lambda text: tomllib.loads(text)["password"]),
    ("a", 'password = "{}"\n', lambda text: tomllib.loads(text)["password"]),
    ("a.properties", "password={}\n", properties),
    ("a", "<db><password>{}</password></db>", lambda text: ElementTree.fromstring(text)[0].text or ""),
    (
        "a.xml",
        "<?xml version='1.0'?>\n<db password='{}'/>\n",
        lambda text: ElementTree.fromstring(text).get("password"),
    ),
    ("a", "<db><![CDATA[{}]]></db>", lambda text: ElementTree.fromstring(text).text or ""),
    ("a", "host=h password={} dbname=d", libpq),
    ("a", "host=h password='{}' dbname=d", libpq),
    ("a", "Server=h;Password={};Database=d", lambda text: dict(it.split("=", 1) for it in text.split(";"))["Password"]),
]


def kubelet(text):
    return re.sub(r"\$(?:\$|\([^)]*\))", lambda match: {"$$": "$", "$(A)": "!"}.get(match[0], match[0]), text)
