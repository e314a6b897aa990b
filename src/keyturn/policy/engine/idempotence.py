"""Keeping a transform from being applied to its own result.

A rule that would change its own result leaves a marker: an annotation that names those fields, and holds nothing
derived from their values. On a later request the rule leaves a field alone if
- the request vouches for it, by bringing the marker along with the value; or
- it is as stored, and the rule would only be working on its own result.
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

from keyturn.errors import KeyturnError
from keyturn.kube.fields import REMOVE
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, differences, value_at
from keyturn.policy.engine.rule_run import RuleRun
from keyturn.policy.jmespath import replay
from keyturn.policy.markers import ANNOTATIONS, Marker, marker_name
from keyturn.policy.request import RequestState

Patcher: TypeAlias = Callable[[RuleRun], Object | None]


class _Turn(NamedTuple):
    run: RuleRun
    # The fields that the rule changed, and those that the request vouched for.
    changed: list[NamedPath]
    vouched: frozenset[NamedPath]


class IdempotenceGuard:
    """Serves one request. Paths are those of a rule's view."""

    def __init__(self, state: RequestState) -> None:
        self._state = state
        self._turns: list[_Turn] = []

    def apply(self, run: RuleRun, patcher: Patcher) -> Object | None:
        """What `patcher` makes, but for the fields that are not to be transformed again."""
        if not run.rule.may_compound:
            return patcher(run)
        state, name = self._state, marker_name(run.rule.full_name)
        sent, old = run.view_of(state.object), state.old and run.view_of(state.old)
        brought, stored = Marker.read(sent, name), Marker.read(old, name)
        vouched = brought.fields if brought and self._vouches(run, brought, stored, name) else frozenset()
        # An earlier rule may have reset a field, and then it is raw again.
        kept = {path for path in vouched if value_at(run.view, path) == value_at(sent, path)}
        marked = {path for path in (stored.fields if stored else ()) if value_at(run.view, path) == value_at(old, path)}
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
            unchanged = [
                path for path in changed if path not in kept and value_at(run.view, path) == value_at(old, path)
            ]
            kept |= self._own_results(run, after, unchanged, marked, patcher)
        if held := [path for path in changed if path in kept]:
            # What comes out the same without these fields is set and not transformed, so no marker stands in its way.
            without = _trial(run, copy_fields(run.view, {}, held), patcher)
            kept -= {
                path
                for path in held
                if without is not None and value_at(without, path) == value_at(after, path) != REMOVE
            }
        turn.changed.extend(path for path in changed if path not in kept)
        if len(turn.changed) == len(changed):
            return body
        return run.with_view(copy_fields(run.view, after, turn.changed)) if turn.changed else run.body

    def mark(self, body: Object, patcher: Patcher) -> Object:
        """The final object, with the marker of each rule that would change it again."""
        state = self._state
        for run, changed, vouched in self._turns:
            final, name = run.on(body), marker_name(run.rule.full_name)
            again = _trial(final, final.view, patcher)
            fields = set(changed if again is None else differences(final.view, again))
            if fields and again and run.rule.reads_clock and _trial(final, again, patcher) == again:
                # The clock moved on, and no more than that.
                continue
            old = state.old and run.view_of(state.old)
            stored = Marker.read(old, name)
            if any(not old or value_at(final.view, path) != value_at(old, path) for path in fields - vouched):
                earlier = [each for each in (stored, Marker.read(final.view, name)) if each]
                count = 0 if state.request.offline else max((each.writes for each in earlier), default=0) + 1
                text = Marker(frozenset(fields), count).text(run.rule.full_name)
            elif stored and fields and not Marker.read(final.view, name):
                # A replace dropped it. With it back, sending the same raw value again writes nothing.
                text = value_at(old, (*ANNOTATIONS, name))
            else:
                continue
            source = {"metadata": {"annotations": {name: text}}}
            body = final.with_view(copy_fields(final.view, source, [(*ANNOTATIONS, name)]))
        return body

    def _vouches(self, run: RuleRun, brought: Marker, stored: Marker | None, name: str) -> bool:
        if brought != stored:
            return True
        # An offline marker is the same with every value, and a patch carries it along unasked. So it counts only if
        # whoever wrote this request's changes is also its owner.
        state = self._state
        entries = value_at(state.object, ("metadata", "managedFields"), None)
        if brought.writes or not isinstance(entries, list):
            return False
        owned = [value_at(entry, ("fieldsV1",), None) for entry in entries]
        owned = [fields for fields in owned if _has(fields, (*run.prefix, *ANNOTATIONS, name))]
        written = [path for path in differences(state.old, state.object) if path[:1] != ("metadata",)]
        written += [(*run.prefix, *path) for path in brought.fields if self._is_new(run, path)]
        return any(_has(fields, path) for fields in owned for path in written)

    def _is_new(self, run: RuleRun, path: NamedPath) -> bool:
        return bool(
            value_at(self._state.object, (*run.prefix, *path)) != value_at(self._state.old, (*run.prefix, *path))
        )

    def _own_results(
        self, run: RuleRun, after: Object, unchanged: list[NamedPath], marked: set[NamedPath], patcher: Patcher
    ) -> set[NamedPath]:
        """Of the stored fields that the rule would change, those that it would change only for what they hold."""
        found = set()
        if self._state.old and not marked.isdisjoint(unchanged):
            before = _trial(run, run.view_of(self._state.old), patcher)
            found = {
                path
                for path in unchanged
                if path in marked and before and value_at(before, path) == value_at(after, path)
            }
        if rest := [path for path in unchanged if path not in found]:
            # A field that is derived from others comes out the same whatever it held.
            again = _trial(run, copy_fields(run.view, after, rest), patcher)
            found |= {path for path in rest if again is None or value_at(again, path) != value_at(after, path)}
        return found


def _trial(run: RuleRun, view: Object, patcher: Patcher) -> Object | None:
    """What the rule would make of `view`, or None if it would break."""
    trial = run if view is run.view else run.on(run.with_view(view))
    try:
        with replay.anew():
            body = patcher(trial)
    except KeyturnError:
        return None
    return trial.view if body is None else trial.view_of(body)


def _has(fields: Any, path: NamedPath) -> bool:
    """Whether a set in managedFields' format holds a field."""
    for step in path:
        if not isinstance(fields, dict):
            return False
        item = "k:" + json.dumps({"name": step}, separators=(",", ":"))
        fields = fields.get(f"f:{step}", fields.get(item))
    return fields is not None
