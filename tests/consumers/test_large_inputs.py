"""Inputs of a shape on which a careless loop or pattern takes minutes. The results are checked, and never the time."""

import random
import re

import pytest

from keyturn.consumers import FILLED_LATER, Unresolved, containers, content
from keyturn.kube.data import Contents
from keyturn.kube.refs import KeyRef, core_ref
from keyturn.values import Value
from tests.support.manifests import by_mount, container, key_ref

DB = core_ref("Secret", "n", "db")


def only(spec, keys=("x",)):
    (found,) = containers({"spec": spec}, "n", {DB: Contents(dict.fromkeys(keys, Value(b"1")))})
    return found


def parts(text, *earlier):
    return only({"containers": [container(env=[*earlier, {"name": "LAST", "value": text}])]}).variables["LAST"].parts


def test_references_that_are_never_closed_stay_as_written():
    assert parts("$(" * 200_000) == ("$(" * 200_000,)


def test_expansion_agrees_with_one_plain_pass():
    chance = random.Random(1)
    for _ in range(2_000):
        text = "".join(chance.choices(["$", "(", ")", "A", "$(", "$(A)"], k=chance.randrange(10)))
        expected = re.sub(r"\$\$|\$\([^)]*\)", lambda match: {"$$": "$", "$(A)": "a"}.get(match[0], match[0]), text)
        found = b"".join(content(part, {}) for part in parts(text, {"name": "A", "value": "a"}))
        assert found.decode() == expected, text


def test_a_name_that_is_too_long_for_a_service_is_unresolved():
    assert [type(part) for part in parts(f"$({'A_SERVICE_PORT_' * 30_000}x)")] == [Unresolved]


def test_a_very_long_expansion_keeps_its_keys():
    found = parts("$(A)" * 20_000 + "$(B)", {"name": "A", "value": "$$" * 400}, key_ref("B", "db", "x"))
    assert found[1:] == (KeyRef(DB, "x"),)


@pytest.mark.parametrize(("ending", "is_filled"), [("", False), ("A}", True)])
def test_envsubst_references_that_are_never_closed(ending, is_filled):
    assert bool(FILLED_LATER.search("${" * 400_000 + ending)) is is_filled


def test_thousands_of_subpaths_each_hide_one_file():
    keys = [f"key{number}" for number in range(3_000)]
    spec = by_mount()
    spec["volumes"].append({"name": "again", "secret": {"secretName": "db"}})
    inner = [{"name": "again", "mountPath": f"/etc/db/{key}", "subPath": key} for key in keys]
    spec["containers"][0]["volumeMounts"] += inner
    found = only(spec, keys)
    assert {path: file.via for path, file in found.files.items()} == {f"/etc/db/{key}": "subPath" for key in keys}


def test_a_very_deep_mount_is_still_inside_the_outer_one():
    spec = by_mount()
    spec["containers"][0]["volumeMounts"].append({"name": "other", "mountPath": "/etc/db/x" + "/a" * 100_000})
    assert [hidden.file.path for hidden in only(spec).hidden] == ["/etc/db/x"]
