"""Generate rules: make each desired object, keep it in step, and prune what was made and is no longer desired."""

import asyncio
from collections.abc import Collection
from contextlib import suppress

from prometheus_client import Counter

from keyturn.cluster.errors import Conflict, NotFound
from keyturn.controller.policies.turn import Turn
from keyturn.controller.policies.world import Lookups
from keyturn.controller.writing import Refused, plan_write, write
from keyturn.delivery import Altered
from keyturn.errors import KeyturnError
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.objects import Object
from keyturn.kube.refs import ref_of
from keyturn.kube.well_known import STATE_SECRET
from keyturn.manifests.document import Document
from keyturn.plan import Options, desired_objects
from keyturn.policy.generate import DesiredSet
from keyturn.policy.lookups import Address
from keyturn.policy.regenerate import regenerate
from keyturn.policy.request import Request
from keyturn.policy.results import Identity
from keyturn.policy.rules import Policies, Rule

WRITES = Counter("keyturn_policy_writes", "Objects that rules changed", ["action"])
_OPTIONS = Options(adopt=True, prune=True, manager=FieldManager.GENERATE)
_REFUSED_SECONDS = 60


async def keep_copies(turn: Turn, rules: Collection[Rule], *, may_prune: bool) -> None:
    if turn.body is None:
        sets = [DesiredSet(rule, turn.trigger) for rule in rules]
    else:
        lookups = Lookups(turn.world, turn.trigger)
        request = Request("CREATE", turn.body)
        generation, problems = await asyncio.to_thread(regenerate, Policies(rules), request, lookups, turn.world.covers)
        sets = generation.sets
        turn.note(generation)
        turn.problems += generation.cycles + problems
        if lookups.has_failed:
            turn.come_back(5)
    for desired in sets:
        wanted = {Identity.of(body): body for body in desired.objects}
        if desired.synchronize and desired.complete and may_prune:
            made = turn.world.made_for(turn.trigger)
            unwanted = [each for each, rule in made.items() if rule == desired.rule.full_name and each not in wanted]
        else:
            unwanted = []
        for identity in filter(turn.world.covers, [*wanted, *unwanted]):
            try:
                await _settle(turn, desired, identity, wanted.get(identity))
            except Conflict:
                turn.come_back(0.2)
            except Refused as refused:
                turn.fail(f"rule {desired.rule.full_name}: {refused.message}", _REFUSED_SECONDS)
            except KeyturnError as error:
                turn.fail(f"rule {desired.rule.full_name}: {error.message}")


async def _settle(turn: Turn, desired: DesiredSet, identity: Identity, body: Object | None) -> None:
    """With no `body`, the object is to go."""
    world = turn.world
    # A cloneList with no selector takes it in, and each namespace has its own.
    if (identity.kind, identity.name) == ("Secret", STATE_SECRET):
        return
    live = await world.get(turn.trigger, Address(*identity))
    # `render --policy` leaves the same markers, on objects that are then another tool's to keep and to delete.
    is_own = live and desired.owns(live) and FieldManager.GENERATE in _managers(live)
    if live and not is_own:
        if body and desired.synchronize:
            raise Refused(f"{identity} exists, and the controller did not make it for this rule and trigger")
        return
    is_kept = live and body and not desired.synchronize
    if is_kept or not (live or body) or (live and live["metadata"].get("deletionTimestamp")):
        return
    try:
        is_data = identity.api_version == "v1" and identity.kind in DATA_FIELDS
        is_written = await (_write_data if is_data else _write_other)(turn, desired, live, body)
    except NotFound:
        await _await_namespace(turn, identity.namespace)
        raise
    except Altered:
        # The write may have landed, and its echo would bring the next.
        turn.pace.note(identity)
        raise
    if is_written:
        turn.pace.note(identity)
        action = "pruned" if body is None else "updated" if live else "generated"
        WRITES.labels(action).inc()
        if about := turn.body or live:
            world.manager.events.normal(about, action.title(), f"rule {desired.rule.full_name} {action} {identity}")


async def _write_data(turn: Turn, desired: DesiredSet, live: Object | None, body: Object | None) -> bool:
    """With the record of its keys, and the refusals that protect its consumers."""
    identity, client = Identity.of(body or live or {}), turn.world.client
    named = {"apiVersion": "v1", "kind": identity.kind, "metadata": {"name": identity.name}}
    (wanted,) = desired_objects([Document(body or named, desired.rule.location, absent=not body)], identity.namespace)
    if not turn.may_write(identity):
        return False
    plan = await plan_write(client, wanted, LiveObject(ref_of(live), live) if live else None, _OPTIONS)
    if plan:
        await write(client, plan)
    return plan is not None


async def _write_other(turn: Turn, _desired: DesiredSet, live: Object | None, body: Object | None) -> bool:
    identity, client = Identity.of(body or live or {}), turn.world.client
    resource = await turn.world.resource(*identity[:2])
    if not turn.may_write(identity):
        return False
    if body is None:
        with suppress(NotFound):
            await client.delete(resource.ref(*identity[2:]), (live or {})["metadata"]["uid"], resource)
        return True
    # No object has version 1, so that apply creates or fails.
    pinned = body | {
        "metadata": body["metadata"] | {"resourceVersion": live["metadata"]["resourceVersion"] if live else "1"}
    }
    # Only the server knows a kind's defaults, and how its lists merge.
    if live and await client.apply(pinned, FieldManager.GENERATE, resource, dry_run=True) == live:
        return False
    await client.apply(pinned, FieldManager.GENERATE, resource)
    return True


async def _await_namespace(turn: Turn, namespace: str) -> None:
    """Without the right to see namespaces, a retry finds it."""
    with suppress(KeyturnError):
        if namespace and await turn.world.get(turn.trigger, Address("v1", "namespaces", "", namespace)):
            turn.come_back(1)


def _managers(body: Object) -> set[str]:
    return {entry.get("manager", "") for entry in body["metadata"].get("managedFields") or ()}
