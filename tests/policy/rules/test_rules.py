"""Loading, matching, patching and validating."""

import json

import pytest
import yaml

from keyturn.errors import InputError
from keyturn.policy.lookups import InMemoryCluster
from keyturn.policy.rules.operators import OPERATORS, fits
from tests.support.policies import admit, encoded, offline, policies, policy_text, secret, values

LABEL = "mutate: {patchStrategicMerge: {metadata: {labels: {a: b}}}}"
UPPER = "mutate: {patchStrategicMerge: {data: {user: '{{ base64_encode(to_upper(base64_decode(@))) }}'}}}"


@pytest.mark.parametrize(
    ("rule", "on_line", "said"),
    [
        ("validate: {cel: {expressions: []}}", "cel:", "CEL is not supported"),
        ("verifyImages: [{}]", "verifyImages", "image verification is not supported"),
        (f"context: [{{name: x, apiCall: {{service: {{url: u}}}}}}]\n{LABEL}", "service", "another service"),
        ("mutate: {patchStrategicmerge: {}}", "patchStrategicmerge", "did you mean patchStrategicMerge"),
        ("validate: {pattern: {a: '{{ replaceAll(a, b, c) }}'}}", "replaceAll", "replace_all("),
        ("validate: {pattern: {a: '{{ reqest.object }}'}}", "reqest", "did you mean request"),
        ("validate: {pattern: {a: '{{ request'}}", "{{", "not closed"),
        ("validate: {deny: {conditions: [{key: a, operator: Is}]}}", "operator", "expected one of"),
        (f"match: {{resources: {{kinds: [secret]}}}}\n{LABEL}", "secret", "capital letter"),
    ],
)
def test_what_cannot_run_is_refused_at_its_line(rule, on_line, said):
    with pytest.raises(InputError) as caught:
        policies(rule)
    assert said in caught.value.message
    assert on_line in policy_text(rule).splitlines()[caught.value.location.line - 1]


def test_untouched_values_survive_exactly():
    body = secret(empty="", binary=b"\xff\0", metadata={"annotations": {"control": "\x1b\0\x7f"}})
    body["data"]["wrapped"] = "YWJj\nZGVm"
    assert admit(policies(LABEL), body, body).object == body | {"metadata": body["metadata"] | {"labels": {"a": "b"}}}


def test_string_data_is_folded_first_and_no_default_is_left_behind():
    head = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "db"}}
    applied = offline(policies(UPPER), head | {"data": {"user": encoded("x")}, "stringData": {"user": "userName"}})
    assert applied.documents[0].body == head | {"data": {"user": encoded("USERNAME")}}


def test_bytes_that_are_not_text_go_only_where_bytes_can():
    value = "'{{ base64_decode(request.object.data.key) }}'"
    body = secret(key=b"\xff")
    copied = admit(policies(f"mutate: {{patchStrategicMerge: {{stringData: {{copy: {value}}}}}}}"), body).object
    assert copied["data"]["copy"] == body["data"]["key"]
    loaded = policies(f"mutate: {{patchStrategicMerge: {{metadata: {{annotations: {{a: {value}}}}}}}}}")
    assert "not UTF-8" in admit(loaded, body).denials[0].message


def test_a_broken_rule_denies_unless_told_to_be_ignored():
    assert admit(policies(UPPER), secret()).denials
    review = admit(policies(UPPER, failurePolicy="Ignore"), secret())
    assert review.warnings and not review.denials


