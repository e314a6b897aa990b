"""JSONPath templates, against kubectl."""

import json
import subprocess

from keyturn.render.placeholders.jsonpath import compile_template
from tests.support.placeholders import manifest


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
    assert compile_template(template)(json.dumps(body)) == expected
