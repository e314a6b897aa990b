"""Running every stage of the policies over a list of documents, in the order that a cluster would."""

import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace

from keyturn.errors import InputError, Location
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.objects import Object
from keyturn.manifests.document import Document, Varying
from keyturn.policy import ownership
from keyturn.policy.engine import DesiredSet, Generation, generate, mutate, patch_existing, validate
from keyturn.policy.lookups import Cluster, InMemoryCluster
from keyturn.policy.nondeterminism import Stabilizer, TrialRuns
from keyturn.policy.objects import as_stored, as_written, plural
from keyturn.policy.redact import HiddenValues
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId, RuleResult, RuleResults, RuleStatus
from keyturn.policy.rules import Policies
from keyturn.policy.simulate import chart_keys
from keyturn.values import Value

MAX_GENERATED = 100_000
MAX_ROUNDS = 50


@dataclass(slots=True)
class SimulationResult(RuleResults):
    """The documents after the policies, and the results. Nothing may be written if there are `denials`."""

    # The inputs in their order, a changed one with a new body, and then what was generated.
    documents: list[Document]
    # Warnings that belong to no result, such as a cycle that was stopped.
    notes: list[str] = field(default_factory=list)
    places: dict[ObjectId, Location] = field(default_factory=dict)

    def locate(self, result: RuleResult) -> Location:
        """Return where the result's object is written. For a generated object, that is its rule."""
        return self.places.get(result.object, result.location)


def apply_policies(
    policies: Policies,
    documents: Sequence[Document],
    namespace: str = "default",
    *,
    cluster: Cluster | None = None,
    hidden: Collection[Value] = (),
    live: bool = False,
    clock: Callable[[], int] = time.time_ns,
) -> SimulationResult:
    """Mutate, generate until nothing is new, patch targets among the documents, and validate, each as a CREATE.

    `namespace` is for objects that name none. Look-ups see the documents first, then `cluster`. `hidden` are the
    values that placeholders resolved to, so that no message shows one from a field that is otherwise public.

    With `live`, the result is to be written to `cluster`. Random text and times then stay as they are there, and what
    a rule without `synchronize` would make is left out if it exists. `clock` gives the time in nanoseconds.
    """
    stabilizer, hidden_values = Stabilizer(policies, cluster if live else None, clock), HiddenValues(hidden)

    def live_version(document: Document) -> Object | None:
        return stabilizer.live(ObjectId.of(as_stored(document.body, namespace))) if document.varying else None

    def run(new_times: Collection[int]) -> SimulationResult:
        given = [
            chart_keys.with_live_keys(document, old, policies, namespace, times=index not in new_times)
            if (old := live_version(document))
            else document
            for index, document in enumerate(documents)
        ]
        return _Simulation(policies, given, namespace, cluster, hidden_values, stabilizer).run()

    applied = run(())
    with_chart_keys = {index: old for index, document in enumerate(documents) if (old := live_version(document))}
    if new_times := {
        index for index, old in with_chart_keys.items() if chart_keys.needs_new_time(applied.documents[index], old)
    }:
        applied = run(new_times)
    for index, old in with_chart_keys.items():
        applied.documents[index] = chart_keys.after_rules(applied.documents[index], old)
    volatile = {(rule.policy.name, rule.name) for rule in policies.rules if rule.is_nondeterministic and not live}
    for result in applied.results:
        if result.status is RuleStatus.PASS and (result.policy, result.rule) in volatile:
            applied.notes.append(
                f"policy {result.policy}, rule {result.rule} uses random() or the time, so each run differs; "
                "`apply` keeps what the cluster has"
            )
    applied.notes = list(dict.fromkeys(applied.notes))
    return applied


