"""Mutate-existing rules. A target notes which version of a trigger it was patched for, so each patches it once."""

import asyncio
from collections.abc import Sequence

from keyturn.cluster.errors import Conflict, NotFound
from keyturn.controller.policies.copies import WRITES
from keyturn.controller.policies.rules import covers_existing, digest
from keyturn.controller.policies.turn import Turn
from keyturn.controller.policies.world import Lookups
from keyturn.errors import KeyturnError
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.policy.existing import TargetPatch, patch_existing
from keyturn.policy.request import Request
from keyturn.policy.results import Identity
from keyturn.policy.rules import Policies, Rule

_MARKER = "patched.keyturn.dev/"


async def patch_targets(turn: Turn, rules: Sequence[Rule]) -> None:
    """`rules` are of one policy."""
    assert turn.body is not None
    world, policy = turn.world, rules[0].policy.name
    request = Request("UPDATE" if turn.changed > turn.created else "CREATE", turn.body)
    lookups = Lookups(world, turn.trigger)
    found = await asyncio.to_thread(patch_existing, Policies(rules), request, lookups)
    turn.note(found)
    if lookups.has_failed:
        # A part of the work would leave the marker of the whole.
        turn.come_back(5)
        return
    marker = _MARKER + digest(policy, *turn.trigger)
    edition = digest(turn.body["metadata"]["uid"], *(rule.text for rule in rules if covers_existing(rule)))
    version = f"{edition} {turn.changed:.0f} {turn.body['metadata']['resourceVersion']}"
    for patch in found.patches:
        target = Identity.of(patch.before)
        if not world.covers(target) or _is_done(turn, patch, marker, version) or not turn.may_write(target):
            continue
        if not patch.settled and (wait := turn.changed + 1 - turn.read_at) > 0:
            # Changes are told apart by the second, so this one's must have ended.
            turn.come_back(min(wait, 2))
            continue
        try:
            await _write(turn, patch, {marker: version})
        except (Conflict, NotFound):
            turn.come_back(0.2)
        except KeyturnError as error:
            turn.fail(f"policy {policy}: {error.message}")
        else:
            turn.pace.note(target)
            WRITES.labels("patched").inc()
            world.manager.events.normal(turn.body, "Patched", f"policy {policy} patched {target}")


def _is_done(turn: Turn, patch: TargetPatch, marker: str, version: str) -> bool:
    """A patch that would change the target again and again waits for an edit: Keyturn's own records are none."""
    marked, wanted = annotations(patch.before).get(marker, "").split(), version.split()
    if patch.settled:
        return marked == wanted
    if Identity.of(patch.before) == turn.trigger and marked[1:] and marked[1].isdecimal():
        # The patch may have taken the last writer's only field, and with it the time of that edit.
        return marked[0] == wanted[0] and int(marked[1]) >= turn.changed
    return marked[:2] == wanted[:2]


async def _write(turn: Turn, patch: TargetPatch, marks: Object) -> None:
    target, before = Identity.of(patch.before), patch.before
    change = _merge_patch(before, patch.after)
    metadata = change.get("metadata") or {}
    # A patch that removes all annotations must still leave the marker.
    notes = _merge_patch(annotations(before), annotations(patch.after)) | marks
    change["metadata"] = metadata | {"annotations": notes, "resourceVersion": before["metadata"]["resourceVersion"]}
    resource = await turn.world.resource(*target[:2])
    await turn.world.client.patch(resource.ref(*target[2:]), change, FieldManager.MUTATE, resource)


def _merge_patch(before: Object, after: Object) -> Object:
    """RFC 7386."""
    patch: Object = dict.fromkeys(before.keys() - after.keys())
    for name, new in after.items():
        if (old := before.get(name)) != new:
            patch[name] = _merge_patch(old, new) if isinstance(old, dict) and isinstance(new, dict) else new
    return patch
