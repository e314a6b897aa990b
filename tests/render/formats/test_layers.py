"""Under any nesting of formats, what a consumer decodes is what the store holds."""

import base64
import json
from urllib.parse import quote_plus, unquote, urlsplit

from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from keyturn.render.formats.place import FieldPlace
from keyturn.render.token_fields import fill, read_back
from keyturn.values import Value
from tests.support.formats import IDIOMS, LAYERS, TOKEN, go_json, passwords
from tests.support.placeholders import HARD, P, Run, b64, manifest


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
        result = fill(text, tokens, FieldPlace())
        assert read_back(text, result, tokens, FieldPlace()) == list(tokens.items())
    else:
        result = Run(pw=password).field(text)
    for _, read in reversed(steps):
        result = read(result)
    assert result == password


def test_a_percent_encoded_placeholder():
    assert unquote(urlsplit(Run(pw=HARD).field(f"redis://:{quote_plus(P)}@r")).password) == HARD


def test_a_placeholder_that_to_json_escaped():
    assert json.loads(Run(pw=HARD).field('{"p":"\\u003cpath:kv/data/a#pw\\u003e"}')) == {"p": HARD}


def test_a_pull_secret():
    text = manifest("Secret", data={".dockerconfigjson": b64(json.dumps({"auth": b64(f"u:{P}")}))})
    assert Run(pw=HARD).body(text)["data"] == {".dockerconfigjson": b64(json.dumps({"auth": b64(f"u:{HARD}")}))}


def test_raw_skips_only_the_innermost_context():
    text = json.dumps({"url": f"x://u:{P[:-1]} | raw>@h"})
    assert json.loads(Run(pw='p%40"').field(text)) == {"url": 'x://u:p%40"@h'}


def test_the_text_around_stays_byte_for_byte():
    frame = '{ "a" :"\\u00e9\\/\\ud83d\\ude00",\r\n\t"b":"\\u0041{}", "c": 1.10 }'
    assert Run(pw="x").field(frame.replace("{}", go_json(P)[1:-1])) == frame.replace("{}", "x")
    frame = "\ufeff# é\r\na:   &x 'it''s{}'  # why\r\nb: [1,   2]\r\n"
    assert Run(pw="x").field(frame.replace("{}", P)) == frame.replace("{}", "x")


def test_url_safe_base64_keeps_its_alphabet_where_a_dash_comes_before_the_placeholder():
    written = base64.urlsafe_b64encode(f"???{P}".encode()).decode()

    assert Run(pw="ab?ab>").field(written) == base64.urlsafe_b64encode(b"???ab?ab>").decode()
