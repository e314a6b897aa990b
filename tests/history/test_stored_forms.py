"""The record on an object, and the entry in a namespace's state."""

import json
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from keyturn.history import (
    ANY_KEY,
    NO_KEY,
    NO_OBJECT,
    OTHER,
    UNKNOWN,
    Change,
    ObjectHistory,
    PodOrder,
    fingerprint,
    key_id,
    trusted_record,
)
from keyturn.history.entries import decode_history, encode_history
from keyturn.history.record import decode_record, encode_record
from keyturn.kube.well_known import RECORD
from keyturn.plan import Options, desired_object, diff_object
from keyturn.values import Value
from keyturn.verdicts.intervals import Interval, overlapping
from tests.support.manifests import secret
from tests.support.simulation import DB, Simulation
from tests.support.simulation import FINGERPRINT_KEY as KEY

DEEP = "[" * 100_000
names = st.from_regex(r"[a-z][-._a-z]{0,5}", fullmatch=True)


@st.composite
def timelines(draw, values=("a", "b", "c", NO_KEY, NO_OBJECT, UNKNOWN, OTHER)):
    changes, time = [Change(UNKNOWN)], 1
    for version, value in enumerate(
        [*draw(st.lists(st.sampled_from(values), max_size=5)), draw(st.sampled_from("ab"))]
    ):
        earliest = time + draw(st.integers(0, 9))
        time = earliest + draw(st.integers(1, 9))
        flags = {name: draw(st.booleans()) for name in ("exact", "written", "pending", "manual")}
        changes.append(Change(value, earliest, time, version + 1, **flags))
    return tuple(changes)


@given(st.dictionaries(names, timelines()), timelines(), st.booleans())
def test_an_entry_reads_back_as_it_was_written(keys, any_key, immutable):
    history = ObjectHistory(keys | {ANY_KEY: any_key}, "uid", 9, 200.5, immutable, frozenset(keys), 100)

    assert decode_history(encode_history(history, KEY), KEY) == history


@given(timelines(values=("a", "b", "c", UNKNOWN, OTHER)), st.integers(0, 120), st.integers(1, 9))
def test_a_record_never_vouches_for_a_read_that_the_timeline_does_not(timeline, start, length):
    (read_back,) = (
        each
        for key, each in decode_record(encode_record({"k": timeline}, KEY, 200), KEY).timelines().items()
        if key == "k"
    )

    def has_only_the_last_value(changes):
        return {change.value for change in overlapping(changes, Interval(start, start + length))} == {
            timeline[-1].value
        }

    assert has_only_the_last_value(timeline) or not has_only_the_last_value(read_back)


@given(timelines())
def test_a_record_keeps_the_last_change(timeline):
    read_back = decode_record(encode_record({"k": timeline}, KEY, 200), KEY).timelines()["k"]

    assert read_back[-1] == replace(timeline[-1], exact=False, earliest=read_back[-1].earliest)
    assert read_back[-1].earliest <= timeline[-1].earliest
    assert read_back[-1].earliest == timeline[-1].earliest or timeline[-2].value in (UNKNOWN, NO_KEY, NO_OBJECT)


def test_a_record_of_format_1_loses_nothing():
    def past(value, after, until):
        return {"fingerprint": value, "after": after, "before": after + 1, "version": after, "until": until}

    rollback = {"after": 30, "before": 31, "version": 30, "keys": {"k": "a"}, "written": True, "pending": True}
    rollback |= {"bounded": True, "restored": past("a", 10, 20), "replaced": past("b", 20, 30)}
    others = [
        {"after": 5, "before": 6, "version": 5, "keys": {"new": "c"}, "added": True},
        {"after": 7, "before": 8, "version": 7, "keys": {"gone": None}},
    ]
    text = json.dumps({"format": 1, "keyId": key_id(KEY), "seen": 40, "changes": [rollback, *others]})

    found = decode_history(text, KEY).timelines

    assert [change.value for change in found["k"] if change.is_value] == ["a", "b", "a"]
    assert [change.value for change in overlapping(found["k"], Interval(12, 15))] == ["a"]
    assert found["k"][-1] == Change("a", 30, 31, 30, written=True, pending=True, manual=True)
    assert found["new"] == (Change(NO_KEY), Change("c", 5, 6, 5))
    assert found["gone"] == (Change(OTHER), Change(NO_KEY, 7, 8, 7))


def test_equal_values_have_different_fingerprints():
    found = {fingerprint(key, DB, name, Value(b"x")) for key in (KEY, Value(b"other")) for name in "ab"}

    assert len(found) == 4


@pytest.mark.parametrize(
    "text",
    [
        "{",
        DEEP,
        '{"format": 2}',
        json.dumps({"format": 1, "keyId": key_id(KEY), "seen": 1e308, "changes": []}),
        json.dumps(
            {
                "format": 2,
                "keyId": key_id(KEY),
                "uid": "",
                "version": 1,
                "seen": 1,
                "changes": [],
                "keys": {"*": [[0, "a"]]},
            }
        ),
        encode_history(ObjectHistory({ANY_KEY: (Change(NO_KEY),)}, "uid", 1, 1), Value(b"another key")),
    ],
    ids=["cut", "deep", "empty", "huge time", "no such change", "another key"],
)
def test_a_damaged_entry_is_no_entry(text):
    assert decode_history(text, KEY) is None


@pytest.mark.parametrize("text", ["{", DEEP, '{"after": 1}'], ids=["cut", "deep", "wrong type"])
def test_a_damaged_order_says_nothing(text):
    assert PodOrder.decode(text) == PodOrder()


def test_a_newer_record_is_no_evidence_and_is_not_overwritten():
    cluster = Simulation()
    cluster.create("old")
    live = cluster.live()
    live.metadata["annotations"] = {RECORD: json.dumps({"format": 2, "keyId": key_id(KEY), "seen": 1, "changes": []})}
    desired = desired_object(secret("db", {"other": "x"}, metadata={"namespace": "shop"}))

    assert trusted_record(live, KEY) is None
    assert "newer Keyturn" in diff_object(desired, live, Options()).refusals[0]
