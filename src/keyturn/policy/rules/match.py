"""A rule's `match` and `exclude`, which choose objects by their kind, metadata and requester."""

import re
from typing import NamedTuple

from keyturn.kube.objects import Object
from keyturn.policy.request import SERVICE_ACCOUNT_PREFIX, RequestState
from keyturn.policy.selectors import check_selector, glob, has_entries, selects
from keyturn.policy.syntax import PolicyNode

_OPERATIONS = ("CREATE", "UPDATE", "DELETE", "CONNECT")
_USER_FIELDS = ("subjects", "roles", "clusterRoles")
_VERSION = re.compile(r"v\d+(?:(?:alpha|beta)\d+)?|\*")


class _Kind(NamedTuple):
    """One entry of `resources.kinds`. Each part may have wildcards."""

    group: str
    version: str
    kind: str

    @classmethod
    def parse(cls, node: PolicyNode) -> "_Kind":
        *prefix, kind = node.text().split("/")
        if len(prefix) > 2 or "." in kind or (prefix and not _VERSION.fullmatch(prefix[-1])):
            raise node.error("a subresource is not supported; write Kind, v1/Kind or group/version/Kind")
        if kind[:1].islower():
            raise node.error("a kind begins with a capital letter, as Secret does; this would never match")
        group, version = ["*", "*", *prefix][-2:]
        return cls(group, version, kind)

    def fits(self, api_version: str, kind: str) -> bool:
        group, _, version = api_version.rpartition("/")
        return glob(self.kind, kind) and glob(self.version, version) and glob(self.group, group)


class _Filter:
    """One entry of `any` or `all`. An object fits if it meets every criterion that the entry gives."""

    def __init__(self, node: PolicyNode) -> None:
        resources = node["resources"].allow(
            "kinds", "name", "names", "namespaces", "annotations", "selector", "namespaceSelector", "operations"
        )
        if "{{" in str(node.value):
            raise node.error("variables are not allowed in match or exclude; use preconditions")
        self.kinds = [_Kind.parse(kind) for kind in resources["kinds"].items()]
        self.names = resources["names"].texts() + ([resources["name"].text()] if resources["name"].value else [])
        self.namespaces = resources["namespaces"].texts()
        self.annotations = {key: resources["annotations"][key].text("") for key in resources["annotations"].mapping()}
        self.selector = check_selector(resources["selector"]).value
        self.namespace_selector = check_selector(resources["namespaceSelector"]).value
        self.operations = [operation.choice(*_OPERATIONS) for operation in resources["operations"].items()]
        self.roles, self.cluster_roles = node["roles"].texts(), node["clusterRoles"].texts()
        self.users: list[str] = []
        self.groups: list[str] = []
        for subject in node["subjects"].items():
            name = subject.allow("kind", "name", "namespace", "apiGroup")["name"].text()
            kind = subject["kind"].choice("User", "Group", "ServiceAccount")
            if kind == "ServiceAccount":
                name = f"{SERVICE_ACCOUNT_PREFIX}{subject['namespace'].text()}:{name}"
            (self.groups if kind == "Group" else self.users).append(name)
        self.filters_by_user = any(node[name].value for name in _USER_FIELDS)
        self.is_empty = not self.filters_by_user and not any(resources.mapping().values())

    def fits(self, state: "RequestState", body: Object, api_version: str, kind: str) -> bool:
        if self.kinds and not any(each.fits(api_version, kind) for each in self.kinds):
            return False
        if self.operations and state.request.operation not in self.operations:
            return False
        metadata = body.get("metadata") or {}
        name = metadata.get("name") or metadata.get("generateName") or ""
        namespace = name if kind == "Namespace" else state.identity.namespace
        return (
            (not self.names or any(glob(each, name) for each in self.names))
            and (not self.namespaces or any(glob(each, namespace) for each in self.namespaces))
            and (not self.annotations or has_entries(self.annotations, metadata.get("annotations") or {}))
            and (self.selector is None or selects(self.selector, metadata.get("labels") or {}))
            and (not self.filters_by_user or self._fits_user(state))
            and (
                self.namespace_selector is None
                or (bool(namespace) and selects(self.namespace_selector, state.namespace_labels()))
            )
        )

    def _fits_user(self, state: "RequestState") -> bool:
        user = state.request.user
        if user is None:
            return True
        if self.users or self.groups:
            is_user = any(glob(each, user.get("username") or "") for each in self.users)
            if not is_user and not any(glob(each, group) for each in self.groups for group in user.get("groups") or ()):
                return False
        return (not self.roles or not set(self.roles).isdisjoint(state.roles()[0])) and (
            not self.cluster_roles or not set(self.cluster_roles).isdisjoint(state.roles()[1])
        )


def _filters(node: PolicyNode) -> tuple[list[_Filter], bool]:
    """Return the filters of a `match` or `exclude`, and whether all of them must fit."""
    node.allow("any", "all", "resources", *_USER_FIELDS)
    lists = [name for name in ("any", "all") if node[name].value]
    bare = _Filter(node.with_value({key: value for key, value in node.mapping().items() if key not in ("any", "all")}))
    if len(lists) + (not bare.is_empty) > 1:
        raise node.error("give any, all or one bare filter, and not several of these")
    filters = [_Filter(each.allow("resources", *_USER_FIELDS)) for each in node[lists[0]].items()] if lists else [bare]
    return [each for each in filters if not each.is_empty], lists == ["all"]


class Selection:
    """The objects that a rule is about: those that fit `match` and do not fit `exclude`."""

    def __init__(self, match: PolicyNode, exclude: PolicyNode) -> None:
        self._match, self._match_all = _filters(match)
        self._exclude, self._exclude_all = _filters(exclude)
        if not any(each.kinds for each in self._match):
            raise match.error("name at least one kind, under resources.kinds")
        filters = self._match + self._exclude
        # Namespace labels and role bindings are not in a request, and have to be looked up.
        self.reads_cluster = any(f.namespace_selector is not None or f.roles or f.cluster_roles for f in filters)
        self.names_deletion = any("DELETE" in each.operations for each in self._match)
        self.names_pods = any(kind.kind == "Pod" for each in self._match for kind in each.kinds)
        # A filter on a Pod's own name, labels or annotations would mean something else on its controller.
        self.suits_controllers = not any(
            each.names
            or each.annotations
            or each.selector is not None
            or (len(each.kinds) > 1 and any(kind.kind == "Pod" for kind in each.kinds))
            for each in filters
        )

    def may_match(self, kind: str) -> bool:
        """Whether any object of this kind could be selected."""
        fits = (not each.kinds or any(glob(one.kind, kind) for one in each.kinds) for each in self._match)
        return all(fits) if self._match_all else any(fits)

    def matches(self, state: "RequestState", body: Object, api_version: str, kind: str) -> bool:
        """Whether the object is selected, taken as one of this kind. Raises RuleError if a look-up fails."""
        if not (all if self._match_all else any)(each.fits(state, body, api_version, kind) for each in self._match):
            return False
        # Nobody is excluded for who they are when that is not known.
        is_user_known = state.request.user is not None
        excluded = (
            (is_user_known or not each.filters_by_user) and each.fits(state, body, api_version, kind)
            for each in self._exclude
        )
        return not (self._exclude and (all if self._exclude_all else any)(excluded))
