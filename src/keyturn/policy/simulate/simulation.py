"""Policies over a list of documents: what a cluster that ran them would come to hold."""

from collections import deque
from collections.abc import Collection, Sequence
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
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId, RuleResult, RuleResults, RuleStatus
from keyturn.policy.rules import Policies
from keyturn.policy.simulate import chart_keys
from keyturn.values import Value

MAX_GENERATED = 100_000
MAX_ROUNDS = 50


@dataclass(slots=True)
class SimulationResult(RuleResults):
    """Nothing may be written if there are `denials`."""

    # The inputs in their order, a changed one with a new body, and then what was generated.
    documents: list[Document]
    # Warnings that belong to no result, such as a cycle that was stopped.
    notes: list[str] = field(default_factory=list)
    places: dict[ObjectId, Location] = field(default_factory=dict)

    def locate(self, result: RuleResult) -> Location:
        """Where the result's object is written; for a generated one, its rule."""
        return self.places.get(result.object, result.location)


def apply_policies(
    policies: Policies,
    documents: Sequence[Document],
    namespace: str = "default",
    *,
    cluster: Cluster | None = None,
    hidden: Collection[Value] = (),
    live: bool = False,
) -> SimulationResult:
    """Mutate, generate until nothing is new, patch targets among the documents, and validate, each as a CREATE.

    `namespace` is for objects that name none. Look-ups see the documents first, then `cluster`. `hidden` are the
    values that placeholders resolved to, so that no message shows one from a field that is otherwise public.

    With `live`, the result is to be written to `cluster`. Random text and times then stay as they are there, and what
    a rule without `synchronize` would make is left out if it exists.
    """
    stabilizer = Stabilizer(policies, cluster if live else None)

    def standing(document: Document) -> Object | None:
        return stabilizer.live(ObjectId.of(as_stored(document.body, namespace))) if document.varying else None

    def run(new_times: Collection[int]) -> SimulationResult:
        given = [
            chart_keys.with_live_keys(document, old, policies, namespace, times=index not in new_times)
            if (old := standing(document))
            else document
            for index, document in enumerate(documents)
        ]
        return _Simulation(policies, given, namespace, cluster, hidden, stabilizer).run()

    applied = run(())
    charted = {index: old for index, document in enumerate(documents) if (old := standing(document))}
    if moved := {index for index, old in charted.items() if chart_keys.needs_new_time(applied.documents[index], old)}:
        applied = run(moved)
    for index, old in charted.items():
        applied.documents[index] = chart_keys.after_rules(applied.documents[index], old)
    volatile = {(rule.policy.name, rule.name) for rule in policies.rules if rule.is_volatile and not live}
    for result in applied.results:
        if result.status is RuleStatus.PASS and (result.policy, result.rule) in volatile:
            applied.notes.append(
                f"policy {result.policy}, rule {result.rule} uses random() or the time, so each run differs; "
                "`apply` keeps what the cluster has"
            )
    applied.notes = list(dict.fromkeys(applied.notes))
    return applied


