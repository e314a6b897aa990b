"""Argo Rollouts' resource on the real API server, with real Pods. The test plays Argo's controller."""

import copy
import json
from datetime import datetime

import pytest

from tests.controller.shop import RELOADER, annotated
from tests.support.manifests import by_env, secret, stream, workload
from tests.support.syncs import define
from tests.support.waiting import eventually

VERSION = {
    "name": "v1alpha1",
    "served": True,
    "storage": True,
    "subresources": {"status": {}},
    "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
}
DEFINITION = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "rollouts.argoproj.io"},
    "spec": {
        "group": "argoproj.io",
        "scope": "Namespaced",
        "names": {"kind": "Rollout", "plural": "rollouts", "singular": "rollout"},
        "versions": [VERSION],
    },
}
HASH = "rollouts-pod-template-hash"


class Argo:
    def __init__(self, shop):
        self.shop, self.cluster = shop, shop.cluster
        define(self.cluster, DEFINITION)

    def deploy(self, annotations):
        strategy = {"canary": {"steps": [{"setWeight": 50}, {"pause": {}}]}}
        body = annotated(workload("web", by_env(), replicas=1, strategy=strategy), annotations)
        self.cluster.apply(body | {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout"})
        self.revise("one")
        self.report(phase="Healthy", currentPodHash="one", stableRS="one", availableReplicas=1)

    def deploy_by_reference(self, annotations):
        """The Deployment has the annotations and the selector."""
        spec = {"replicas": 1, "workloadRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}}
        head = {"apiVersion": "argoproj.io/v1alpha1", "kind": "Rollout", "metadata": {"name": "web"}}
        self.cluster.apply(head | {"spec": spec}, annotated(workload("web", by_env(), replicas=0), annotations))
        self.revise("one")
        self.report(phase="Healthy", currentPodHash="one")

    def release(self, **status):
        """Edit the image, and stop that release before any Pod has it."""
        edited = by_env(image="busybox:rejected")
        self.merge({"spec": {"template": {"spec": edited}}})
        self.revise("two", replicas=0)
        self.report(currentPodHash="two", **status)

    def merge(self, patch):
        self.cluster.kubectl("patch", "rollouts.argoproj.io/web", "--type=merge", "-p", json.dumps(patch))

    def restart_in_place(self, phase="Healthy"):
        restart_at = eventually(lambda: self.rollout["spec"].get("restartAt"))
        eventually(lambda: datetime.now().astimezone() >= datetime.fromisoformat(restart_at))
        self.cluster.kubectl("delete", "pods", "--selector=app=web")
        # The ReplicaSet's status may still be about the Pod that has gone.
        (pod,) = eventually(lambda: self.cluster.pods("web"))
        self.cluster.wait_ready(f"pod/{pod['metadata']['name']}")
        self.report(phase=phase, restartedAt=restart_at)

    @property
    def rollout(self):
        return self.cluster.api.request(
            "GET", f"/apis/argoproj.io/v1alpha1/namespaces/{self.cluster.namespace}/rollouts/web"
        )

    @property
    def stamp(self):
        return self.rollout["spec"]["template"]["metadata"].get("annotations", {}).get("keyturn.dev/restarted-for")

    def revise(self, name, replicas=1):
        rollout = self.rollout
        source = self.cluster.get("deploy", "web") if "workloadRef" in rollout["spec"] else rollout
        template = copy.deepcopy(source["spec"]["template"])
        template["metadata"]["labels"][HASH] = name
        owner = {key: rollout[key] for key in ("apiVersion", "kind")} | {"name": "web", "controller": True}
        metadata = {
            "name": f"web-{name}",
            "labels": template["metadata"]["labels"],
            "ownerReferences": [owner | {"uid": rollout["metadata"]["uid"]}],
        }
        spec = {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
        spec["replicas"] = replicas
        self.cluster.apply({"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": metadata, "spec": spec})
        self.cluster.wait_ready(f"replicaset/web-{name}")

    def report(self, **status):
        patch = json.dumps({"status": {"observedGeneration": str(self.rollout["metadata"]["generation"]), **status}})
        self.cluster.kubectl("patch", "rollouts.argoproj.io/web", "--subresource=status", "--type=merge", "-p", patch)


@pytest.fixture
def argo(shop):
    return Argo(shop)


def test_the_controller_follows_a_canary_through_its_promotion(shop, argo, controller):
    argo.deploy({f"{RELOADER}/auto": "true"})
    running = controller("--fold=0")
    shop.wait_tracked("db")
    shop.patch(password="new")
    running.wait_for(reason="Restarting")
    argo.revise("two")
    pause = [{"reason": "CanaryPauseStep"}]
    argo.report(phase="Paused", currentPodHash="two", currentStepIndex=1, pauseConditions=pause)
    running.wait_for("waits to be promoted", reason="Blocked")
    shop.cluster.kubectl("delete", "replicaset/web-one", "--cascade=foreground")
    argo.report(phase="Healthy", pauseConditions=None, stableRS="two")
    shop.wait_closed(running)
    assert argo.rollout["metadata"]["generation"] == 2
    assert shop.held("web") == ["new"]


def test_a_rollout_opts_in_through_the_deployment_of_its_workload_ref(shop, argo, controller):
    argo.deploy_by_reference({f"{RELOADER}/auto": "true"})
    running = controller("--fold=0")
    shop.wait_tracked("db")
    shop.patch(password="new")
    argo.restart_in_place()
    running.wait_for(reason="Restarted", object="rollout/web")
    assert argo.rollout["metadata"]["generation"] == 2 and shop.restarts() == {}
    assert shop.held("web") == ["new"]


def test_apply_restarts_a_rollout_in_place_if_it_asks_for_that(shop, argo, keyturn, tmp_path):
    argo.deploy({f"{RELOADER}/rollout-strategy": "restart"})
    (manifest := tmp_path / "db.json").write_text(stream(secret("db", {"password": "new", "user": "app"})))
    assert "it has one replica" in keyturn("plan", manifest, "--adopt").stdout
    applying = keyturn.start("apply", manifest, "--yes", "--adopt", "--allow-downtime")
    argo.restart_in_place()
    assert applying.wait(90) == 0, applying.communicate()
    assert "annotations" not in argo.rollout["spec"]["template"]["metadata"]
    assert shop.verdicts("secret/db") == {"web": {"current"}}


def start_apply(keyturn, tmp_path, password):
    (manifest := tmp_path / "db.json").write_text(stream(secret("db", {"password": password, "user": "app"})))
    return keyturn.start("apply", manifest, "--yes", "--adopt", "--allow-downtime")


def test_apply_restarts_an_aborted_rollout_in_place_and_leaves_its_template(shop, argo, keyturn, tmp_path):
    argo.deploy({})
    argo.release(phase="Degraded", abort=True)
    template = argo.rollout["spec"]["template"]

    applying = start_apply(keyturn, tmp_path, "new")
    argo.restart_in_place(phase="Degraded")

    assert applying.wait(90) == 0, applying.communicate()
    assert argo.rollout["spec"]["template"] == template
    assert shop.held("web") == ["new"]


def test_the_controller_restarts_a_paused_rollout_in_place(shop, argo, controller):
    argo.deploy({f"{RELOADER}/auto": "true"})
    argo.merge({"spec": {"paused": True}})
    argo.release(phase="Paused")
    running = controller("--fold=0")
    shop.wait_tracked("db")

    shop.patch(password="new")
    argo.restart_in_place(phase="Paused")

    running.wait_for(reason="Restarted", object="rollout/web")
    assert argo.stamp is None and argo.rollout["spec"]["paused"]
    assert shop.held("web") == ["new"]


def test_an_aborted_restart_is_not_forced_through_and_the_next_value_mends_it(shop, argo, keyturn, tmp_path):
    argo.deploy({})
    applying = start_apply(keyturn, tmp_path, "bad")
    aborted = eventually(lambda: argo.stamp)
    argo.revise("two", replicas=0)
    argo.report(phase="Degraded", abort=True, currentPodHash="two")
    assert "it is degraded" in applying.communicate(timeout=90)[0]

    assert start_apply(keyturn, tmp_path, "bad").wait(90) == 1
    assert argo.stamp == aborted

    start_apply(keyturn, tmp_path, "good")
    eventually(lambda: argo.stamp != aborted)
    assert "restartAt" not in argo.rollout["spec"]
