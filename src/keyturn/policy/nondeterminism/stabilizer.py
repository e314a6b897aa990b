"""Keeping what rules make of random() and the time as the cluster has it, so that a rerun writes nothing.

Random text is read back from the live object, and the rules run again with it. So a URL that holds a password follows
a new host and keeps the password. Where the text cannot be read back, as from a hash, the fields themselves are kept.
"""

import re
import time
from collections import ChainMap
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from functools import cache
from typing import TypeAlias, TypeVar

import re2

from keyturn.errors import InputError
from keyturn.go.encoding import from_bytes, runes
from keyturn.kube.data import DATA_FIELDS, decode_base64, is_base64_field
from keyturn.kube.fields import field_name
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, value_at
from keyturn.policy.jmespath import ArgumentError, Draw, Replay, another, compile_regex, fixed, random_text
from keyturn.policy.lookups import Cluster
from keyturn.policy.objects import plural
from keyturn.policy.results import ObjectId
from keyturn.policy.rules import Policies, PolicyRule

ObjectField: TypeAlias = tuple[ObjectId, NamedPath]
# Runs some rules, and gives the objects that they write, as stored.
RunRules: TypeAlias = Callable[[], Iterable[Object]]
_SECTIONS = (("data",), ("binaryData",), ("metadata", "labels"), ("metadata", "annotations"))
_TIME = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d")
_READS_VALUES = re.compile(r"\.(?:data|binaryData)\b")
_SECOND = 10**9
_T = TypeVar("_T")


class Stabilizer:
    """Serves one run. Without a `cluster` it only holds random text and the time still."""

    def __init__(self, policies: Policies, cluster: Cluster | None) -> None:
        self._rules = policies.rules
        self._cluster = cluster
        self.is_live = cluster is not None
        self._texts: dict[Draw, str] = {}
        self._now = time.time_ns()
        self._kept: dict[ObjectId, set[NamedPath]] = {}
        self._times: dict[ObjectId, set[NamedPath]] = {}
        self._random: set[ObjectField] = set()
        # Times in some other form than RFC 3339, which cannot be told from the text around them.
        self._stamps: set[ObjectField] = set()
        self.live = cache(self._live)

    def fixed(self) -> AbstractContextManager[None]:
        return fixed(Replay(self._texts, self._now))

    def twice(self, make: Callable[[], _T]) -> tuple[_T, _T]:
        """What `make` gives now, and what it gives a second later with other random text."""
        with self.fixed():
            first = make()
        with fixed(Replay({}, self._now + _SECOND, self._texts)):
            return first, make()

    def settle(
        self, make: RunRules, is_left_alone: Callable[[ObjectField], bool] = lambda _: False
    ) -> list[ObjectField]:
        """Choose the random texts for the rules that `make` runs.

        Returns the varying fields that the rules leave alone if they are there, such as `+(key)`, and that the cluster
        has. Put those in the input and call again, or `keep` them.
        """
        if self._cluster is None:
            return []
        base, drawn = self._run(make)
        self._texts |= drawn
        reach = {
            call: _changed(base, self._run(make, {call: another(text, call.regex, random_text)})[0])
            for call, text in drawn.items()
        }
        times = _changed(base, later := self._run(make, later=_SECOND)[0])
        for identity, path in times:
            self._times.setdefault(identity, set()).add(path)
        random: set[ObjectField] = set().union(*reach.values())
        self._random |= random
        found: dict[Draw, str] = {}
        # A field that holds nothing else is the best witness, and the shortest.
        for field in sorted(random, key=lambda field: (len(base[field]), field)):
            if (text := self._live_text(field)) is not None:
                shown = {drawn[call]: call for call in drawn if field in reach[call] and drawn[call]}
                found = _read_back(base[field], shown, text) | found
        self._texts |= found
        optional = set(filter(is_left_alone, random | times))
        for call, fields in reach.items():
            if fields and optional.isdisjoint(fields) and not any(drawn[call] in base[field] for field in fields):
                self._keep_whole(call, sorted(fields))
        for field in sorted(times - optional):
            if _timeless(base[field]) != _timeless(later[field]):
                self._add_stamp(field)
        return sorted(field for field in optional if self._live_text(field) is not None)

    def keep(self, field: ObjectField) -> None:
        if self._live_text(field) is not None:
            self._kept.setdefault(field[0], set()).add(field[1])

    def steadied(self, body: Object) -> Object:
        """With the fields that are kept. A time is kept too, unless something else in the object changes."""
        identity = ObjectId.of(body)
        if not (identity in self._kept or identity in self._times) or not (live := self.live(identity)):
            return body
        kept = [path for path in self._kept.get(identity, ()) if value_at(body, path, None) is not None]
        result: Object = copy_fields(body, live, kept)
        new, old = fields_of([result]), fields_of([live])
        changed = [field for field, text in new.items() if old.get(field) != text]
        times = self._times.get(identity, ())
        if all(
            field[1] in times
            and field in old
            and (field in self._stamps or _timeless(new[field]) == _timeless(old[field]))
            for field in changed
        ):
            result = copy_fields(result, live, [path for _, path in changed])
        return result

    def standing_keys(self, body: Object) -> list[str]:
        """The random keys that came out as the cluster has them."""
        identity = ObjectId.of(body)
        return [
            field[1][1]
            for field, text in (fields_of([body]) if self._random else {}).items()
            if field in self._random and field[1][0] in DATA_FIELDS.get(identity.kind, ())
            if text == self._live_text(field)
        ]

    def _keep_whole(self, call: Draw, fields: list[ObjectField]) -> None:
        for rule in self._rules:
            named = [field for field in fields if re.search(rf'["(/]{re.escape(field[1][-1])}[")\\,}} ]', rule.text)]
            # Other generate rules and targets run once this object is settled.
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

    def _add_stamp(self, field: ObjectField) -> None:
        identity, path = field
        if path[0] != "metadata":
            for rule in self._rules:
                if rule.reads_clock and _READS_VALUES.search(rule.text):
                    raise InputError(
                        f"rule {rule.name} reads values, and {field_name(path[:-1])} of {identity} hides the time, so "
                        "a rerun cannot tell whether it is up to date; write the time just as time_now() gives it",
                        rule.location,
                    )
        self._stamps.add(field)

    def _run(
        self, make: RunRules, instead: dict[Draw, str] | None = None, later: int = 0
    ) -> tuple[dict[ObjectField, str], dict[Draw, str]]:
        replay = Replay(ChainMap(instead or {}, self._texts), self._now + later)
        with fixed(replay):
            return fields_of(make()), replay.drawn

    def _live(self, identity: ObjectId) -> Object | None:
        api_version, kind, namespace, name = identity
        if self._cluster is None or api_version != "v1" or kind not in (*DATA_FIELDS, "Namespace") or not name:
            return None
        return self._cluster.get(api_version, plural(kind), namespace, name)

    def _live_text(self, field: ObjectField) -> str | None:
        identity, path = field
        return _text(identity.kind, path, value_at(self.live(identity), path, None))


