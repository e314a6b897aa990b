"""When `why_not_replace` keeps a restart from carrying someone's edit, for cases that need exact times."""

import pytest

from keyturn.history import Change
from keyturn.kube.kinds.argo_rollout import ArgoRollout
from keyturn.kube.kinds.stateful_set import StatefulSet
from keyturn.kube.metadata import format_timestamp
from keyturn.kube.well_known import RESTARTED_FOR
from keyturn.plan import why_not_replace

CHANGED_AT = 10_000
STAMP = {RESTARTED_FOR: "stamp"}


def pod(name, revision, created=0, ready=True, restarts=0, image="one", annotations=None):
    labels = {"controller-revision-hash": revision}
    metadata = {
        "name": name,
        "labels": labels,
        "annotations": annotations,
        "creationTimestamp": format_timestamp(created),
    }
    status = {
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "containerStatuses": [{"name": "app", "ready": ready, "restartCount": restarts}],
    }
    return {"metadata": metadata, "spec": {"containers": [{"image": image}]}, "status": status}


def reason(workload):
    """The first Pod is the one that is behind."""
    changes = [(None, Change("new", CHANGED_AT - 1, CHANGED_AT, 1))]
    return why_not_replace(workload, workload.pods[:1], changes, CHANGED_AT + 10)


def half_updated(**updated):
    """A StatefulSet whose second Pod has the latest template, and is not ready."""
    new = pod("set-1", "two", ready=False, **updated)
    spec = {"template": {"metadata": {"annotations": updated.get("annotations")}}}
    body = {"metadata": {"generation": 1}, "spec": spec, "status": {"observedGeneration": 1, "updateRevision": "two"}}
    return StatefulSet(StatefulSet.resource.ref("shop", "set"), body, pods=[pod("set-0", "one"), new])


@pytest.mark.parametrize(
    "updated",
    [
        {"created": CHANGED_AT - 60, "restarts": 1},
        {"created": CHANGED_AT - 3600},
        {"created": CHANGED_AT - 3600, "annotations": STAMP, "image": "two"},
    ],
    ids=["crashing", "long unready", "edited as well as restarted"],
)
def test_an_edit_that_failed_before_the_change_blocks(updated):
    assert "has failed" in reason(half_updated(**updated))


@pytest.mark.parametrize(
    "updated",
    [
        {"created": CHANGED_AT - 60},
        {"created": CHANGED_AT - 3600, "annotations": STAMP},
        {"created": CHANGED_AT + 1, "restarts": 1},
    ],
    ids=["still starting", "failed on a restart", "perhaps failed on this value"],
)
def test_any_other_unfinished_rollout_does_not(updated):
    assert reason(half_updated(**updated)) is None


@pytest.mark.parametrize(("aborted_at", "is_blocked"), [(CHANGED_AT - 5, False), (CHANGED_AT + 5, True)])
def test_a_value_is_not_forced_on_a_rollout_that_was_aborted_after_it(aborted_at, is_blocked):
    status = {"phase": "Degraded", "abort": True, "abortedAt": format_timestamp(aborted_at)}
    body = {"metadata": {}, "spec": {}, "status": status}
    workload = ArgoRollout(ArgoRollout.resource.ref("shop", "web"), body, pods=[pod("web", "one")])
    assert bool(reason(workload)) == is_blocked
