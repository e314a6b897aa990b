"""The controller against a real kubelet."""

import base64
import json
import signal
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from tests.controller.shop import annotated, slow_when_stamped
from tests.support.controller import stored_entries, wait_until_seen
from tests.support.manifests import by_env, by_mount, by_subpath, container, key_ref, secret, workload
from tests.support.syncs import create, delete, patch
from tests.support.waiting import eventually

QUICK = "--fold=0.2s"
# Exits unless its password starts with "o" or "n".
PICKY = {"command": ["sh", "-c", "case $PASSWORD in o*|n*) trap exit TERM; sleep 86400 & wait;; *) exit 1;; esac"]}


def test_only_subscribed_readers_of_the_key_are_disturbed_and_nothing_leaks(shop, controller):
    running = controller(QUICK, "-v")
    shop.deploy(
        workload("env", by_env(), on_change="auto"),
        workload("files", by_mount(), on_change="refresh"),
        workload("other-key", by_env(key="user"), on_change="auto"),
        workload("unsubscribed", by_env()),
        workload("payout", by_env(), "CronJob", on_change="auto", suspend=True),
        workload("migrate", by_env(), "Job", on_change="auto"),
    )
    eventually(lambda: None not in shop.containers().get("migrate", {None}) and shop.containers()["migrate"])
    shop.wait_tracked("db")
    # A new workload does not roll when its baseline is written.
    assert len(shop.cluster.list("replicaset")) == 4
    before = shop.containers()
    shop.cluster.apply(secret("db", {"password": "marker-7c1f", "user": "app"}))
    shop.wait_closed(running)
    assert shop.restarted_since(before) == {"env"}
    assert shop.restarts() == {"env": 1}
    assert shop.held("env") == shop.held("files", "/etc/db/password") == ["marker-7c1f"]
    # No Job is started, and none is replaced.
    assert [job["metadata"]["name"] for job in shop.cluster.list("job")] == ["migrate"]
    verdicts = shop.verdicts("secret/db")
    assert verdicts["env"] == verdicts["files"] == verdicts["other-key"] == {"current"}
    # These are the Deployment that has not opted in, and the Job.
    eventually(lambda: running.metric("keyturn_stale_containers") == 2)
    assert running.metric("keyturn_delivery_seconds_count") == 2
    assert [event["involvedObject"]["name"] for event in eventually(lambda: shop.events("Restarted"))] == ["env"]
    told = (
        running.text
        + running.get("/metrics")[1]
        + json.dumps([shop.cluster.list("event"), stored_entries(shop.cluster)])
    )
    assert "marker-7c1f" not in told and base64.b64encode(b"marker-7c1f").decode() not in told


def test_restarts_disturb_nothing_and_a_change_while_down_is_caught_up(shop, controller):
    readers = {"web": "db", "worker": "queue", "chart": "chart"}
    shop.cluster.apply(*(secret(name, {"password": "old"}) for name in ("queue", "chart")))
    shop.deploy(*(workload(name, by_env(source), on_change="auto") for name, source in readers.items()))
    # Stale from before there was a baseline, which is no reason to restart on installation.
    shop.patch(password="before")
    first = controller(QUICK)
    shop.wait_tracked(*readers.values())
    assert first.stop() == 0
    versions = shop.versions()
    again = controller("--fold=0")
    eventually(lambda: again.metric("keyturn_reconciles_total", reconciler="workloads") >= 3)
    assert again.metric("keyturn_changes_total") == again.stop() == 0
    assert shop.versions() == versions
    # As `helm upgrade` does: a Secret and then its Deployment, as a rule in one second. That rollout is enough.
    shop.patch("chart", password="new")
    shop.merge("deploy", "chart", {"spec": {"template": {"metadata": {"annotations": {"checksum": "new"}}}}})
    # But a Pod from just before the change has the old value.
    shop.merge("deploy", "web", {"spec": {"template": {"metadata": {"annotations": {"edited": "yes"}}}}})
    eventually(
        lambda: any("edited" in json.dumps(pod) and "startedAt" in json.dumps(pod) for pod in shop.cluster.pods("web"))
    )
    # One Secret is replaced with a new value, and one with the same.
    shop.cluster.kubectl("replace", "-f-", input=json.dumps(secret("db", {"password": "new", "user": "app"})))
    shop.cluster.kubectl("replace", "--force", "-f-", input=json.dumps(secret("queue", {"password": "old"})))
    last = controller(QUICK)
    shop.wait_closed(last)
    assert shop.restarts() == {"web": 1}
    assert shop.held("web") == shop.held("chart") == ["new"]


