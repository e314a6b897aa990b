"""The pager, the retries, and the rule that only `cluster` builds a request."""

import asyncio
import re
from pathlib import Path

import pytest

from keyturn.cluster.client import Client, ListOptions
from keyturn.cluster.connection import connect
from keyturn.cluster.errors import ApiError
from keyturn.kube.resources import SECRET
from tests.support.manifests import secret

REPOSITORY = Path(__file__).parents[2]
EXPIRED = (410, {}, {"kind": "Status", "code": 410, "reason": "Expired"})


@pytest.fixture
def list_names(cluster, proxy):
    """Call it to list the Secrets a, b and c through the proxy, one to a page."""
    cluster.apply(*(secret(name, {"key": "value"}) for name in "abc"))

    async def names(**options):
        async with Client(connect(proxy.kubeconfig, None)) as client:
            found = await client.list(SECRET, cluster.namespace, ListOptions(page_size=1, **options))
        return [body["metadata"]["name"] for body in found]

    return lambda **options: asyncio.run(names(**options))


def test_a_list_is_read_a_page_at_a_time(list_names, proxy):
    assert list_names() == ["a", "b", "c"]
    assert len(proxy.requests) == 3


def test_a_list_that_expires_starts_again_and_keeps_nothing_of_its_first_try(list_names, proxy, cluster):
    def expire_third_page(method, path, body):
        if len(proxy.requests) != 3:
            return None
        cluster.kubectl("delete", "secret/a")
        return EXPIRED

    proxy.fault = expire_third_page

    assert list_names() == ["b", "c"]


def test_a_list_that_always_expires_is_given_up(list_names, proxy):
    proxy.fault = lambda method, path, body: EXPIRED if "continue=" in path else None

    with pytest.raises(ApiError, match="410 Gone"):
        list_names()


def test_a_list_at_a_forgotten_version_never_returns_the_present_instead(list_names, proxy, cluster):
    version = int(cluster.get("secret", "c")["metadata"]["resourceVersion"])
    proxy.fault = lambda method, path, body: EXPIRED if len(proxy.requests) > 1 else None

    with pytest.raises(ApiError, match="410 Gone"):
        list_names(at_version=version)

    assert proxy.requests[2:] == proxy.requests[:1]


@pytest.mark.parametrize(("status", "tries"), [(400, 1), (431, 1), (503, 4), (429, 11)])
def test_only_a_passing_refusal_is_tried_again(list_names, proxy, status, tries):
    proxy.fault = lambda method, path, body: (status, {"Retry-After": "0"}, {})

    with pytest.raises(ApiError, match=str(status)):
        list_names()

    assert len(proxy.requests) == tries


def test_nothing_outside_the_package_reaches_for_the_transport():
    """import-linter holds the imports of the source. This covers the private attribute, and the chart's scripts."""
    package = REPOSITORY / "src/keyturn/cluster"
    programs = [path for folder in ("src", "deploy") for path in (REPOSITORY / folder).rglob("*.py")]
    outside = [path for path in programs if not path.is_relative_to(package)]

    assert outside
    assert [path for path in outside if re.search(r"\._transport\b|cluster\.transport", path.read_text())] == []
