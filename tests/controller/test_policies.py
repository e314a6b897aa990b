"""Generate and mutate-existing rules."""

import json
import signal
import time
from contextlib import contextmanager

import pytest

from keyturn.controller.policies.reconciliation import Reconciliation
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import created_at, parse_timestamp
from keyturn.policy.results import ObjectId
from tests.support.manifests import by_env, config_map, decoded, secret, workload
from tests.support.syncs import create, delete, patch
from tests.support.waiting import eventually

SHARED = {"share": "yes"}


def rule(name, kind, **action):
    return {"name": name, "match": {"resources": {"kinds": [kind], "selector": {"matchLabels": SHARED}}}, **action}


def generating(**generate):
    common = {"namespace": "{{request.object.metadata.name}}", "synchronize": True}
    return rule("copy", "Namespace", generate=common | generate)


def cloning(cluster, name="db"):
    return generating(kind="Secret", name=name, clone={"namespace": cluster.namespace, "name": name})


@pytest.fixture
def policies(tmp_path):
    """`policies(*rules)` writes the file, and gives the flag for it."""
    (folder := tmp_path / "policies").mkdir()

    def write(*rules, **spec):
        head = {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}}
        (folder / "p.yaml").write_text(json.dumps(head | {"spec": {"rules": rules, **spec}}))
        return f"--policy={folder}"

    return write


def share(cluster, *namespaces):
    for name in namespaces:
        patch(cluster, "namespace", name, {"metadata": {"labels": SHARED}})


def held(cluster, namespace):
    found = {each["metadata"]["name"]: each for each in cluster.list("secret", namespace=namespace)}
    return {name: decoded(body) for name, body in found.items() if not name.startswith("keyturn-")}


def at_rest(running, at_least=0):
    """Wait for this many writes, and until a second passes with no reconciliation. Return the number of writes."""
    first_seen = {}

    def is_still():
        count = running.metric("keyturn_reconciles_total", reconciler="triggers")
        return count > 0 and time.monotonic() - first_seen.setdefault(count, time.monotonic()) >= 1

    eventually(lambda: running.metric("keyturn_policy_writes_total") >= at_least)
    eventually(is_still)
    return running.metric("keyturn_policy_writes_total")


def wait_until_older_than_a_new_rule(cluster, name):
    """A rule's date is in whole seconds, and may be up to a second early."""
    created = created_at(cluster.get("cm", name))
    eventually(lambda: time.time() >= created + 2.2)


@pytest.mark.parametrize("manager", ["kubectl-edit", "keyturn-lookalike", *FieldManager])
def test_a_trigger_changes_with_each_write_of_its_contents(manager):
    writes_contents = ("keyturn", "keyturn-sync", "keyturn-sync-lease", "keyturn-generate")
    is_change = manager in writes_contents or not isinstance(manager, FieldManager)
    created, written = "2026-01-01T00:00:00Z", "2026-01-02T00:00:00Z"
    body = {"metadata": {"creationTimestamp": created, "managedFields": [{"manager": manager, "time": written}]}}
    reconciliation = Reconciliation(tracker=None, limiter=None, trigger=ObjectId.of(body), body=body, read_at=0)
    assert reconciliation.changed == parse_timestamp(written if is_change else created)


def test_a_copy_follows_its_source_in_any_order(cluster, controller, policies):
    """The source is outside the controller's namespaces."""
    early, late, name = cluster.new_namespace(), cluster.new_namespace(), "n" * 253
    flag = policies(cloning(cluster, name))
    first = controller(flag, namespaces=[early, late], until="running rules")
    share(cluster, early)
    first.wait_for("does not exist")
    create(cluster, config_map("owner", {}))
    owner = {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "name": "owner",
        "uid": cluster.get("cm", "owner")["metadata"]["uid"],
    }
    metadata = {"labels": {"app.kubernetes.io/managed-by": "Helm", "team": "a"}, "ownerReferences": [owner]}
    create(cluster, secret(name, {"a": "first-value", "b": ""}, metadata=metadata))
    share(cluster, late)

    def both_hold(data):
        eventually(lambda: [held(cluster, each) for each in (early, late)] == [{name: data} if data else {}] * 2)

    both_hold({"a": "first-value", "b": ""})
    copy = cluster.get("secret", name, early)["metadata"]
    assert "ownerReferences" not in copy and copy["labels"]["team"] == "a" and "Helm" not in copy["labels"].values()
    patch(cluster, "secret", name, {"data": {"b": None}, "stringData": {"a": "second-value"}})
    both_hold({"a": "second-value"})
    patch(cluster, "secret", name, {"stringData": {"a": "by hand"}}, early)
    both_hold({"a": "second-value"})
    assert at_rest(first, 5) == 5
    first.stop()
    second = controller(flag, namespaces=[early, late], until="running rules")
    assert at_rest(second) == 0
    delete(cluster, "secret", name)
    both_hold(None)
    create(cluster, secret(name, {"a": "third-value"}))
    both_hold({"a": "third-value"})
    assert "-value" not in first.text + second.text


