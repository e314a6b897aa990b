"""Finding every read of a key in a snapshot, and giving each its verdict."""

from collections.abc import Callable, Collection, Iterator
from itertools import chain

import msgspec

from keyturn.consumers import Catalog, reads, reads_by_annotation
from keyturn.history import Histories
from keyturn.kube.kinds import Workload
from keyturn.kube.refs import KeyRef, Ref
from keyturn.snapshot import ClusterSnapshot
from keyturn.verdicts.inference import infer
from keyturn.verdicts.probes import with_probe
from keyturn.verdicts.status import KeyStatus, Verdict


def assess(
    snapshot: ClusterSnapshot,
    catalog: Catalog,
    histories: Histories,
    rereads_files: Callable[[Workload], bool],
    immutable_to_create: Collection[Ref] = (),
) -> Iterator[KeyStatus]:
    """Yield a status for each read of a key that is in `histories`.

    `catalog` and `histories` say what the objects hold and since when. They differ from the snapshot's own by what a
    plan is about to write. `rereads_files` says whether a workload takes up changed files by itself, and
    `immutable_to_create` names the immutable objects that the plan creates.

    A removed key is listed only for the containers that may still hold it.
    """
    removed = {}
    for ref, changes in histories.items():
        contents = catalog.get(ref)
        removed[ref] = changes.keys() - contents.data.keys() if contents else changes.keys()
    for workload in snapshot.consumers_of(histories.keys()):
        namespace, rereads = workload.ref.namespace, rereads_files(workload)
        named_keys = [KeyRef(ref, key) for ref in snapshot.named_objects(workload) for key in histories.get(ref, ())]
        pod_stamps = snapshot.state(namespace).pod_stamps(workload.ref)
        for pod in workload.pods if snapshot.now is not None else [workload.template][: workload.replicas]:
            found = reads(pod, namespace, catalog, removed)
            if named_keys:
                found = chain(found, reads_by_annotation(pod, namespace, named_keys))
            for container, read in found:
                ref, key = read.source
                if not (change := histories.get(ref, {}).get(key)):
                    continue
                status = KeyStatus(workload, pod, container, read, change, rereads and container.follows(read))
                if snapshot.now is not None:
                    status = infer(status, snapshot, snapshot.now, pod_stamps)
                    if ref in immutable_to_create and status.start and not read.into.optional:
                        # A running container that requires an object which is missing had an earlier one of that name.
                        status = msgspec.structs.replace(status, node_may_cache=True)
                if status.verdict is Verdict.CURRENT and key in removed[ref]:
                    continue
                yield with_probe(status, snapshot.probes.get(status.read_id)) if snapshot.probes else status
