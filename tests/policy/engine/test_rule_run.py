"""A rule on Pods covers the workload kinds of the registry."""

import pytest

from keyturn.kube.kinds import KINDS
from tests.support.policies import admit, policies

NO_HOST_NETWORK = policies("validate: {pattern: {spec: {hostNetwork: false}}}", kind="Pod")


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.resource.kind)
def test_a_rule_on_pods_covers_each_built_in_kind_as_in_kyverno(kind):
    body = {"spec": {"hostNetwork": True}}
    for step in reversed(kind.template_path):
        body = {step: body}
    body |= {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind, "metadata": {"name": "web"}}
    is_built_in = kind.resource.group in ("", "apps", "batch")
    assert [result.status for result in admit(NO_HOST_NETWORK, body).results] == ["fail"] * is_built_in
