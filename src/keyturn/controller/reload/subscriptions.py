"""Which workloads have opted in, and to which objects: by Keyturn's annotation or by Reloader's."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import TypeVar

from keyturn.cluster.cache import Cache
from keyturn.consumers import Reloader, entries, is_literal, matches, on_change
from keyturn.history import key_secret
from keyturn.kube.kinds.registry import make_workload
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.pods import references
from keyturn.kube.refs import Ref, core_ref, ref_of
from keyturn.kube.well_known import ON_CHANGE, ROTATING
from keyturn.plan import is_rotating

_OPTING_IN = ("auto", "refresh", "restart")
_Key = TypeVar("_Key")


@dataclass(slots=True)
class Subscriber:
    # With no Pods, and no more of its body than `slim` keeps.
    workload: Workload
    # Objects that a `reload` annotation names, and that it does not refer to.
    named: set[Ref]

    @property
    def objects(self) -> set[Ref]:
        return self.workload.references | self.named

    @property
    def lent(self) -> dict[str, str]:
        """The annotations that a Rollout has from the Deployment that it stands for."""
        return self.workload.body.get("lent") or {}


class Subscriptions:
    def __init__(self, reloader: Reloader, objects: Mapping[str, Cache]) -> None:
        """`objects` has the metadata of each kind that is not to be ignored."""
        self._reloader = reloader
        self._objects = objects
        self.subscribers: dict[Ref, Subscriber] = {}
        self._readers: dict[Ref, set[Ref]] = defaultdict(set)
        # By namespace, the workloads that name objects by a pattern.
        self._searching: dict[str, set[Ref]] = defaultdict(set)

    def slim(self, body: Object) -> Object:
        """What is kept of a workload. Its template goes, as it is large and may spell out values."""
        metadata, spec = body["metadata"], body.get("spec") or {}
        kept = {name: metadata[name] for name in ("name", "namespace", "uid", "resourceVersion")}
        template = spec.get("template") or {}
        deciding = {ON_CHANGE, *(name for kind in self._objects for name in self._reloader.names.deciding(kind))}
        declares = not deciding.isdisjoint([*annotations(body), *annotations(template)])
        head = {"kind": body["kind"], "metadata": kept}
        if "deletionTimestamp" in metadata:
            return head
        if not declares and (source := spec.get("workloadRef") or {}).get("kind") == "Deployment":
            head |= {"stands_for": source.get("name"), "spec": {"selector": spec.get("selector")}}
        if not (declares or self._reloader.auto_reload_all):
            return head
        return head | {
            "metadata": {**kept, "generation": metadata.get("generation"), "annotations": annotations(body)},
            "spec": {
                "selector": spec.get("selector"),
                "replicas": spec.get("replicas", 1),
                "template": {"metadata": {"annotations": annotations(template)}},
            },
            "references": references(template, metadata["namespace"]),
        }

    def update(self, ref: Ref, slim: Object | None) -> None:
        if old := self.subscribers.pop(ref, None):
            for source in old.objects:
                _discard(self._readers, source, ref)
            _discard(self._searching, ref.namespace, ref)
        if not slim or "references" not in slim or on_change(workload := make_workload(ref, slim)) == "ignore":
            return
        # A Rollout with a workloadRef has no template, so what its Pods showed is all that is known.
        known = slim["references"] or (old.workload.references if old else set())
        workload.references = set()
        self.subscribers[ref] = subscriber = Subscriber(workload, set())
        self.learn(subscriber, known)
        for kind, pattern in self._patterns(workload):
            if not is_literal(pattern):
                self._searching[ref.namespace].add(ref)
            for name in [pattern] if is_literal(pattern) else self._objects[kind].within(ref.namespace):
                if matches(pattern, name):
                    self._name(subscriber, core_ref(kind, ref.namespace, name))

    def learn(self, subscriber: Subscriber, referenced: Collection[Ref]) -> bool:
        """Add what its Pods refer to. True if any of it is new."""
        new = {ref for ref in referenced if self._is_watched(ref)} - subscriber.workload.references
        subscriber.workload.references |= new
        subscriber.named -= new
        for ref in new:
            self._readers[ref].add(subscriber.workload.ref)
        return bool(new)

    def offer(self, ref: Ref) -> None:
        """A new object may fit someone's pattern."""
        for subscriber in map(self.subscribers.__getitem__, self._searching.get(ref.namespace, ())):
            if any(kind == ref.kind and matches(each, ref.name) for kind, each in self._patterns(subscriber.workload)):
                self._name(subscriber, ref)

    def readers(self, ref: Ref) -> Collection[Ref]:
        """Subscribers that have to do with the object, if only because it can shadow another."""
        return self._readers.get(ref, ())

    def recipients(self, ref: Ref) -> Iterator[Ref]:
        return (reader for reader in self.readers(ref) if self.receives(self.subscribers[reader], ref))

    def receives(self, subscriber: Subscriber, ref: Ref) -> bool:
        """Whether the object's changes are delivered to it."""
        workload, names = subscriber.workload, self._reloader.names
        body = self._objects[ref.kind].get(ref.namespace, ref.name) or {}
        if on_change(workload) not in _OPTING_IN or not self._reloader.watches(ref, body, {}):
            return False
        if is_rotating(body):
            return False
        if self._reloader.trigger(workload, ref, body):
            return True
        declares = any(ON_CHANGE in annotations(holder) for holder in (workload.body, workload.template))
        is_excluded = ref.name in entries(annotations(workload.body).get(names.exclude[ref.kind]))
        is_ignored = annotations(body).get(names.ignore) == "true"
        return declares and ref in workload.references and not is_excluded and not is_ignored

    def is_marked_anew(self, old: Object, new: Object) -> bool:
        """Whether an edit of an object may change who receives it."""
        names = self._reloader.names
        marks = (
            (
                self._reloader.watches(ref_of(body), body, {}),
                *map(annotations(body).get, (names.match, names.ignore, ROTATING)),
            )
            for body in (old, new)
        )
        return len(set(marks)) > 1

    def _patterns(self, workload: Workload) -> Iterator[tuple[str, str]]:
        for kind in self._objects:
            text = self._reloader.in_force(workload, kind).get(self._reloader.names.reload[kind])
            yield from ((kind, pattern) for pattern in entries(text))

    def _name(self, subscriber: Subscriber, ref: Ref) -> None:
        if self._is_watched(ref) and ref not in subscriber.workload.references:
            subscriber.named.add(ref)
            self._readers[ref].add(subscriber.workload.ref)

    def _is_watched(self, ref: Ref) -> bool:
        # Each delivery changes the ledger, so a pattern that took it in would restart without end.
        return ref.kind in self._objects and bool(ref.name) and ref != key_secret(ref.namespace)


def standing_for(rollout: Object, deployment: Object | None) -> Object:
    """A Rollout with a workloadRef opts in through that Deployment, as under Reloader. Both are slim.

    Not while the Deployment has Pods of its own: its restart edits the template, and that moves the Rollout too.
    """
    if not deployment or "references" not in deployment or deployment["spec"]["replicas"]:
        return rollout
    spec = deployment["spec"]
    return deployment | {
        "kind": rollout["kind"],
        "metadata": rollout["metadata"] | {"annotations": annotations(deployment)},
        "spec": spec | {"selector": rollout["spec"]["selector"] or spec["selector"]},
        "lent": annotations(spec["template"]) | annotations(deployment),
    }


def _discard(index: dict[_Key, set[Ref]], key: _Key, ref: Ref) -> None:
    index[key].discard(ref)
    if not index[key]:
        del index[key]
