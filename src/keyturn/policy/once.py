"""Keeping a transform from being applied to its own result.

A rule that would change its own result leaves a marker: an annotation that names those fields, and holds nothing
derived from their values. On a later request the rule leaves a field alone if
- the request vouches for it, by bringing the marker along with the value; or
- it is as stored, and the rule would only be working on its own result.
"""

import hashlib
import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from keyturn.errors import KeyturnError
from keyturn.kube.fields import REMOVE
from keyturn.kube.objects import Object
from keyturn.policy.changes import Path, at, differences, taking
from keyturn.policy.jmespath import chance
from keyturn.policy.run import Run, Session

PREFIX = "transformed.keyturn.dev/"
Patcher: TypeAlias = Callable[[Run], Object | None]
_ANNOTATIONS = ("metadata", "annotations")


class Marker(NamedTuple):
    fields: frozenset[Path]
    # How often admission has written it, which makes each of those writes a new marker. 0 if it was made offline.
    writes: int

    @classmethod
    def read(cls, view: Object | None, name: str) -> "Marker | None":
        try:
            found = json.loads(at(view, (*_ANNOTATIONS, name)))
            fields = frozenset(tuple(map(str, path)) for path in found["fields"] if path)
            return cls(fields, int(found.get("count", 0)))
        except (TypeError, ValueError, LookupError, OverflowError, RecursionError):
            return None

    def text(self, rule: str) -> str:
        counted = {"count": self.writes} if self.writes else {}
        return json.dumps({"rule": rule, "fields": sorted(self.fields), **counted}, separators=(",", ":"))


def marker_name(rule: str) -> str:
    return PREFIX + hashlib.sha256(rule.encode()).hexdigest()[:16]


class _Turn(NamedTuple):
    run: Run
    # The fields that the rule changed, and those that the request vouched for.
    changed: list[Path]
    vouched: frozenset[Path]


class Once:
    """Serves one request. Paths are those of a rule's view."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._turns: list[_Turn] = []

    def apply(self, run: Run, patcher: Patcher) -> Object | None:
        """What `patcher` makes, but for the fields that are not to be transformed again."""
        if not run.rule.may_compound:
            return patcher(run)
        session, name = self._session, marker_name(run.rule.full_name)
        sent, old = run.view_of(session.object), session.old and run.view_of(session.old)
        brought, stored = Marker.read(sent, name), Marker.read(old, name)
        vouched = brought.fields if brought and self._vouches(run, brought, stored, name) else frozenset()
        # An earlier rule may have reset a field, and then it is raw again.
        kept = {path for path in vouched if at(run.view, path) == at(sent, path)}
        marked = {path for path in (stored.fields if stored else ()) if at(run.view, path) == at(old, path)}
        turn = _Turn(run, [], vouched)
        self._turns.append(turn)
        try:
            body = patcher(run)
        except KeyturnError:
            # Decoding twice fails, and so does renaming a key twice.
            if (vouched and kept == vouched) or (stored and stored.fields and marked == stored.fields):
                return run.body
            raise
        if body is None or body is run.body:
            return body
        after = run.view_of(body)
        changed = list(differences(run.view, after))
        if old:
            unchanged = [path for path in changed if path not in kept and at(run.view, path) == at(old, path)]
            kept |= self._own_results(run, after, unchanged, marked, patcher)
        if held := [path for path in changed if path in kept]:
            # What comes out the same without these fields is set and not transformed, so no marker stands in its way.
            without = _trial(run, taking(run.view, {}, held), patcher)
            kept -= {path for path in held if without is not None and at(without, path) == at(after, path) != REMOVE}
        turn.changed.extend(path for path in changed if path not in kept)
        if len(turn.changed) == len(changed):
            return body
        return run.with_view(taking(run.view, after, turn.changed)) if turn.changed else run.body

    def mark(self, body: Object, patcher: Patcher) -> Object:
        """The final object, with the marker of each rule that would change it again."""
        session = self._session
        for run, changed, vouched in self._turns:
            final, name = run.on(body), marker_name(run.rule.full_name)
            again = _trial(final, final.view, patcher)
            fields = set(changed if again is None else differences(final.view, again))
            if fields and again and run.rule.reads_clock and _trial(final, again, patcher) == again:
                # The clock moved on, and no more than that.
                continue
            old = session.old and run.view_of(session.old)
            stored = Marker.read(old, name)
            if any(not old or at(final.view, path) != at(old, path) for path in fields - vouched):
                earlier = [each for each in (stored, Marker.read(final.view, name)) if each]
                count = 0 if session.request.offline else max((each.writes for each in earlier), default=0) + 1
                text = Marker(frozenset(fields), count).text(run.rule.full_name)
            elif stored and fields and not Marker.read(final.view, name):
                # A replace dropped it. With it back, sending the same raw value again writes nothing.
                text = at(old, (*_ANNOTATIONS, name))
            else:
                continue
            source = {"metadata": {"annotations": {name: text}}}
            body = final.with_view(taking(final.view, source, [(*_ANNOTATIONS, name)]))
        return body

    def _vouches(self, run: Run, brought: Marker, stored: Marker | None, name: str) -> bool:
        if brought != stored:
            return True
        # An offline marker is the same with every value, and a patch carries it along unasked. So it counts only if
        # whoever wrote this request's changes is also its owner.
        session = self._session
        entries = at(session.object, ("metadata", "managedFields"), None)
        if brought.writes or not isinstance(entries, list):
            return False
        owned = [at(entry, ("fieldsV1",), None) for entry in entries]
        owned = [fields for fields in owned if _has(fields, (*run.prefix, *_ANNOTATIONS, name))]
        written = [path for path in differences(session.old, session.object) if path[:1] != ("metadata",)]
        written += [(*run.prefix, *path) for path in brought.fields if self._is_new(run, path)]
        return any(_has(fields, path) for fields in owned for path in written)

    def _is_new(self, run: Run, path: Path) -> bool:
        return bool(at(self._session.object, (*run.prefix, *path)) != at(self._session.old, (*run.prefix, *path)))

    def _own_results(
        self, run: Run, after: Object, unchanged: list[Path], marked: set[Path], patcher: Patcher
    ) -> set[Path]:
        """Of the stored fields that the rule would change, those that it would change only for what they hold."""
        found = set()
        if self._session.old and not marked.isdisjoint(unchanged):
            before = _trial(run, run.view_of(self._session.old), patcher)
            found = {path for path in unchanged if path in marked and before and at(before, path) == at(after, path)}
        if rest := [path for path in unchanged if path not in found]:
            # A field that is derived from others comes out the same whatever it held.
            again = _trial(run, taking(run.view, after, rest), patcher)
            found |= {path for path in rest if again is None or at(again, path) != at(after, path)}
        return found


def _trial(run: Run, view: Object, patcher: Patcher) -> Object | None:
    """What the rule would make of `view`, or None if it would break."""
    trial = run if view is run.view else run.on(run.with_view(view))
    try:
        with chance.anew():
            body = patcher(trial)
    except KeyturnError:
        return None
    return trial.view if body is None else trial.view_of(body)


def _has(fields: Any, path: Path) -> bool:
    """Whether a set in managedFields' format holds a field."""
    for step in path:
        if not isinstance(fields, dict):
            return False
        item = "k:" + json.dumps({"name": step}, separators=(",", ":"))
        fields = fields.get(f"f:{step}", fields.get(item))
    return fields is not None
