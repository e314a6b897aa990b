"""`patchStrategicMerge`: Kubernetes' strategic merge patch, with Kyverno's anchors.

`+(key)` adds a key only if it is missing. `(key)` and `<(key)` are conditions, as in `patterns`.
"""

from typing import Any

from keyturn.go.encoding import as_text, equal
from keyturn.kube.fields import REMOVE
from keyturn.kube.objects import Object, group_of
from keyturn.policy.jmespath import check_time
from keyturn.policy.results import RuleError
from keyturn.policy.rules.patterns import has_anchor, match_pattern
from keyturn.policy.variables import (
    Constant,
    Interpolation,
    ListTree,
    MapEntry,
    MapTree,
    Tree,
    VariableScope,
    from_data,
)

MERGE_ANCHORS = "(<+"
_DIRECTIVE = "$patch"
_NAMED = ("containers", "initContainers", "ephemeralContainers", "env", "volumes", "imagePullSecrets", "secrets")
# Kubernetes merges the items of these lists by a key, and replaces any other list whole.
_MERGE_KEYS = {
    **dict.fromkeys((*_NAMED, "resourceClaims", "schedulingGates", "webhooks"), ("name",)),
    "volumeMounts": ("mountPath",),
    "volumeDevices": ("devicePath",),
    "ports": ("containerPort", "port"),
    "hostAliases": ("ip",),
    "topologySpreadConstraints": ("topologyKey",),
    "ownerReferences": ("uid",),
    "conditions": ("type",),
}


class _Unmet(Exception):
    """A conditional anchor does not hold. That rules out its list item, or if there is none the whole patch."""


class _UnmetGlobally(Exception):
    """A global anchor does not hold."""


def strategic_merge(patch: Tree, body: Object, scope: VariableScope) -> Any:
    """Return the patched object, which shares whatever is unchanged. If nothing changes, return `body` itself."""
    group = group_of(body)
    is_built_in = "." not in group or group.endswith(".k8s.io")
    try:
        return _Merger(scope, is_built_in).merge(patch, body, "")
    except (_Unmet, _UnmetGlobally):
        return body