@pytest.mark.parametrize(
    ("patch", "expected"),
    [
        ("patchStrategicMerge: {data: {+(a): eA==, +(c): eA==, b: null}}", {"a": "1", "c": "x"}),
        ("patchStrategicMerge: {metadata: {(name): other}, data: {a: eA==}}", {"a": "1", "b": "2"}),
        ("patchStrategicMerge: {metadata: {<(name): d*}, data: {$patch: replace, c: eA==}}", {"c": "x"}),
        (
            "patchesJson6902: '[{op: move, from: /data/a, path: /data/c}, {op: remove, path: /x/y}]'",
            {"b": "2", "c": "1"},
        ),
        (
            "foreach: [{list: keys(request.object.data), patchStrategicMerge: {stringData: "
            "{'{{element}}': 'n{{element}}'}}}]",
            {"a": "na", "b": "nb"},
        ),
    ],
)
def test_patches(patch, expected):
    review = admit(policies(f"mutate: {{{patch}}}"), secret(a="1", b="2"))
    assert (values(review.object), review.denials) == (expected, [])


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ("match: {any: [{resources: {kinds: [v1/Secret], names: [d*], namespaces: [app]}}]}", True),
        ("match: {all: [{resources: {kinds: [Secret]}}, {resources: {operations: [UPDATE]}}]}", False),
        ("match: {resources: {kinds: [Secret], namespaceSelector: {matchLabels: {tier: '?*'}}}}", True),
        ("match: {resources: {kinds: [Secret], selector: {matchExpressions: [{key: a, operator: Exists}]}}}", False),
        ("exclude: {subjects: [{kind: ServiceAccount, name: ci, namespace: app}]}", False),
        ("exclude: {clusterRoles: [admin]}", False),
        ("exclude: {clusterRoles: [view]}", True),
    ],
)
def test_selection(selection, expected):
    cluster = """
    - {apiVersion: v1, kind: Namespace, metadata: {name: app, labels: {tier: a}}}
    - apiVersion: rbac.authorization.k8s.io/v1
      kind: ClusterRoleBinding
      roleRef: {kind: ClusterRole, name: admin}
      subjects: [{kind: Group, name: ops}]
    """
    user = {"username": "system:serviceaccount:app:ci", "groups": ["ops"]}
    review = admit(
        policies(f"{selection}\n{LABEL}"), secret(), cluster=InMemoryCluster(yaml.safe_load(cluster)), user=user
    )
    assert [result.status for result in review.results] == ["pass"] * expected


@pytest.mark.parametrize(
    ("pattern", "status"),
    [
        ({"data": {"a": "?*", "=(b)": "x", "X(c)": None}}, "pass"),
        ({"data": {"X(a)": None}}, "fail"),
        ({"(type)": "kubernetes.io/tls", "data": {"tls.key": "?*"}}, "skip"),
        ({"(type)": "Opaque", "data": {"tls.key": "?*"}}, "fail"),
        ({"metadata": {"name": "$(./../namespace)", "namespace": "app"}}, "fail"),
    ],
)
def test_patterns(pattern, status):
    assert admit(policies(json.dumps({"validate": {"pattern": pattern}})), secret(a="1")).results[0].status == status


def test_an_existing_violation_is_let_through_and_a_new_one_is_not():
    loaded = policies("validate: {pattern: {data: {a: '?*'}}}")
    assert not admit(loaded, secret(b="2"), secret(b="1")).denials
    assert admit(loaded, secret(b="2"), secret(a="1")).denials


def test_comparisons():
    assert all(
        fits(*pair) for pair in [("5", "1-10"), ("2Gi", ">1Gi & <3Gi"), ("b", "a | b"), (None, None), ("x", "!y*")]
    )
    assert not any(fits(*pair) for pair in [("5", "1!-10"), ("", "?*"), (None, "!a"), (1, True)])
    true = [
        ("1000", "Equals", "1k"),
        ("1h", "GreaterThan", 60),
        (["a"], "AllIn", '["a"]'),
        ("1.10.0", "GreaterThan", "1.9.0"),
    ]
    false = [(None, "NotEquals", "a"), (True, "Equals", "true"), (["a", "b"], "AllNotIn", ["b"])]
    assert [OPERATORS[name](key, value) for key, name, value in true + false] == [True] * 4 + [False] * 3
