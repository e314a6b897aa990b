import hashlib
import json
import subprocess
from urllib.parse import quote_plus, unquote, urlsplit

import pytest
import yaml

from keyturn.errors import InputError, Location, ServiceError
from keyturn.render.placeholders.jsonpath import compile_template, load
from keyturn.render.placeholders.leftovers import find_leftover, find_leftovers
from keyturn.render.provenance import ANNOTATION, Origin, read_origins
from tests.support.placeholders import P, Run, b64, manifest

PATH = {"avp.kubernetes.io/path": "kv/data/a"}
REMOVE = PATH | {"avp.kubernetes.io/remove-missing": "true"}
IGNORE = {"avp.kubernetes.io/ignore": "true"}
HARD = "p@ss w+rd\"'\\<é>\n"


def piped(modifiers, key="pw"):
    return f"<path:kv/data/a#{key} | {modifiers}>"


def application(source, annotations=None):
    return manifest("Application", annotations, "argoproj.io/v1alpha1", spec={"source": source})


def test_report_1_a_percent_encoded_placeholder():
    assert unquote(urlsplit(Run(pw=HARD).field(f"redis://:{quote_plus(P)}@r")).password) == HARD


def test_report_6_to_json():
    assert json.loads(Run(pw=HARD).field('{"p":"\\u003cpath:kv/data/a#pw\\u003e"}')) == {"p": HARD}


def test_report_7_a_pull_secret():
    text = manifest("Secret", data={".dockerconfigjson": b64(json.dumps({"auth": b64(f"u:{P}")}))})
    assert Run(pw=HARD).body(text)["data"] == {".dockerconfigjson": b64(json.dumps({"auth": b64(f"u:{HARD}")}))}


@pytest.mark.parametrize("placeholder", [P, piped("indent 4")])
def test_report_8_lines_at_any_depth(placeholder):
    text = f"tls:\n  ca: {placeholder}\n  deep:\n    er: |\n      {placeholder}\n"
    assert yaml.safe_load(Run(pw="l1\nl2").field(text)) == {"tls": {"ca": "l1\nl2", "deep": {"er": "l1\nl2\n"}}}


def test_report_12_ordinary_angle_brackets():
    page = '<?xml?><b>hi</b><a href="x"><pw></a><br/> &lt;i&gt; <literal:hr> <literal:path:a#b>'
    expected = '<?xml?><b>hi</b><a href="x">x</a><br/> &lt;i&gt; <hr> <path:a#b>'
    assert Run(pw="x").body(manifest(annotations=PATH, data={"page": page}))["data"]["page"] == expected
    with pytest.raises(InputError, match=r"ConfigMap/app, data\.page: .*no key br.*<literal:"):
        Run(pw="x").body(manifest(annotations=REMOVE, data={"page": "<b>hi</b><br>"}))


def test_report_13_an_application_that_no_plugin_will_see():
    run = Run()
    run.body(application({"helm": {"releaseName": "r", "values": f"pw: {P}\n"}}, IGNORE))
    run.body(application({"plugin": {"env": [{"name": "HELM_VALUES", "value": f"pw: {P}\n"}]}}, IGNORE))
    assert len(run.warnings) == 1 and "spec.source.helm.values: Argo CD renders this" in run.warnings[0]
    live = json.loads(manifest("Secret", data={"a": b64(P), "b": b64("fine")}))
    assert [leftover.path for leftover in find_leftovers(live)] == [("data", "a")]
    assert len(list(find_leftovers(json.loads(manifest("Secret", PATH, data={"a": b64("<pw>")}))))) == 1


def test_report_14_a_default_is_for_not_found_only():
    run = Run(paths={"denied": ServiceError("denied")}, pw="")
    assert run.field('<path:later#pw | default "a  b">') == "a  b"
    assert run.field(piped("jsonPath {.a} | default x | base64encode", "nope")) == b64("x")
    assert run.field(piped("default x")) == ""
    with pytest.raises(ServiceError, match="denied"):
        run.field("<path:denied#pw | default x>")


@pytest.mark.parametrize("placeholder", ["<path:kv/data/a>", "<path:kv/data/a#*>"])
def test_report_15_all_keys(placeholder):
    assert Run(pw=HARD, n=5).body(manifest("Secret", stringData=placeholder))["stringData"] == {"n": "5", "pw": HARD}
    assert Run(pw=b"\xff").body(manifest("Secret", data=placeholder))["data"] == {"pw": b64(b"\xff")}
    with pytest.raises(InputError, match="a key that Kubernetes refuses"):
        Run(**{"a b": "x"}).body(manifest("Secret", data=placeholder))


