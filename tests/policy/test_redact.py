"""No message of a rule shows a value."""

import json
from itertools import product

import pytest

from keyturn.policy.lookups import InMemoryCluster
from keyturn.values import Value
from keyturn.values.encodings import Encoder
from tests.support.policies import admit, encoded, offline, policies, policy_text, secret

PASSWORD = "base64_decode(request.object.data.password)"


@pytest.mark.parametrize(
    "expression",
    [
        "request.object.data.password",
        "request.object",
        f"to_upper({PASSWORD})",
        f"split({PASSWORD}, '-')[1]",
        f"sha256({PASSWORD})",
        f"length({PASSWORD})",
        f"to_upper('{{{{ {PASSWORD} }}}}')",
        "request.oldObject.data",
        "request.object.metadata.annotations",
        "copy",
        "other",
        "element",
    ],
)
def test_a_message_hides_whatever_comes_from_a_value(expression):
    context = [
        {"name": "copy", "variable": {"jmesPath": PASSWORD}},
        {"name": "other", "apiCall": {"urlPath": "/api/v1/namespaces/app/secrets", "jmesPath": "items[].data"}},
    ]
    message = f"{{{{ request.object.metadata.name }}}} {{{{ keys(request.object.data) }}}} {{{{ {expression} }}}}"
    foreach = [{"list": f"split({PASSWORD}, '-')", "deny": {}}]
    validate = {"message": message, "foreach": foreach, "allowExistingViolations": False}
    last_applied = {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": "older"}}
    body = secret(password="hunter-two", metadata=last_applied)
    review = admit(
        policies(json.dumps({"context": context, "validate": validate})), body, body, InMemoryCluster([body])
    )
    assert [result.message for result in review.denials] == ['db ["password"] [hidden]']


@pytest.mark.parametrize("annotation", ["kapp.k14s.io/original", "banzaicloud.com/last-applied"])
def test_a_tools_copy_of_the_object_is_hidden(annotation):
    loaded = policies("validate: {deny: {}, message: '{{ values(request.object.metadata.annotations)[0] }}'}")
    body = secret(password="hunter-two", metadata={"annotations": {annotation: "older"}})
    assert offline(loaded, body).denials[0].message == "[hidden]"


def test_a_resolved_placeholder_is_hidden_in_any_field():
    loaded = policies("validate: {deny: {}, message: '{{ to_upper(request.object.spec.url) }}'}", kind="Widget")
    body = {"apiVersion": "x.io/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": {"url": "u:hunter2@h"}}
    assert offline(loaded, body, hidden=[Value(b"hunter2")]).denials[0].message == "[hidden]"


@pytest.mark.parametrize(
    "patch",
    [
        {"data": {"x": f"{{{{ {PASSWORD} }}}}"}},
        {"data": {f"{{{{ {PASSWORD} }}}}": "!"}},
        {"stringData": {"x": f"{{{{ parse_json({PASSWORD}) }}}}"}},
        {"stringData": {"x": f"{{{{ request.object.{{{{ {PASSWORD} }}}} }}}}"}},
    ],
)
def test_an_error_holds_no_value(patch):
    review = admit(policies(json.dumps({"mutate": {"patchStrategicMerge": patch}})), secret(password="hunter-two"))
    assert review.denials
    assert "hunter" not in repr(review) and encoded("hunter") not in repr(review)


AWKWARD = "t0p &'s3cret\\/@$"


def showing(expression, kind="Widget"):
    return policies(json.dumps({"validate": {"deny": {}, "message": f"{{{{ {expression} }}}}"}}), kind=kind)


def message_for(loaded, spec, value):
    body = {"apiVersion": "x.io/v1", "kind": "Widget", "metadata": {"name": "w"}, "spec": spec}
    return offline(loaded, body, hidden=[Value(value.encode())]).denials[0].message


@pytest.mark.parametrize("expression", ["request.object.spec.text", "reverse(request.object.spec.text)"])
def test_a_value_is_hidden_under_any_two_encodings(expression):
    loaded = showing(expression)
    escapes = [each for each in Encoder if each is not Encoder.SHA256]
    for inner, outer in product(Encoder, escapes):
        text = outer.write(f"login={inner.write(AWKWARD)};")
        assert message_for(loaded, {"text": text}, AWKWARD) == "[hidden]", (inner, outer)


@pytest.mark.parametrize("encoder", Encoder)
def test_a_secrets_own_value_is_hidden_in_its_annotations(encoder):
    body = secret(password=AWKWARD, metadata={"annotations": {"note": f"was {encoder.write(AWKWARD)}"}})
    review = admit(showing("request.object.metadata.annotations.note", "Secret"), body)
    assert review.denials[0].message == "[hidden]"


@pytest.mark.parametrize(
    ("text", "shown"),
    [("a%40b", "[hidden]"), ("amqp://u:a%40b@mq", "[hidden]"), (encoded("u:a@b"), "[hidden]"), ("ada@bbc", "ada@bbc")],
)
def test_a_short_value_is_hidden_unless_it_is_part_of_other_words(text, shown):
    assert message_for(showing("request.object.spec.text"), {"text": text}, "a@b") == shown


def test_a_value_in_the_name_of_a_key_is_hidden():
    assert message_for(showing("keys(request.object.spec)"), {"x-s3cr%40t": 1}, "s3cr@t") == "[hidden]"


def test_a_field_without_a_value_is_shown():
    spec = {"image": "registry.example/shop/api:1.4", "text": AWKWARD}
    assert message_for(showing("request.object.spec.image"), spec, AWKWARD) == spec["image"]


def test_a_secret_that_is_too_large_to_search_shows_only_its_names():
    many = {f"key{at}": f"value-{at}" for at in range(5000)}
    body = secret(metadata={"labels": dict.fromkeys(many, "public")}, **many)
    loaded = showing("request.object.metadata.name }} {{ request.object.metadata.labels.key1", "Secret")
    assert admit(loaded, body).denials[0].message == "db [hidden]"


def test_render_hides_a_password_that_it_encoded_for_a_url(keyturn, tmp_path):
    container = {"name": "mail", "image": "mailer", "args": ["--broker", "amqp://mail:<path:mq#pass>@mq:5672"]}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "mail"}, "spec": {"containers": [container]}}
    message = "{{ request.object.spec.containers[0].name }} uses {{ request.object.spec.containers[0].args[1] }}"
    (tmp_path / "pod.json").write_text(json.dumps(pod))
    (tmp_path / "store.yaml").write_text("mq: {pass: 'Tulip/Garden#77'}")
    (tmp_path / "p.yaml").write_text(
        policy_text(json.dumps({"validate": {"deny": {}, "message": message}}), kind="Pod")
    )

    done = keyturn("render", "pod.json", "--secrets=store.yaml", "--policy=p.yaml", cwd=tmp_path)

    assert "mail uses [hidden]" in done.stderr
    assert "Tulip" not in done.stdout + done.stderr
