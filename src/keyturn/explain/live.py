"""Reading a scene from the cluster."""

from dataclasses import replace

from keyturn.checks.uses import Use, uses
from keyturn.cluster.client import Client
from keyturn.cluster.errors import Denied
from keyturn.errors import InputError
from keyturn.explain.origins import RecordedOrigins
from keyturn.explain.scene import Scene
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.kinds.registry import kind_of, make_workload
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import controller_of
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref, owner_ref, ref_of
from keyturn.kube.resources import INGRESS, SERVICE_ACCOUNT
from keyturn.live import observe, read_objects, read_snapshot
from keyturn.plan import Options, PlanScope, draft
from keyturn.snapshot import Snapshot

# A Pod, its ReplicaSet or Job, and that one's Deployment or CronJob.
_GENERATIONS = 3


async def from_cluster(client: Client, subject: Ref, options: Options) -> Scene:
    lineage: list[Object] | None = []
    asked = None
    used: list[Use] = []
    if subject.kind in DATA_FIELDS:
        snapshot, refs = await read_snapshot(client, {subject}), {subject}
        used = await _uses(client, subject, snapshot) if subject.kind == "Secret" else []
        if not (snapshot.objects[subject] or used or any(subject in each.references for each in snapshot.workloads)):
            raise _absent(subject)
    else:
        if not (body := await client.get(subject)):
            raise _absent(subject)
        asked = make_workload(subject, body)
        snapshot = await _survey_workload(client, asked)
        refs = snapshot.workloads[0].references & snapshot.objects.keys()
        lineage = await _lineage(client, body)
    plan = draft(snapshot, PlanScope(frozenset(refs), settles_doubt=True), options)
    await observe(client, plan)
    readings = [reading for reading in plan.readings if reading.start]
    notes = list(snapshot.notes)
    if lineage is None:
        notes.append("its owner could not be read, so every literal counts as one that came from the store")
    origins = RecordedOrigins(snapshot.objects, lineage)
    return Scene(
        subject, snapshot, snapshot.catalog, origins, options, asked, readings=readings, notes=notes, uses=used
    )


async def _uses(client: Client, secret: Ref, snapshot: Snapshot) -> list[Use]:
    bodies: list[Object] = []
    for kind in (INGRESS, SERVICE_ACCOUNT):
        try:
            bodies += await client.list(kind, secret.namespace)
        except Denied as denied:
            snapshot.notes.append(f"a use by kind {kind.kind} would not show: {denied}")
    found = uses(snapshot.workloads, ((ref_of(body), body) for body in bodies))
    return [use for use in found if use.secret == secret]


def _absent(subject: Ref) -> InputError:
    return InputError(f"there is no {subject} in namespace {subject.namespace}")


async def _survey_workload(client: Client, asked: Workload) -> Snapshot:
    """A snapshot with one workload: the one asked about, or the one that owns it, cut down to its Pods."""
    try:
        snapshot = await read_snapshot(client, asked.references)
    except Denied as denied:
        # Many who may read a Deployment may not read Secrets, and its manifest alone explains much.
        snapshot = Snapshot({}, [], client.clock.now(), [f"some keys and all verdicts are unknown: {denied}"])
        for kind in DATA_FIELDS:
            try:
                snapshot.objects |= await read_objects(client, {ref for ref in asked.references if ref.kind == kind})
            except Denied:
                continue
    uid = asked.body["metadata"]["uid"]
    for workload in snapshot.workloads:
        pods = [pod for pod in workload.pods if uid in (pod["metadata"]["uid"], (controller_of(pod) or {}).get("uid"))]
        if pods or workload.ref == asked.ref:
            pods = workload.pods if workload.ref == asked.ref else pods
            snapshot.workloads = [replace(workload, pods=pods)]
            break
    else:
        snapshot.workloads = [asked]
    return snapshot


async def _lineage(client: Client, body: Object) -> list[Object] | None:
    """The object and its owners, since only the one that was rendered records what came from a store."""
    lineage = [body]
    while len(lineage) < _GENERATIONS and (owner := controller_of(lineage[-1])) and kind_of(owner_ref(owner, "")):
        try:
            found = await client.get(owner_ref(owner, body["metadata"]["namespace"]))
        except Denied:
            return None
        if not found:
            break
        lineage.append(found)
    return lineage
