"""Choosing the random text and the time for a run, so that rules give what the cluster already has.

Random text is read back from the live object, and the rules run again with it. A URL that holds a password then follows
a new host and keeps the password. A draw or a time is opaque if it cannot be read back, as from a hash. The fields that
depend on it are then kept whole.
"""

import re
import time
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeAlias, TypeVar

from keyturn.errors import InputError
from keyturn.go import SECOND
from keyturn.kube.data import DATA_FIELDS
from keyturn.kube.fields import field_name
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, value_at
from keyturn.policy.jmespath import Draw, Replay, draw_other, random_text, replaying
from keyturn.policy.lookups import Cluster
from keyturn.policy.nondeterminism.read_back import (
    ObjectField,
    changed_fields,
    decoded_text,
    recover_draws,
    text_fields,
)
from keyturn.policy.objects import plural
from keyturn.policy.results import ObjectId
from keyturn.policy.rules import Policies, PolicyRule

# Runs some rules, and returns the objects that they write, as they would be stored.
RunRules: TypeAlias = Callable[[], Iterable[Object]]
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_READS_VALUES = re.compile(r"\.(?:data|binaryData)\b")
# The rules run once for each draw, so the time grows with the square of this number.
_MAX_DRAWS = 500
_T = TypeVar("_T")


