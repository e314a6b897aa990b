"""A value is transformed once, whichever way it arrives."""

import json

import pytest

from keyturn.policy.markers import MARKER_PREFIX, marker_name
from tests.support.policies import admit, encoded, offline, policies, secret, values


def rule(**expressions):
    data = {key: f"{{{{ base64_encode({text}) }}}}" for key, text in expressions.items()}
    return json.dumps({"mutate": {"patchStrategicMerge": {"data": data}}})


USER, PASSWORD = (f"base64_decode(request.object.data.{key})" for key in ("user", "password"))
PREFIXED = f"join('', ['db-', {USER}])"
CHAINS = {
    "prefix": ([rule(user=PREFIXED)], "a", "db-a", "b", "db-b"),
    "upper": ([rule(user=f"to_upper({USER})")], "a", "A", "b", "B"),
    "upper then prefix": ([rule(user=f"to_upper({USER})"), rule(user=PREFIXED)], "A", "db-A", "b", "db-B"),
    "settles after two": ([rule(user=f"trim_prefix({USER}, 'x')")], "xxa", "xa", "xxb", "xb"),
    "fails on its result": ([rule(user=f"base64_decode({USER})")], encoded("a!"), "a!", encoded("b!"), "b!"),
}
chains = pytest.mark.parametrize(("rules", "raw", "once", "new", "new_once"), CHAINS.values(), ids=CHAINS)


def edited(body, **data):
    return body | {"data": body["data"] | {key: encoded(text) for key, text in data.items()}}


def with_metadata(body, **fields):
    return body | {"metadata": body["metadata"] | fields}


def owned(body, **keys_by_manager):
    """managedFields, in which the first manager has the annotations."""
    entries = [
        {"manager": m, "fieldsV1": {"f:data": {f"f:{k}": {} for k in keys}}} for m, keys in keys_by_manager.items()
    ]
    annotations = {f"f:{name}": {} for name in body["metadata"].get("annotations", ())}
    entries[0]["fieldsV1"]["f:metadata"] = {"f:annotations": annotations}
    return with_metadata(body, managedFields=entries)


def stored(loaded, body, old=None):
    """Through a webhook that is called twice, as under reinvocationPolicy IfNeeded."""
    first = admit(loaded, body, old)
    second = admit(loaded, first.object, old)
    assert not first.denials and not second.denials
    assert second.object == first.object
    return first.object


@chains
def test_at_admission(rules, raw, once, new, new_once):
    loaded = policies(*rules)
    live = stored(loaded, secret(user=raw))
    assert values(live) == {"user": once}
    labelled = with_metadata(live, labels={"a": "b"})
    assert stored(loaded, labelled, live) == labelled
    assert stored(loaded, edited(live, user=raw), live) == live
    assert stored(loaded, secret(user=raw), live) == live
    assert values(stored(loaded, edited(live, user=new), live)) == {"user": new_once}


@chains
def test_offline_and_then_at_admission(rules, raw, once, new, new_once):
    loaded = policies(*rules)
    first, again, second = (offline(loaded, secret(user=text)).documents[0].body for text in (raw, raw, new))
    assert first == again == offline(loaded, first).documents[0].body
    assert (values(first), values(second)) == ({"user": once}, {"user": new_once})
    assert first["metadata"] == second["metadata"], "the marker must not depend on the value"
    assert stored(loaded, first) == first
    live = owned(first, keyturn=["user"])
    rotated = owned(second, keyturn=["user"])
    assert stored(loaded, rotated, live) == rotated
    patched = owned(edited(first, user=new), keyturn=[], kubectl=["user"])
    assert values(stored(loaded, patched, live)) == {"user": new_once}


def test_an_idempotent_rule_leaves_no_marker():
    assert "annotations" not in stored(policies(rule(user=f"to_upper({USER})")), secret(user="a"))["metadata"]


def test_a_stored_value_without_a_marker_is_not_compounded():
    live = secret(user="db-a")
    labelled = with_metadata(live, labels={"a": "b"})
    assert stored(policies(rule(user=PREFIXED)), labelled, live) is labelled


def test_a_derived_key_follows_its_input():
    loaded = policies(rule(user=PREFIXED), rule(url=f"join(':', [{USER}, {PASSWORD}])"))
    live = stored(loaded, secret(user="a", password="1"))
    assert values(stored(loaded, edited(live, password="2"), live))["url"] == "db-a:2"
    assert values(stored(loaded, edited(live, user="b"), live))["url"] == "db-b:1"


def test_a_random_value_outlives_an_update():
    loaded = policies(rule(token="random('[a-z]{20}')"))
    live = stored(loaded, secret(user="a"))
    assert values(stored(loaded, edited(live, user="b"), live))["token"] == values(live)["token"]


def test_a_marker_is_no_way_past_a_validate_rule():
    check = f"validate: {{pattern: {{data: {{user: '{encoded('db-')}*'}}}}}}"
    loaded = policies(rule(user=PREFIXED), check)
    live = stored(loaded, secret(user="a"))
    assert any(name.startswith(MARKER_PREFIX) for name in live["metadata"]["annotations"])
    assert [result.rule for result in admit(loaded, edited(live, user="root")).denials] == ["r1"]


def test_a_marker_does_not_hold_back_a_field_that_is_set_outright():
    marker = {marker_name("p/r0"): json.dumps({"fields": [["data", "by"], ["metadata", "name"]]})}
    body = secret(by="someone else", metadata={"annotations": marker})
    review = admit(policies(rule(by="request.userInfo.username")), body, user={"username": "me"})
    assert values(review.object) == {"by": "me"}


def test_a_pod_is_not_transformed_again_after_its_deployment():
    loaded = policies(
        """
        mutate:
          foreach:
            - list: request.object.spec.containers
              patchStrategicMerge:
                spec: {containers: [{name: "{{ element.name }}", image: "corp/{{ element.image }}"}]}
        """,
        kind="Pod",
    )

    def deployment(template):
        return {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "d"},
            "spec": {"template": template},
        }

    live = stored(loaded, deployment({"spec": {"containers": [{"name": n, "image": n} for n in "ab"]}}))
    template = live["spec"]["template"]
    pod = stored(loaded, {"apiVersion": "v1", "kind": "Pod", **template})
    assert [each["image"] for each in pod["spec"]["containers"]] == ["corp/a", "corp/b"]
    containers = [template["spec"]["containers"][0], {"name": "b", "image": "c"}]
    updated = stored(loaded, deployment(template | {"spec": {"containers": containers}}), live)
    assert [each["image"] for each in updated["spec"]["template"]["spec"]["containers"]] == ["corp/a", "corp/c"]
