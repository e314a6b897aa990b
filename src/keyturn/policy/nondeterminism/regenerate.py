"""Generate rules for a controller, which asks again and again and must get what it wrote the last time."""

from collections.abc import Callable

from keyturn.errors import KeyturnError
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.objects import Object
from keyturn.policy.diff import copy_fields, differences, value_at
from keyturn.policy.engine import DesiredSet, Generation, generate
from keyturn.policy.lookups import Cluster
from keyturn.policy.nondeterminism.stabilizer import Stabilizer, refuse_new_names
from keyturn.policy.objects import plural
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId, RuleError
from keyturn.policy.rules import Policies


def regenerate(
    policies: Policies, request: PolicyRequest, cluster: Cluster, covers: Callable[[ObjectId], bool]
) -> tuple[Generation, list[str]]:
    """As `generate`, with random text and times as `cluster` has them, and with the problems that this met.

    Rules run several times, so `cluster` must repeat its answers. `covers` picks the objects that will be written.
    """
    generation, problems = generate(policies, request, cluster), []
    for desired in generation.sets:
        if desired.rule.is_volatile and desired.objects:
            try:
                desired.objects = _steady_objects(desired, request, cluster, covers)
            except KeyturnError as error:
                desired.objects, desired.complete = [], False
                problems.append(error.message)
    return generation, problems


def _steady_objects(
    desired: DesiredSet, request: PolicyRequest, cluster: Cluster, covers: Callable[[ObjectId], bool]
) -> list[Object]:
    alone = Policies([desired.rule])
    stabilizer = Stabilizer(alone, cluster)

    def make() -> list[Object]:
        (again,) = generate(alone, request, cluster).sets
        if not (again.complete and again.objects):
            # Without this run, random text would not be read back.
            raise RuleError(f"rule {desired.rule.full_name} failed when it was run again")
        return again.objects

    with stabilizer.fixed():
        first, other = stabilizer.twice(make)
        refuse_new_names(desired.rule, first, other)
        if not desired.synchronize:
            return first
        stabilizer.settle(lambda: [body for body in make() if _is_data(body) and covers(ObjectId.of(body))])
        made = [(body, trials) for body, *trials in zip(make(), first, other, strict=True) if covers(ObjectId.of(body))]
    return [stabilizer.steadied(body) if _is_data(body) else _keeping(body, trials, cluster) for body, trials in made]


def _is_data(body: Object) -> bool:
    return body["apiVersion"] == "v1" and body["kind"] in DATA_FIELDS


def _keeping(body: Object, trials: list[Object], cluster: Cluster) -> Object:
    """In other kinds, the server may rewrite text, so nothing is read back and a field that varies stays whole."""
    identity = ObjectId.of(body)
    live = cluster.get(identity.api_version, plural(identity.kind), *identity[2:])
    varying = [path for path in differences(trials[0], trials[1]) if value_at(live, path, None) is not None]
    kept: Object = copy_fields(body, live, varying)
    return kept