def test_a_starting_pod_is_replaced_only_if_it_had_its_node_before_the_change(cluster, controller):
    """The test binds Pods to a node that never reports."""
    names, pod = ("bound-before", "bound-after", "made-after"), by_env() | {"schedulerName": "none"}

    def bind(app):
        (found,) = eventually(lambda: [each for each in cluster.pods(app) if "nodeName" not in each["spec"]])
        name = found["metadata"]["name"]
        binding = {"metadata": {"name": name}, "target": {"name": cluster.namespace}}
        cluster.api.request("POST", f"/api/v1/namespaces/{cluster.namespace}/pods/{name}/binding", binding)

    def upgrade(app):
        patch(cluster, "deploy", app, {"spec": {"template": {"metadata": {"annotations": {"checksum": "new"}}}}})
        eventually(lambda: cluster.get("deploy", app)["status"]["observedGeneration"] == 2)

    create(cluster, secret("db", {"password": "old"}), *(workload(name, pod, on_change="auto") for name in names))
    running = controller("--fold=0", "-v")
    wait_until_seen(cluster, "secret/db")
    running.process.send_signal(signal.SIGSTOP)
    for name in names:
        bind(name)
    upgrade("bound-before")
    upgrade("bound-after")
    bind("bound-before")
    patch(cluster, "secret", "db", {"stringData": {"password": "new"}})
    upgrade("made-after")
    bind("bound-after")
    bind("made-after")
    running.process.send_signal(signal.SIGCONT)
    for name in names:
        running.wait_for("Pods updated", object=f"deployment/{name}")
    assert [entry["object"] for entry in running.logs(reason="Restarting")] == ["deployment/bound-before"]


def test_changes_close_together_share_one_rollout_and_an_optional_secret_may_come_late(shop, controller):
    names = ("db", "queue", "mail")
    shop.cluster.apply(*(secret(name, {"password": "old"}) for name in names[1:]))
    pod = {"containers": [container(env=[key_ref(name.upper(), name, "password") for name in names])]}
    optional = {"containers": [container(env=[key_ref("PASSWORD", "later", "password", optional=True)])]}
    running = controller()
    shop.deploy(workload("web", pod, on_change="auto"), workload("optional", optional, on_change="auto"))
    shop.wait_tracked(*names, "later")
    shop.cluster.apply(secret("later", {"password": "new"}))
    shop.patch(password="new")
    first = running.wait_for("changed", object="secret/db")
    # Held within the fold, however long the other writes take.
    running.process.send_signal(signal.SIGSTOP)
    for name in names[1:]:
        shop.patch(name, password="new")
    running.process.send_signal(signal.SIGCONT)
    shop.wait_closed(running, "mail")
    begun = running.wait_for(reason="Restarting", object="deployment/web")
    assert datetime.fromisoformat(begun["time"]) - datetime.fromisoformat(first["time"]) > timedelta(seconds=4)
    assert shop.restarts() == {"web": 1, "optional": 1}
    assert shop.held("optional") == ["new"]
    (pod,) = shop.cluster.pods("web")
    assert shop.cluster.exec(pod, "sh", "-c", "echo $DB $QUEUE $MAIL") == b"new new new\n"


def test_an_optional_secret_that_comes_while_a_pod_is_starting_reaches_it(shop, controller):
    wait = '[ -n "$PASSWORD" ] || for n in $(seq 600); do [ -e /dev/shm/go ] && break; sleep 0.3; done'
    optional = [key_ref("PASSWORD", "later", "password", optional=True)]
    slow = container(env=optional, lifecycle={"postStart": {"exec": {"command": ["sh", "-c", wait]}}})
    running = controller(QUICK)
    shop.cluster.apply(workload("web", {"containers": [slow]}, on_change="auto"))
    (pod,) = eventually(lambda: shop.cluster.pods("web"))
    eventually(lambda: shop.cluster.exec(pod, "echo", "up"), interval=0.3)
    shop.wait_tracked("later")
    shop.cluster.apply(secret("later", {"password": "new"}))
    running.wait_for(reason="Restarting")
    shop.cluster.exec(pod, "touch", "/dev/shm/go")
    shop.wait_closed(running, "later")
    assert (shop.restarts(), shop.held("web")) == ({"web": 1}, ["new"])


