"""Which triggers get a turn, and which rules count for each."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from prometheus_client import Gauge

from keyturn.cluster.cache import Cache
from keyturn.controller.framework.manager import CONFIG_MAPS, NAMESPACES, SECRETS, Feature, Manager
from keyturn.controller.policies import rules
from keyturn.controller.policies.copies import keep_copies
from keyturn.controller.policies.patches import patch_targets
from keyturn.controller.policies.turn import RETRY_SECONDS, Turn
from keyturn.controller.policies.world import World
from keyturn.controller.writing import WriteLimiter
from keyturn.errors import KeyturnError
from keyturn.kube.metadata import labels
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.mounted import POLL_SECONDS, Mounted
from keyturn.policy.load import policy_files
from keyturn.policy.request import Request
from keyturn.policy.results import Identity
from keyturn.policy.rules import Policies, Rule
from keyturn.policy.run import Run, Session

FAILING = Gauge("keyturn_policies_failing", "1 while the policy files hold something that cannot be loaded")
_PROBLEMS_SHOWN = 3

log = logging.getLogger(__name__)


def background_rules(paths: Sequence[Path], home: str) -> Feature:
    """Raises KeyturnError if the policies cannot be run. `home` is the controller's own namespace."""
    mount = Mounted("policies", partial(policy_files, paths), partial(rules.load, paths, home))
    FAILING.set_function(mount.is_failing)
    return lambda manager: _Triggers(manager, mount, home).install()


class _Triggers:
    def __init__(self, manager: Manager, mount: Mounted[Policies], home: str) -> None:
        self._manager, self._mount, self._home = manager, mount, home
        self._queue = manager.reconciler("triggers", self._reconcile)
        self._world = World(manager, self._queue.add)
        self._pace = WriteLimiter()
        self._policies = Policies(())
        self._dates: dict[str, float] = {}
        self._triggers: dict[tuple[str, str], Cache] = {}
        self._namespaces: Cache | None = None
        # managedFields give no time for the removal of a label.
        self._relabelled: set[Identity] = set()
        self._unserved: set[tuple[str, str]] = set()

    def install(self) -> None:
        for watched in (SECRETS, CONFIG_MAPS):
            self._world.watch(watched.resource)
        loads = self._manager.reconciler("policies", self._take_up, workers=1)

        async def follow() -> None:
            # A standby has not been looking, and files count only once they have held still.
            for _ in range(2):
                await asyncio.to_thread(self._mount.poll)
            self._manager.spawn(self._mount.follow())
            taken = None
            while True:
                if self._mount.current is not taken:
                    taken = self._mount.current
                    loads.add("files")
                await asyncio.sleep(POLL_SECONDS / 5)

        self._manager.background(follow)

    async def _take_up(self, _key: str) -> float | None:
        policies, world = self._mount.current, self._world
        dates = await rules.dates(self._manager.client, self._home, policies)
        if not self._namespaces and any(rule.selection.reads_cluster for rule in policies.rules):
            self._namespaces = world.watch(NAMESPACES.resource)
            await self._namespaces.synced()
            self._namespaces.subscribe(self._namespace_changed)
        triggers = {kind for rule in policies.rules for kind in rules.trigger_kinds(rule)}
        unserved, known = set(), len(self._triggers)
        for kind in triggers.union(*map(rules.generated_kinds, policies.rules)):
            if not (resource := await world.resources.find(*kind)):
                unserved.add(kind)
                continue
            await (cache := world.watch(resource)).synced()
            if kind in triggers and kind not in self._triggers:
                self._triggers[kind] = cache
                self._manager.on_change(cache, self._trigger_changed)
        for api_version, name in unserved - self._unserved:
            log.warning(
                "the API server has no %s in %s yet; a rule names a custom kind as group/version/Kind",
                name,
                api_version,
            )
        self._unserved = unserved
        if policies is not self._policies or len(self._triggers) > known:
            self._policies, self._dates = policies, dates
            for cache in self._triggers.values():
                for body in cache:
                    self._consider(body)
            for trigger in world.triggers_with_copies():
                self._queue.add(trigger)
            log.info("running rules", extra={"fields": {"rules": len(policies.rules)}})
        return RETRY_SECONDS if unserved else None

    def _trigger_changed(self, _ref: Ref, old: Object | None, new: Object | None) -> None:
        identity = Identity.of(new or old or {})
        if new is None:
            self._relabelled.discard(identity)
        elif old and labels(old).keys() - labels(new).keys():
            self._relabelled.add(identity)
        for body in filter(None, (old, new)):
            self._consider(body)

    def _namespace_changed(self, old: Object | None, new: Object | None) -> None:
        if new and (not old or labels(old) != labels(new)):
            for cache in self._triggers.values():
                for body in cache.within(new["metadata"]["name"]).values():
                    self._consider(body)

    def _consider(self, outline: Object) -> None:
        """`match` needs only metadata, so an object that no rule is about is never fetched."""
        identity = Identity.of(outline)
        if not self._world.covers(identity):
            return
        namespace = self._namespaces.get("", identity.namespace) if self._namespaces else None
        found = self._rules(identity)
        with suppress(KeyturnError):
            for operation in ("CREATE", "UPDATE"):
                request = Request(operation, outline, namespace_labels=labels(namespace) if namespace else None)
                session = Session(request, None)
                if any(Run(session, rule, session.object).matches() for rule in session.in_turn(found)):
                    break
            else:
                if not self._world.made_for(identity):
                    return
        self._queue.add(identity)

    def _rules(self, trigger: Identity) -> list[Rule]:
        body = {"kind": trigger.kind}
        return self._policies.select("generate", body) + self._policies.select("targets", body)

    async def _reconcile(self, trigger: Identity) -> float | None:
        world, candidates, client = self._world, self._rules(trigger), self._manager.client
        world.forget(trigger)
        if not (candidates and trigger[:2] in self._triggers and world.covers(trigger)):
            return None
        # As they were when the rules were chosen: others may be loaded during the turn.
        may_prune = not self._mount.is_failing() and self._mount.current is self._policies
        read_at = client.clock.now()
        turn = Turn(world, self._pace, trigger, await world.resources.get(*trigger), read_at)
        if turn.body and turn.body["metadata"].get("deletionTimestamp"):
            return None
        made = world.made_for(trigger)
        counting = [rule for rule in candidates if rule.full_name in made.values() or self._counts(rule, turn)]
        await keep_copies(turn, [rule for rule in counting if rule.stage == "generate"], may_prune=may_prune)
        for _, group in groupby((rule for rule in counting if rule.stage == "targets"), lambda rule: rule.policy.name):
            await patch_targets(turn, list(group))
        if turn.problems:
            told = "; ".join(list(dict.fromkeys(turn.problems))[:_PROBLEMS_SHOWN])
            if turn.body:
                self._manager.events.warning(turn.body, "RuleFailed", told)
            else:
                log.warning("%s", told)
        elif not (counting and turn.body) and not made:
            return None
        return turn.again

    def _counts(self, rule: Rule, turn: Turn) -> bool:
        """As in Kyverno, a rule passes over what has not changed since it came, unless it says otherwise."""
        if turn.body is None:
            return False
        return turn.trigger in self._relabelled or turn.changed >= self._dates.get(rule.full_name, 0)
