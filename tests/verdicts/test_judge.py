"""Single verdicts, on times that a real cluster cannot be made to produce on demand."""

import pytest

from keyturn.history import (
    ANY_KEY,
    NO_KEY,
    NO_OBJECT,
    OTHER,
    UNKNOWN,
    Change,
    NamespaceState,
    PodOrder,
    next_stamp,
    order_entry,
)
from keyturn.kube.kinds import make_workload
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import TimeRange, format_timestamp
from keyturn.kube.refs import core_ref
from keyturn.kube.well_known import REFRESHED_FOR, RESTARTED_FOR
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts import assess
from tests.support.manifests import by_env, by_mount, by_subpath, container, secret
from tests.support.simulation import DB, Simulation

LIVE = LiveObject(
    DB,
    secret(
        "db",
        {"password": "x"},
        metadata={"uid": "0123456789", "resourceVersion": "10", "creationTimestamp": format_timestamp(0)},
    ),
)
CHANGED = (Change(OTHER), Change("new", 1_000, 1_001, 5, exact=True))


def judged(
    timeline, spec=None, *, created=900, started=None, now=9_000, rereads=False, order=None, key="password", **metadata
):
    """The statuses of one running container, whose node has a good clock."""
    started = format_timestamp(created if started is None else started)
    report = {"time": started, "fieldsV1": {"f:status": {"f:containerStatuses": {}}}}
    running = {"name": "app", "containerID": "first-run", "state": {"running": {"startedAt": started}}}
    pod = {
        "metadata": {
            "name": "p",
            "uid": "p",
            "creationTimestamp": format_timestamp(created),
            "managedFields": [report],
            **metadata,
        },
        "spec": spec or by_env(),
        "status": {"startTime": format_timestamp(created), "containerStatuses": [running]},
    }
    workload = make_workload(core_ref("Thing", "shop", "web"), {})
    workload.pods = [pod]
    state = NamespaceState(None, {order_entry("p"): order.encode()} if order else {})
    snapshot = ClusterSnapshot({DB: LIVE}, [workload], TimeRange(now, now + 1), {"shop": state})
    return list(assess(snapshot, snapshot.catalog, {DB: {key: timeline}}, lambda _: rereads))


def verdict(*arguments, **settings):
    (status,) = judged(*arguments, **settings)
    return status.verdict


@pytest.mark.parametrize(("started", "expected"), [(990, "stale"), (1_000, "unconfirmed"), (1_010, "current")])
def test_a_tie_is_unconfirmed(started, expected):
    assert verdict(CHANGED, started=started) == expected


def test_a_node_that_is_ahead_and_reports_late_does_not_make_an_earlier_start_current():
    cluster = Simulation()
    cluster.create("old")
    cluster.now += 100
    cluster.start_pod(skew=8, report=13)
    cluster.now += 3
    cluster.patch("new")
    cluster.now += 60

    assert cluster.verdicts() == [("unconfirmed", False)]


@pytest.mark.parametrize(("version", "expected"), [(5, "current"), (4, "unconfirmed")])
def test_a_stamp_orders_a_pod_and_a_change_of_the_same_second(version, expected):
    stamp = next_stamp("", [(LIVE, version)])

    assert verdict(CHANGED, created=1_000, annotations={RESTARTED_FOR: stamp}) == expected


@pytest.mark.parametrize(
    ("order", "expected"),
    [
        (PodOrder(after={"secret/db": (5, "")}), "current"),
        (PodOrder(after={"secret/other": (5, "")}), "unconfirmed"),
        (PodOrder(before={"first-run": 5}), "stale"),
        (PodOrder(before={"an-earlier-run": 5}), "unconfirmed"),
    ],
)
def test_a_look_at_the_past_orders_them_too(order, expected):
    assert verdict(CHANGED, created=1_000, order=order) == expected


