"""The loop that watches the kinds that rules name, queues the triggers that they match, and reconciles each."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from pathlib import Path

from prometheus_client import Gauge

from keyturn.cluster.cache import Cache
from keyturn.controller.framework import CONFIG_MAPS, NAMESPACES, SECRETS, Feature, Manager
from keyturn.controller.policies.dependencies import DependencyTracker
from keyturn.controller.policies.generate import sync_generated
from keyturn.controller.policies.mutate_existing import patch_targets
from keyturn.controller.policies.reconciliation import RETRY_SECONDS, Reconciliation
from keyturn.controller.policies.rules import generated_kinds, load_background_rules, rule_dates, trigger_kinds
from keyturn.controller.writing import WriteLimiter
from keyturn.errors import KeyturnError
from keyturn.kube.metadata import is_terminating, labels
from keyturn.kube.objects import Object
from keyturn.kube.refs import Ref
from keyturn.mounted import POLL_SECONDS, Reloadable
from keyturn.policy.engine import RuleRun, applicable_rules
from keyturn.policy.load import policy_files
from keyturn.policy.request import PolicyRequest, RequestState
from keyturn.policy.results import ObjectId
from keyturn.policy.rules import Policies, PolicyRule

FAILING = Gauge("keyturn_policies_failing", "1 while the policy files hold something that cannot be loaded")
_PROBLEMS_SHOWN = 3

log = logging.getLogger(__name__)


def background_rules(paths: Sequence[Path], home: str) -> Feature:
    """Return the controller's feature for these policies. `home` is the controller's own namespace.

    Raises KeyturnError if the policies cannot be run.
    """
    files = Reloadable("policies", partial(policy_files, paths), partial(load_background_rules, paths, home))
    FAILING.set_function(files.is_failing)
    return lambda manager: _PolicyController(manager, files, home).install()


class _PolicyController:
    def __init__(self, manager: Manager, files: Reloadable[Policies], home: str) -> None:
        self._manager, self._files, self._home = manager, files, home
        self._queue = manager.reconciler("triggers", self._reconcile)
        self._tracker = DependencyTracker(manager, self._queue.add)
        self._limiter = WriteLimiter()
        self._policies = Policies(())
        self._dates: dict[str, float] = {}
        self._trigger_caches: dict[tuple[str, str], Cache] = {}
        self._namespaces: Cache | None = None
        # The triggers that have lost a label. managedFields give no time for such a change.
        self._relabelled: set[ObjectId] = set()
        self._unserved: set[tuple[str, str]] = set()

    def install(self) -> None:
        """Start following the policy files, once this replica leads."""
        for watched in (SECRETS, CONFIG_MAPS):
            self._tracker.watch(watched.resource)
        loads = self._manager.reconciler("policies", self._start_rules, workers=1)

        async def follow() -> None:
            # A standby has not been polling, and a change of the files counts only once two polls agree on it.
            for _ in range(2):
                await asyncio.to_thread(self._files.poll)
            self._manager.spawn(self._files.follow())
            running = None
            while True:
                if self._files.current is not running:
                    running = self._files.current
                    loads.add("files")
                await asyncio.sleep(POLL_SECONDS / 5)

        self._manager.background(follow)

    async def _start_rules(self, _key: str) -> float | None:
        """Watch every kind that the loaded rules need, and queue all their triggers if the rules are new."""
        policies, tracker = self._files.current, self._tracker
        dates = await rule_dates(self._manager.client, self._home, policies)
        if not self._namespaces and any(rule.selection.reads_cluster for rule in policies.rules):
            self._namespaces = tracker.watch(NAMESPACES.resource)
            await self._namespaces.synced()
            self._namespaces.subscribe(self._namespace_changed)
        triggers = {kind for rule in policies.rules for kind in trigger_kinds(rule)}
        unserved, known = set(), len(self._trigger_caches)
        for kind in triggers.union(*map(generated_kinds, policies.rules)):
            if not (resource := await tracker.resources.find(*kind)):
                unserved.add(kind)
                continue
            await (cache := tracker.watch(resource)).synced()
            if kind in triggers and kind not in self._trigger_caches:
                self._trigger_caches[kind] = cache
                self._manager.on_change(cache, self._trigger_changed)
        for api_version, name in unserved - self._unserved:
            log.warning(
                "the API server has no %s in %s yet; a rule names a custom kind as group/version/Kind",
                name,
                api_version,
            )
        self._unserved = unserved
        if policies is not self._policies or len(self._trigger_caches) > known:
            self._policies, self._dates = policies, dates
            for cache in self._trigger_caches.values():
                for body in cache:
                    self._enqueue_if_matched(body)
            for trigger in tracker.triggers_with_generated():
                self._queue.add(trigger)
            log.info("running rules", extra={"fields": {"rules": len(policies.rules)}})
        return RETRY_SECONDS if unserved else None

    def _trigger_changed(self, _ref: Ref, old: Object | None, new: Object | None) -> None:
        identity = ObjectId.of(new or old or {})
        if new is None:
            self._relabelled.discard(identity)
        elif old and labels(old).keys() - labels(new).keys():
            self._relabelled.add(identity)
        for body in filter(None, (old, new)):
            self._enqueue_if_matched(body)

    def _namespace_changed(self, old: Object | None, new: Object | None) -> None:
        if new and (not old or labels(old) != labels(new)):
            for cache in self._trigger_caches.values():
                for body in cache.within(new["metadata"]["name"]).values():
                    self._enqueue_if_matched(body)

    def _enqueue_if_matched(self, metadata: Object) -> None:
        """Queue an object if a rule matches it, or may match it, or has generated objects for it.

        `match` needs only metadata, so an object that no rule is about is never fetched.
        """
        identity = ObjectId.of(metadata)
        if not self._tracker.covers(identity):
            return
        namespace = self._namespaces.get("", identity.namespace) if self._namespaces else None
        found = self._rules(identity)
        with suppress(KeyturnError):
            for operation in ("CREATE", "UPDATE"):
                request = PolicyRequest(operation, metadata, namespace_labels=labels(namespace) if namespace else None)
                state = RequestState(request, None)
                if any(RuleRun(state, rule, state.object).matches() for rule in applicable_rules(state, found)):
                    break
            else:
                if not self._tracker.generated_for(identity):
                    return
        self._queue.add(identity)

    def _rules(self, trigger: ObjectId) -> list[PolicyRule]:
        body = {"kind": trigger.kind}
        return self._policies.select("generate", body) + self._policies.select("targets", body)

    async def _reconcile(self, trigger: ObjectId) -> float | None:
        """Run the rules for one trigger, and return the seconds until it is due again, or None."""
        tracker, candidates, client = self._tracker, self._rules(trigger), self._manager.client
        tracker.forget(trigger)
        if not (candidates and trigger[:2] in self._trigger_caches and tracker.covers(trigger)):
            return None
        # This is decided before anything is awaited, as other policies may be loaded meanwhile.
        may_prune = not self._files.is_failing() and self._files.current is self._policies
        read_at = client.clock.now()
        reconciliation = Reconciliation(tracker, self._limiter, trigger, await tracker.resources.get(*trigger), read_at)
        if reconciliation.body and is_terminating(reconciliation.body):
            return None
        made = tracker.generated_for(trigger)
        active = [
            rule for rule in candidates if rule.full_name in made.values() or self._covers_trigger(rule, reconciliation)
        ]
        await sync_generated(reconciliation, [rule for rule in active if rule.stage == "generate"], may_prune=may_prune)
        for _, group in groupby((rule for rule in active if rule.stage == "targets"), lambda rule: rule.policy.name):
            await patch_targets(reconciliation, list(group))
        if reconciliation.problems:
            message = "; ".join(list(dict.fromkeys(reconciliation.problems))[:_PROBLEMS_SHOWN])
            if reconciliation.body:
                self._manager.events.warning(reconciliation.body, "RuleFailed", message)
            else:
                log.warning("%s", message)
        elif not (active and reconciliation.body) and not made:
            return None
        return reconciliation.delay

    def _covers_trigger(self, rule: PolicyRule, reconciliation: Reconciliation) -> bool:
        """Whether a rule applies. As in Kyverno, most pass over triggers that are unchanged since the rule came."""
        if reconciliation.body is None:
            return False
        return reconciliation.trigger in self._relabelled or reconciliation.changed >= self._dates.get(
            rule.full_name, 0
        )
