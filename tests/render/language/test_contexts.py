"""What a consumer decodes is what the store holds. Other people's decoders are the judges."""

import base64
import configparser
import html
import json
import re
import subprocess
import tomllib
from urllib.parse import parse_qs, quote, quote_plus, unquote, unquote_plus, urlsplit
from xml.etree import ElementTree

import pytest
import yaml
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.render.formats.place import Place
from keyturn.render.token_fields import fill, find_tokens, read_back
from keyturn.values import Value
from tests.support.placeholders import P, Run, b64, manifest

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


@settings(max_examples=900)
@given(
    st.sampled_from(sorted(IDIOMS)),
    st.lists(st.sampled_from(sorted(LAYERS)), max_size=4),
    passwords,
    st.sampled_from([P, "<path:kv/data/a#pw | base64encode | base64decode>", TOKEN]),
)
@example("alone", ["auth", "b64enc"], 'p"w', P)
def test_any_nesting_delivers_any_password(idiom, layers, password, mark):
    if mark == TOKEN:
        # Percent-encoding leaves a token as it is, and so leaves no sign of itself.
        layers = [name for name in layers if name not in ("urlquery", "query")]
    steps = [IDIOMS[idiom], *(LAYERS[name] for name in layers)]
    if any((name == "auth" and idiom != "alone") or (name == "auth" and index) for index, name in enumerate(layers)):
        steps = [step for step in steps if step is not LAYERS["auth"]]
    text = mark
    for write, _ in steps:
        # An encoding that changed nothing cannot be seen.
        assume(write is not quote_plus or write(text) != text)
        text = write(text)
    if mark == TOKEN:
        tokens = {TOKEN: Value(password.encode())}
        result = fill(text, tokens, Place())
        assert read_back(text, result, tokens, Place()) == list(tokens.items())
    else:
        result = Run(pw=password).field(text)
    for _, read in reversed(steps):
        result = read(result)
    assert result == password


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


def shell(text):
    # The passwords hold no letters that could spell a command.
    return subprocess.run(["sh", "-c", text], capture_output=True, check=True).stdout.decode()


SHOW = 'show() { printf %s "$1"; }\n'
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


@settings(max_examples=700)
@given(st.sampled_from(FORMATS), passwords)
def test_other_formats_deliver_or_refuse(case, password):
    name, frame, read = case
    try:
        result = Run(pw=password).field(frame.replace("{}", P), name)
    except InputError as error:
        assert re.match(r"in\.yaml:1: ConfigMap/app, data\.a\S*: .* misread .*\| raw", str(error))
    else:
        assert read(result) == password


@settings(max_examples=120)
@given(
    st.sampled_from(["show {}", "show '{}'", 'show "{}"', '# it\'s\nA={}; show "$A"', 'show "$(show "{}")"']),
    st.lists(st.sampled_from([char for char in TRICKY if not set(char) & set("a<>/")]), max_size=6).map("".join),
)
def test_a_real_shell_reads_the_value(line, password):
    try:
        script = Run(pw=password).field(SHOW + line.replace("{}", P), "run.sh")
    except InputError:
        assert "$(" in line
    else:
        assert shell(script) == password


def kubelet(text):
    return re.sub(r"\$(?:\$|\([^)]*\))", lambda match: {"$$": "$", "$(A)": "!"}.get(match[0], match[0]), text)


@settings(max_examples=200)
@given(
    st.sampled_from(["{}", "$(A):{}", "{}$(A)", "{}{}", "{}(A)", "x${}", '{"a": "$(A){}"}', "a: $(A)/{}\n"]),
    st.lists(st.sampled_from(["$", "(", ")", "A", "$(A)"]), min_size=1, max_size=5).map("".join),
)
def test_the_kubelet_leaves_the_value(frame, password):
    spec = {"containers": [{"env": [{"name": "B", "value": frame.replace("{}", P)}]}]}
    value = Run(pw=password).body(manifest("Pod", spec=spec))["spec"]["containers"][0]["env"][0]["value"]
    assert kubelet(value) == kubelet(frame).replace("{}", password)


def test_a_containers_script_passes_the_kubelet_and_the_shell():
    spec = {"containers": [{"command": ["/bin/sh", "-ec"], "args": [f'{SHOW}show "{P}"']}]}
    script = Run(pw="a$$ $(A)'\"").body(manifest("Pod", spec=spec))["spec"]["containers"][0]["args"][0]
    assert shell(kubelet(script)) == "a$$ $(A)'\""