@contextmanager
def paused(running):
    """Stop the controller's process, so that it sees only the end result of what happens meanwhile."""
    running.process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        running.process.send_signal(signal.SIGCONT)


@pytest.fixture
def cloned(cluster, controller, policies):
    """`cloned(*sources)` starts a controller that copies these, and gives it with the namespace of the copies."""

    def start(*sources):
        target = cluster.new_namespace()
        create(cluster, *sources)
        share(cluster, target)
        kinds = {"kinds": ["v1/Secret", "v1/ConfigMap"], "namespace": cluster.namespace}
        flag = policies(generating(cloneList=kinds | {"selector": {"matchLabels": SHARED}}, generateExisting=True))
        running = controller(flag, namespaces=[target], until="running rules")
        eventually(lambda: all(cluster.get(each["kind"], each["metadata"]["name"], target) for each in sources))
        return running, target

    return start


def source(make, name, data, **fields):
    return make(name, data, **fields) | {"metadata": {"name": name, "labels": SHARED}}


def recreate(cluster, running, *sources):
    with paused(running):
        for each in sources:
            delete(cluster, each["kind"], each["metadata"]["name"])
            create(cluster, each)


def test_a_copy_is_recreated_with_its_source(cluster, cloned):
    old, new, frozen = {"password": "old"}, {"password": "new"}, {"immutable": True}
    changes = [
        (secret, {}, new, {"type": "kubernetes.io/basic-auth"}),
        (secret, {"type": "example.com/token"}, old, {}),
        (secret, {}, new, frozen),
        (secret, frozen, new, frozen),
        (secret, frozen, new, {}),
        (config_map, frozen, new, frozen),
    ]
    before = [source(make, f"s{at}", old, **fields) for at, (make, fields, _, _) in enumerate(changes)]
    after = [source(make, f"s{at}", data, **fields) for at, (make, _, data, fields) in enumerate(changes)]
    running, target = cloned(*before)
    create(cluster, workload("web", by_env("s0"), replicas=0), namespace=target)

    def contents(namespace):
        found = (cluster.get(each["kind"], each["metadata"]["name"], namespace) or {} for each in after)
        return [{name: body.get(name) for name in ("type", "immutable", "data")} for body in found]

    recreate(cluster, running, *after)

    eventually(lambda: contents(target) == contents(cluster.namespace), describe=lambda: running.text)
    assert at_rest(running, 2 * len(changes)) == 2 * len(changes)


def test_a_copy_is_not_recreated_at_the_cost_of_a_key(cluster, cloned):
    running, target = cloned(*(source(secret, name, {"password": "old"}) for name in ("read", "shared")))
    create(cluster, workload("web", by_env("read"), replicas=0), namespace=target)
    patch(cluster, "secret", "shared", {"stringData": {"theirs": "kept"}}, target)
    before = held(cluster, target)

    recreate(cluster, running, *(source(secret, name, {"token": "new"}, type="a.io/b") for name in ("read", "shared")))

    running.wait_for("this would break deployment/web")
    running.wait_for("would lose key theirs")
    assert held(cluster, target) == before


def test_a_copy_is_not_deleted_for_one_that_the_server_would_refuse(cluster, controller, policies):
    def making(**fields):
        data = {"stringData": {".dockerconfigjson": "not JSON"}, **fields}
        named = {"kind": "Secret", "name": "made", "namespace": cluster.namespace}
        return rule("make", "ConfigMap", generate=named | {"synchronize": True, "generateExisting": True, "data": data})

    create(cluster, source(config_map, "trigger", {}))
    running = controller(policies(making()), until="running rules")
    before = eventually(lambda: cluster.get("secret", "made"))

    policies(making(type="kubernetes.io/dockerconfigjson"))

    running.wait_for("rule p/make: ")
    assert cluster.get("secret", "made") == before


