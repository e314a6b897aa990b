"""Generated objects and targets."""

import pytest

from keyturn.errors import InputError
from keyturn.policy.engine.generate import generate
from keyturn.policy.engine.mutate_existing import patch_existing
from keyturn.policy.lookups import InMemoryCluster
from keyturn.policy.request import PolicyRequest
from tests.support.policies import admit, offline, policies, secret, values

CLONE_ALL = """
generate: {namespace: "{{ request.name }}", synchronize: true, cloneList: {namespace: app, kinds: [v1/Secret]}}
"""


def namespace(name):
    return {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}


def derive(name, source=None):
    match = f"match: {{resources: {{kinds: [Secret], names: [{source}]}}}}\n" if source else ""
    return f"{match}generate: {{kind: Secret, name: '{name}', namespace: app, synchronize: true, data: {DATA}}}"


DATA = "{data: '{{ request.object.data }}'}"


def names(applied):
    return [document.body["metadata"]["name"] for document in applied.documents]


def wanted(loaded, trigger, *cluster, operation="CREATE"):
    (desired,) = generate(loaded, PolicyRequest(operation, trigger), InMemoryCluster(cluster)).sets
    return desired


def test_a_secret_generates_a_secret_and_the_cycle_is_named():
    loaded = policies(derive("{{ request.object.metadata.name }}-copy"))
    applied = offline(loaded, secret(key=b"\xff\0", empty=""))
    assert names(applied) == ["db", "db-copy"]
    assert applied.documents[1].body["data"] == applied.documents[0].body["data"]
    assert applied.notes == [
        "a cycle was stopped: Secret/db in app -> rule p/r0 -> Secret/db-copy in app -> rule p/r0 again"
    ]
    bodies = [document.body for document in applied.documents]
    assert [document.body for document in offline(loaded, *bodies).documents] == bodies


def test_a_cycle_does_not_overwrite_its_start():
    applied = offline(policies(derive("b", "a"), derive("a", "b")), secret("a", key="1"))
    assert names(applied) == ["a", "b"]
    assert applied.notes[0].endswith("rule p/r1 -> Secret/a in app")


def test_a_cycle_that_leaves_a_rule_undone_is_an_error():
    back = derive("a", "b").replace(DATA, "{stringData: {key: other}}")
    with pytest.raises(InputError, match=r"-> Secret/a in app\. That leaves rule r1 undone"):
        offline(policies(derive("b", "a"), back), secret("a", key="1"))
    with pytest.raises(InputError, match=r"rule p/r0 again\. That leaves rule r0 undone"):
        offline(policies(derive("{{ request.name }}-x"), derive("{{ request.name }}-y")), secret("a", key="1"))


def test_an_input_is_not_overwritten():
    with pytest.raises(InputError, match="generates Secret/b in app, which in"):
        offline(policies(derive("b", "a")), secret("a", key="1"), secret("b", key="2"))


def test_a_late_source_is_copied_in_any_order():
    clone = """
    match: {resources: {kinds: [Namespace]}}
    generate: {kind: Secret, name: c, namespace: team, clone: {namespace: app, name: b}}
    """
    for inputs in ([namespace("team"), secret("a", key="1")], [secret("a", key="1"), namespace("team")]):
        applied = offline(policies(clone, derive("b", "a")), *inputs)
        assert names(applied)[2:] == ["b", "c"] and not applied.denials
    assert "Secret/b in app, does not exist" in offline(policies(clone), namespace("team")).denials[0].message


def test_removing_one_thing_removes_only_its_copy():
    loaded = policies(CLONE_ALL, kind="Namespace")
    one, two = (wanted(loaded, namespace(name), secret("a"), secret("b")) for name in ("one", "two"))
    assert wanted(loaded, namespace("one"), secret("b")).objects == one.objects[1:]
    gone = wanted(loaded, namespace("one"), secret("a"), secret("b"), operation="DELETE")
    assert gone.complete and not gone.objects
    assert [gone.owns(body) for body in one.objects + two.objects] == [True, True, False, False]
    by_hand = one.objects[0] | {"metadata": one.objects[0]["metadata"] | {"name": "backup"}}
    assert not gone.owns(by_hand)


def test_a_failed_look_up_allows_no_pruning():
    assert (
        not generate(policies(CLONE_ALL, kind="Namespace"), PolicyRequest("CREATE", namespace("one"))).sets[0].complete
    )


