"""A change of a Secret never releases an edit that a person has held back, or that has failed."""

import json

from tests.support.manifests import by_env, workload
from tests.support.waiting import eventually

ON_DELETE = {"type": "OnDelete"}


def edit(site, name, **container):
    """Give the template's container the variable EDITED, and wait until the workload's controller has seen that."""
    edited = {"name": "app", "env": [{"name": "EDITED", "value": "yes"}], **container}
    site.cluster.kubectl(
        "patch", name, "--patch", json.dumps({"spec": {"template": {"spec": {"containers": [edited]}}}})
    )

    def is_observed():
        body = site.cluster.get(*name.split("/"))
        return body["status"]["observedGeneration"] == body["metadata"]["generation"]

    eventually(is_observed)


def edits(site, app):
    return site.cluster.exec_each(app, "sh", "-c", 'printf %s "$EDITED"')


def results(done):
    return {each["workload"].partition("/")[2]: (each["state"], each["detail"]) for each in done.json()["results"]}


def test_eviction_gives_a_held_back_edit_to_no_pod(site):
    site.deploy(
        workload("paused", by_env()),
        workload("partition", by_env(), "StatefulSet", updateStrategy={"rollingUpdate": {"partition": 1}}),
        workload("on-delete", by_env(), "StatefulSet", updateStrategy=ON_DELETE),
        workload("daemon", by_env(), "DaemonSet", updateStrategy=ON_DELETE),
    )
    site.cluster.kubectl("rollout", "pause", "deployment/paused")
    for name in ("deploy/paused", "sts/partition", "sts/on-delete", "ds/daemon"):
        edit(site, name)

    found = results(site.rotate("new", "--evict", "--allow-downtime", "-o", "json", expect=1))

    for app in ("paused", "partition"):
        assert (found[app][0], site.held(app), edits(site, app)) == ("done", ["new"], [""])
    for app in ("on-delete", "daemon"):
        assert (found[app][0], site.held(app), edits(site, app)) == ("blocked", ["old"], [""])
        assert "an edit that is being kept from these Pods" in found[app][1]


def test_a_failed_rollout_of_an_edit_is_neither_tried_again_nor_waited_for(site):
    site.deploy(
        workload("crashing", by_env()),
        workload("set", by_env(), "StatefulSet", replicas=2),
        workload("sound", by_env()),
    )
    never_ready = {"exec": {"command": ["false"]}}
    for name in ("deploy/crashing", "sts/set"):
        edit(site, name, command=["false"], readinessProbe=never_ready)

    def has_crashed(app):
        return any(
            each["restartCount"]
            for pod in site.cluster.pods(app)
            for each in pod["status"].get("containerStatuses", ())
        )

    eventually(lambda: has_crashed("crashing") and has_crashed("set"))

    found = results(site.rotate("new", "--evict", "--max-rollouts", "1", "-o", "json", expect=1))

    assert {app: state for app, (state, _) in found.items()} == {
        "crashing": "blocked",
        "set": "blocked",
        "sound": "done",
    }
    assert "the rollout of an edit to its template has failed" in found["crashing"][1]
    for name in ("deploy/crashing", "sts/set"):
        assert "annotations" not in site.cluster.get(*name.split("/"))["spec"]["template"]["metadata"]


def test_a_rollout_that_failed_on_a_value_is_mended_by_the_next(site):
    ready = {"exec": {"command": ["sh", "-c", '[ "$PASSWORD" != bad ]']}, "periodSeconds": 1}
    site.deploy(workload("web", by_env(readinessProbe=ready)))
    site.cluster.kubectl("patch", "deployment/web", "--patch", '{"spec": {"progressDeadlineSeconds": 3}}')
    assert "it passed its progress deadline" in site.rotate("bad", expect=1).stdout
    site.cluster.kubectl("patch", "deployment/web", "--patch", '{"spec": {"progressDeadlineSeconds": 600}}')

    site.rotate("good", "--strict")

    assert site.held("web") == ["good"]
