"""Times and records that a real cluster cannot be made to produce on demand."""

import json
import math
from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.errors import InputError
from keyturn.history import Change, NamespaceState, encode_record
from keyturn.history.stamps import next_stamp
from keyturn.kube.data import Contents
from keyturn.kube.kinds.daemon_set import DaemonSet
from keyturn.kube.kinds.non_rolling import BarePod
from keyturn.kube.live_object import LiveObject
from keyturn.kube.refs import core_ref
from keyturn.kube.resources import POD
from keyturn.kube.well_known import RECORD, RESTARTED_FOR
from keyturn.plan.options import Options
from keyturn.plan.restarts import needs_restart
from keyturn.snapshot import ClusterSnapshot
from keyturn.values import Value
from keyturn.verdicts import assess
from tests.support.manifests import by_env, secret

DB = core_ref("Secret", "shop", "db")
KEY = Value(b"k" * 32)


def at(second):
    return datetime.fromtimestamp(math.floor(second), UTC).isoformat()


def stored(data, version=10, **metadata):
    metadata = {"uid": "0123456789", "resourceVersion": str(version), "creationTimestamp": at(0), **metadata}
    return LiveObject(DB, secret("db", data, metadata=metadata))


def verdict(change, *, created, started, reported, skew=0, annotations=None):
    report = {"time": at(reported), "fieldsV1": {"f:status": {"f:containerStatuses": {}}}}
    pod = {
        "metadata": {
            "name": "p",
            "creationTimestamp": at(created),
            "managedFields": [report],
            "annotations": annotations,
        },
        "spec": by_env(),
        "status": {
            "startTime": at(created + skew),
            "containerStatuses": [{"name": "app", "state": {"running": {"startedAt": at(started + skew)}}}],
        },
    }
    snapshot = ClusterSnapshot({DB: stored({"password": "x"})}, [BarePod(POD.ref("shop", "p"), pod, [pod])], 9_000)
    (reading,) = assess(snapshot, snapshot.catalog, {DB: {"password": change}}, Options().rereads_files)
    return reading.verdict


@given(
    st.floats(980, 1_020), st.floats(0, 20), st.floats(0, 1), st.floats(-1, 1) | st.sampled_from([-600, -30, 30, 600])
)
def test_a_verdict_is_never_wrong_whatever_the_nodes_clock(created, delay, lag, skew):
    started = created + delay
    found = verdict(Change(1_000, 1_001, 5), created=created, started=started, reported=started + lag, skew=skew)

    assert found != ("current" if started < 1_000.5 else "stale")


@pytest.mark.parametrize(("started", "expected"), [(990, "stale"), (1_000, "unconfirmed"), (1_010, "current")])
def test_a_tie_is_unconfirmed(started, expected):
    assert verdict(Change(1_000, 1_001, 5), created=900, started=started, reported=started) == expected


@pytest.mark.parametrize(("written", "expected"), [(True, "current"), (False, "unconfirmed")])
def test_a_pod_that_waited_for_its_object_may_start_in_the_same_second(written, expected):
    assert verdict(Change(0.2, 1, 0, written), created=-5, started=0.7, reported=1) == expected


def test_two_rotations_on_a_frozen_clock_are_told_apart_by_their_stamps():
    first = next_stamp("", [(stored({}), 10)])
    frozen = {"created": 1_000, "started": 1_000, "reported": 1_000, "annotations": {RESTARTED_FOR: first}}

    assert verdict(Change(1_000, 1_001, 10), **frozen) == "current"
    assert verdict(Change(1_000, 1_001, 11), **frozen) == "unconfirmed"
    assert next_stamp(first, [(stored({}), 10)]) != first


changes = st.builds(Change, st.integers(0, 99), st.integers(100, 199), st.integers(0, 9), st.booleans(), st.booleans())


@given(
    st.dictionaries(st.from_regex(r"[a-z][-._a-z]{0,5}", fullmatch=True), st.tuples(st.none() | st.binary(), changes))
)
def test_a_record_reads_back_as_it_was_written(keys):
    data = {key: value for key, (value, _) in keys.items() if value is not None}
    written = {key: change for key, (_, change) in keys.items()}
    text = encode_record(DB, stored(data).contents, written, KEY, 200)

    assert NamespaceState(KEY).changes(stored(data, annotations={RECORD: text}), 300) == written


def test_equal_values_have_different_fingerprints():
    same = Contents({"a": Value(b"x"), "b": Value(b"x")})
    texts = [encode_record(DB, same, dict.fromkeys("ab", Change(0, 1, 0)), key, 0) for key in (KEY, Value(b"other"))]

    assert len({mark for text in texts for mark in json.loads(text)["changes"][0]["keys"].values()}) == 4


def test_a_garbled_record_is_passed_over_and_a_newer_format_is_refused():
    assert NamespaceState(KEY).changes(stored({"a": "x"}, annotations={RECORD: "{"}), 300).keys() == {"a"}
    with pytest.raises(InputError, match="newer Keyturn"):
        NamespaceState(KEY).changes(stored({"a": "x"}, annotations={RECORD: '{"format": 2}'}), 300)


@pytest.mark.parametrize(
    ("newest", "is_needed"),
    [(("3", "b"), False), (("2", "b"), True), (("3", "a"), True)],
    ids=["it is rolling", "no Pod has its template yet", "the old template is back"],
)
def test_a_daemon_set_that_is_replacing_a_pod_is_not_restarted_again(newest, is_needed):
    old, new = (
        {"metadata": {"labels": {"pod-template-generation": generation, "controller-revision-hash": revision}}}
        for generation, revision in (("1", "a"), newest)
    )
    metadata = {"annotations": {"deprecated.daemonset.template.generation": "3"}}
    daemons = DaemonSet(DaemonSet.resource.ref("shop", "agent"), {"metadata": metadata, "spec": {"template": {}}})
    daemons.pods = [old, new]
    assert needs_restart(daemons, [old], [(stored({}), Change(0, 1, 10))]) is is_needed
