"""Looking inside running containers, with `cat`, to see which values they hold."""

import asyncio
from collections.abc import Iterable

from keyturn.cluster.client import Client
from keyturn.cluster.exec import ReadFailure, read_file
from keyturn.consumers import Catalog
from keyturn.snapshot import ProbeResult, ReadId
from keyturn.values import Value
from keyturn.verdicts import KeyStatus, compare_probe, path_to_probe


async def probe(client: Client, statuses: Iterable[KeyStatus], catalog: Catalog) -> dict[ReadId, ProbeResult]:
    """Return what a look shows of each read that can be looked at. Each file of a container is read only once."""
    places = [
        (status, (status.workload.ref.namespace, status.pod_name, status.container.name, path))
        for status in statuses
        if (path := path_to_probe(status))
    ]
    distinct = list({place for _, place in places})
    files = dict(zip(distinct, await asyncio.gather(*(read_file(client, *place) for place in distinct)), strict=True))
    return {status.read_id: _result(status, files[place], catalog) for status, place in places}


def _result(status: KeyStatus, found: Value | ReadFailure, catalog: Catalog) -> ProbeResult:
    if isinstance(found, Value):
        return compare_probe(status, found, catalog)
    return compare_probe(status, None, catalog) if found is ReadFailure.ABSENT else ProbeResult(None, found.value)
