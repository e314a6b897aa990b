"""One workload first, going back, and never revoking past a consumer. The Pods are real."""

import json
import secrets

import pytest

from tests.support.manifests import by_env, by_mount, config_map, container, workload
from tests.support.waiting import eventually
from tests.upgrade.observing import wait_until_clearly_after

PICKY = ["sh", "-c", 'case "$PASSWORD" in bad*) exit 1;; esac; trap exit TERM; sleep 86400 & wait']


def test_a_value_that_crashes_the_first_workload_is_taken_back_everywhere(node, site, vault, gate):
    """kubernetes/kubernetes#22368: the previous version must be recoverable until the rollout is healthy."""
    path = f"{vault.kv2}/data/db"
    vault.put(path, {"password": site.old})
    site.seed()
    site.deploy(
        workload("first", by_env(command=PICKY)),
        workload("second", by_env(command=PICKY)),
        workload("reader", by_mount(), on_change="refresh"),
    )
    # Times are in whole seconds, and only a container known to be older than the change is spared the way back.
    wait_until_clearly_after(node.pods("second")[0]["status"]["containerStatuses"][0]["state"]["running"]["startedAt"])
    # The way back begins by activating the old value.
    activate = f'v=$(cat); touch "{site.folder}/$v"; [ "$v" != {site.old} ] || {gate.wait}'
    flags = ("--stdin", "--kv", path, "--first", "first", "--activate", activate, *site.hooks[2:])
    rotation = site.keyturn.start("rotate", "secret/db", "--yes", "--grace", "0", *flags, stdin=-1)
    new = f"bad{secrets.token_hex(8)}"
    rotation.stdin.write(new)
    rotation.stdin.close()
    # The kubelet would bring a mount the new value by itself, sooner or later.
    eventually(lambda: site.data()["password"] != site.old)

    def has_reached_the_mount():
        # A sync reads the node's cache, which may not have the change yet.
        node.kubectl("annotate", "--overwrite", "pods", "-l", "app=reader", f"sync={secrets.token_hex(4)}")
        return site.held("reader", "cat /etc/db/password") == {new}

    eventually(has_reached_the_mount)
    gate.open()
    assert rotation.wait(180) == 1
    assert "The old value is in place, and the new one is revoked" in rotation.stdout.read(), rotation.stderr.read()
    assert site.valid() == {site.old} and not site.journal()
    assert vault.request("GET", path)["data"]["data"] == {"password": site.old}
    assert site.held("first") == site.held("second") == site.held("reader", "cat /etc/db/password") == {site.old}
    assert site.generations()["second"] == 1


def test_nothing_is_revoked_past_a_job_a_skipped_workload_or_one_outside_the_model(node, site, vault, hurried):
    path = f"{vault.kv2}/data/db"
    vault.put(path, {"password": site.old})
    site.seed()
    injected = workload("injected", by_env(key="username"))
    injected["spec"]["template"]["metadata"]["annotations"] = {
        "vault.hashicorp.com/agent-inject": "true",
        "vault.hashicorp.com/agent-inject-secret-db": path,
    }
    site.deploy(workload("job", by_env(), "Job"), workload("later", by_env()), injected)
    eventually(lambda: [pod for pod in node.pods("job") if pod["status"]["phase"] == "Running"])
    flags = ("--generate", "--kv", path, *site.hooks, "-o", "json")

    def holders(*more):
        report = site.rotate(*flags, *more, expect=1).json()
        assert site.old in site.valid()
        return {holder["object"] for holder in report["holders"]}

    assert holders("--skip", "later") == {"job/job", "deployment/later", "deployment/injected"}
    assert holders("--vouch", "injected", "--vouch", "job") == {"job/job"}
    node.kubectl("delete", "job", "job", "--cascade=foreground")
    site.rotate(*flags, "--vouch", "injected")
    assert site.valid() == site.held("later")
    assert site.generations() == {"later": 2, "injected": 1}


def test_a_terminating_pod_holds_its_old_files(node, site, hurried):
    site.seed()
    pod = by_mount() | {"terminationGracePeriodSeconds": 600}
    pod["containers"][0]["command"] = ["sleep", "600"]
    site.deploy(workload("draining", pod, on_change="refresh"))
    node.kubectl("scale", "deploy/draining", "--replicas=0")
    eventually(lambda: "deletionTimestamp" in node.list("pod")[0]["metadata"])
    flags = ("--generate", *site.hooks, "--skip", "draining")
    assert "a terminating Pod" in site.rotate(*flags, expect=1).stdout
    assert site.held("draining", "cat /etc/db/password") == {site.old} < site.valid()
    node.kubectl("delete", "pods", "--all", "--grace-period=1", "--wait=false")


def test_a_copy_that_is_taken_out_of_a_config_map_is_still_in_its_readers(node, site):
    site.seed()
    node.apply(config_map("settings", {"PASSWORD": site.old, "HOST": "db"}))
    site.deploy(workload("app", {"containers": [container(envFrom=[{"configMapRef": {"name": "settings"}}])]}))
    flags = ("--generate", *site.hooks)
    site.rotate(*flags, expect=1)
    node.apply(config_map("settings", {"HOST": "db"}))
    assert "may still have PASSWORD" in site.rotate(*flags, expect=1).stdout
    assert site.held("app") == {site.old} < site.valid()


def named_reader():
    """It fetches secret/db through the API, so only Reloader's annotation shows that it is a consumer."""
    named = {"annotations": {"secret.reloader.stakater.com/reload": "db"}}
    return workload("named", {"containers": [container()]}, metadata=named)


def test_a_workload_that_only_names_the_secret_is_listed_and_restarted(node, site, hurried):
    site.seed()
    site.deploy(named_reader())
    (before,) = node.pods("named")
    listed = site.keyturn("status", "secret/db", "-o", "json").json()["consumers"]
    assert {each["workload"] for each in listed} == {"deployment/named"}

    site.rotate("--generate", "--strict", *site.hooks)

    assert site.generations() == {"named": 2}
    assert before["metadata"]["uid"] not in {pod["metadata"]["uid"] for pod in node.pods("named")}
    assert site.old not in site.valid()


def test_a_workload_that_only_names_the_secret_holds_the_revocation_if_it_is_skipped(node, site):
    site.seed()
    site.deploy(named_reader())

    report = site.rotate("--generate", "--strict", *site.hooks, "--skip", "named", "-o", "json", expect=1).json()

    assert [holder["object"] for holder in report["holders"]] == ["deployment/named"]
    assert site.generations() == {"named": 1}
    assert site.old in site.valid()


@pytest.mark.parametrize(("flags", "is_manual"), [((), False), (("--skip", "app"), True)])
def test_the_change_is_recorded_as_manual_only_if_the_user_chose_whom_to_restart(site, flags, is_manual):
    """The controller leaves a manual change alone, and delivers any other to whoever is still behind."""
    site.seed()
    site.cluster.apply(workload("app", by_env(), replicas=0))

    site.rotate("--generate", *flags)

    record = json.loads(site.cluster.get("secret", "db")["metadata"]["annotations"]["keyturn.dev/keys"])
    (change,) = (each for each in record["changes"] if "password" in each["keys"])
    assert change.get("bounded", False) is is_manual
