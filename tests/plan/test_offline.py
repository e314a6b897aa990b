"""`plan --against`, which is DESIGN's table of what a changed key costs, with no cluster."""

import pytest

from testbed.tools import REPOSITORY
from tests.support.manifests import by_env, by_mount, by_subpath, container, secret, stream, workload

INIT = by_mount() | {"initContainers": by_mount()["containers"], "containers": [container("main")]}
PULLS = {"containers": [container()], "imagePullSecrets": [{"name": "db"}]}


@pytest.fixture
def plan(keyturn, tmp_path):
    def run(*workloads, flags=(), after=None):
        (tmp_path / "old.json").write_text(stream(secret("db", {"password": "old", "user": "app"}), *workloads))
        changed = after or secret("db", {"password": "new", "user": "app"})
        return keyturn("plan", "-", "--against", tmp_path / "old.json", *flags, input=stream(changed))

    return run


def test_each_way_of_reading_gets_its_action(plan):
    rolling = {"rollingUpdate": {"maxUnavailable": "100%"}}
    cases = {
        "restart": [
            workload("env", by_env(), on_change="refresh"),
            workload("subpath", by_subpath(), on_change="refresh"),
            workload("init", INIT, on_change="refresh"),
            workload("undeclared", by_mount()),
            workload("daemon", by_env(), "DaemonSet"),
            workload("down", by_env(), replicas=3, strategy=rolling),
        ],
        "refresh": [
            workload("rereads", by_mount(), on_change=" Refresh"),
            workload("pod", by_mount(), "Pod", "refresh"),
        ],
        "none": [
            workload("other", by_env(key="user")),
            workload("pulls", PULLS),
            workload("nightly", by_env(), "CronJob"),
            workload("stopped", by_env(), replicas=0),
        ],
        "skip": [workload("ignores", by_env(), on_change="ignore")],
        "blocked": [workload("bare", by_env(), "Pod")],
    }
    unrelated = workload("unrelated", by_env("queue"))

    found = plan(unrelated, *(body for bodies in cases.values() for body in bodies), flags=["-o", "json"]).json()

    assert found["objects"][0]["changed"] == ["password"]
    assert {step["workload"].partition("/")[2]: step["action"] for step in found["workloads"]} == {
        body["metadata"]["name"]: action for action, bodies in cases.items() for body in bodies
    }
    assert [step["workload"] for step in found["workloads"] if step["downtime"]] == ["deployment/down"]


def test_a_misspelt_declaration_is_refused_and_not_taken_for_none(plan):
    result = plan(workload("web", by_env(), on_change="ignor"))

    assert (result.returncode, "must be one of auto, refresh, restart, ignore" in result.stdout) == (1, True)


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (secret("db", {}, stringdata={"a": "b"}), "did you mean stringData?"),
        (secret("db", {}) | {"kind": "secret"}, "kind: Secret"),
        (secret("DB", {}), "lower-case"),
        (secret("db", {}, stringData={"port": 5432}), "stringData.port is not a string"),
        (secret("db", {}, metadata={"labels": {"a": True}}), "quote it"),
        (secret("keyturn-fingerprint-key", {}), "Keyturn's own"),
        (workload("web", {"containers": [container(env={"A": "b"})]}), "containers[0].env: expected array"),
    ],
)
def test_bad_input_names_its_place_and_cause(plan, after, message):
    result = plan(after=after)

    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr
    assert ":1: " in result.stderr


def test_one_object_defined_twice_names_both_places(keyturn, tmp_path):
    for name in ("a", "b"):
        (tmp_path / f"{name}.json").write_text(stream(secret("db", {"password": name})))

    result = keyturn("plan", tmp_path, "--against", tmp_path)

    assert "b.json:1: secret/db in default is also defined at" in result.stderr


def test_names_from_manifests_cannot_drive_the_terminal(plan):
    assert "\x1b" not in plan(workload("web\x1b]0;title\x07", by_env())).stdout


@pytest.mark.parametrize("folder", ["bank-of-anthos/kubernetes-manifests", "kube-prometheus/manifests"])
def test_public_manifests_compared_with_themselves_need_nothing(keyturn, shared, folder):
    result = keyturn("plan", shared / "corpus" / folder, "--against", shared / "corpus" / folder)

    assert (result.returncode, result.stdout.splitlines()[-1]) == (0, "Nothing to do.")


def test_a_chart_is_compared_under_two_values_files(keyturn, programs, tmp_path):
    for age in ("old", "new"):
        (tmp_path / f"{age}.yaml").write_text(f"database: {{password: {age}, port: 1}}")
    chart = REPOSITORY / "examples" / "chart"
    plan = ("plan", chart, "--release", "jobs", "--secrets", chart / "secrets.yaml", "--values", "new.yaml")

    compared = keyturn(*plan, "--against-values", "old.yaml", "-o", "json", cwd=tmp_path)
    mistaken = keyturn(*plan, "--against", chart, "--values", "old.yaml", cwd=tmp_path)

    assert "update" in {found["action"] for found in compared.json()["objects"]}
    assert (mistaken.returncode, "--against-values" in mistaken.stderr) == (2, True)
