"""What counts as a placeholder, and what is ordinary text."""

import pytest

from keyturn.errors import InputError
from tests.support.placeholders import PATH, REMOVE, P, Run, b64, manifest


def test_ordinary_angle_brackets_stay_text():
    page = '<?xml?><b>hi</b><a href="x"><pw></a><br/> &lt;i&gt; <literal:hr> <literal:path:a#b>'
    expected = '<?xml?><b>hi</b><a href="x">x</a><br/> &lt;i&gt; <hr> <path:a#b>'
    assert Run(pw="x").body(manifest(annotations=PATH, data={"page": page}))["data"]["page"] == expected
    with pytest.raises(InputError, match=r"ConfigMap/app, data\.page: .*no key br.*<literal:"):
        Run(pw="x").body(manifest(annotations=REMOVE, data={"page": "<b>hi</b><br>"}))


def test_two_on_a_line_and_in_a_block():
    text = f"apiVersion: v1\nkind: ConfigMap\ndata:\n  x: <path:kv/data/a#u>:{P}\n  y: |\n    {P}\n    {P}\n"
    assert Run(u="u", pw="a\nb").body(text)["data"] == {"x": "u:a\nb", "true": "a\nb\na\nb\n"}


def test_a_generic_placeholder_that_to_yaml_folded():
    text = manifest(annotations=PATH, data={"a": "a:\n  password: <pw | jsonPath\n    {.b}>\nc: 1\n"})
    assert Run(pw={"b": "x"}).body(text)["data"]["a"] == "a:\n  password: x\nc: 1\n"


def test_xml_and_binary_in_a_secret_are_no_placeholders():
    data = {"xml": b64("<a><b c='d'>e</b></a>"), "binary": b64(b"\0\xff<a>"), "gone": b64("<nope>")}
    assert Run().body(manifest("Secret", REMOVE, data=data))["data"].keys() == {"xml", "binary"}