class Stabilizer:
    """The random text and the time of one run. Without a `cluster`, it only keeps them from changing during the run."""

    def __init__(self, policies: Policies, cluster: Cluster | None, clock: Callable[[], int] = time.time_ns) -> None:
        self._rules = policies.rules
        self._cluster = cluster
        self.is_live = cluster is not None
        self._texts: dict[Draw, str] = {}
        self._now = clock()
        # The fields that stay as the cluster has them, whatever the rules make.
        self._kept: dict[ObjectId, set[NamedPath]] = {}
        # The fields that depend on the clock, and those that depend on random().
        self._times: dict[ObjectId, set[NamedPath]] = {}
        self._random: set[ObjectField] = set()
        # The fields with a time in another form than RFC 3339, which cannot be told from the text around it.
        self._opaque_times: set[ObjectField] = set()
        self.live = cache(self._live)

    def frozen(self) -> AbstractContextManager[None]:
        """Return a context in which rules get this run's random text and time."""
        return replaying(Replay(self._texts, self._now))

    def run_twice(self, run_rules: Callable[[], _T]) -> tuple[_T, _T]:
        """Return what `run_rules` gives now, and what it gives a second later with other random text."""
        with self.frozen():
            first = run_rules()
        with replaying(Replay({}, self._now + SECOND, self._texts)):
            return first, run_rules()

    def adopt_live_values(
        self, run_rules: RunRules, is_left_alone: Callable[[ObjectField], bool] = lambda _: False
    ) -> list[ObjectField]:
        """Make later runs of these rules use the random text that the cluster has.

        Some varying fields are written only if they are missing, as with `+(key)`, and `is_left_alone` says which.
        Those that the cluster has are returned. The caller either puts them in the input and calls again, or passes
        them to `keep`.

        Raises InputError if a rerun could not tell whether an object is up to date, or if there are too many draws.
        """
        if self._cluster is None:
            return []
        base, drawn = self._run(run_rules)
        if len(drawn) > _MAX_DRAWS:
            last = list(drawn)[-1]
            rule = next(rule for rule in self._rules if rule.full_name == last.rule)
            raise InputError(
                f"rule {rule.name} calls random() more than the limit of {_MAX_DRAWS} times for one object; "
                "let each of the objects that need random text be a trigger of its own",
                rule.location,
            )
        self._texts |= drawn
        # Change one draw at a time, and then the clock, to see which fields depend on each.
        affected = {
            call: changed_fields(base, self._run(run_rules, {call: draw_other(text, call.regex, random_text)})[0])
            for call, text in drawn.items()
        }
        later, _ = self._run(run_rules, later=SECOND)
        time_fields = changed_fields(base, later)
        random_fields: set[ObjectField] = set().union(*affected.values())
        self._random |= random_fields
        for identity, path in time_fields:
            self._times.setdefault(identity, set()).add(path)

        recovered: dict[Draw, str] = {}
        # The shortest field has the least other text around a draw, so what it gives is preferred.
        for field in sorted(random_fields, key=lambda field: (len(base[field]), field)):
            if (live_text := self._live_text(field)) is not None:
                draws = {text: call for call, text in drawn.items() if text and field in affected[call]}
                recovered = recover_draws(base[field], draws, live_text) | recovered
        self._texts |= recovered

        optional = set(filter(is_left_alone, random_fields | time_fields))
        for call, fields in affected.items():
            is_opaque = bool(fields) and not any(drawn[call] in base[field] for field in fields)
            if is_opaque and optional.isdisjoint(fields):
                self._keep_opaque_draw(call, sorted(fields))
        for field in sorted(time_fields - optional):
            if _without_times(base[field]) != _without_times(later[field]):
                self._add_opaque_time(field)
        return sorted(field for field in optional if self._live_text(field) is not None)

    def keep(self, field: ObjectField) -> None:
        """Have `stabilized` leave this field as the cluster has it, if the cluster has it."""
        if self._live_text(field) is not None:
            self._kept.setdefault(field[0], set()).add(field[1])

    def stabilized(self, body: Object) -> Object:
        """Return the object with the live text of the fields that are kept.

        Times are kept too, unless something else in the object changes.
        """
        identity = ObjectId.of(body)
        has_varying_fields = identity in self._kept or identity in self._times
        if not has_varying_fields or not (live := self.live(identity)):
            return body
        kept = [path for path in self._kept.get(identity, ()) if value_at(body, path, None) is not None]
        result: Object = copy_fields(body, live, kept)
        new, old = text_fields([result]), text_fields([live])

        def differs_only_in_time(field: ObjectField) -> bool:
            if field[1] not in self._times.get(identity, ()) or field not in old:
                return False
            return field in self._opaque_times or _without_times(new[field]) == _without_times(old[field])

        changed = [field for field, text in new.items() if old.get(field) != text]
        if all(map(differs_only_in_time, changed)):
            result = copy_fields(result, live, [path for _, path in changed])
        return result

    def unchanged_random_keys(self, body: Object) -> list[str]:
        """Return the object's keys that depend on random() and came out as the cluster has them."""
        identity = ObjectId.of(body)
        return [
            field[1][1]
            for field, text in (text_fields([body]) if self._random else {}).items()
            if field in self._random and field[1][0] in DATA_FIELDS.get(identity.kind, ())
            if text == self._live_text(field)
        ]

    def _keep_opaque_draw(self, call: Draw, fields: list[ObjectField]) -> None:
        """Keep the fields that depend on an opaque draw. Raises InputError if they may depend on a value too."""
        for rule in self._rules:
            named = [field for field in fields if re.search(rf'["(/]{re.escape(field[1][-1])}[")\\,}} ]', rule.text)]
            # Other generate and mutate-existing rules run later, and see the fields that were kept.
            is_involved = rule.full_name == call.rule or (named and rule.stage == "mutate")
            if is_involved and _READS_VALUES.search(rule.text):
                identity, path = (named or fields)[0]
                raise InputError(
                    f"rule {rule.name} reads values, and {field_name(path if named else path[:-1])} of {identity} "
                    "hides random text, so a rerun cannot tell whether it is up to date; give that text a key of its "
                    "own, just as random() makes it",
                    rule.location,
                )
        # What came from one draw is kept together or made anew together.
        if all(self._live_text(field) is not None for field in fields):
            for field in fields:
                self.keep(field)

    def _add_opaque_time(self, field: ObjectField) -> None:
        """Note a field with an opaque time. Raises InputError if it is a key that may depend on a value too."""
        identity, path = field
        if path[0] != "metadata":
            for rule in self._rules:
                if rule.reads_clock and _READS_VALUES.search(rule.text):
                    raise InputError(
                        f"rule {rule.name} reads values, and {field_name(path[:-1])} of {identity} hides the time, so "
                        "a rerun cannot tell whether it is up to date; write the time just as time_now() gives it",
                        rule.location,
                    )
        self._opaque_times.add(field)

    def _run(
        self, run_rules: RunRules, instead: dict[Draw, str] | None = None, later: int = 0
    ) -> tuple[dict[ObjectField, str], dict[Draw, str]]:
        """Return the fields and the draws of a trial run, with some draws replaced or with the clock moved on."""
        replay = Replay(ChainMap(instead or {}, self._texts), self._now + later)
        with replaying(replay):
            return text_fields(run_rules()), replay.drawn

    def _live(self, identity: ObjectId) -> Object | None:
        api_version, kind, namespace, name = identity
        if self._cluster is None or api_version != "v1" or kind not in (*DATA_FIELDS, "Namespace") or not name:
            return None
        return self._cluster.get(api_version, plural(kind), namespace, name)

    def _live_text(self, field: ObjectField) -> str | None:
        identity, path = field
        return decoded_text(identity.kind, path, value_at(self.live(identity), path, None))


def refuse_new_names(rule: PolicyRule, one: Iterable[Object], other: Iterable[Object]) -> None:
    """Raise InputError if two runs of a rule generated objects of different names."""
    if list(map(ObjectId.of, one)) != list(map(ObjectId.of, other)):
        raise InputError(
            f"rule {rule.name} names an object by random() or the time, so each run would make one more", rule.location
        )


def _without_times(text: str) -> str:
    return _TIME.sub("T", text)
