"""What the controller learns by watching, with nothing opted in, and what the commands then make of it."""

import json
import secrets
import signal

from tests.support.controller import histories, stored_entries, wait_until_seen
from tests.support.manifests import by_env, config_map, container, key_ref, secret, stream, workload
from tests.support.syncs import create, delete, patch
from tests.support.waiting import eventually


def gauges(running):
    return running.metric("keyturn_stale_containers"), running.metric("keyturn_unconfirmed_containers")


def test_with_nothing_annotated_verdicts_are_sure_and_stale_containers_are_counted(shop, controller):
    running = controller("--fold=0")
    shop.deploy(workload("password", by_env()), workload("user", by_env(key="user"), "Pod"))
    shop.wait_tracked("db")
    before = shop.containers()

    shop.cluster.apply(secret("db", {"password": "new", "user": "app"}, metadata={"labels": {"team": "a"}}))
    shop.wait_closed(running)

    assert shop.verdicts() == {"password": {"stale"}, "user": {"current"}}
    eventually(lambda: gauges(running) == (1, 0))
    assert shop.containers() == before
    assert "keyturn" not in json.dumps(shop.cluster.get("secret", "db")["metadata"])

    shop.cluster.kubectl("rollout", "restart", "deployment/password")
    eventually(lambda: gauges(running) == (0, 0))


def test_no_observe_keeps_to_what_has_opted_in(cluster, controller):
    create(cluster, secret("db", {"password": "a"}), secret("other", {"password": "b"}))
    create(
        cluster,
        workload("unasked", by_env("other"), replicas=0),
        workload("web", by_env(), on_change="auto", replicas=0),
    )

    controller("--no-observe")
    wait_until_seen(cluster, "secret/db")

    assert histories(cluster).keys() == {"secret/db"}


def test_a_value_that_came_and_went_while_the_controller_was_busy_is_known(shop, controller):
    running = controller()
    shop.deploy(workload("before", by_env()))
    shop.wait_tracked("db")

    running.process.send_signal(signal.SIGSTOP)
    shop.patch(password="bad")
    shop.deploy(workload("between", by_env()))
    shop.patch(password="old")
    running.process.send_signal(signal.SIGCONT)

    eventually(lambda: gauges(running) == (1, 0))
    eventually(lambda: shop.verdicts() == {"before": {"current"}, "between": {"stale"}})


def test_a_secret_and_its_deployment_changed_together_have_one_verdict_everywhere(shop, controller):
    running = controller("--fold=0")
    shop.deploy(workload("web", by_env(), on_change="auto"))
    shop.wait_tracked("db")

    shop.patch(password="new")
    shop.merge("deploy", "web", {"spec": {"template": {"metadata": {"annotations": {"checksum": "new"}}}}})
    shop.wait_closed(running)

    assert gauges(running) == (0, 0)
    assert shop.verdicts() == {"web": {"current"}}
    assert shop.keyturn("refresh", "secret/db", "--yes", "-o", "json").json()["workloads"] == []


def test_holders_of_a_deleted_object_or_a_removed_key_are_stale_and_later_pods_are_not(shop, controller):
    running = controller()
    create(shop.cluster, secret("extra", {"token": "t"}))
    optional = {"containers": [container(env=[key_ref("TOKEN", "extra", "token", optional=True)])]}
    whole = {"containers": [container(envFrom=[{"secretRef": {"name": "db"}}])]}
    shop.deploy(workload("optional", optional), workload("whole", whole))
    shop.wait_tracked("db", "extra")

    delete(shop.cluster, "secret", "extra")
    shop.patch(user=None)
    shop.wait_tracked("db", "extra")
    shop.deploy(workload("later", optional))

    eventually(lambda: gauges(running) == (2, 0))
    eventually(lambda: shop.verdicts() == {"optional": {"stale"}, "whole": {"stale", "current"}})


def test_a_large_config_map_can_still_be_applied_by_its_owner(cluster, controller, keyturn):
    def settings(value):
        return config_map("settings", {f"key-{number:04}-{'x' * 196}": value for number in range(1000)})

    cluster.apply(settings("one"))
    pod = {"containers": [container(envFrom=[{"configMapRef": {"name": "settings"}}])]}
    create(cluster, workload("web", pod, on_change="auto", replicas=0))
    running = controller()
    wait_until_seen(cluster, "configmap/settings")

    assert keyturn("refresh", "configmap/settings", "--yes").returncode == 0
    assert keyturn("apply", "-", "--yes", input=stream(config_map("settings", {"ours": "x"}))).returncode == 0
    cluster.apply(settings("two"))

    eventually(lambda: any(len(entry["keys"]) == 1000 for entry in running.logs("changed")))


def test_a_namespace_has_as_many_pages_as_it_needs_and_no_change_is_missed(cluster, controller):
    names = [f"s{number}" for number in range(6)]
    data = {f"key-{number:03}-{'x' * 240}": "a" for number in range(700)}
    create(cluster, *(secret(name, data) for name in names))
    pod = {"containers": [container(envFrom=[{"secretRef": {"name": name}} for name in names])]}
    create(cluster, workload("web", pod, replicas=0))
    first = controller()
    wait_until_seen(cluster, *(f"secret/{name}" for name in names))
    first.stop()
    assert sum(map(len, stored_entries(cluster).values())) > 1 << 20

    for name in names:
        delete(cluster, "secret", name)
        create(cluster, secret(name, data | {"added": "b"}))
    second = controller()

    for name in names:
        assert second.wait_for("changed", object=f"secret/{name}")["keys"] == ["added"]


def test_a_deleted_page_is_put_back(cluster, controller):
    data = {f"key-{number:03}-{'x' * 240}": "a" for number in range(400)}
    create(
        cluster,
        secret("one", data),
        secret("two", data),
        workload("one", by_env("one"), replicas=0),
        workload("two", by_env("two"), replicas=0),
    )
    controller()
    wait_until_seen(cluster, "secret/one", "secret/two")
    before = stored_entries(cluster)

    delete(cluster, "secret", "keyturn-history-1")

    eventually(lambda: stored_entries(cluster) == before)


def test_another_fingerprint_key_is_taken_up_and_is_no_change(shop, controller):
    running = controller("--fold=0")
    shop.deploy(workload("web", by_env(), on_change="auto"))
    shop.wait_tracked("db")
    before = histories(shop.cluster)["secret/db"]["keyId"]

    patch(shop.cluster, "secret", "keyturn-fingerprint-key", {"stringData": {"key": secrets.token_hex(16)}})
    eventually(lambda: histories(shop.cluster)["secret/db"]["keyId"] != before)

    assert not running.logs("changed")
    assert shop.verdicts() == {"web": {"current"}}
