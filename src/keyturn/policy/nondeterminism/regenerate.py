"""Generate rules for the controller, which runs them again and again and must get what it wrote the last time."""

from collections.abc import Callable

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.diff import copy_fields, differences, same_fields
from keyturn.policy.engine import DesiredSet, Generation, generate
from keyturn.policy.lookups import Cluster
from keyturn.policy.nondeterminism.stabilizer import Stabilizer, refuse_new_names
from keyturn.policy.objects import holds_data, plural
from keyturn.policy.request import PolicyRequest
from keyturn.policy.results import ObjectId, RuleError
from keyturn.policy.rules import Policies


def regenerate(
    policies: Policies, request: PolicyRequest, cluster: Cluster, covers: Callable[[ObjectId], bool]
) -> tuple[Generation, list[str]]:
    """Do as `generate`, with random text and times as `cluster` has them, and also return the problems met.

    Rules run several times, so `cluster` must repeat its answers. `covers` picks the objects that will be written.
    """
    generation, problems = generate(policies, request, cluster), []
    for desired in generation.sets:
        if desired.rule.is_nondeterministic and desired.objects:
            try:
                desired.objects = _stable_objects(desired, request, cluster, covers)
            except KeyturnError as error:
                desired.objects, desired.complete = [], False
                problems.append(error.message)
    return generation, problems


def _stable_objects(
    desired: DesiredSet, request: PolicyRequest, cluster: Cluster, covers: Callable[[ObjectId], bool]
) -> list[Object]:
    alone = Policies([desired.rule])
    stabilizer = Stabilizer(alone, cluster)

    def run_rules() -> list[Object]:
        (again,) = generate(alone, request, cluster).sets
        if not (again.complete and again.objects):
            # Without this run, random text would not be read back.
            raise RuleError(f"rule {desired.rule.full_name} failed when it was run again")
        return again.objects

    with stabilizer.frozen():
        first, other = stabilizer.run_twice(run_rules)
        refuse_new_names(desired.rule, first, other)
        if not desired.synchronize:
            return first
        stabilizer.adopt_live_values(
            lambda: [body for body in run_rules() if holds_data(body) and covers(ObjectId.of(body))]
        )
        made = [
            (body, trials) for body, *trials in zip(run_rules(), first, other, strict=True) if covers(ObjectId.of(body))
        ]
    return [
        stabilizer.stabilized(body) if holds_data(body) else _with_live_fields(body, trials, cluster)
        for body, trials in made
    ]


def _with_live_fields(body: Object, trials: list[Object], cluster: Cluster) -> Object:
    """Keep each field that varies between two trials as the cluster has it.

    This is for kinds other than Secrets and ConfigMaps. The server may rewrite their text, so nothing is read back.
    """
    identity = ObjectId.of(body)
    live = cluster.get(identity.api_version, plural(identity.kind), *identity[2:])
    varying = list(differences(trials[0], trials[1]))
    missing = same_fields(live, {}, varying)
    kept: Object = copy_fields(body, live, [path for path in varying if path not in missing])
    return kept
