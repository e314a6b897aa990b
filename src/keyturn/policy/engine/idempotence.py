"""Keeping a mutate rule from transforming its own result.

A rule that adds a prefix would add it again at every update. So each rule is tried on the final object too, and if it
would change some fields again, it leaves a marker that names them. On a later request the rule leaves a field alone in
two cases:

- The request claims that the field is transformed, by sending a marker along with the value.
- The field is as stored, and the rule would only be working on its own result.
"""

import json
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeAlias

from keyturn.errors import KeyturnError
from keyturn.kube.objects import Object
from keyturn.policy.diff import NamedPath, copy_fields, differences, same_fields, value_at
from keyturn.policy.engine.rule_run import RuleRun
from keyturn.policy.jmespath import replay
from keyturn.policy.markers import ANNOTATIONS, Marker, marker_name, with_marker
from keyturn.policy.request import RequestState

# Applies a rule, and returns the patched object, or None if the preconditions do not hold.
Patcher: TypeAlias = Callable[[RuleRun], Object | None]


class _Application(NamedTuple):
    run: RuleRun
    # The fields that the rule changed, and those that the request claims are transformed already.
    changed: list[NamedPath]
    claimed: frozenset[NamedPath]


class IdempotenceGuard:
    """Applies the mutate rules of one request, and then marks the result. Paths are those of a rule's view."""

    def __init__(self, state: RequestState) -> None:
        self._state = state
        self._applications: list[_Application] = []

    def apply(self, run: RuleRun, patcher: Patcher) -> Object | None:
        """Return what `patcher` makes, without its changes to fields that are transformed already."""
        if not run.rule.may_change_own_result:
            return patcher(run)
        state, name = self._state, marker_name(run.rule.full_name)
        sent, old = run.view_of(state.object), state.old and run.view_of(state.old)
        sent_marker, stored_marker = Marker.read(sent, name), Marker.read(old, name)
        claimed = (
            sent_marker.fields
            if sent_marker and self._is_claim_credible(run, sent_marker, stored_marker, name)
            else frozenset()
        )
        # An earlier rule may have reset a field, and then it is raw again.
        kept = same_fields(run.view, sent, claimed)
        marked = same_fields(run.view, old, stored_marker.fields if stored_marker else ())
        application = _Application(run, [], claimed)
        self._applications.append(application)
        try:
            body = patcher(run)
        except KeyturnError:
            # A rule may fail on its own result, as one that decodes a value or renames a key does.
            is_as_claimed = claimed and kept == claimed
            is_as_stored = stored_marker and stored_marker.fields and marked == stored_marker.fields
            if is_as_claimed or is_as_stored:
                return run.body
            raise
        if body is None or body is run.body:
            return body
        after = run.view_of(body)
        changed = list(differences(run.view, after))
        if old:
            as_stored = same_fields(run.view, old, changed) - kept
            unchanged = [path for path in changed if path in as_stored]
            kept |= self._own_results(run, after, unchanged, marked, patcher)
        if protected := [path for path in changed if path in kept]:
            # A field that comes out the same without its present value is set, not transformed. Markers allow that.
            without = _trial(run, copy_fields(run.view, {}, protected), patcher)
            if without is not None:
                removed = same_fields(after, {}, protected)
                kept -= same_fields(without, after, protected) - removed
        application.changed.extend(path for path in changed if path not in kept)
        if len(application.changed) == len(changed):
            return body
        return run.with_view(copy_fields(run.view, after, application.changed)) if application.changed else run.body

    def mark(self, body: Object, patcher: Patcher) -> Object:
        """Return the final object with the marker of each rule that would change it again."""
        state = self._state
        for run, changed, claimed in self._applications:
            final, name = run.on(body), marker_name(run.rule.full_name)
            again = _trial(final, final.view, patcher)
            fields = set(changed if again is None else differences(final.view, again))
            only_time_passed = fields and again and run.rule.reads_clock and _trial(final, again, patcher) == again
            if only_time_passed:
                continue
            old = state.old and run.view_of(state.old)
            stored_marker = Marker.read(old, name)
            unclaimed = fields - claimed
            new_values = unclaimed - same_fields(final.view, old, unclaimed) if old else unclaimed
            if new_values:
                earlier = [each for each in (stored_marker, Marker.read(final.view, name)) if each]
                count = 0 if state.request.offline else max((each.writes for each in earlier), default=0) + 1
                text = Marker(frozenset(fields), count).text(run.rule.full_name)
            elif stored_marker and fields and not Marker.read(final.view, name):
                # A replace dropped the marker. Put it back, so that sending the same raw value again writes nothing.
                text = value_at(old, (*ANNOTATIONS, name))
            else:
                continue
            body = final.with_view(with_marker(final.view, name, text))
        return body

    def _is_claim_credible(self, run: RuleRun, sent_marker: Marker, stored_marker: Marker | None, name: str) -> bool:
        """Whether the sender put the marker in this request, and did not just carry over the stored one."""
        if sent_marker != stored_marker:
            return True
        # An offline marker is the same with every value, and a patch carries it along unasked. So it counts only if
        # whoever wrote this request's changes is also its owner.
        state = self._state
        entries = value_at(state.object, ("metadata", "managedFields"), None)
        if sent_marker.writes or not isinstance(entries, list):
            return False
        marker = _FieldTree([(*run.prefix, *ANNOTATIONS, name)])
        owned = [fields for entry in entries if marker.meets(fields := value_at(entry, ("fieldsV1",), None))]
        written = [path for path in differences(state.old, state.object) if path[:1] != ("metadata",)]
        marked = {(*run.prefix, *path) for path in sent_marker.fields}
        written += marked - same_fields(state.object, state.old, marked)
        return any(map(_FieldTree(written).meets, owned))

    def _own_results(
        self, run: RuleRun, after: Object, unchanged: list[NamedPath], marked: set[NamedPath], patcher: Patcher
    ) -> set[NamedPath]:
        """Return those of the `unchanged` fields in which the rule would only transform its own earlier result."""
        found = set()
        if self._state.old and not marked.isdisjoint(unchanged):
            before = _trial(run, run.view_of(self._state.old), patcher)
            found = same_fields(before, after, marked.intersection(unchanged)) if before else set()
        if rest := [path for path in unchanged if path not in found]:
            # A field that is derived from others comes out the same whatever it held.
            again = _trial(run, copy_fields(run.view, after, rest), patcher)
            found |= set(rest) if again is None else set(rest) - same_fields(again, after, rest)
        return found


