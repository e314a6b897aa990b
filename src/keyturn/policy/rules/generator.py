"""x"""

from collections.abc import Iterator
from typing import Any, Final

from keyturn.kube.objects import Object
from keyturn.kube.refs import is_name, is_namespace
from keyturn.policy import ownership
from keyturn.policy.diff import value_at
from keyturn.policy.lookups import ApiAddress
from keyturn.policy.objects import as_stored, check_written, is_cluster_scoped, parse_kind, plural
from keyturn.policy.results import ObjectId, RuleError
from keyturn.policy.rules.conditions import Foreach
from keyturn.policy.selectors import check_selector, selects
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import TextField, VariableScope, compile_tree

_RECIPE = ("apiVersion", "kind", "name", "namespace", "uid", "data", "clone", "cloneList")


class MissingSourceError(RuleError):
    """The desired set is known, and empty: a copy follows its source."""


class Generator:
    stage: Final = "generate"

    def __init__(self, node: PolicyNode, spec: PolicyNode) -> None:
        node.allow(*_RECIPE, "foreach", "synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete")
        self.synchronize = node["synchronize"].flag(False)
        # For the controller: whether triggers older than the policy count.
        for_policy = spec["generateExisting"].flag(spec["generateExistingOnPolicyUpdate"].flag(False))
        self.covers_existing = node["generateExisting"].flag(for_policy)
        # Only checked: objects outlive their rule whatever this says.
        node["orphanDownstreamOnPolicyDelete"].flag(False)
        self._recipes: list[tuple[Foreach | None, _Recipe]] = [(None, _Recipe(node))] if not node["foreach"] else []
        for each in node["foreach"].items():
            node.one_of("data", "clone", "cloneList", "foreach")
            each.allow(*_RECIPE, "list", "context", "preconditions")
            self._recipes.append((Foreach(each, 0), _Recipe(each)))

    def make(self, scope: VariableScope, policy_text: str) -> Iterator[Object]:
        for loop, recipe in self._recipes:
            for inner in loop.scopes(scope) if loop else [scope]:
                for body in recipe.make(inner):
                    yield check_written({}, body, policy_text)


class _Recipe:
    def __init__(self, node: PolicyNode) -> None:
        # Kyverno lets a rule give none of these, for an object with no content.
        self._way = node.one_of("data", "clone", "cloneList", default="data")
        is_list = self._way == "cloneList"
        self._kind, self._name = (TextField(node[name], "" if is_list else None) for name in ("kind", "name"))
        self._api_version, self._namespace = TextField(node["apiVersion"], ""), TextField(node["namespace"], "")
        self._data = compile_tree(node["data"])
        source = node["cloneList"].allow("namespace", "kinds", "selector") if is_list else node["clone"]
        if self._way == "clone":
            source.allow("namespace", "name")
        self._source_namespace = TextField(source["namespace"], "")
        self._source_name = TextField(source["name"], None if self._way == "clone" else "")
        self._kinds = [parse_kind(kind) for kind in source["kinds"].texts()]
        self._selector = compile_tree(check_selector(source["selector"]))
        if is_list and not self._kinds:
            raise source.error("cloneList needs kinds")

    def make(self, scope: VariableScope) -> Iterator[Object]:
        reader = scope.reader
        namespace = self._namespace.render(scope) or reader.home
        source_namespace = self._source_namespace.render(scope) or reader.home
        if self._way == "cloneList":
            selector: Any = self._selector.render(scope) or {}

            def is_chosen(source: Object) -> bool:
                labels = value_at(source, ("metadata", "labels"), None) or {}
                return selects(selector, labels) and ObjectId.of(source).namespace != namespace

            for api_version, kind in self._kinds:
                for source in reader.select(ApiAddress(api_version, plural(kind), source_namespace), is_chosen):
                    identity = ObjectId(api_version, kind, namespace, ObjectId.of(source).name)
                    yield _placed(ownership.copied(source), identity, scope)
            return
        usual_version, kind = parse_kind(self._kind.render(scope))
        identity = ObjectId(self._api_version.render(scope) or usual_version, kind, namespace, self._name.render(scope))
        if self._way == "data":
            yield _placed(self._data.render(scope) or {}, identity, scope)
            return
        address = ApiAddress(identity.api_version, plural(kind), source_namespace, self._source_name.render(scope))
        if address[2:] != identity[2:]:
            found = reader.get(address)
            if found is None:
                name, place = self._source_name.shown(scope), self._source_namespace.shown(scope) or reader.home
                raise MissingSourceError(f"the source to clone, {ObjectId('', kind, place, name)}, does not exist")
            yield _placed(ownership.copied(found), identity, scope)


def _placed(content: Any, identity: ObjectId, scope: VariableScope) -> Object:
    api_version, kind, namespace, name = identity
    scope.reader.confine(namespace, kind)
    if not isinstance(content, dict) or not isinstance(content.get("metadata") or {}, dict):
        raise RuleError("generate.data and its metadata must be mappings")
    # The names of roles and their bindings may have colons.
    if not is_name(name if api_version == "v1" else name.replace(":", "-")):
        raise RuleError("the generated name is not valid: use up to 253 lower-case letters, digits, '-' and '.'")
    if not is_namespace(namespace) and (namespace or (api_version == "v1" and not is_cluster_scoped(kind))):
        raise RuleError("generate.namespace is missing or not a valid name")
    place = {"name": name} | ({"namespace": namespace} if namespace and not is_cluster_scoped(kind) else {})
    rest = {key: value for key, value in (content.get("metadata") or {}).items() if key not in ("name", "namespace")}
    head = {"apiVersion": api_version, "kind": kind, "metadata": place | rest}
    return as_stored(head | {key: value for key, value in content.items() if key not in head})
