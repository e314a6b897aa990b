"""Reading Helm's revisions, and what they add to a timeline."""

import base64
import gzip
import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.history import UNKNOWN, Change, fill_from_revisions, fingerprint, read_revision
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import format_timestamp
from keyturn.values import Value
from keyturn.verdicts.intervals import Interval, overlapping
from tests.support.manifests import secret
from tests.support.simulation import DB, Simulation
from tests.support.simulation import FINGERPRINT_KEY as KEY


def release(created, manifest, status="superseded", **fields):
    """The Secret in which Helm keeps one revision."""
    stored = {"info": {"status": status, "last_deployed": format_timestamp(0)}, "manifest": manifest, **fields}
    packed = base64.b64encode(gzip.compress(json.dumps(stored).encode()))
    metadata = {"uid": f"{created}-uid", "creationTimestamp": format_timestamp(created)}
    return LiveObject(DB._replace(name="release"), secret("release", {"release": packed}, metadata=metadata))


def revision(created, password, *arguments, **fields):
    manifest = (
        f"---\n# Source: a\napiVersion: v1\nkind: Secret\nmetadata:\n  name: db\nstringData:\n  password: {password}\n"
    )
    return read_revision(release(created, manifest, *arguments, **fields), {DB})


def made_by_helm(password):
    cluster = Simulation(now=1_000)
    cluster.create(password, manager="helm")
    return cluster.live()


def mark(password):
    return fingerprint(KEY, DB, "password", Value(password.encode()))


def filled(timeline, password, revisions):
    return fill_from_revisions({"password": timeline}, made_by_helm(password), revisions, KEY, [])["password"]


def values_at(timeline, moment):
    return {change.value for change in overlapping(timeline, Interval(moment, moment + 1))}


LAST_WRITE = (Change(UNKNOWN), Change(mark("b"), 0, 3_001, 9))


@pytest.mark.parametrize(("moment", "expected"), [(1_500, "a"), (2_005, "ab"), (2_500, "b")])
def test_a_change_is_dated_by_the_revision_that_made_it(moment, expected):
    timeline = filled(LAST_WRITE, "b", [revision(1_000, "a"), revision(2_000, "b"), revision(3_000, "b", "deployed")])

    assert values_at(timeline, moment) == set(map(mark, expected))


def test_hooks_delay_a_revisions_writes():
    hooks = [{"events": ["pre-upgrade"], "last_run": {"completed_at": format_timestamp(600)}}]

    timeline = filled(LAST_WRITE, "b", [revision(1_000, "a"), revision(2_000, "b", hooks=hooks), revision(3_000, "b")])

    assert values_at(timeline, 2_500) == {mark("a"), mark("b")}


def test_a_failed_revision_may_or_may_not_have_been_written():
    timeline = filled(LAST_WRITE, "b", [revision(1_000, "b"), revision(2_000, "a", "failed"), revision(3_000, "b")])

    assert values_at(timeline, 2_500) == {UNKNOWN}


def test_revisions_that_end_with_another_value_say_nothing():
    assert filled(LAST_WRITE, "b", [revision(1_000, "a"), revision(3_000, "a")]) == LAST_WRITE


@given(
    st.lists(st.sampled_from("ab"), min_size=1, max_size=6),
    st.lists(st.sampled_from([UNKNOWN, UNKNOWN, "a", "b"]), max_size=8),
)
def test_any_timeline_keeps_its_present_value_and_its_pending_delivery(passwords, past):
    present = passwords[-1]
    values = [UNKNOWN, *(each if each == UNKNOWN else mark(each) for each in past), mark(present)]
    timeline = tuple(Change(value, 700 * n, 700 * n + 900, n) for n, value in enumerate(values))
    timeline = (*timeline[:-1], replace(timeline[-1], pending=True))

    last = filled(timeline, present, [revision(1_000 * (n + 1), each) for n, each in enumerate(passwords)])[-1]

    assert (last.value, last.pending) == (mark(present), True)


@pytest.mark.parametrize("manifest", ["kind: Secret\nname: [db", "kind: Secret\n- db"], ids=["cut", "not a mapping"])
def test_a_damaged_manifest_is_no_revision(manifest):
    assert read_revision(release(1, manifest), {DB}) is None


@pytest.mark.parametrize(
    "content", [b"", b"not base64", base64.b64encode(b"not gzip"), base64.b64encode(gzip.compress(b"[]", mtime=0))]
)
def test_a_damaged_release_is_no_revision(content):
    assert read_revision(LiveObject(DB, secret("release", {"release": content})), {DB}) is None