def _trial(run: RuleRun, view: Object, patcher: Patcher) -> Object | None:
    """Return what the rule would make of `view`, or None if it could not be evaluated."""
    trial = run if view is run.view else run.on(run.with_view(view))
    try:
        with replay.with_new_draws():
            body = patcher(trial)
    except KeyturnError:
        return None
    return trial.view if body is None else trial.view_of(body)


class _FieldTree:
    """Some paths, arranged so that one pass over an entry of managedFields finds whether it owns any of them."""

    def __init__(self, paths: Iterable[NamedPath] = ()) -> None:
        self._is_end = False
        # Each child stands under both of the names that managedFields may have for it: a field's and a list item's.
        self._children: dict[str, _FieldTree] = {}
        for path in paths:
            node = self
            for step in path:
                item = "k:" + json.dumps({"name": step}, separators=(",", ":"))
                child = node._children[item] = node._children.setdefault(f"f:{step}", _FieldTree())
                node = child
            node._is_end = True

    def meets(self, fields: Any) -> bool:
        """Whether a set of fields, in the format of managedFields, holds one of the paths."""
        if self._is_end:
            return fields is not None
        entries = fields.items() if isinstance(fields, dict) else ()
        return any(name in self._children and self._children[name].meets(below) for name, below in entries)
