"""How an Argo Rollout is restarted in each state that Argo's controller can leave it in."""

import pytest

from keyturn.kube.kinds.argo_rollout import ArgoRollout
from keyturn.kube.metadata import format_timestamp
from keyturn.kube.well_known import RESTARTED_FOR

HASH = ArgoRollout.hash_label
ABORTED = {"phase": "Degraded", "abort": True}
AT_PAUSE = {"phase": "Paused", "currentStepIndex": 0, "pauseConditions": [{"reason": "CanaryPauseStep"}]}
EDITED = {"spec": {"containers": [{"image": "two"}]}}
STAMPED = {"annotations": {RESTARTED_FOR: "stamp"}}


def replica_set(name, labels=None, annotations=None, spec=None):
    metadata = {"labels": {HASH: name, **(labels or {})}, "annotations": annotations}
    template = {"metadata": metadata, "spec": {"containers": [{"image": "one"}], **(spec or {})}}
    return {"metadata": {"labels": {HASH: name}}, "spec": {"template": template}}


def rollout(update, status, paused=False, **canary):
    """Its stable ReplicaSet is "one", and `update` says how the latest, "two", differs from that."""
    spec = {"paused": paused, "strategy": {"canary": {"steps": [{"pause": {}}], **canary}}}
    status = {"observedGeneration": "1", "stableRS": "one", "currentPodHash": "two", **status}
    body = {"metadata": {"generation": 1}, "spec": spec, "status": status}
    revisions = [replica_set("one"), replica_set("two", **update)]
    return ArgoRollout(ArgoRollout.resource.ref("shop", "web"), body, revisions=revisions)


def restart(workload):
    return workload.restart_patch({RESTARTED_FOR: "next"}, 60)


@pytest.mark.parametrize("update", [EDITED, EDITED | STAMPED])
@pytest.mark.parametrize("status", [ABORTED, AT_PAUSE, {"phase": "Degraded"}])
def test_a_stopped_edit_is_restarted_in_place(update, status):
    workload = rollout(update, status)
    assert restart(workload) == {"restartAt": format_timestamp(60)}
    assert not workload.is_outdated({"metadata": {"labels": {HASH: "one"}}})
    assert (workload.failure(), workload.awaits_promotion) == (None, False)


@pytest.mark.parametrize("status", [ABORTED, AT_PAUSE])
def test_a_stopped_restart_is_followed_by_a_new_stamp(status):
    assert "template" in restart(rollout(STAMPED, status))


def test_a_restart_that_a_person_has_paused_is_not_forced_through():
    assert "is paused" in rollout(STAMPED, {"phase": "Paused"}, paused=True).restart_obstacle({})


def test_what_argo_adds_to_a_canary_is_not_taken_for_an_edit():
    added = STAMPED | {"labels": {"role": "canary"}, "spec": {"affinity": {"podAntiAffinity": {"required": []}}}}
    settings = {"canaryMetadata": {"labels": {"role": "canary"}}, "antiAffinity": {"required": {}}}
    assert "template" in restart(rollout(added, ABORTED, **settings))


def test_an_abort_whose_replica_sets_are_unknown_is_taken_for_someones_release():
    workload = rollout(STAMPED, ABORTED)
    workload.revisions.clear()
    assert "restartAt" in restart(workload)


def test_a_restart_in_place_is_complete_when_argo_says_so_whatever_the_phase():
    workload = rollout(EDITED, ABORTED | {"availableReplicas": 1})
    workload.spec.update(restart(workload))
    assert not workload.progress().is_complete
    workload.status["restartedAt"] = workload.spec["restartAt"]
    assert workload.progress().is_complete
