"""Secrets and ConfigMaps that a release applied, and the workloads that it restarted and refreshed for them."""

from tests.delivery.conftest import Site
from tests.support.manifests import by_env, by_mount, config_map, container, secret, stream, workload
from tests.support.waiting import eventually
from tests.upgrade.observing import rollouts, versions


def objects(password, mode):
    return secret("db", {"password": password, "user": "app"}), config_map("settings", {"MODE": mode})


def test_what_the_release_delivered_is_current_and_only_a_real_change_disturbs_it(node, release, keyturn):
    released, today = Site(node, release), Site(node, keyturn)
    released.apply(*objects("first", "slow"))
    released.deploy(
        workload("env", by_env()),
        workload("mount", by_mount(), on_change="refresh"),
        workload("settings", {"containers": [container(envFrom=[{"configMapRef": {"name": "settings"}}])]}),
    )
    released.apply(*objects("second", "fast"))
    stored = ("secret/db", "configmap/settings", "secret/keyturn-fingerprint-key")
    written, running = versions(node, *stored), rollouts(node, "env", "mount", "settings")
    refresh_marks = node.pods("mount")[0]["metadata"]["annotations"]
    assert {app: each["generation"] for app, each in running.items()} == {"env": 2, "mount": 1, "settings": 2}

    status = keyturn("status", "--strict", "-o", "json")
    today.apply(*objects("second", "fast"))
    for name in ("secret/db", "configmap/settings"):
        refreshed = keyturn("refresh", name, "--yes", "--strict")
        assert refreshed.returncode == 0, refreshed.stdout + refreshed.stderr

    assert status.returncode == 0, status.stdout
    verdicts = {(each["workload"], each["verdict"]) for each in status.json()["consumers"]}
    assert verdicts == {(f"deployment/{app}", "current") for app in running}
    assert versions(node, *stored) == written
    assert rollouts(node, *running) == running
    assert node.pods("mount")[0]["metadata"]["annotations"] == refresh_marks

    today.apply(*objects("third", "fast"), flags=["--strict"])

    assert today.held("env") == ["third"]
    assert today.held("mount", "/etc/db/password") == ["third"]
    assert rollouts(node, "mount", "settings").items() <= running.items()


def test_a_delivery_that_the_release_left_unfinished_is_finished(node, release, keyturn):
    released, today = Site(node, release), Site(node, keyturn)
    released.rotate("old")
    released.deploy(workload("moved", by_env()), workload("behind", by_env()))
    released.rotate("new", "--only", "moved")
    moved = rollouts(node, "moved")
    assert today.held("behind") == ["old"]

    today.rotate("new", "--strict")

    assert today.held("behind") == today.held("moved") == ["new"]
    assert rollouts(node, "moved") == moved


def test_a_rollout_that_the_release_asked_for_is_not_asked_for_again(node, release, keyturn, tmp_path):
    """The rollout can make no Pod while the quota stands, so only the template's stamp tells of it."""
    released = Site(node, release)
    released.rotate("old")
    released.deploy(workload("web", by_env()))
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "pods"}, "spec": {"hard": {"pods": "1"}}}
    node.apply(quota)
    eventually(lambda: node.get("quota", "pods").get("status", {}).get("used"))
    (tmp_path / "db.json").write_text(stream(secret("db", {"password": "new", "user": "app"})))
    applying = release.start("apply", tmp_path / "db.json", "--yes")
    eventually(lambda: rollouts(node, "web")["web"]["generation"] == 2)
    applying.kill()
    waiting = rollouts(node, "web")

    Site(node, keyturn).rotate("new", "--timeout", "1", expect=1)

    assert rollouts(node, "web") == waiting


def test_a_key_of_the_release_that_another_writer_changed_and_changed_back_is_in_doubt(node, release, keyturn):
    released = Site(node, release)
    released.rotate("old")
    released.patch(password="theirs")
    released.deploy(workload("web", by_env()))
    released.patch(password="old")

    assert Site(node, keyturn).verdicts("secret/db")["web"] <= {"stale", "unconfirmed"}