class _Merger:
    """Merges a patch into a value. `REMOVE` stands for an absent field, and an unchanged value is returned itself."""

    def __init__(self, scope: VariableScope, is_built_in: bool) -> None:
        self._scope = scope
        self._is_built_in = is_built_in

    def merge(self, patch: Tree, present: Any, name: str) -> Any:
        check_time()
        if isinstance(patch, Interpolation):
            patch = from_data(patch.render(self._scope.with_current(present)))
        if isinstance(patch, MapTree):
            return self._merge_map(patch, present)
        if isinstance(patch, ListTree):
            return self._merge_list(patch, present, name)
        assert isinstance(patch, Constant)
        return REMOVE if patch.value is None else present if equal(patch.value, present) else patch.value

    def _merge_map(self, patch: MapTree, present: Any) -> Any:
        body = present if isinstance(present, dict) else {}
        entries = [entry for entry in patch.entries if self._is_to_write(entry, body)]
        directive = _directive(patch)
        if directive == "delete":
            return REMOVE
        base = {} if directive == "replace" else body
        result = dict(base)
        for entry in entries:
            key = entry.name(self._scope)
            value = self.merge(entry.child, base.get(key, REMOVE), key)
            if value is REMOVE:
                result.pop(key, None)
            else:
                result[key] = value
        is_same = result.keys() == body.keys() and all(value is body[key] for key, value in result.items())
        return present if is_same and (patch.entries or isinstance(present, dict)) else result

    def _is_to_write(self, entry: MapEntry, body: dict[str, Any]) -> bool:
        """Whether an entry of the patch is to be written. Raises if the entry is a condition that does not hold."""
        if not entry.anchor:
            return entry.source != _DIRECTIVE
        key = entry.name(self._scope)
        if entry.anchor == "+":
            return key not in body
        # `(emptyDir): {+(sizeLimit): ...}` asks only that the key be there, and adds to it.
        adds = isinstance(entry.child, MapTree) and any(inner.anchor == "+" for inner in entry.child.entries)
        if key not in body or (not adds and match_pattern(entry.child, body[key], self._scope)):
            raise _UnmetGlobally if entry.anchor == "<" else _Unmet
        return adds

    def _merge_list(self, patch: ListTree, present: Any, name: str) -> Any:
        items = list(present) if isinstance(present, list) else []
        keys = _MERGE_KEYS.get(name, ()) if self._is_built_in or name == "ownerReferences" else ()
        plain: list[Tree] = []
        for item in patch.items:
            check_time()
            if isinstance(item, Interpolation):
                item = from_data(item.render(self._scope))
            if has_anchor(item, "<"):
                self._require_any(item, items)
            elif has_anchor(item, "(") or (has_anchor(item, "+") and not self._merge_key(item, keys)):
                items = self._merge_into_each(item, items, keys)
            else:
                plain.append(item)
        # An item such as `{$patch: replace}` is about the list itself.
        directives = [
            item for item in plain if isinstance(item, MapTree) and len(item.entries) == 1 and _directive(item)
        ]
        if directives:
            items, plain = [], [item for item in plain if not any(item is directive for directive in directives)]
        if plain or not patch.items:
            items = self._merge_plain_items(plain, items, keys, name)
        stays_absent = patch.items and not items and present is REMOVE
        return present if stays_absent or equal(items, present) else items

    def _require_any(self, patch: Tree, items: list[Any]) -> None:
        """Raise `_UnmetGlobally` unless the patch's conditions hold for at least one item."""
        for item in items:
            try:
                self.merge(patch, item, "")
                return
            except (_Unmet, _UnmetGlobally):
                continue
        raise _UnmetGlobally

    def _merge_into_each(self, patch: Tree, items: list[Any], keys: tuple[str, ...]) -> list[Any]:
        merge_key = self._merge_key(patch, keys)
        merged = []
        for item in items:
            try:
                is_meant = isinstance(item, dict) and (merge_key is None or item.get(merge_key[0]) == merge_key[1])
                merged.append(self.merge(patch, item, "") if is_meant else item)
            except _Unmet:
                merged.append(item)
        return [item for item in merged if item is not REMOVE]

    def _merge_plain_items(self, patches: list[Tree], items: list[Any], keys: tuple[str, ...], name: str) -> list[Any]:
        """Merge the items that have no anchor, by their key if the list has one.

        New items go first, as in Kyverno. The others keep their order, which matters to init containers and env.
        """
        if not keys:
            fresh = [self.merge(patch, REMOVE, "") for patch in patches]
            fresh = [item for item in fresh if item is not REMOVE]
            if name != "finalizers":
                return fresh
            present = set(map(as_text, items))
            return [item for item in fresh if as_text(item) not in present] + items
        added = []
        for patch in patches:
            check_time()
            merge_key = self._merge_key(patch, keys)
            if merge_key is None:
                raise RuleError(f"an item of {name} in the patch needs its {keys[0]}, or an anchor")
            if any(isinstance(item, dict) and item.get(merge_key[0]) == merge_key[1] for item in items):
                items = self._merge_into_each(patch, items, keys)
            elif (item := self.merge(patch, REMOVE, "")) is not REMOVE:
                added.append(item)
        return added + items

    def _merge_key(self, patch: Tree, keys: tuple[str, ...]) -> tuple[str, Any] | None:
        """Return the name and value of the key by which an item of the patch finds its counterpart, if it has one."""
        for entry in patch.entries if isinstance(patch, MapTree) else ():
            if not entry.anchor and (key := entry.name(self._scope)) in keys:
                return key, entry.child.render(self._scope)
        return None


def _directive(patch: MapTree) -> Any:
    """Return the value of `$patch`. Only the policy's own text can give one, as inserted keys have no source."""
    entry = next((entry for entry in patch.entries if entry.source == _DIRECTIVE), None)
    return entry.child.value if entry and isinstance(entry.child, Constant) else None