def test_report_19_two_on_a_line_and_in_a_block():
    text = f"apiVersion: v1\nkind: ConfigMap\ndata:\n  x: <path:kv/data/a#u>:{P}\n  y: |\n    {P}\n    {P}\n"
    assert Run(u="u", pw="a\nb").body(text)["data"] == {"x": "u:a\nb", "true": "a\nb\na\nb\n"}


def test_keys_and_nested_lists():
    text = f"apiVersion: a/v1\nkind: Thing\nspec:\n  {P}: # why\n    - [{P}]\n"
    assert Run(pw="x").text(text).endswith(text.replace(P, '"x"'))
    with pytest.raises(InputError, match="two keys under spec"):
        Run(pw="x").text(text + "  x: 1\n")


def test_stored_types():
    number = "<path:kv/data/a#n>"
    spec = {"n": number, "at": f"db:{number}", "o": piped("jsonParse", "o"), "env": [{"value": number}]}
    expected = {"n": 80, "at": "db:80", "o": {"a": [1.5]}, "env": [{"value": "80"}]}
    keys = {"n": 80, "o": {"a": [1.5]}}
    assert Run(avp=True, **keys).body(manifest("Thing", spec=spec))["spec"] == expected
    assert Run(**keys).body(manifest("Thing", spec=spec))["spec"] == expected | {"n": "80"}
    assert Run(**keys).body(manifest("Deployment", spec={"replicas": number}))["spec"] == {"replicas": 80}
    assert Run(avp=True, pw={"a": 1.5}).field(P) == '{"a": 1.5}'
    with pytest.raises(InputError, match="whole object"):
        Run(pw={"a": 1}).field(P)


def test_a_bare_placeholder_under_data():
    text = manifest("Secret", data={"a": P})
    assert Run(avp=True, pw="eA==").body(text)["data"] == {"a": "eA=="}
    assert Run(pw="x").body(manifest("Secret", data={"a": piped("base64encode")}))["data"] == {"a": "eA=="}
    with pytest.raises(InputError, match=r"ambiguous.*stringData"):
        Run(pw="eA==").body(text)
    for value in ("hunter2", 8080):
        with pytest.raises(InputError, match=r"Secret/app, data\.a: this field must be base64"):
            Run(avp=True, pw=value).body(text)


@pytest.mark.parametrize(
    ("stored", "modifiers", "expected"),
    [
        ("aGVsbG8", "base64decode", "hello"),
        (5, "sha256sum", hashlib.sha256(b"5").hexdigest()),
        ("a:\n  b: 1\n\nc: 2\n", "indent 2", "a:\n    b: 1\n\n  c: 2\n"),
        ('{"n": 12345678}', "jsonPath {.n}", "12345678"),
        ("a: [yes, x]", "yamlParse | jsonPath {.a}", '[true,"x"]'),
        ("a b/", "urlencode", "a%20b%2F"),
    ],
)
def test_modifiers(stored, modifiers, expected):
    assert Run(pw=stored).field(piped(modifiers)) == expected


@pytest.mark.parametrize(
    "modifiers",
    [
        "",
        "Indent 2",
        "indent x",
        "sha256sum 1",
        "base64decode",
        "jsonParse",
        "yamlParse",
        "jsonPath .a",
        "jsonPath {!}",
    ],
)
def test_a_failing_modifier_quotes_nothing(modifiers):
    with pytest.raises(InputError, match="modifier") as caught:
        Run(pw="hunter2: [!").field(f"hunter2 {piped(modifiers)}")
    assert "hunter2" not in str(caught.value)


def test_json_path_agrees_with_kubectl(programs):
    body = json.loads(manifest(spec={"a.b": "x", "l": [{"n": "p", "v": 1}, {"n": "q<", "v": 2, "w": None}]}))
    templates = [
        *("{.spec.l[*].n}", "{.spec.l[-1]}", "{.spec.l[0:-1:1].v}", "{.spec.l[0,1].v}", "{.spec.a\\.b}", "{..v}"),
        *('{.spec.l[?(@.n=="p")].v}', "{.spec.l[?(@.v<2)].n}", "{['spec'].l[1].n}", "{$.kind} and {.metadata}"),
        "{range .spec.l[*]}{.n}{'}='}{@.v}{\"\\n\"}{end}",
    ]
    template = "|".join(templates)
    command = ["kubectl", "patch", "--local", "-f-", "--type=merge", "-p{}", f"-ojsonpath={template}"]
    expected = subprocess.check_output(command, input=json.dumps(body), text=True)
    assert compile_template(template)(load(json.dumps(body))) == expected


