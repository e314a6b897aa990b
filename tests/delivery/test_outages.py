"""An API server that is away is waited for until --timeout, and not seeing a rollout is never its failure."""

import json
import time

import pytest

from tests.support.manifests import by_env, by_mount, decoded, workload
from tests.support.proxy import RESET, STALL, Outage

UNAVAILABLE, FORBIDDEN, EXPIRED = ((status, {}, {}) for status in (503, 403, 401))


def restart(method, path):
    return method == "PATCH" and "/deployments/" in path


def rehearsal(method, path):
    return "dryRun" in path


def write(method, path):
    return method == "PATCH" and "/secrets/db" in path and not rehearsal(method, path)


def test_a_server_that_restarts_during_a_rollout_is_waited_for(site, proxy):
    site.deploy(workload("web", by_env()), workload("files", by_mount(), on_change="refresh"))
    proxy.fault = Outage(restart, (RESET, 2), (UNAVAILABLE, 1), (FORBIDDEN, 2))

    done = site.rotate("new", "--strict", "--kubeconfig", proxy.kubeconfig)

    assert "waiting for the API server" in done.stderr
    assert site.held("web") + site.held("files", "/etc/db/password") == ["new", "new"]
    assert len(site.cluster.list("replicaset", "app=web")) == 2


@pytest.mark.parametrize(("moment", "fault"), [(rehearsal, RESET), (write, FORBIDDEN), (write, EXPIRED)])
def test_the_write_and_the_second_plan_are_waited_for(api, proxy, moment, fault):
    api.rotate("old")
    api.cluster.apply(workload("web", by_env(), replicas=0))
    proxy.fault = outage = Outage(moment, (fault, 3))

    api.rotate("new", "--kubeconfig", proxy.kubeconfig)

    assert outage.began and decoded(api.cluster.get("secret", "db"))["password"] == "new"


def test_a_rollout_that_was_not_seen_has_not_failed_and_a_rerun_finishes(site, proxy):
    site.deploy(workload("a", by_env()), workload("b", by_env()))
    proxy.fault = outage = Outage(restart, (STALL, 3600))
    flags = ("--max-rollouts", "1", "--kubeconfig", proxy.kubeconfig)

    done = site.rotate("new", "--timeout", "10s", "-o", "json", *flags, expect=1)

    # One try of a call has 30 s, so an earlier end can only be the timeout's doing.
    assert time.monotonic() - outage.began < 30
    assert [each["state"] for each in done.json()["results"]] == ["not seen", "not started"]
    site.rotate("new", "--strict")
    assert len(site.cluster.list("replicaset")) == 4


def test_time_that_runs_out_after_an_outage_is_no_failure(site, proxy):
    site.deploy(workload("web", by_env()))
    site.cluster.kubectl("patch", "deployment/web", "--patch", json.dumps({"spec": {"minReadySeconds": 500}}))
    proxy.fault = Outage(restart, (RESET, 3))

    report = site.rotate("new", "--timeout", "12s", "--kubeconfig", proxy.kubeconfig, expect=1).stdout

    assert "not seen" in report and "run the same command again" in report
    assert "apply the old one" not in report


def test_a_pod_is_not_unhealthy_for_the_time_in_which_it_was_not_seen(site, proxy):
    site.deploy(workload("web", by_env()))
    site.keyturn.timings |= {"rollout_unhealthy": 3}
    looks = []

    def one_unhealthy_look_after_an_outage(method, path, body):
        is_stamped = any(restart(*request) for request in proxy.requests)
        if not (is_stamped and "/pods?" in path and "labelSelector" in path) or "shown" in looks:
            return None
        looks.append(time.monotonic())
        pods = site.cluster.list("pod")
        new = [pod for pod in pods if "keyturn.dev/restarted-for" in pod["metadata"].get("annotations", {})]
        if time.monotonic() - looks[0] < 4 or not new:
            return UNAVAILABLE
        looks.append("shown")
        new[0]["status"]["containerStatuses"] = [{"name": "app", "state": {"waiting": {"reason": "ErrImagePull"}}}]
        return 200, {}, {"metadata": {}, "items": pods}

    proxy.fault = one_unhealthy_look_after_an_outage

    assert "is in ErrImagePull" in site.rotate("new", "--kubeconfig", proxy.kubeconfig).stderr


def test_a_stall_during_planning_ends_at_the_timeout(api, proxy):
    proxy.fault = outage = Outage(lambda *_: True, (STALL, 3600))

    done = api.rotate("new", "--timeout", "2s", "--kubeconfig", proxy.kubeconfig, expect=2)

    assert "the time ran out: the API server gave no answer" in done.stderr
    assert time.monotonic() - outage.began < 30
    assert api.cluster.get("secret", "db") is None