def test_a_copy_takes_no_owner_and_names_fit_in_labels():
    metadata = {
        "labels": {"team": "a", "app.kubernetes.io/managed-by": "Helm"},
        "annotations": {
            "note": "n",
            "kubectl.kubernetes.io/last-applied-configuration": "{}",
            "banzaicloud.com/last-applied": "{}",
            "keyturn.dev/keys": "{}",
        },
        "ownerReferences": [{"uid": "1"}],
        "finalizers": ["f"],
        "uid": "2",
        "resourceVersion": "3",
    }
    trigger = secret("x" * 253, metadata=metadata)
    loaded = policies(
        "generate: {kind: Secret, name: c, namespace: b, clone: {namespace: app, name: '{{ request.name }}'}}"
    )
    copy = wanted(loaded, trigger, trigger).objects[0]["metadata"]
    assert copy.keys() == {"name", "namespace", "labels", "annotations"}
    assert [key for key in copy["labels"] | copy["annotations"] if "generated.keyturn.dev" not in key] == [
        "team",
        "note",
    ]
    assert max(map(len, copy["labels"].values())) <= 63
    assert "x" * 253 in str(copy["annotations"])


def test_bad_base64_names_the_rule_and_key():
    loaded = policies("generate: {kind: Secret, name: c, namespace: b, data: {data: {url: 'pg://{{ request.name }}'}}}")
    assert "rule r0: data.url would not be valid base64" in str(offline(loaded, secret()).denials[0])


TARGETS = """
match: {resources: {kinds: [Secret], names: [db]}}
mutate:
  targets: [{apiVersion: v1, kind: Secret, name: "copy-*"}]
  patchStrategicMerge: {data: {key: "{{ request.object.data.key }}"}}
"""


def test_targets_among_the_inputs_are_patched():
    applied = offline(policies(TARGETS), secret("copy-1", "b", own="o"), secret(key="k"), secret("other", own="o"))
    assert [values(each.body) for each in applied.documents] == [{"own": "o", "key": "k"}, {"key": "k"}, {"own": "o"}]


def test_a_policy_patches_only_its_own_namespace():
    cluster = InMemoryCluster([secret("copy-1", "app"), secret("copy-2", "b")])
    found = patch_existing(policies(TARGETS, namespace="app"), PolicyRequest("CREATE", secret(key="k")), cluster)
    assert [(patch.after["metadata"]["name"], patch.is_idempotent) for patch in found.patches] == [("copy-1", True)]


ELSEWHERE = "{{ request.object.metadata.labels.to }}"
USE = "\nvalidate: {pattern: {kind: '{{ found.kind }}'}}"


@pytest.mark.parametrize(
    "rule",
    [
        f"context: [{{name: found, apiCall: {{urlPath: '/api/v1/namespaces/{ELSEWHERE}/secrets'}}}}]{USE}",
        f"context: [{{name: found, apiCall: {{urlPath: /api/v1/secrets}}}}]{USE}",
        f"context: [{{name: found, configMap: {{name: c, namespace: '{ELSEWHERE}'}}}}]{USE}",
        f"generate: {{kind: Secret, name: c, clone: {{namespace: '{ELSEWHERE}', name: db}}}}",
        f"generate: {{kind: Secret, name: c, namespace: '{ELSEWHERE}', data: {{}}}}",
        "generate: {kind: ClusterRoleBinding, name: c, data: {}}",
        f"mutate: {{patchStrategicMerge: {{metadata: {{namespace: '{ELSEWHERE}'}}}}}}",
        f"mutate: {{targets: [{{kind: Secret, namespace: '{ELSEWHERE}'}}], patchStrategicMerge: {{immutable: true}}}}",
    ],
)
def test_a_policy_cannot_reach_outside_its_namespace(rule):
    applied = offline(policies(rule, namespace="app"), secret(metadata={"labels": {"to": "b"}}), secret(namespace="b"))
    assert ["outside its namespace" in result.message for result in applied.denials] == [True]
    assert len(applied.documents) == 2


def test_a_name_to_look_up_stays_one_segment():
    loaded = policies(f"context: [{{name: found, configMap: {{name: '{ELSEWHERE}'}}}}]{USE}", namespace="app")
    review = admit(loaded, secret(metadata={"labels": {"to": "../../b/secrets/db"}}), cluster=InMemoryCluster())
    assert "is not valid" in review.denials[0].message