def refuse_new_names(rule: PolicyRule, one: Iterable[Object], other: Iterable[Object]) -> None:
    """`one` and `other` are what the rule generates in two runs."""
    if list(map(ObjectId.of, one)) != list(map(ObjectId.of, other)):
        raise InputError(
            f"rule {rule.name} names an object by random() or the time, so each run would make one more", rule.location
        )


def fields_of(bodies: Iterable[Object]) -> dict[ObjectField, str]:
    found = {}
    for body in bodies:
        identity = ObjectId.of(body)
        for section in _SECTIONS:
            entries = value_at(body, section, None)
            for key, value in entries.items() if isinstance(entries, dict) else ():
                if (text := _text(identity.kind, section, value)) is not None:
                    found[identity, (*section, key)] = text
    return found


def _text(kind: str, path: NamedPath, value: object) -> str | None:
    if not isinstance(value, str):
        return None
    try:
        return from_bytes(decode_base64(value)) if is_base64_field(kind, path[0]) else value
    except ValueError:
        return None


def _timeless(text: str) -> str:
    return _TIME.sub("T", text)


def _changed(base: dict[ObjectField, str], other: dict[ObjectField, str]) -> set[ObjectField]:
    return {field for field, text in base.items() if other.get(field, text) != text}


def _read_back(made: str, shown: dict[str, Draw], live: str) -> dict[Draw, str]:
    """The random texts with which `made` would be `live`."""
    if made in shown:
        return {shown[made]: live}
    if not shown:
        return {}
    pieces = re.split(f"({'|'.join(map(re.escape, sorted(shown, key=len, reverse=True)))})", made)
    calls = {f"draw{at}": shown[piece] for at, piece in enumerate(pieces) if at % 2}
    regex = "".join(
        f"(?P<draw{at}>{shown[piece].regex.removeprefix('^').removesuffix('$')})"
        if at % 2
        else re2.escape(runes(piece))
        for at, piece in enumerate(pieces)
    )
    try:
        match = compile_regex(regex).fullmatch(runes(live))
    except ArgumentError:
        return {}
    return {call: match[group] for group, call in calls.items()} if match else {}
