"""Rules that would run away, or leave no object."""

import json

import pytest

from keyturn.errors import InputError
from keyturn.policy.engine import generate, mutate, patch_existing, validate
from keyturn.policy.jmespath import compile
from keyturn.policy.lookups import InMemoryCluster
from keyturn.policy.markers import marker_name
from keyturn.policy.request import PolicyRequest
from tests.support.policies import admit, offline, policies, secret


def annotating(expression):
    return {"mutate": {"patchStrategicMerge": {"metadata": {"annotations": {"a": f"{{{{ {expression} }}}}"}}}}}


def doubling(twice):
    context = [{"name": f"v{at + 1}", "variable": {"value": twice(f"{{{{ v{at} }}}}")}} for at in range(40)]
    return annotating("to_string(v40)") | {"context": [{"name": "v0", "variable": {"value": "x"}}, *context]}


def refusal(rule):
    return offline(policies(json.dumps(rule)), secret(key="value")).denials[0].message


COPIES = [{"op": "copy", "from": "/metadata", "path": f"/metadata/k{at}"} for at in range(40)]


@pytest.mark.parametrize(
    "rule",
    [
        *(annotating(f"to_string('a'{step * 40})") for step in ("|[@,@]", "|{a:@,b:@}", "|join('',[@,@])")),
        annotating(f"to_string(['a']{'|[@,@][]' * 40})"),
        doubling(lambda text: text + text),
        doubling(lambda text: [text, text]),
        {"mutate": {"patchesJson6902": json.dumps(COPIES)}},
    ],
)
def test_a_result_that_keeps_doubling_is_refused(rule):
    assert "larger than 16 MiB" in refusal(rule)


def test_a_filter_does_not_take_a_result_past_the_limit_for_null():
    expression = f"split(replace_all('{'a' * 5000}', 'a', '{'b' * 5000}'), ',')[?@ == 'x'] || 'none'"
    assert "larger than 16 MiB" in refusal(annotating(expression))


def test_nested_loops_are_bounded():
    body = {"patchStrategicMerge": {}}
    for _ in range(8):
        body = {"foreach": [{"list": "split('abcdefghijklmnopqrstuvwxyz', '')", **body}]}
    review = admit(policies(json.dumps({"mutate": body})), secret(key="value"), base_seconds=60)
    assert "limit of 20,000 elements" in review.denials[0].message


def test_a_long_expression_is_not_quoted_whole():
    with pytest.raises(InputError, match="nested too deeply") as raised:
        refusal(annotating("to_upper(" * 3000 + "'a'" + ")" * 3000))
    assert len(str(raised.value)) < 400


@pytest.mark.parametrize("metadata", [None, {"name": [1]}, {"name": None}, {"namespace": {"a": "b"}}])
def test_a_patch_must_leave_a_name(metadata):
    assert "would be missing, or not a string" in refusal({"mutate": {"patchStrategicMerge": {"metadata": metadata}}})


SPEC = "request.object.spec"
RESCANNING = f"regex_replace_all('a*b|a', {SPEC}.text, 'x')"
TOO_SLOW = "more processor time than its limit"


def widget(metadata=None, **spec):
    return {"apiVersion": "v1", "kind": "Widget", "metadata": {"name": "w", **(metadata or {})}, "spec": spec}


def result_of(rule, body, old=None, **fields):
    (result,) = admit(policies(json.dumps(rule), kind="Widget"), body, old, **fields).results
    return result


def denying(key, operator, value):
    return {"validate": {"deny": {"conditions": [{"key": key, "operator": operator, "value": value}]}}}


def test_a_regex_that_reads_the_whole_text_for_each_match_is_stopped():
    assert TOO_SLOW in result_of(annotating(RESCANNING), widget(text="a" * 100_000), base_seconds=0).message


def test_a_regex_with_as_many_matches_that_reads_the_text_once_is_not_stopped():
    rule = annotating("regex_replace_all('a', request.object.spec.text, 'x')")
    assert result_of(rule, widget(text="a" * 100_000)).status == "pass"


@pytest.mark.parametrize(
    "rule",
    [
        annotating("found") | {"context": [{"name": "found", "variable": {"jmesPath": RESCANNING, "default": "-"}}]},
        annotating(f"split({RESCANNING}, ',')[?@] || '-'"),
        {"validate": {"deny": {}, "message": f"{{{{ {RESCANNING} }}}}"}},
    ],
    ids=["default", "filter", "message"],
)
def test_nothing_takes_the_place_of_a_result_that_took_too_long(rule):
    # With a negative base time, the limit has passed before the first step.
    result = result_of(rule, widget(text="a"), base_seconds=-1)
    assert result.status == "error" and TOO_SLOW in result.message


