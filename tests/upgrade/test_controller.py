"""Today's controller takes over from a release's: its records of keys, its SecretSyncs and its policies' objects."""

import json
import time

import pytest

from tests.controller.secret_sync.conftest import allowing, defined  # noqa: F401
from tests.controller.shop import Shop
from tests.support.controller import stored_entries
from tests.support.manifests import by_env, config_map, decoded, secret, workload
from tests.support.syncs import condition, create, delete, patch, secret_sync
from tests.support.waiting import eventually
from tests.upgrade.observing import rollouts, versions, wait_until_clearly_after


def data(cluster, name):
    return decoded(cluster.get("secret", name) or {})


def test_only_what_was_missed_or_is_still_owed_is_delivered(node, release, released_controller, controller):
    """Each workload reads the Secret of its own name, which tells what happens to it under the release."""
    shop, apps = Shop(node, release), ("delivered", "deferred", "missed", "withheld")
    create(node, *(secret(app, {"password": "old"}) for app in apps))
    shop.deploy(*(workload(app, by_env(app), on_change="auto") for app in apps))
    closed = f"{time.strftime('%a', time.gmtime(time.time() + 3 * 86400))} 00:00-01:00"
    patch(node, "deployment", "deferred", {"metadata": {"annotations": {"keyturn.dev/restart-window": closed}}})
    earlier = released_controller("--fold", "0")
    eventually(lambda: {f"secret.{app}" for app in apps} <= stored_entries(node).keys())
    shop.patch("delivered", password="new")
    shop.patch("deferred", password="new")
    shop.apply(secret("withheld", {"password": "new"}), flags=["--adopt", "--no-restart"])
    earlier.wait_for(reason="Deferred")
    earlier.wait_for(reason="Restarted")
    eventually(lambda: '"pending"' not in stored_entries(node)["secret.delivered"])
    earlier.stop()
    # The record on the Secret goes with it, so only the copy in the fingerprint Secret shows this to be a change.
    delete(node, "secret", "missed")
    create(node, secret("missed", {"password": "new"}))
    written, running = versions(node, "secret/delivered"), rollouts(node, "delivered", "withheld")
    fingerprint_key = node.get("secret", "keyturn-fingerprint-key")["data"]["key"]

    today = controller("--fold", "0")
    today.wait_for(reason="Restarted", object="deployment/missed")
    # This delivery is asked for only now, so it ends after all that the controller does as it starts.
    patch(node, "deployment", "deferred", {"metadata": {"annotations": {"keyturn.dev/restart-window": "always"}}})
    today.wait_for(reason="Restarted", object="deployment/deferred")

    assert shop.held("missed") == shop.held("deferred") == ["new"]
    assert rollouts(node, "delivered", "withheld") == running
    assert versions(node, "secret/delivered") == written
    assert node.get("secret", "keyturn-fingerprint-key")["data"]["key"] == fingerprint_key


def wait_for_a_read(cluster, name, reason):
    """Ask for a read of the store. The Ready that follows is from the controller that runs now, and no earlier one."""
    __tracebackhide__ = True
    generation = cluster.get("secretsync", name)["metadata"]["generation"]
    patch(cluster, "secretsync", name, {"spec": {"syncRequest": str(generation)}})
    assert condition(cluster, name, "Ready", reason)["status"] == "True"


@pytest.fixture
def settings(defined, allowing, vault):  # noqa: F811
    """The environment of a controller whose SecretSyncs may read the test's KV mount and any database's leases."""
    return allowing(f"{vault.kv2}/**", "database-*/creds/*")


def test_a_secret_sync_stays_ready_and_goes_on_following_its_store(
    node, vault, settings, released_controller, controller
):
    path = f"{vault.kv2}/data"
    vault.put(f"{path}/db", {"password": "synced"})
    vault.put(f"{path}/mail", {"token": "old", "dropped": "soon"})
    template = {
        "type": "Opaque",
        "metadata": {"labels": {"team": "shop"}, "annotations": {"note": "kept"}},
        "data": {"user": "YXBw"},
        "stringData": {"password": f"<path:{path}/db#password>"},
    }
    # Unlike a plain request, kubectl refuses a field that today's definition of a SecretSync has lost.
    node.apply(
        secret_sync("db", template=template, interval="1h", adopt=True, deletionPolicy="Delete", syncRequest="0"),
        secret_sync("mail", template={"dataFrom": f"{path}/mail"}, interval="1h"),
    )
    earlier = released_controller("--fold", "0", "--leader-elect", env=settings)
    condition(node, "db", "Synced", "InStep")
    condition(node, "mail", "Synced", "InStep")
    create(node, workload("web", by_env(), on_change="auto"))
    node.wait_ready("deployment/web")
    ready = condition(node, "db", "Ready", "Current")
    written, running = versions(node, "secret/db"), rollouts(node, "web")

    # As in a rolling update, the new controller starts before the old one ends.
    today = controller("--fold", "0", "--leader-elect", env=settings, until="standing by")
    earlier.stop()
    vault.put(f"{path}/mail", {"token": "new"})
    today.wait_for("running")
    wait_for_a_read(node, "mail", "NoConsumers")
    wait_for_a_read(node, "db", "Current")

    assert data(node, "mail") == {"token": "new"}
    assert condition(node, "db", "Ready", "Current")["lastTransitionTime"] == ready["lastTransitionTime"]
    assert versions(node, "secret/db") == written
    assert rollouts(node, "web") == running
    assert len(node.list("lease")) == 1