def test_the_namespace_may_come_last_and_a_fight_is_slowed(cluster, controller, policies):
    """The source is the trigger."""
    late = f"{cluster.namespace}-late"
    copying = cloning(cluster)["generate"] | {"namespace": late}
    flag = policies(rule("copy", "Secret", generate=copying))
    running = controller(flag, namespaces=[cluster.namespace, late], until="running rules")
    create(cluster, secret("db", {"k": "v"}, metadata={"labels": SHARED}))
    running.wait_for("not found")
    create(cluster, {"kind": "Namespace", "metadata": {"name": late}})
    try:
        eventually(lambda: held(cluster, late) == {"db": {"k": "v"}})
        end = time.monotonic() + 3

        def fight():
            patch(cluster, "secret", "db", {"stringData": {"k": "theirs"}}, late)
            return time.monotonic() >= end

        eventually(fight, interval=0.05)
        writes = running.metric("keyturn_policy_writes_total")
        # By now its pauses are over 2 s, and a slow machine may have let some of them pass.
        assert writes <= 7 + (time.monotonic() - end) // 2
        eventually(lambda: held(cluster, late) == {"db": {"k": "v"}})
    finally:
        delete(cluster, "namespace", late)


def test_only_its_own_undesired_copies_are_pruned(cluster, controller, policies):
    one, two, gone = (cluster.new_namespace() for _ in range(3))
    sources = {"kinds": ["v1/Secret"], "namespace": cluster.namespace, "selector": {"matchLabels": SHARED}}
    copying = generating(cloneList=sources, generateExisting=True)
    create(cluster, *(secret(name, {"password": name}, metadata={"labels": SHARED}) for name in "abcde"))
    create(cluster, secret("unrelated", {"k": "v"}))
    create(cluster, secret("a", {"password": "theirs"}), workload("web", by_env("b"), replicas=0), namespace=two)
    share(cluster, one, two, gone)
    flag, options = policies(copying), {"namespaces": [one, two, gone], "until": "running rules"}
    first = controller(flag, "-v", **options)

    def hold(*wanted):
        eventually(lambda: tuple("".join(sorted(held(cluster, each))) for each in (one, two)) == wanted)

    hold("abcde", "abcde")
    copy = cluster.get("secret", "a", one)["metadata"]
    create(cluster, secret("m", {}, metadata={name: copy[name] for name in ("labels", "annotations")}), namespace=one)
    delete(cluster, "namespace", gone)
    for name in "ab":
        delete(cluster, "secret", name)
    first.wait_for("this would break deployment/web")
    hold("cdem", "abcde")
    assert held(cluster, two)["a"] == {"password": "theirs"} and "unrelated" not in first.text

    policies(copying, {"name": "broken"})
    first.wait_for("cannot reload")
    delete(cluster, "secret", "c")
    patch(cluster, "secret", "d", {"stringData": {"password": "new"}})
    eventually(lambda: held(cluster, one)["d"] == {"password": "new"})
    at_rest(first)
    hold("cdem", "abcde")
    policies(copying)
    hold("dem", "abde")

    absent = {"name": "x", "apiCall": {"urlPath": "/apis/absent.example.com/v1/things"}}
    policies(
        copying
        | {
            "context": [absent],
            "preconditions": {"all": [{"key": "{{length(x.items)}}", "operator": "Equals", "value": 1}]},
        }
    )
    first.wait_for("a look-up failed")
    first.stop()
    hold("dem", "abde")
    delete(cluster, "secret", "d")
    second = controller(policies(copying), **options)
    hold("em", "abe")
    policies(cloning(cluster) | {"name": "other"})
    eventually(lambda: len(second.logs("running rules")) == 2)
    at_rest(second)
    hold("em", "abe")


def test_other_kinds_random_values_and_older_triggers(cluster, controller, policies):
    labelled = {"labels": SHARED}
    create(cluster, config_map("old", {"pods": "1"}, metadata=labelled | {"name": "old"}))
    named = {"name": "{{request.object.metadata.name}}", "namespace": "{{request.namespace}}", "synchronize": True}
    limits = {"spec": {"hard": {"pods": "{{request.object.data.pods}}", "cpu": "1000m"}}}
    password = {"stringData": {"password": "{{random('[a-z]{20}')}}"}}
    flag = policies(
        rule("quota", "ConfigMap", generate=named | {"kind": "ResourceQuota", "data": limits}),
        rule("password", "ConfigMap", generate=named | {"kind": "Secret", "data": password}),
    )
    wait_until_older_than_a_new_rule(cluster, "old")
    controller(flag, until="running rules").stop()
    create(cluster, config_map("new", {"pods": "2"}, metadata=labelled | {"name": "new"}))
    wait_until_older_than_a_new_rule(cluster, "new")
    running = controller(flag, until="running rules")

    def quotas():
        return {each["metadata"]["name"]: each["spec"]["hard"]["pods"] for each in cluster.list("quota")}

    passwords = eventually(lambda: held(cluster, None))
    patch(cluster, "cm", "new", {"data": {"pods": "3"}})
    eventually(lambda: quotas() == {"new": "3"})
    assert at_rest(running, 3) == 3 and held(cluster, None) == passwords and list(passwords) == ["new"]
    delete(cluster, "cm", "new")
    patch(cluster, "cm", "old", {"data": {"pods": "4"}})
    eventually(lambda: quotas() == {"old": "4"} and list(held(cluster, None)) == ["old"])


