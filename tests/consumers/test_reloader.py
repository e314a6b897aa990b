"""Which annotations and flags of Reloader's ask for a restart."""

import pytest

from keyturn.consumers.reloader import AnnotationNames, ReloaderSettings
from keyturn.errors import InputError
from keyturn.kube.kinds.registry import KINDS
from keyturn.kube.refs import core_ref
from keyturn.kube.selectors import LabelSelector
from tests.support.manifests import by_env, workload

AUTO, SEARCH, MATCH, IGNORE = (f"reloader.stakater.com/{name}" for name in ("auto", "search", "match", "ignore"))
RELOAD, TYPED = "secret.reloader.stakater.com/reload", "secret.reloader.stakater.com/auto"
EXCLUDE = "secrets.exclude.reloader.stakater.com/reload"


def trigger(own=None, template=None, marks=None, name="db", kind="Deployment", **flags):
    body = workload("app", by_env(), kind, metadata={"annotations": own})
    body["spec"]["template"]["metadata"]["annotations"] = template
    subject = next(each(each.resource.ref("a", "app"), body) for each in KINDS if each.resource.kind == kind)
    return ReloaderSettings(**flags).trigger(
        subject, core_ref("Secret", "a", name), {"metadata": {"annotations": marks}}
    )


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ({}, None),
        ({"own": {AUTO: "T"}}, AUTO),
        ({"own": {AUTO: "true"}, "name": "unread"}, None),
        ({"own": {AUTO: "true"}, "marks": {IGNORE: "true"}}, None),
        ({"own": {AUTO: "true"}, "marks": {IGNORE: "True"}}, AUTO),
        ({"own": {AUTO: "false", TYPED: "true"}}, TYPED),
        ({"own": {AUTO: "false", RELOAD: "x, unread"}, "name": "unread"}, RELOAD),
        ({"own": {RELOAD: "db", EXCLUDE: "x, db"}}, None),
        ({"own": {RELOAD: "d"}}, None),
        ({"own": {RELOAD: "d|x"}}, RELOAD),
        ({"own": {RELOAD: "(, d."}}, RELOAD),
        ({"own": {RELOAD: "(?=d)db"}}, None),
        ({"own": {SEARCH: "true"}}, None),
        ({"own": {SEARCH: "true"}, "marks": {MATCH: "true"}}, SEARCH),
        ({"template": {AUTO: "true", EXCLUDE: "db"}}, AUTO),
        ({"own": {SEARCH: ""}, "template": {AUTO: "true"}}, None),
        ({"own": {"configmap.reloader.stakater.com/reload": "x"}, "template": {AUTO: "true"}}, AUTO),
        ({"auto_reload_all": True}, "--auto-reload-all"),
        ({"own": {AUTO: "false"}, "auto_reload_all": True}, None),
        ({"own": {AUTO: "true"}, "kind": "Job", "ignored_workload_types": {"jobs"}}, None),
        ({"own": {"a/b": "true"}, "names": AnnotationNames(auto="a/b")}, "a/b"),
    ],
)
def test_decisions(case, expected):
    assert trigger(**case) == expected


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, True),
        ({"resources_to_ignore": {"configmaps"}}, True),
        ({"resources_to_ignore": {"secrets"}}, False),
        ({"resource_label_selector": LabelSelector.parse("tier in (db,web),tier!=web,tier==db")}, True),
        ({"resource_label_selector": LabelSelector.parse("tier:web")}, False),
    ],
)
def test_flags_decide_which_objects_are_watched(flags, expected):
    body = {"metadata": {"labels": {"tier": "db"}}}
    assert ReloaderSettings(**flags).watches(core_ref("Secret", "a", "db"), body) is expected


@pytest.mark.parametrize(("selector", "expected"), [("team:*, !old", True), ("team notin (x, y)", False)])
def test_a_selector_is_read_as_reloader_reads_it(selector, expected):
    assert LabelSelector.parse(selector).selects({"team": "x"}) is expected


def test_a_bad_selector_is_refused():
    with pytest.raises(InputError, match="not a label selector"):
        LabelSelector.parse("a in b")
