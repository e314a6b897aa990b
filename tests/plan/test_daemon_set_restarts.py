import pytest

from keyturn.history import Change
from keyturn.kube.kinds.daemon_set import DaemonSet
from keyturn.kube.live_object import LiveObject
from keyturn.plan import needs_restart
from tests.support.simulation import DB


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
    live = LiveObject(DB, {"metadata": {"uid": "0123456789"}})

    assert needs_restart(daemons, [old], [(live, Change("new", 0, 1, 10))]) is is_needed