class _Simulation:
    def __init__(
        self,
        policies: Policies,
        documents: Sequence[Document],
        namespace: str,
        cluster: Cluster | None,
        hidden: Collection[Value],
        stabilizer: Stabilizer,
    ) -> None:
        self._policies, self._namespace, self._hidden = policies, namespace, hidden
        self.applied = SimulationResult(list(documents))
        self._documents = self.applied.documents
        self._given = len(documents)
        self._indices: dict[ObjectId, int] = {}
        # Generated objects as they were before mutation.
        self._made: dict[int, Object] = {}
        # Generated objects that the cluster has already, which are read and not written.
        self._standing: set[int] = set()
        self._stabilizer = stabilizer
        self.objects = InMemoryCluster(fallback=cluster)
        self._local = InMemoryCluster()
        self._trials = TrialRuns(policies, stabilizer, self.objects, namespace)
        for index, document in enumerate(documents):
            self._set(index, document.body)

    def run(self) -> SimulationResult:
        with self._stabilizer.fixed():
            for index in self.present():
                self.mutate(index)
            self.generate()
            self.patch_targets()
            for index in self.present():
                self.applied.results += validate(self._policies, self.request(index), self.objects).results
        self.applied.documents = self.finished()
        return self.applied

    def present(self) -> list[int]:
        return [
            index for index, document in enumerate(self._documents) if not (document.absent or index in self._standing)
        ]

    def finished(self) -> list[Document]:
        """Delivery leaves a key that is marked as varying to whoever owns it."""
        documents = [document for index, document in enumerate(self._documents) if index not in self._standing]
        for index, document in enumerate(documents):
            if keys := self._stabilizer.standing_keys(as_stored(document.body, self._namespace)):
                documents[index] = replace(
                    document, varying={**document.varying, **dict.fromkeys(keys, Varying("random"))}
                )
        return documents

    def request(self, index: int) -> PolicyRequest:
        body = self._documents[index].body
        return PolicyRequest("CREATE", body, namespace=self._namespace, offline=True, hidden=self._hidden)

    def mutate(self, index: int, old: Object | None = None) -> None:
        request = self.request(index)
        if old:
            request = replace(request, operation="UPDATE", old_object=old)
        review = mutate(self._policies, self._trials.mutate(request), self.objects)
        self.applied.results += review.results
        if review.object and review.object is not self._documents[index].body:
            self._set(index, review.object)
        body = self._documents[index].body
        stored = as_stored(body, self._namespace)
        if (steadied := self._stabilizer.steadied(stored)) != stored:
            self._set(index, as_written(steadied, body, self._namespace))

    def generate(self) -> None:
        """A trigger is tried again when something that it looked up comes to exist, so order does not matter."""
        pending = deque(self.present())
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
                        if (added := self._add(body, desired)) is not None:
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
        for index in self.present():
            self._trials.patch(self.request(index), self._local)
            found = patch_existing(self._policies, self.request(index), self.objects, targets=self._local)
            self.applied.results += found.results
            for patch in found.patches:
                target = self._indices[ObjectId.of(patch.before)]
                old = self._documents[target].body
                may_grow = not patch.settled or target == index
                for key, varying in self._documents[target].varying.items():
                    # A chart's key came from the cluster, so it has had this patch, and each run would add to it.
                    if varying.cause == "random" and may_grow:
                        self._stabilizer.keep((ObjectId.of(patch.before), ("data", key)))
                self._set(target, as_written(patch.after, old, self._namespace))
                self.mutate(target, old)

    def _refuse_undone(self, generation: Generation) -> None:
        for rule, cycle, body in generation.undone:
            index = body and self._indices.get(ObjectId.of(body))
            present = as_stored(self._documents[index].body) if isinstance(index, int) else {}
            if body is None or any(body.get(name) != present.get(name) for name in ("data", "binaryData", "spec")):
                raise InputError(f"{cycle}. That leaves rule {rule.name} undone; narrow its match", rule.location)

    def _add(self, body: Object, desired: DesiredSet) -> int | None:
        """The index of the object, if it is new or has changed."""
        identity, rule = ObjectId.of(body), desired.rule
        index = self._indices.get(identity)
        if index is None:
            index = len(self._documents)
            if index - self._given >= MAX_GENERATED:
                raise InputError(f"policies generate more than the limit of {MAX_GENERATED:,} objects", rule.location)
            is_created_once = not desired.synchronize and identity.kind in DATA_FIELDS
            standing = self._stabilizer.live(identity) if is_created_once else None
            self._documents.append(Document(standing or body, rule.location))
            if standing:
                self._standing.add(index)
                self._set(index, standing)
                return index
        elif index in self._standing and not desired.synchronize:
            return None
        else:
            other = self._documents[index]
            is_own = desired.owns(other.body)
            if is_own and index in self._made:
                if self._made[index] == body:
                    return None
            elif not desired.synchronize:
                return None
            if not is_own:
                if not other.absent and ownership.content(self._made.get(index, other.body)) == ownership.content(body):
                    return None
                problem = f"rule {rule.name} generates {identity}, which {other.location} defines differently"
                raise InputError(problem, rule.location)
            # Made before all that it looks up was there, or by an earlier run whose output is being read again.
            self._documents[index] = replace(other, body=body)
        self._standing.discard(index)
        self._made[index] = body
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
            if index not in self._standing:
                self._local.put(stored)