@pytest.fixture
def leasing(cluster, database, settings, released_controller):
    """The release's controller, once it has put a lease into secret/db for a SecretSync with every dynamic setting."""
    dynamic = {
        "path": database.path,
        "usernameKey": "user",
        "passwordKey": "pw",
        "templates": {"url": "postgres://<username>:<password>@db/shop"},
        "allowDowntime": True,
        "rotateAtPercent": 80,
        "grace": "0s",
        "rotationRequest": "first",
    }
    cluster.apply(secret_sync("db", {"host": "db"}, dynamic=dynamic, interval="1h"))
    running = released_controller(env=settings)
    condition(cluster, "db", "Ready", "NoConsumers")
    return running


def ask_for_rotation(cluster):
    patch(cluster, "secretsync", "db", {"spec": {"dynamic": {"rotationRequest": "second"}}})


def test_a_secret_sync_keeps_its_lease_until_the_next_rotation_revokes_it(
    cluster, database, settings, leasing, controller
):
    leasing.stop()
    user, written = data(cluster, "db")["user"], versions(cluster, "secret/db")
    lease = cluster.get("secretsync", "db")["status"]["lease"]

    controller(env=settings)
    wait_for_a_read(cluster, "db", "NoConsumers")

    assert versions(cluster, "secret/db") == written
    assert cluster.get("secretsync", "db")["status"]["lease"] == lease
    assert database.users() == {user}

    ask_for_rotation(cluster)
    condition(cluster, "db", "Ready", "NoConsumers")

    assert database.users() == {data(cluster, "db")["user"]} != {user}


def test_a_secret_syncs_unfinished_rotation_is_finished_with_the_same_lease(
    cluster, database, settings, leasing, controller
):
    create(cluster, secret("copy", data(cluster, "db")))
    ask_for_rotation(cluster)
    condition(cluster, "db", "Synced", "Held")
    leasing.stop()
    new = data(cluster, "db")
    assert len(database.users()) == 2
    delete(cluster, "secret", "copy")

    controller(env=settings)
    condition(cluster, "db", "Ready", "NoConsumers")

    assert data(cluster, "db") == new
    assert database.users() == {new["user"]}
    assert "keyturn.dev/rotating" not in cluster.get("secret", "db")["metadata"]["annotations"]


def policy():
    """For each ConfigMap NAME with the label, it generates two Secrets and patches the ConfigMap NAME-target."""
    match = {"resources": {"kinds": ["ConfigMap"], "selector": {"matchLabels": {"tenant": "yes"}}}}
    name, drawn = "{{request.object.metadata.name}}", "{{random('[a-z]{20}')}}"
    here = {"namespace": "{{request.namespace}}"}
    login = {"stringData": {"password": drawn, "host": "{{request.object.data.host}}"}}
    made = here | {"kind": "Secret", "synchronize": True}
    actions = {
        "login": {"generate": made | {"name": f"{name}-login", "data": login}},
        "clone": {"generate": made | {"name": f"{name}-clone", "clone": here | {"name": "source"}}},
        "count": {
            "mutate": {
                "targets": [here | {"kind": "ConfigMap", "name": f"{name}-target"}],
                "patchStrategicMerge": {"data": {"patches": "{{target.data.patches}}x", "token": drawn}},
            }
        },
    }
    rules = [{"name": title, "match": match, **action} for title, action in actions.items()]
    return {"apiVersion": "kyverno.io/v1", "kind": "ClusterPolicy", "metadata": {"name": "p"}, "spec": {"rules": rules}}


def test_what_policies_made_is_not_made_again_and_is_still_kept_in_step(
    cluster, released_controller, controller, tmp_path
):
    (tmp_path / "policy.yaml").write_text(json.dumps(policy()))
    flag = f"--policy={tmp_path / 'policy.yaml'}"

    def add_tenant(name):
        trigger = config_map(name, {"host": "one"}, metadata={"name": name, "labels": {"tenant": "yes"}})
        create(cluster, config_map(f"{name}-target", {"patches": "-"}), trigger)

    def patches(name):
        return cluster.get("configmap", f"{name}-target")["data"]["patches"]

    def wait_until_served(name):
        eventually(lambda: data(cluster, f"{name}-login") and data(cluster, f"{name}-clone") and patches(name) == "-x")

    create(cluster, secret("source", {"token": "old"}))
    earlier = released_controller(flag, until="running rules")
    add_tenant("early")
    wait_until_served("early")
    earlier.stop()
    made = ("secret/early-login", "secret/early-clone", "configmap/early-target")
    written, password = versions(cluster, *made), data(cluster, "early-login")["password"]
    # A rule passes over triggers that are older than itself, so this one counts only by the release's date of the rule.
    add_tenant("missed")
    wait_until_clearly_after(cluster.get("configmap", "missed")["metadata"]["creationTimestamp"])

    controller(flag, until="running rules")
    wait_until_served("missed")
    add_tenant("late")
    wait_until_served("late")

    assert versions(cluster, *made) == written

    patch(cluster, "configmap", "early", {"data": {"host": "two"}})
    patch(cluster, "secret", "source", {"stringData": {"token": "new"}})
    eventually(lambda: data(cluster, "early-login") == {"password": password, "host": "two"})
    eventually(lambda: data(cluster, "early-clone") == {"token": "new"})
    eventually(lambda: patches("early") == "-xx")
    delete(cluster, "configmap", "early")
    eventually(lambda: not data(cluster, "early-login") and not data(cluster, "early-clone"))