def test_what_holds_random_text_follows_its_source(cluster, controller, policies):
    named = {"name": "made", "namespace": "{{request.namespace}}", "synchronize": True, "generateExisting": True}
    host, drawn = "{{request.object.data.host}}", "{{random('[a-z]{20}')}}"
    data = {"password": "{{pw}}", "url": "{{pw}}@" + host, "at": "{{time_now_utc()}}"}
    context = [{"name": "pw", "variable": {"value": drawn}}]
    account = {"metadata": {"labels": {"id": drawn, "host": host}}}
    create(cluster, config_map("source", {"host": "one"}, metadata={"labels": SHARED, "name": "source"}))
    flag = policies(
        rule("secret", "ConfigMap", context=context, generate=named | {"kind": "Secret", "data": {"stringData": data}}),
        rule("account", "ConfigMap", generate=named | {"kind": "ServiceAccount", "data": account}),
        rule("endless", "ConfigMap", generate=named | {"kind": "Secret", "name": drawn, "synchronize": False}),
    )
    running = controller(flag, until="running rules")

    def following(host):
        found = {each["metadata"]["name"]: each["metadata"].get("labels", {}) for each in cluster.list("sa")}
        keys, labels = held(cluster, None).get("made", {}), found.get("made", {})
        is_there = keys.get("url") == f"{keys.get('password')}@{host}" and labels.get("host") == host
        return is_there and (keys["password"], labels["id"])

    first = eventually(lambda: following("one"))
    patch(cluster, "cm", "source", {"data": {"host": "two"}})
    assert eventually(lambda: following("two")) == first
    running.wait_for("names an object by random")
    assert at_rest(running, 4) == 4 and list(held(cluster, None)) == ["made"]


def test_targets_are_patched_once_for_each_change(cluster, controller, policies):
    name = "t" * 253
    targets = [{"kind": "ConfigMap", "namespace": "{{request.namespace}}", "name": "target-*"}]
    copying = {"targets": targets, "patchStrategicMerge": {"data": {"mode": "{{request.object.data.mode}}"}}}
    itself = [{"kind": "ConfigMap", "namespace": "{{request.namespace}}", "name": name}]
    counting = {"targets": itself, "patchStrategicMerge": {"data": {"log": "{{target.data.log}}x"}}}
    drawn = {"token": "{{random('[a-z]{20}')}}", "at": "{{time_now_utc()}}"}
    drawing = {"targets": itself, "patchStrategicMerge": {"data": drawn}}
    actions = {"copy": copying, "count": counting, "draw": drawing}
    flag = policies(*(rule(title, "ConfigMap", mutate=action) for title, action in actions.items()))
    first = controller(flag, until="running rules")
    create(cluster, config_map("target-early", {"own": ""}), config_map("bystander", {"own": ""}))
    create(cluster, config_map(name, {"mode": "a", "log": "-"}, metadata={"name": name, "labels": SHARED}))

    def data(name):
        return cluster.get("cm", name).get("data")

    eventually(lambda: data(name)["log"] == "-x" and data("target-early") == {"own": "", "mode": "a"})
    create(cluster, config_map("target-late", {}))
    eventually(lambda: data("target-late") == {"mode": "a"})
    assert at_rest(first, 3) == 3
    first.stop()
    second = controller(flag, until="running rules")
    assert at_rest(second) == 0
    # The rule takes this writer's only field, so managedFields forget the edit.
    patch(cluster, "cm", name, {"data": {"token": "by hand"}})
    eventually(lambda: data(name)["token"] != "by hand")
    assert at_rest(second, 1) == 1
    patch(cluster, "cm", name, {"data": {"mode": "b"}})
    eventually(lambda: data(name)["log"] == "-xxx" and data("target-late") == {"mode": "b"})
    assert at_rest(second, 4) == 4 and data("bystander") == {"own": ""}


@pytest.mark.parametrize(
    ("match", "cause"),
    [
        ({"resources": {"kinds": ["Namespace"]}, "clusterRoles": ["admin"]}, "who made a request"),
        ({"resources": {"kinds": ["Namespace"], "operations": ["DELETE"]}}, "a deletion"),
        ({"resources": {"kinds": ["*"]}}, "wildcard"),
    ],
)
def test_a_rule_that_needs_a_request_is_refused(cluster, keyturn, policies, match, cause):
    done = keyturn("controller", "--namespaces", cluster.namespace, policies(cloning(cluster) | {"match": match}))
    assert done.returncode == 2 and cause in done.stderr and "p.yaml:1" in done.stderr