@pytest.mark.parametrize(
    ("name", "frame", "value"),
    [
        ("app.properties", "db.password={}\n", "p@ss!w#rd$ =:;"),
        ("grafana.ini", "[smtp]\npassword = {}\n", "p@ss w0rd!$x%"),
        ("a", "Hello {}, welcome to the team.\n", "Pat O'Brien & co"),
        ("a", "PASSWORD={}\nUSER=app\n", "p@ss!w0rd+/="),
        ("redis.conf", "requirepass {}\n", "p@ss!"),
        ("auth", "admin:{}\n", "$2y$05$abc/def."),
        ("a", "Authorization: Bearer {}", "!a #b"),
        ("a", "x-api-key: {}", "!a #b"),
        ("a", "app:{}@tcp(db:3306)/app", "p@ss/w"),
        ("a", "-----BEGIN KEY-----\n{}\n-----END KEY-----\n", "ab\ncd"),
        ("a", "https://{}/v1", "example.com:8443/api"),
        ("a", "https://hooks.example.com/{}", "T0/B0/xyz"),
        ("a", "https://example.com/c?{}", "sv=1&sig=a%3D"),
        ("a", "jdbc:sqlserver://h:1433;password={};a=b", "p@ss w%rd"),
        ("a", "db:\n  port: {}\n", "5432"),
        ("a", "db:\n  password: {}\n", "p@ss!"),
        ("a", '{"port": {}}', "5432"),
        ("a", "[{}]", "::1"),
        ("a", "a: 1 # was {}\n", "x"),
    ],
)
def test_ordinary_values_go_in_as_they_are(name, frame, value):
    assert Run(pw=value).field(frame.replace("{}", P), name) == frame.replace("{}", value)


@pytest.mark.parametrize(
    ("name", "frame", "value"),
    [
        ("a", "PASSWORD={}\n", "hunter2\nADMIN=1"),
        ("a", "mysql -p{} app", "hunter2;b"),
        ("a", "Password={};Endpoint=https://example.com", "hunter2;b"),
        ("a", "user=a&password={}", "hunter2+b"),
        ("users.txt", '"app" "{}"\n', 'hunter2"'),
        ("a.ini", "password = {}\n", "hunter2#1"),
        ("a", "https://{}@example.com", "hunter2:x"),
        ("a.sh", "cat <<EOF\npw={}\nEOF\n", "hunter2$x"),
        ("a.sh", "sed -i 's/PW/{}/' f\n", "hunter2&"),
        ("a.sh", "psql -c \"ALTER USER a PASSWORD '{}'\"\n", "hunter2'"),
        ("a.yaml", "{{ if .x }}\npassword: {}\n{{ end }}\n", "hunter2 #x"),
    ],
)
def test_a_risky_value_is_refused_unless_raw(name, frame, value):
    with pytest.raises(InputError, match=r"in\.yaml:1: ConfigMap/app, data\..*key pw of kv/data/a.*\| raw") as caught:
        Run(pw=value).field(frame.replace("{}", P), name)
    assert "hunter2" not in str(caught.value)
    if "psql" not in frame:
        assert Run(pw=value).field(frame.replace("{}", P[:-1] + " | raw>"), name) == frame.replace("{}", value)


def test_raw_skips_only_the_innermost_context():
    text = json.dumps({"url": f"x://u:{P[:-1]} | raw>@h"})
    assert json.loads(Run(pw='p%40"').field(text)) == {"url": 'x://u:p%40"@h'}


def test_a_value_that_may_be_encoded_already_is_pointed_out():
    run = Run(pw="p%40ss")
    assert run.field(f"x://u:{P}@h") == "x://u:p%2540ss@h"
    assert "| raw" in run.warnings[0] and "%40" not in run.warnings[0]


def test_entities():
    assert html.unescape(Run(pw="<&'").field(html.escape(P))) == "<&'"


def test_the_text_around_stays_byte_for_byte():
    frame = '{ "a" :"\\u00e9\\/\\ud83d\\ude00",\r\n\t"b":"\\u0041{}", "c": 1.10 }'
    assert Run(pw="x").field(frame.replace("{}", go_json(P)[1:-1])) == frame.replace("{}", "x")
    frame = "\ufeff# é\r\na:   &x 'it''s{}'  # why\r\nb: [1,   2]\r\n"
    assert Run(pw="x").field(frame.replace("{}", P)) == frame.replace("{}", "x")


