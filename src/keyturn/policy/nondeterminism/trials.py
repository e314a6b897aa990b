"""Trial runs for `--policy`, from which a `Stabilizer` learns what to keep before the rules run for real."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.objects import Object
from keyturn.policy import ownership
from keyturn.policy.diff import copy_fields, value_at
from keyturn.policy.engine import generate, mutate, patch_existing
from keyturn.policy.lookups import Cluster
from keyturn.policy.nondeterminism.read_back import ObjectField, text_fields
from keyturn.policy.nondeterminism.stabilizer import Stabilizer, refuse_new_names
from keyturn.policy.objects import as_stored, as_written
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId
from keyturn.policy.rules import Policies, Stage


class TrialRuns:
    """Has one method for each stage that writes. Each does nothing unless a rule uses random() or the time."""

    def __init__(self, policies: Policies, stabilizer: Stabilizer, objects: Cluster, namespace: str) -> None:
        self._policies, self._stabilizer, self._objects, self._namespace = policies, stabilizer, objects, namespace

    def mutate(self, request: PolicyRequest) -> PolicyRequest:
        """Prepare for the mutate rules, and return the request to run them on."""
        return self._seeded(request) if self._is_nondeterministic("mutate", request) else request

    def generate(self, request: PolicyRequest) -> None:
        """Prepare for the generate rules. Raises InputError if one gives a Secret or ConfigMap a varying name."""

        def made() -> Iterator[Object]:
            for desired in generate(self._policies, request, self._objects).sets:
                for body in desired.objects if desired.synchronize else ():
                    yield self._mutated(replace(request, object=body))

        if self._is_nondeterministic("generate", request) and self._stabilizer.is_live:
            runs = self._stabilizer.run_twice(lambda: generate(self._policies, request, self._objects).sets)
            for one, other in zip(*runs, strict=True):
                if one.complete and other.complete:
                    written = ([it for it in each.objects if it["kind"] in DATA_FIELDS] for each in (one, other))
                    refuse_new_names(one.rule, *written)
            self._stabilizer.adopt_live_values(made)

    def patch(self, request: PolicyRequest, targets: Cluster) -> None:
        """Prepare for the mutate-existing rules."""

        def patched() -> list[Object]:
            return [
                each.after for each in patch_existing(self._policies, request, self._objects, targets=targets).patches
            ]

        if self._is_nondeterministic("targets", request):
            self._stabilizer.adopt_live_values(patched)

    def _is_nondeterministic(self, stage: Stage, request: PolicyRequest) -> bool:
        return any(rule.is_nondeterministic for rule in self._policies.select(stage, request.subject))

    def _mutated(self, request: PolicyRequest) -> Object:
        return as_stored(mutate(self._policies, request, self._objects).object or {}, self._namespace)

    def _seeded(self, request: PolicyRequest) -> PolicyRequest:
        """Return the request with the live value of each varying `+(key)`, so that later rules derive from it."""
        optional = self._stabilizer.adopt_live_values(
            lambda: [self._mutated(request)], partial(self._is_left_alone, request)
        )
        if not optional:
            return request
        given = as_stored(request.subject, self._namespace)
        body = copy_fields(given, self._stabilizer.live(ObjectId.of(given)), [path for _, path in optional])
        seeded = replace(request, object=as_written(body, request.subject, self._namespace))
        wanted, got = (text_fields([self._mutated(each)]).keys() for each in (request, seeded))
        writes_the_same_fields = all(
            place in got or place[1][-1].startswith(ownership.MARKER_PREFIXES) for place in wanted
        )
        if writes_the_same_fields:
            self._stabilizer.adopt_live_values(lambda: [self._mutated(seeded)])
            return seeded
        # A precondition asks for the key to be missing, so seeding it would lose the rule's other work.
        for place in optional:
            self._stabilizer.keep(place)
        return request

    def _is_left_alone(self, request: PolicyRequest, place: ObjectField) -> bool:
        """Whether the rules fill a field that the input lacks, and only if it is missing."""
        identity, path = place
        given = as_stored(request.subject, self._namespace)
        if value_at(given, path, None) is not None:
            return False
        source = self._stabilizer.live(identity)
        if value_at(source, path, None) is None:
            source = self._mutated(request)
        _, after = self._stabilizer.run_twice(
            partial(self._mutated, replace(request, object=copy_fields(given, source, [path])))
        )
        return bool(value_at(after, path) == value_at(source, path))
