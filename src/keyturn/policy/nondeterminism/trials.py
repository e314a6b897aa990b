"""Trial runs of the rules that use random() or the time, from which `Stabilizer` learns what to keep."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.objects import Object
from keyturn.policy import ownership
from keyturn.policy.diff import copy_fields, value_at
from keyturn.policy.engine import generate, mutate, patch_existing
from keyturn.policy.lookups import Cluster
from keyturn.policy.nondeterminism.stabilizer import ObjectField, Stabilizer, fields_of, refuse_new_names
from keyturn.policy.objects import as_stored, as_written
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId
from keyturn.policy.rules import Policies, Stage


class TrialRuns:
    def __init__(self, policies: Policies, stabilizer: Stabilizer, objects: Cluster, namespace: str) -> None:
        self._policies, self._stabilizer, self._objects, self._namespace = policies, stabilizer, objects, namespace

    def mutate(self, request: PolicyRequest) -> PolicyRequest:
        """The request to run for real."""
        return self._settled(request) if self._is_volatile("mutate", request) else request

    def generate(self, request: PolicyRequest) -> None:
        def made() -> Iterator[Object]:
            for desired in generate(self._policies, request, self._objects).sets:
                for body in desired.objects if desired.synchronize else ():
                    yield self._mutated(replace(request, object=body))

        if self._is_volatile("generate", request) and self._stabilizer.is_live:
            runs = self._stabilizer.twice(lambda: generate(self._policies, request, self._objects).sets)
            for one, other in zip(*runs, strict=True):
                if one.complete and other.complete:
                    written = ([it for it in each.objects if it["kind"] in DATA_FIELDS] for each in (one, other))
                    refuse_new_names(one.rule, *written)
            self._stabilizer.settle(made)

    def patch(self, request: PolicyRequest, targets: Cluster) -> None:
        def patched() -> list[Object]:
            return [
                each.after for each in patch_existing(self._policies, request, self._objects, targets=targets).patches
            ]

        if self._is_volatile("targets", request):
            self._stabilizer.settle(patched)

    def _is_volatile(self, stage: Stage, request: PolicyRequest) -> bool:
        return any(rule.is_volatile for rule in self._policies.select(stage, request.subject))

    def _mutated(self, request: PolicyRequest) -> Object:
        return as_stored(mutate(self._policies, request, self._objects).object or {}, self._namespace)

    def _settled(self, request: PolicyRequest) -> PolicyRequest:
        """With the cluster's value for each `+(key)` that would vary, so that later rules derive from that."""
        optional = self._stabilizer.settle(lambda: [self._mutated(request)], partial(self._is_left_alone, request))
        if not optional:
            return request
        given = as_stored(request.subject, self._namespace)
        body = copy_fields(given, self._stabilizer.live(ObjectId.of(given)), [path for _, path in optional])
        seeded = replace(request, object=as_written(body, request.subject, self._namespace))
        wanted, got = (fields_of([self._mutated(each)]).keys() for each in (request, seeded))
        if all(place in got or place[1][-1].startswith(ownership.MARKS) for place in wanted):
            self._stabilizer.settle(lambda: [self._mutated(seeded)])
            return seeded
        # A precondition asks for the key to be missing, and the rule's other work must not go with it.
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
        _, after = self._stabilizer.twice(
            partial(self._mutated, replace(request, object=copy_fields(given, source, [path])))
        )
        return bool(value_at(after, path) == value_at(source, path))
