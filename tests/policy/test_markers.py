"""Markers that the first release stored are still understood."""

import json

from keyturn.policy.lookups import InMemoryCluster
from tests.support.policies import admit, offline, policies, secret

PATCH = {
    "user": "{{ base64_encode(join('', ['x-', base64_decode(request.object.data.user)])) }}",
    "pw": "{{ base64_encode(random('[a-z]{20}')) }}",
}
POLICY = policies(json.dumps({"mutate": {"patchStrategicMerge": {"data": PATCH}}}))
# What that release made of a Secret whose user is `app`.
MARKER = {"transformed.keyturn.dev/9d8847ebd790619d": '{"rule":"p/r0","fields":[["data","pw"],["data","user"]]}'}
STORED = secret(metadata={"annotations": MARKER}, user="x-app", pw="brdkoneibbxgoqevtmtf") | {"type": "Opaque"}


def test_a_rerun_gives_the_stored_object():
    given = secret(user="app") | {"type": "Opaque"}
    (document,) = offline(POLICY, given, cluster=InMemoryCluster([STORED]), live=True).documents
    assert document.body == STORED


def test_an_update_of_something_else_leaves_the_stored_values():
    labelled = STORED | {"metadata": STORED["metadata"] | {"labels": {"team": "shop"}}}
    assert admit(POLICY, labelled, STORED).object == labelled
