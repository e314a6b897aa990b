"""Input that fuzzing found to crash a parser, or to hold it for long."""

import json

import pytest

from keyturn.errors import InputError
from keyturn.history import key_id, record, stamps
from keyturn.policy import ownership
from keyturn.policy.results import ObjectId
from keyturn.render.placeholders.syntax import find_placeholders
from keyturn.values import Value
from tests.support.policies import policies

DEEP = '{"a":' + "[" * 100_000


@pytest.mark.parametrize(
    ("expression", "cause"),
    [("to_upper('\0{{ request.name }}')", "NUL"), ("a[" + "1" * 5000 + "]", "too long")],
    ids=["NUL", "number"],
)
def test_an_expression_is_refused_when_its_policy_loads(expression, cause):
    rule = {"mutate": {"patchStrategicMerge": {"stringData": {"a": "{{ " + expression + " }}"}}}}
    with pytest.raises(InputError, match=cause):
        policies(json.dumps(rule))


def test_unclosed_brackets_do_not_each_scan_the_rest():
    # In quadratic time, this would take many minutes.
    assert len(list(find_placeholders("<a|" * 100_000 + "<path:a#b>", generic=True))) == 1


def test_a_damaged_record_is_no_record():
    key = Value(b"k" * 32)
    stored = {"format": 1, "keyId": key_id(key), "seen": 1}
    entry = {"after": 1, "version": 1, "keys": {"a": "b"}}

    assert record.decode_record(json.dumps(stored | {"changes": [entry]}), key)
    assert record.decode_record(json.dumps(stored | {"changes": [entry | {"after": 1e308}]}), key) is None
    assert record.decode_record(DEEP, key) is None


def test_a_damaged_stamp_is_replaced():
    assert json.loads(stamps.next_stamp(DEEP, [])) == {"serial": 1, "objects": {}}


def test_a_lineage_holds_only_text():
    steps = [{"rule": ["a"], "trigger": dict.fromkeys(ObjectId._fields, "a")}]
    [(_, rule)] = ownership.lineage({"metadata": {"annotations": {ownership.LINEAGE: json.dumps(steps)}}})
    assert isinstance(rule, str)