class _Simulation:
    """One pass over the documents, which are known by their index. Generated ones are appended."""

    def __init__(
        self,
        policies: Policies,
        documents: Sequence[Document],
        namespace: str,
        cluster: Cluster | None,
        hidden: HiddenValues,
        stabilizer: Stabilizer,
    ) -> None:
        self._policies, self._namespace, self._hidden = policies, namespace, hidden
        self.applied = SimulationResult(list(documents))
        self._documents = self.applied.documents
        self._input_count = len(documents)
        self._indices: dict[ObjectId, int] = {}
        # Generated objects as they were before mutation.
        self._generated: dict[int, Object] = {}
        # Generated objects that the cluster has already, which are read and not written.
        self._existing: set[int] = set()
        self._stabilizer = stabilizer
        # Look-ups see the documents and then the cluster. Targets are sought among the documents alone.
        self.objects = InMemoryCluster(fallback=cluster)
        self._own_objects = InMemoryCluster()
        self._trials = TrialRuns(policies, stabilizer, self.objects, namespace)
        for index, document in enumerate(documents):
            self._set(index, document.body)

    def run(self) -> SimulationResult:
        """Run the four stages, and return the result."""
        with self._stabilizer.frozen():
            for index in self.to_write():
                self.mutate(index)
            self.generate()
            self.patch_targets()
            for index in self.to_write():
                self.applied.results += validate(self._policies, self.request(index), self.objects).results
        self.applied.documents = self.output()
        return self.applied

    def to_write(self) -> list[int]:
        """Return the indexes of the documents that are to be written."""
        return [
            index for index, document in enumerate(self._documents) if not (document.absent or index in self._existing)
        ]

    def output(self) -> list[Document]:
        """Return the documents. Unchanged random keys are marked as varying, so delivery leaves them to their owner."""
        documents = [document for index, document in enumerate(self._documents) if index not in self._existing]
        for index, document in enumerate(documents):
            if keys := self._stabilizer.unchanged_random_keys(as_stored(document.body, self._namespace)):
                documents[index] = replace(
                    document, varying={**document.varying, **dict.fromkeys(keys, Varying("random"))}
                )
        return documents

    def request(self, index: int) -> PolicyRequest:
        body = self._documents[index].body
        return PolicyRequest("CREATE", body, namespace=self._namespace, offline=True, hidden=self._hidden)

    def mutate(self, index: int, old: Object | None = None) -> None:
        """Run the mutate rules on one document, as an update if it replaces `old`."""
        request = self.request(index)
        if old:
            request = replace(request, operation="UPDATE", old_object=old)
        review = mutate(self._policies, self._trials.mutate(request), self.objects)
        self.applied.results += review.results
        if review.object and review.object is not self._documents[index].body:
            self._set(index, review.object)
        body = self._documents[index].body
        stored = as_stored(body, self._namespace)
        if (stabilized := self._stabilizer.stabilized(stored)) != stored:
            self._set(index, as_written(stabilized, body, self._namespace))

    def generate(self) -> None:
        """Generate until nothing is new. A trigger runs again when something that it looked up comes to exist."""
        pending = deque(self.to_write())
        results: dict[int, list[RuleResult]] = {}
        readers: dict[int, set[tuple[str, str]]] = {}
        for _ in range(MAX_ROUNDS):
            made: set[tuple[str, str]] = set()
            while pending:
                index = pending.popleft()
                self._trials.generate(self.request(index))
                generation = generate(self._policies, self.request(index), self.objects)
                self._refuse_undone(generation)
                results[index] = generation.results
                self.applied.notes += generation.cycles
                if generation.reads:
                    readers[index] = {(address.resource, address.namespace) for address in generation.reads}
                for desired in generation.sets:
                    for body in desired.objects:
                        if (added := self._add_generated(body, desired)) is not None:
                            pending.append(added)
                            kind, namespace = ObjectId.of(body)[1:3]
                            made |= {(plural(kind), namespace), (plural(kind), "")}
            pending.extend(index for index, reads in readers.items() if reads & made)
            if not pending:
                break
        else:
            rule = results[pending[0]][0]
            raise InputError(
                f"a cycle: rule {rule.rule} reads what policies generate, and never settles", rule.location
            )
        self.applied.results += [result for found in results.values() for result in found]

    def patch_targets(self) -> None:
        """Run the mutate-existing rules, and send each patched target through the mutate rules."""
        for index in self.to_write():
            self._trials.patch(self.request(index), self._own_objects)
            found = patch_existing(self._policies, self.request(index), self.objects, targets=self._own_objects)
            self.applied.results += found.results
            for patch in found.patches:
                target = self._indices[ObjectId.of(patch.before)]
                old = self._documents[target].body
                may_grow = not patch.is_idempotent or target == index
                for key, varying in self._documents[target].varying.items():
                    # A chart's key came from the cluster, so it has had this patch, and each run would add to it.
                    if varying.cause == "random" and may_grow:
                        self._stabilizer.keep((ObjectId.of(patch.before), ("data", key)))
                self._set(target, as_written(patch.after, old, self._namespace))
                self.mutate(target, old)

    def _refuse_undone(self, generation: Generation) -> None:
        """Raise InputError if stopping a cycle kept a rule from making a change."""
        for rule, cycle, body in generation.undone:
            index = body and self._indices.get(ObjectId.of(body))
            current = as_stored(self._documents[index].body) if isinstance(index, int) else {}
            if body is None or any(body.get(name) != current.get(name) for name in ("data", "binaryData", "spec")):
                raise InputError(f"{cycle}. That leaves rule {rule.name} undone; narrow its match", rule.location)

    def _add_generated(self, body: Object, desired: DesiredSet) -> int | None:
        """Add a generated object, and return its index if it is new or has changed."""
        identity, rule = ObjectId.of(body), desired.rule
        index = self._indices.get(identity)
        if index is None:
            index = len(self._documents)
            if index - self._input_count >= MAX_GENERATED:
                raise InputError(f"policies generate more than the limit of {MAX_GENERATED:,} objects", rule.location)
            is_created_once = not desired.synchronize and identity.kind in DATA_FIELDS
            existing = self._stabilizer.live(identity) if is_created_once else None
            self._documents.append(Document(existing or body, rule.location))
            if existing:
                self._existing.add(index)
                self._set(index, existing)
                return index
        elif index in self._existing and not desired.synchronize:
            return None
        else:
            other = self._documents[index]
            is_own = desired.owns(other.body)
            if is_own and index in self._generated:
                if self._generated[index] == body:
                    return None
            elif not desired.synchronize:
                return None
            if not is_own:
                if not other.absent and ownership.without_markers(
                    self._generated.get(index, other.body)
                ) == ownership.without_markers(body):
                    return None
                problem = f"rule {rule.name} generates {identity}, which {other.location} defines differently"
                raise InputError(problem, rule.location)
            # The object was made before all that the rule looks up existed, or it is the output of an earlier run.
            self._documents[index] = replace(other, body=body)
        self._existing.discard(index)
        self._generated[index] = body
        self._set(index, body)
        self.mutate(index)
        return index

    def _set(self, index: int, body: Object) -> None:
        document = self._documents[index]
        if body is not document.body:
            self._documents[index] = replace(document, body=body)
        stored = as_stored(body, self._namespace)
        identity = ObjectId.of(stored)
        self._indices[identity] = index
        self.applied.places[identity] = document.location
        if not document.absent:
            self.objects.put(stored)
            if index not in self._existing:
                self._own_objects.put(stored)