def test_a_window_holds_the_restart_across_a_kill_and_a_lost_key_but_not_the_files(shop, controller):

    def window(opening):
        return {"keyturn.dev/restart-window": f"{opening:%H:%M:%S}-{opening + timedelta(hours=1):%H:%M} Asia/Kathmandu"}

    def now():
        return datetime.now(ZoneInfo("Asia/Kathmandu"))

    shop.deploy(annotated(workload("web", by_mount(), on_change="auto"), window(now() + timedelta(hours=6))))
    first = controller(QUICK)
    shop.wait_tracked("db")
    shop.patch(password="new")
    first.wait_for(reason="Deferred")
    eventually(lambda: shop.held("web", "/etc/db/password") == ["new"], 40)
    assert first.metric("keyturn_stale_containers") == 1
    first.kill()
    second = controller(QUICK)
    second.wait_for(reason="Deferred")
    delete(shop.cluster, "secret", "keyturn-fingerprint-key")
    shop.wait_tracked("db")
    assert shop.restarts() == {}
    opening = now().replace(microsecond=0) + timedelta(seconds=2)
    shop.merge("deploy", "web", {"metadata": {"annotations": window(opening)}})
    shop.wait_closed(second)
    assert shop.restarts() == {"web": 1}
    assert datetime.fromisoformat(second.wait_for(reason="Restarting")["time"]) >= opening.astimezone(UTC)


def test_a_failure_halts_the_rest_across_a_kill_and_a_rollback_spares_them(shop, controller):
    probe = {"exec": {"command": ["true"]}, "periodSeconds": 1, "timeoutSeconds": 30, "initialDelaySeconds": 1}
    shop.deploy(*(workload(f"web-{n}", by_env(**PICKY, readinessProbe=probe), on_change="auto") for n in range(4)))
    first = controller(QUICK, "--max-rollouts=2")
    shop.wait_tracked("db")
    shop.patch(password="bad")
    first.wait_for(reason="Halted")
    tried = set(shop.restarts())
    assert len(tried) == 2
    first.kill()
    second = controller("--fold=0", "--max-rollouts=4")
    second.wait_for(reason="Halted")
    assert set(shop.restarts()) == tried
    shop.patch(password="old")
    shop.wait_closed(second, changes=2)
    assert set(shop.restarts()) == tried
    eventually(lambda: second.metric("keyturn_rollouts") == 0)
    # The first Pods hold the right value, so the delivery does not wait for them to go.
    eventually(lambda: all(shop.held(name) == ["old"] for name in tried))


def test_no_restart_into_a_missing_key_until_it_is_back(shop, controller):
    shop.deploy(workload("env", by_env(), on_change="auto"), workload("file", by_subpath(), on_change="auto"))
    running = controller(QUICK, "--max-rollouts=1")
    shop.wait_tracked("db")
    shop.patch(password=None)
    eventually(lambda: len(running.logs("would not come back", reason="Blocked")) == 2)
    shop.patch(password="nul\0")
    running.wait_for("NUL", object="deployment/env")
    assert "env" not in shop.restarts()
    shop.patch(password="new")
    shop.wait_closed(running, changes=3)
    assert shop.restarts()["env"] == 1
    assert shop.held("env") == ["new"]
    # A Pod of the second change's rollout may have come after the third. Nothing waits for that one to go.
    eventually(lambda: shop.held("file", "/etc/db/password") == ["new"])


def test_an_owner_that_reverts_is_not_fought_and_eviction_gets_past_it(shop, controller):
    shop.deploy(workload("web", slow_when_stamped(), on_change="auto"))
    first = controller(QUICK)
    shop.wait_tracked("db")
    shop.patch(password="new")
    eventually(lambda: "deployment.web" in stored_entries(shop.cluster))
    first.kill()
    shop.merge("deploy", "web", {"spec": {"template": {"metadata": {"annotations": None}}}})
    shop.cluster.wait_ready("deploy/web")
    second = controller(QUICK)
    second.wait_for("reverted the template edit", reason="Blocked")
    second.kill()
    third = controller(QUICK, "--evict")
    shop.wait_closed(third)
    assert shop.restarts() == {}
    assert shop.held("web") == ["new"]


def test_apply_and_the_controller_restart_once_between_them_and_bounds_hold(shop, controller):
    shop.rotate("old", "--adopt")
    shop.deploy(workload("web", by_env(), on_change="auto"), workload("held", by_env(), on_change="auto"))
    running = controller("--fold=0")
    shop.wait_tracked("db")
    shop.rotate("new")
    shop.wait_closed(running)
    assert shop.restarts() == {"web": 1, "held": 1}
    shop.rotate("newer", "--skip=held")
    eventually(
        lambda: running.metric("keyturn_stale_containers") + running.metric("keyturn_unconfirmed_containers") == 1
    )
    assert shop.restarts() == {"web": 2, "held": 1}
