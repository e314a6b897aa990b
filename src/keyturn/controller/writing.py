"""Writing one Secret or ConfigMap as `apply` would, and leaving its delivery to the reloader."""

import time
from collections.abc import Hashable
from dataclasses import replace

from keyturn.cluster.client import Client
from keyturn.delivery import Writer
from keyturn.errors import KeyturnError
from keyturn.kube.live_object import LiveObject
from keyturn.live import read_snapshot
from keyturn.plan import Desired, Options, Plan, PlanScope, Verb, diff, draft, finish

_FREE_WRITES = 5
_MAX_PAUSE = 300
_QUIET_SECONDS = 60


class Refused(KeyturnError):
    """The write would break a consumer, or take what is another's. Nothing was written."""


async def plan_write(client: Client, desired: Desired, live: LiveObject | None, options: Options) -> Plan | None:
    """None if there is nothing to write, which costs no call. Raises Refused."""
    if diff(desired, live, options).verb is Verb.NONE:
        return None
    # Who restarts, and when, is not decided here, so what forbids only a restart does not hold up the write.
    no_steps = replace(options, skip=("*",))
    snapshot = await read_snapshot(client, {desired.ref}, [live] if live else [])
    now = snapshot.objects[desired.ref]
    if now and not (live and live.uid == now.uid):
        raise Refused(f"something else has just made {desired.ref.qualified}")
    plan = finish(draft(snapshot, PlanScope(frozenset({desired.ref})), no_steps, [desired]))
    if plan.refusals:
        raise Refused("; ".join(refusal.message for refusal in plan.refusals))
    plan.options = options
    return plan if plan.writes else None


async def write(client: Client, plan: Plan) -> LiveObject | None:
    """The object as it now is."""
    writer, (found,) = Writer(client, plan), plan.writes
    if found.live and found.verb is Verb.DELETE:
        await writer.delete(found.live)
        return None
    await writer.write_all()
    return writer.written[found.ref]


class WriteLimiter:
    """Slows the writes to an object that something keeps changing back, so that a fight costs little."""

    def __init__(self) -> None:
        # The least recent first: how many writes came in a row, and when the next may.
        self._writes: dict[Hashable, tuple[int, float]] = {}

    def wait(self, key: Hashable) -> float:
        return max(0, self._writes.get(key, (0, 0))[1] - time.monotonic())

    def note(self, key: Hashable) -> None:
        now = time.monotonic()
        count, free_at = self._writes.pop(key, (0, now))
        count = 1 if now - free_at > _QUIET_SECONDS else count + 1
        pause = 0 if count < _FREE_WRITES else min(2 ** min(count - _FREE_WRITES, 10), _MAX_PAUSE)
        self._writes[key] = count, now + pause
        while now - self._writes[oldest := next(iter(self._writes))][1] > _QUIET_SECONDS:
            del self._writes[oldest]
