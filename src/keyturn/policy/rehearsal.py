"""Trial runs of the rules that use random() or the time, from which `Steady` learns what to keep."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.objects import Object
from keyturn.policy import ownership
from keyturn.policy.admission import mutate
from keyturn.policy.changes import at, taking
from keyturn.policy.existing import patch_existing
from keyturn.policy.generate import generate
from keyturn.policy.lookups import Cluster
from keyturn.policy.objects import as_stored, as_written
from keyturn.policy.request import Request
from keyturn.policy.results import Identity
from keyturn.policy.rules import Policies, Stage
from keyturn.policy.steady import Field, Steady, fields_of, refuse_new_names


class Rehearsal:
    def __init__(self, policies: Policies, steady: Steady, objects: Cluster, namespace: str) -> None:
        self._policies, self._steady, self._objects, self._namespace = policies, steady, objects, namespace

    def mutate(self, request: Request) -> Request:
        """The request to run for real."""
        return self._settled(request) if self._is_volatile("mutate", request) else request

    def generate(self, request: Request) -> None:
        def made() -> Iterator[Object]:
            for desired in generate(self._policies, request, self._objects).sets:
                for body in desired.objects if desired.synchronize else ():
                    yield self._mutated(replace(request, object=body))

        if self._is_volatile("generate", request) and self._steady.is_live:
            runs = self._steady.twice(lambda: generate(self._policies, request, self._objects).sets)
            for one, other in zip(*runs, strict=True):
                if one.complete and other.complete:
                    written = ([it for it in each.objects if it["kind"] in DATA_FIELDS] for each in (one, other))
                    refuse_new_names(one.rule, *written)
            self._steady.settle(made)

    def patch(self, request: Request, targets: Cluster) -> None:
        def patched() -> list[Object]:
            return [
                each.after for each in patch_existing(self._policies, request, self._objects, targets=targets).patches
            ]

        if self._is_volatile("targets", request):
            self._steady.settle(patched)

    def _is_volatile(self, stage: Stage, request: Request) -> bool:
        return any(rule.is_volatile for rule in self._policies.select(stage, request.subject))

    def _mutated(self, request: Request) -> Object:
        return as_stored(mutate(self._policies, request, self._objects).object or {}, self._namespace)

    def _settled(self, request: Request) -> Request:
        """With the cluster's value for each `+(key)` that would vary, so that later rules derive from that."""
        optional = self._steady.settle(lambda: [self._mutated(request)], partial(self._is_left_alone, request))
        if not optional:
            return request
        given = as_stored(request.subject, self._namespace)
        body = taking(given, self._steady.live(Identity.of(given)), [path for _, path in optional])
        seeded = replace(request, object=as_written(body, request.subject, self._namespace))
        wanted, got = (fields_of([self._mutated(each)]).keys() for each in (request, seeded))
        if all(place in got or place[1][-1].startswith(ownership.MARKS) for place in wanted):
            self._steady.settle(lambda: [self._mutated(seeded)])
            return seeded
        # A precondition asks for the key to be missing, and the rule's other work must not go with it.
        for place in optional:
            self._steady.keep(place)
        return request

    def _is_left_alone(self, request: Request, place: Field) -> bool:
        """Whether the rules fill a field that the input lacks, and only if it is missing."""
        identity, path = place
        given = as_stored(request.subject, self._namespace)
        if at(given, path, None) is not None:
            return False
        source = self._steady.live(identity)
        if at(source, path, None) is None:
            source = self._mutated(request)
        _, after = self._steady.twice(partial(self._mutated, replace(request, object=taking(given, source, [path]))))
        return bool(at(after, path) == at(source, path))