@pytest.mark.parametrize(
    "rule",
    [
        denying(f"{{{{ {SPEC}.names }}}}", "AnyIn", f"{{{{ {SPEC}.patterns }}}}"),
        {"validate": {"pattern": {"spec": {"names": f"{{{{ {SPEC}.patterns[0] }}}}"}}}},
        {"validate": {"foreach": [{"list": f"{SPEC}.names", "deny": {"conditions": {"any": []}}}]}},
        {"mutate": {"patchStrategicMerge": {"spec": {"env": f"{{{{ {SPEC}.env }}}}"}}}},
        {"generate": {"kind": "ConfigMap", "name": "{{ to_lower('A') }}", "namespace": "app", "data": {}}},
        {"mutate": annotating("'a'")["mutate"] | {"targets": [{"kind": "Widget", "name": "w", "namespace": "app"}]}},
    ],
    ids=["wildcards", "pattern", "foreach", "merge", "generate", "targets"],
)
def test_each_kind_of_rule_heeds_the_time_limit(rule):
    loaded = policies(json.dumps(rule), kind="Widget")
    body = widget({"namespace": "app"}, names=["a"], patterns=["b*"], env=[{"name": "a"}])
    run = {"validate": validate, "mutate": mutate, "generate": generate, "targets": patch_existing}[
        loaded.rules[0].stage
    ]
    (result,) = run(loaded, PolicyRequest("CREATE", body, base_seconds=-1), InMemoryCluster([body])).results
    assert TOO_SLOW in result.message


def test_two_long_lists_are_compared_within_the_time_limit():
    body = widget(ours=[f"a{at}" for at in range(30_000)], theirs=[f"b{at}" for at in range(30_000)])
    assert result_of(denying(f"{{{{ {SPEC}.ours }}}}", "AnyIn", f"{{{{ {SPEC}.theirs }}}}"), body).status == "pass"


# If one of the following took quadratic time, its test would run for many minutes.


def test_a_marker_with_many_fields_is_read_in_one_pass():
    name, count = marker_name("p/r0"), 30_000
    marker = json.dumps({"fields": [["spec", "env", f"e{at}", "value"] for at in range(count)]})
    owners = [{"fieldsV1": {"f:metadata": {"f:annotations": {f"f:{name}": {}}}}}] * count
    env = [{"name": f"e{at}", "value": "x"} for at in range(count)]
    old = widget({"annotations": {name: marker}, "managedFields": owners}, env=env, text="old")
    new = old | {"spec": old["spec"] | {"text": "new"}}
    assert result_of(annotating(f"{SPEC}.text"), new, old).status == "pass"


@pytest.mark.parametrize(
    ("expression", "arguments", "expected"),
    [
        ("to_number(@[0])", ["1" * 10**6 + "x"], None),
        ("trim(@[0], @[1])", ["a" * 10**6, "\u0100" * 10**6 + "a"], ""),
        ("pattern_match(@[0], @[1])", ["*" + "a" * 10**6 + "b*", "a" * 2 * 10**6], False),
    ],
    ids=["to_number", "trim", "pattern_match"],
)
def test_a_long_argument_is_read_in_one_pass(expression, arguments, expected):
    assert compile(expression).search(arguments) == expected


def test_a_policy_full_of_unfinished_references_loads():
    rule = {"mutate": {"patchStrategicMerge": {"spec": {"text": "$(./" * 100_000}}}}
    assert result_of(rule, widget()).status == "pass"


def test_a_path_from_a_variable_may_not_be_endless():
    rule = {"mutate": {"patchesJson6902": f"- {{op: add, path: '{{{{ {SPEC}.path }}}}', value: 1}}"}}
    assert "limit of 100 steps" in result_of(rule, widget(path="/a" * 5000)).message


def test_a_url_from_a_variable_may_not_be_endless():
    call = {"name": "found", "apiCall": {"urlPath": f"/api/v1/secrets?labelSelector={{{{ {SPEC}.labels }}}}"}}
    result = result_of(annotating("found") | {"context": [call]}, widget(labels="a," * 10_000))
    assert "limit of 8,192 characters" in result.message
