"""A rule's `context`, whose entries define variables: by an expression, from a ConfigMap or by an API call."""

from typing import Any

from keyturn.policy.lookups import ApiAddress, parse_url
from keyturn.policy.results import RuleError
from keyturn.policy.syntax import PolicyNode
from keyturn.policy.variables.queries import Query, within_size_limit
from keyturn.policy.variables.scope import VariableScope, VariableSource
from keyturn.policy.variables.trees import TextField, compile_tree, parse_field

_RESERVED = ("request", "images", "serviceAccountName", "serviceAccountNamespace", "element", "elementIndex", "target")


def compile_entry(node: PolicyNode) -> tuple[str, VariableSource]:
    """Return the name of the variable that one entry defines, and the function that computes it."""
    name = node.allow("name", "variable", "configMap", "apiCall")["name"].text()
    if name in _RESERVED:
        raise node["name"].error(f"{name} is a built-in variable")
    node.facts.names.add(name)
    kind = node.one_of("variable", "configMap", "apiCall")
    node.facts.reads_cluster |= kind != "variable"
    return name, {"variable": _variable, "configMap": _config_map, "apiCall": _api_call}[kind](node[kind], name)


def _query(node: PolicyNode, *, at_root: bool) -> Query | None:
    return Query(parse_field(node, node.text()), node, at_root=at_root) if node.text("") else None


def _variable(node: PolicyNode, name: str) -> VariableSource:
    node.allow("value", "jmesPath", "default")
    value, default = (compile_tree(node[field]) if node[field] else None for field in ("value", "default"))
    query = _query(node["jmesPath"], at_root=value is None)

    def source(scope: VariableScope) -> Any:
        found = None if value is None else within_size_limit(value.render(scope))
        try:
            if query:
                found = query.run(scope) if value is None else query.search(scope, found)
        except RuleError:
            if default is None:
                raise
            found = None
        if found is None and default is None:
            raise RuleError(f"the variable {name} is null; give it a default")
        return default.render(scope) if found is None and default is not None else found

    return source


def _config_map(node: PolicyNode, name: str) -> VariableSource:
    node.allow("name", "namespace")
    wanted, namespace = TextField(node["name"]), TextField(node["namespace"], "")

    def source(scope: VariableScope) -> Any:
        place = namespace.render(scope) or scope.reader.home or "default"
        found = scope.reader.get(ApiAddress("v1", "configmaps", place, wanted.render(scope)))
        if found is None:
            raise RuleError(f"context {name}: ConfigMap {wanted.shown(scope)} does not exist")
        return scope.seen_as({"data": {}} | found, keep_data=True)

    return source


def _api_call(node: PolicyNode, name: str) -> VariableSource:
    node.allow("urlPath", "method", "data", "jmesPath", "default")
    if node["method"].text("GET") != "GET" or node["data"].value:
        raise node["method"].error("an apiCall that sends data is not supported, only GET")
    url = TextField(node["urlPath"])
    query = _query(node["jmesPath"], at_root=False)
    default = compile_tree(node["default"]) if node["default"] else None
    try:
        parse_url("".join(part if isinstance(part, str) else "x" for part in url.parts))
    except RuleError as error:
        if isinstance(url.parts[0], str):
            raise node["urlPath"].error(error.message) from None

    def source(scope: VariableScope) -> Any:
        address = url.render(scope)
        found: Any = scope.reader.call(address)
        # Kyverno takes the default on any failure. An outage or a denial is not an answer, so only absence counts.
        if found is None and default is None:
            raise RuleError(f"context {name}: {url.shown(scope)} does not exist")
        if found is None and default is not None:
            return default.render(scope)
        target = parse_url(address)[0]
        is_public = target.resource == "configmaps"
        if target.name:
            found = scope.seen_as(found, keep_data=is_public)
        else:
            found = found | {"items": [scope.seen_as(item, keep_data=is_public) for item in found["items"]]}
        return query.search(scope, found) if query else found

    return source