@settings(max_examples=150)
@given(passwords, st.sampled_from(["|", "|-", "|+ # how"]), st.sampled_from(["\n", "\r\n"]))
@example("x", "|", "\r\n")
def test_an_embedded_file_stays_a_block(password, header, line_break):
    text = f"apiVersion: v1\nkind: ConfigMap\ndata:\n  a: {header}\n    {P}\n\n    {P}\n\n  # why\n  b: c\n"
    result = Run(pw=password).text(text := text.replace("\n", line_break))
    assert yaml.safe_load(result)["data"]["a"] == yaml.safe_load(text)["data"]["a"].replace(P, password)
    assert result.endswith(f"  # why{line_break}  b: c{line_break}")
    assert password != "x" or result.endswith(text.replace(P, "x"))


def test_bytes_travel_only_under_an_encoding():
    assert Run(pw=b"\xff\0").body(manifest("Secret", data={"a": b64(P)}))["data"] == {"a": b64(b"\xff\0")}
    with pytest.raises(InputError, match="not UTF-8"):
        Run(pw=b"\xff").field(P)


@pytest.mark.parametrize(
    ("frame", "real", "survived"),
    [
        ("x://u:{}@h", "x://u:p%40+w%20@h", True),
        ("x://u:{}@h", "x://u:p%40%2Bw+@h", False),
        ("x://u:{}@h", "x://u:p@+w @h", False),
        ('{"a":"{}","b":1}', '{"a":"p\\u0040+w ","b":1}', True),
        ("a: {}\nb: 1\n", "a: 'p@+w '\nb: 1\n", True),
        ("a: {}\nb: 1\n", "a: p@+w \nb: 1\n", False),
        ("a: {}\nb: 1\n", "a: 'p@+w '\nb: 2\n", False),
    ],
)
def test_reading_a_real_render_back(frame, real, survived):
    tokens, text, place = {TOKEN: Value(b"p@+w ")}, b64(frame.replace("{}", TOKEN)), Place(encoded=True)
    assert find_tokens(text, tokens, place) == [TOKEN]
    assert (read_back(text, b64(real), tokens, place) == list(tokens.items())) == survived


def test_generate_refuses_a_value_that_may_be_percent_encoded_already():
    with pytest.raises(InputError, match=r"in\.yaml:1: .*looks percent-encoded already"):
        Run(avp=True, pw="p%40ss").field(f"x://u:{P}@h")
    for value, written, expected in (
        ("p%40ss", f"{P[:-1]} | raw>", "p%40ss"),
        ("p%40ss", f"{P[:-1]} | urlencode>", "p%2540ss"),
        ("p%40ss", "%3Cpath%3Akv%2Fdata%2Fa%23pw%3E", "p%2540ss"),
        ("p%41%fe", P, "p%2541%25fe"),
    ):
        assert Run(avp=True, pw=value).field(f"x://u:{written}@h") == f"x://u:{expected}@h"


@pytest.mark.parametrize(("name", "frame"), [("a.json", '{"key": "@"}'), ("a.yaml", 'key: "@"\n')])
def test_generate_refuses_a_key_that_was_stored_escaped(name, frame):
    pem = "-----BEGIN PRIVATE KEY-----\nAAAA\n-----END PRIVATE KEY-----\n"
    escaped = json.dumps(pem)[1:-1]
    with pytest.raises(InputError, match="escaped already"):
        Run(avp=True, pw=escaped).field(frame.replace("@", P), name)
    for stored, written in ((escaped, f"{P[:-1]} | raw>"), (pem, P)):
        text = Run(avp=True, pw=stored).field(json.dumps({name: frame.replace("@", written)}))
        assert yaml.safe_load(json.loads(text)[name]) == {"key": pem}


def test_generate_refuses_what_may_be_a_list_or_a_string():
    run = Run(avp=True, pw="[a, b]")
    with pytest.raises(InputError, match="looks like a list"):
        run.field(f"hosts: {P}\n", "a.yaml")
    text = run.field(f"hosts: {P[:-1]} | yamlParse>\nname: '{P}'\npassword: {P}\n", "a.yaml")
    assert yaml.safe_load(text) == {"hosts": ["a", "b"], "name": "[a, b]", "password": "[a, b]"}


def test_a_child_applications_helm_parameter():
    spec = {"source": {"helm": {"parameters": [{"name": "pw", "value": P}]}}}
    text = manifest("Application", api="argoproj.io/v1alpha1", spec=spec)
    assert Run(pw="a$b,c").body(text)["spec"]["source"]["helm"]["parameters"][0]["value"] == "a$$b,c"
    for value in ("a\\b", "{a}"):
        with pytest.raises(InputError, match="inside a Helm parameter"):
            Run(pw=value).body(text)