@pytest.mark.parametrize(("created", "expected"), [(600, "current"), (1_500, "stale"), (2_500, "current")])
def test_a_rollback_spares_those_that_never_moved(created, expected):
    timeline = (Change(UNKNOWN), Change("a", 500, 501, 1), Change("b", 1_000, 1_001, 2), Change("a", 2_000, 2_001, 3))

    assert verdict(timeline, created=created) == expected


@pytest.mark.parametrize(("values", "expected"), [("a", "unconfirmed"), ("ab", "stale"), ("aba", "unconfirmed")])
def test_an_unknown_past_is_taken_to_differ_only_from_a_value_that_is_seen_to_be_new(values, expected):
    changes = (Change(value, 1_000 + n, 1_001 + n, n + 1) for n, value in enumerate(values))

    assert verdict((Change(UNKNOWN), *changes)) == expected


@pytest.mark.parametrize(("started", "expected"), [(1_050, "unconfirmed"), (1_200, "current")])
def test_a_subpath_that_restarts_in_place_gets_a_file_that_may_lag(started, expected):
    assert verdict(CHANGED, by_subpath(), started=started) == expected


@pytest.mark.parametrize(
    ("now", "metadata", "expected"),
    [
        (1_050, {}, "unconfirmed"),
        (1_050, {"annotations": {REFRESHED_FOR: next_stamp("", [(LIVE, 5)])}}, "current"),
        (1_200, {}, "current"),
        (1_200, {"deletionTimestamp": format_timestamp(990)}, "unconfirmed"),
    ],
    ids=["too soon", "refreshed", "the kubelet has had time", "terminating"],
)
def test_a_program_that_rereads_its_files_is_current_once_they_are(now, metadata, expected):
    assert verdict(CHANGED, by_mount(), now=now, rereads=True, **metadata) == expected


def test_a_mounted_file_may_have_been_read_only_once():
    (status,) = judged(CHANGED, by_mount())

    assert status.verdict == "unconfirmed"
    assert "read it only once" in status.reason


@pytest.mark.parametrize(("optional", "expected"), [(False, "current"), (True, "unconfirmed")])
def test_a_container_that_waited_for_its_object_can_have_no_other_value(optional, expected):
    spec = by_env()
    spec["containers"][0]["env"][0]["valueFrom"]["secretKeyRef"]["optional"] = optional

    assert verdict((Change(NO_OBJECT), Change("a", 1_000, 1_001, 5)), spec, started=1_001) == expected


@pytest.mark.parametrize(("created", "expected"), [(900, ["*"]), (1_010, [])])
def test_a_container_that_may_hold_keys_of_unknown_names_is_listed(created, expected):
    spec = {"containers": [container(envFrom=[{"secretRef": {"name": "db"}}])]}

    found = judged((Change(UNKNOWN), Change(NO_KEY, 0, 1_001, 5)), spec, created=created, key=ANY_KEY)

    assert [each.read.source.key for each in found if each.read.source.key != "password"] == expected


def test_an_order_from_an_earlier_object_says_nothing_of_a_new_one():
    created_again = (Change(UNKNOWN), Change("new", 0, 1_001, 0))

    assert verdict(created_again, order=PodOrder(after={"secret/db": (5, "earlier")})) == "unconfirmed"


@pytest.mark.parametrize(("deleted_uid", "expected"), [("earlier-", "current"), ("another-", "unconfirmed")])
def test_a_stamp_outlives_an_object_that_was_seen_to_be_deleted(deleted_uid, expected):
    deletion = Change(NO_OBJECT, 2_000, 2_001, 6, exact=True, deleted_uid=deleted_uid)
    stamp = next_stamp("", [(LiveObject(DB, {"metadata": {"uid": "earlier-uid"}}), 5)])

    timeline = (*CHANGED, deletion, Change("new", 2_001, 2_002, 7, exact=True))
    assert verdict(timeline, created=1_000, annotations={RESTARTED_FOR: stamp}) == expected


def test_a_container_that_restarts_on_a_frozen_volume_gets_the_old_file():
    items = [{"key": key, "path": key} for key in ("password", "gone")]

    assert verdict(CHANGED, by_mount(volume={"items": items}), started=1_200) == "unconfirmed"