def test_a_generic_placeholder_that_to_yaml_folded():
    text = manifest(annotations=PATH, data={"a": "a:\n  password: <pw | jsonPath\n    {.b}>\nc: 1\n"})
    assert Run(pw={"b": "x"}).body(text)["data"]["a"] == "a:\n  password: x\nc: 1\n"


def test_xml_and_binary_in_a_secret_are_no_placeholders():
    data = {"xml": b64("<a><b c='d'>e</b></a>"), "binary": b64(b"\0\xff<a>"), "gone": b64("<nope>")}
    assert Run().body(manifest("Secret", REMOVE, data=data))["data"].keys() == {"xml", "binary"}


def test_remove_missing_keeps_the_other_lines():
    head = f"apiVersion: v1\nkind: Secret\nmetadata: {json.dumps({'annotations': REMOVE})}\nstringData:\n"
    assert Run().text(f"{head}  # a\n  a: <nope>\n  b: c # d\n") == f"{head}  # a\n  b: c # d\n"
    with pytest.raises(InputError, match="no path"):
        Run().text(f"{head}  a: <path:nope#a>\n")
    with pytest.raises(InputError, match="only for a Secret or a ConfigMap"):
        Run().text(manifest("Service", REMOVE))


def test_a_path_is_read_once_across_forms_and_calls():
    run = Run(pw="x")
    run.text(manifest(annotations=PATH, data={"a": "<pw>"}) + manifest(b=P))
    (slot,) = run.resolver.values({"a": [f"u:{P}"]}, Location("values.yaml"))
    assert (slot.path, slot.real(), len(run.reads)) == (("a", 0), "u:x", 1)


def test_provenance():
    text = f"""\
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app # kept
spec:
  template: {{a: "{P}", b: "<path:kv/data/a#pw#2>", c: "<path:later#x | default y>"}}
"""
    run = Run(version="7", pw="hunter2")
    body = run.body(text)
    assert set(read_origins(body)) == {
        Origin("kv/data/a", "7"),
        Origin("kv/data/a", "2", "2"),
        Origin("later", found=False),
    }
    assert "hunter2" not in str(body["metadata"]) and ANNOTATION not in str(body["spec"])
    assert "name: app # kept\n" in run.text(text) and run.text(run.text(text)) == run.text(text)


def test_the_stored_format_of_provenance():
    def read(text):
        return read_origins({"metadata": {"annotations": {"keyturn.dev/rendered-from": text}}})

    assert read('{"format":1,"secrets":[{"path":"a","version":"3"}]}') == [Origin("a", "3")]
    for text in ('{"format":2}', "[]", '{"format":1,"secrets":[{"path":1}]}'):
        with pytest.raises(InputError, match="annotation"):
            read(text)


@pytest.mark.parametrize(
    "metadata",
    ["", "metadata:\n", "metadata: {}\n", "metadata:\n  annotations:\n  name: a\n", "metadata: &m\n  name: a\nb: *m\n"],
)
def test_provenance_fits_any_metadata(metadata):
    body = Run(version="1", pw="x").body(f"apiVersion: v1\nkind: Thing\n{metadata}a: {P}\n")
    assert read_origins(body) == [Origin("kv/data/a", "1")]
    assert body["a"] == "x" and body.get("b", {"name": "a"}) == {"name": "a"}


def test_app_of_apps():
    run = Run(pw="a$b #c")
    body = run.body(application({"plugin": {"env": [{"name": "HELM_VALUES", "value": f"db:\n  pw: {P}\n"}]}}))
    assert body["spec"]["source"]["plugin"]["env"][0]["value"] == 'db:\n  pw: "a$$b #c"\n'
    assert len(run.warnings) == 1 and "in plain text" in run.warnings[0]


def test_what_was_hashed_before_keyturn_saw_it():
    digest = hashlib.sha256(P.encode()).hexdigest()
    secret = manifest("Secret", data={"a": b64(P)})
    pod = {
        "metadata": {"annotations": {"checksum/s": digest}},
        "spec": {"volumes": [{"secret": {"secretName": "app"}}]},
    }
    run = Run(pw="x")
    run.text(secret + manifest("Deployment", spec={"template": pod}))
    assert len(run.warnings) == 1 and "give Keyturn the chart" in run.warnings[0]
    with pytest.raises(InputError, match=r"data\.acl: this holds the hash of a placeholder"):
        run.text(secret + manifest(data={"acl": f"user a #{digest}"}))


@pytest.mark.parametrize("text", [P, quote_plus(P), b64(b64(P)), quote_plus(b64(f"?>?{P}")), "<path:a#b"])
def test_the_last_scan(text):
    assert find_leftover(f"x {text}")
    assert not find_leftover("mountPath: /files/<path:name> # path: a/b")
