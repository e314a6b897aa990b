"""The action of a generate rule, which makes objects from `data` or clones them from the cluster."""

from collections.abc import Iterator
from typing import Any, Final

from keyturn.kube.metadata import labels
from keyturn.kube.objects import Object
from keyturn.kube.refs import is_name, is_namespace
from keyturn.policy import ownership
from keyturn.policy.jmespath import allow_time_for
from keyturn.policy.lookups import ApiAddress
from keyturn.policy.objects import as_stored, check_written, is_cluster_scoped, parse_kind, plural
from keyturn.policy.results import ObjectId, RuleError
from keyturn.policy.rules.conditions import Foreach
from keyturn.policy.selectors import check_selector, selects
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables import TextField, VariableScope, compile_tree

_OBJECT_FIELDS = ("apiVersion", "kind", "name", "namespace", "uid", "data", "clone", "cloneList")


class MissingSourceError(RuleError):
    """The object to clone does not exist. The rule is then known to want nothing, so an old clone is pruned."""


class Generator:
    """The `generate` block of a rule."""

    stage: Final = "generate"

    def __init__(self, node: PolicyNode, spec: PolicyNode) -> None:
        node.allow(*_OBJECT_FIELDS, "foreach", "synchronize", "generateExisting", "orphanDownstreamOnPolicyDelete")
        self.synchronize = node["synchronize"].flag(False)
        # Whether the controller also runs the rule for triggers that are older than the policy.
        for_policy = spec["generateExisting"].flag(spec["generateExistingOnPolicyUpdate"].flag(False))
        self.covers_existing = node["generateExisting"].flag(for_policy)
        # The field is only checked, since generated objects outlive their rule whatever it says.
        node["orphanDownstreamOnPolicyDelete"].flag(False)
        self._specs: list[tuple[Foreach | None, _ObjectSpec]] = (
            [(None, _ObjectSpec(node))] if not node["foreach"] else []
        )
        for each in node["foreach"].items():
            node.one_of("data", "clone", "cloneList", "foreach")
            each.allow(*_OBJECT_FIELDS, "list", "context", "preconditions")
            self._specs.append((Foreach(each, 0), _ObjectSpec(each)))

    def make(self, scope: VariableScope, policy_text: str) -> Iterator[Object]:
        """Yield the objects that the rule asks for. Raises RuleError for one that the API server would refuse."""
        for loop, object_spec in self._specs:
            for inner in loop.scopes(scope) if loop else [scope]:
                for body in object_spec.make(inner):
                    allow_time_for(body)
                    yield check_written({}, body, policy_text)


class _ObjectSpec:
    """One `data`, `clone` or `cloneList`, with the place where its objects go."""

    def __init__(self, node: PolicyNode) -> None:
        # Kyverno lets a rule give none of these, for an object with no content.
        self._method = node.one_of("data", "clone", "cloneList", default="data")
        is_list = self._method == "cloneList"
        self._kind, self._name = (TextField(node[name], "" if is_list else None) for name in ("kind", "name"))
        self._api_version, self._namespace = TextField(node["apiVersion"], ""), TextField(node["namespace"], "")
        self._data = compile_tree(node["data"])
        source = node["cloneList"].allow("namespace", "kinds", "selector") if is_list else node["clone"]
        if self._method == "clone":
            source.allow("namespace", "name")
        self._source_namespace = TextField(source["namespace"], "")
        self._source_name = TextField(source["name"], None if self._method == "clone" else "")
        self._kinds = [parse_kind(kind) for kind in source["kinds"].texts()]
        self._selector = compile_tree(check_selector(source["selector"]))
        if is_list and not self._kinds:
            raise source.error("cloneList needs kinds")

    def make(self, scope: VariableScope) -> Iterator[Object]:
        reader = scope.reader
        namespace = self._namespace.render(scope) or reader.home
        source_namespace = self._source_namespace.render(scope) or reader.home
        if self._method == "cloneList":
            selector: Any = self._selector.render(scope) or {}

            def is_chosen(source: Object) -> bool:
                return selects(selector, labels(source)) and ObjectId.of(source).namespace != namespace

            for api_version, kind in self._kinds:
                for source in reader.select(ApiAddress(api_version, plural(kind), source_namespace), is_chosen):
                    identity = ObjectId(api_version, kind, namespace, ObjectId.of(source).name)
                    yield _with_identity(ownership.clone_of(source), identity, scope)
            return
        usual_version, kind = parse_kind(self._kind.render(scope))
        identity = ObjectId(self._api_version.render(scope) or usual_version, kind, namespace, self._name.render(scope))
        if self._method == "data":
            yield _with_identity(self._data.render(scope) or {}, identity, scope)
            return
        address = ApiAddress(identity.api_version, plural(kind), source_namespace, self._source_name.render(scope))
        is_own_source = (address.namespace, address.name) == (identity.namespace, identity.name)
        if not is_own_source:
            found = reader.get(address)
            if found is None:
                name, place = self._source_name.shown(scope), self._source_namespace.shown(scope) or reader.home
                raise MissingSourceError(f"the source to clone, {ObjectId('', kind, place, name)}, does not exist")
            yield _with_identity(ownership.clone_of(found), identity, scope)


def _with_identity(content: Any, identity: ObjectId, scope: VariableScope) -> Object:
    """Return `content` as an object of this kind, namespace and name, once those are checked."""
    api_version, kind, namespace, name = identity
    scope.reader.confine(namespace, kind)
    if not isinstance(content, dict) or not isinstance(content.get("metadata") or {}, dict):
        raise RuleError("generate.data and its metadata must be mappings")
    # The names of roles and their bindings may have colons.
    if not is_name(name if api_version == "v1" else name.replace(":", "-")):
        raise RuleError("the generated name is not valid: use up to 253 lower-case letters, digits, '-' and '.'")
    needs_namespace = api_version == "v1" and not is_cluster_scoped(kind)
    if (namespace or needs_namespace) and not is_namespace(namespace):
        raise RuleError("generate.namespace is missing or not a valid name")
    place = {"name": name} | ({"namespace": namespace} if namespace and not is_cluster_scoped(kind) else {})
    rest = {key: value for key, value in (content.get("metadata") or {}).items() if key not in ("name", "namespace")}
    head = {"apiVersion": api_version, "kind": kind, "metadata": place | rest}
    return as_stored(head | {key: value for key, value in content.items() if key not in head})
