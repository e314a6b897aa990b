"""Asks Argo CD for a hard refresh of an Application when a secret that it rendered has a new version.

Argo CD caches what a plugin rendered until the repository changes, so it never notices a change in a store. Rendered
objects record the paths and versions that they came from, and this module compares those with the stores.

Whoever may edit an object can forge its record and its tracking id. An object therefore counts only for the Application
in whose status Argo CD lists it as rendered, and a path is looked up only if the administrator's rules allow that
Application to read it.
"""

import asyncio
import os
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase
from typing import TypeAlias

import msgspec
from prometheus_client import Counter

from keyturn import go
from keyturn.cluster.cache import Watched
from keyturn.cluster.errors import Conflict, NotFound
from keyturn.config import Config, load_config
from keyturn.controller.framework import CONFIG_MAPS, SECRETS, Feature, Manager
from keyturn.errors import InputError, KeyturnError, ServiceError
from keyturn.kube.kinds import KINDS, Listing, RollingWorkload
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import ref_of
from keyturn.kube.resources import ARGO_APPLICATION, ARGO_PROJECT, CONFIG_MAP, SECRET
from keyturn.render.provenance import ANNOTATION, Origin, read_origins
from keyturn.stores.registry import Stores
from keyturn.stores.rules import ForbiddenError, check_path
from keyturn.stores.store import Address, NotFoundError, query_all

_REFRESH = "argocd.argoproj.io/refresh"
# From Argo CD 3.6, this annotation keeps a request that is made during a refresh from being dropped.
_REFRESH_TIME = "argocd.argoproj.io/refresh-timestamp"
# On an Application: for each path, the version for which a refresh was last requested.
_REQUESTED_FOR = "keyturn.dev/refresh-requested-for"
_REFRESHES = Counter("keyturn_argocd_refreshes", "Hard refreshes that were asked of Argo CD")

# The workloads that people render. Pods, ReplicaSets and Jobs are mostly made by these, and are too many to watch.
_WORKLOADS = [
    kind.resource
    for kind in KINDS
    if kind.listing is Listing.ALWAYS and (issubclass(kind, RollingWorkload) or kind.intermediate)
]
_RENDERED_KINDS = {(resource.group, resource.kind) for resource in (SECRET, CONFIG_MAP, *_WORKLOADS)}
# The most paths that are looked up for one Application.
_MAX_PATHS = 500
# How soon to try again when an Application could not take a request.
_BUSY_SECONDS = 5

# For each secret, the versions that an Application's objects were rendered from. None means that it did not exist.
_RecordedVersions: TypeAlias = dict[Address, set[str | None]]
# For each secret, its version in the store now, or the error that the store gave.
_LatestVersions: TypeAlias = dict[Address, str | KeyturnError | None]


@dataclass(frozen=True, slots=True)
class Installation:
    """Says where an Argo CD keeps its Applications, and which of them deploy to this cluster."""

    # Argo CD's own namespace.
    namespace: str
    # The other namespaces that hold Applications, or "*" for all.
    others: frozenset[str]
    # The names and URLs by which Argo CD knows this cluster.
    destinations: frozenset[str]


def hard_refresh(argocd: Installation, interval: float) -> Feature:
    """Return the controller's feature that compares versions every `interval` seconds and requests refreshes."""
    return lambda manager: _Refresher(manager, argocd, interval).install()


class _Refresher:
    """Watches Applications and the objects that they rendered, and runs the periodic comparison."""

    def __init__(self, manager: Manager, argocd: Installation, interval: float) -> None:
        self._manager, self._argocd, self._interval = manager, argocd, interval
        namespaces = frozenset() if "*" in argocd.others else argocd.others | {argocd.namespace}
        self._applications = manager.cache(Watched(ARGO_APPLICATION, optional=True, slim=_slim_application), namespaces)
        self._rendered = {watched.kind: manager.cache(watched) for watched in (SECRETS, CONFIG_MAPS)}
        for resource in _WORKLOADS:
            self._rendered[resource.kind] = manager.cache(
                Watched(resource, metadata_only=True, optional=True, slim=_slim_workload)
            )
        # What each Application's _REQUESTED_FOR annotation should hold, by uid. This copy is needed because an
        # ApplicationSet removes the annotation again, unless it is told to preserve it.
        self._requested: dict[str, dict[str, str]] = {}

    def install(self) -> None:
        self._manager.reconciler("argocd", self._check_versions, workers=1).add("versions")

    async def _check_versions(self, _key: str) -> float:
        """Check all Applications, and return the seconds until the next round.

        They are checked together so that a round takes one login, and one request for each path.
        """
        config = await asyncio.to_thread(load_config)
        applications = {application["metadata"]["uid"]: application for application in self._applications}
        self._requested = {uid: versions for uid, versions in self._requested.items() if uid in applications}
        recorded: dict[str, _RecordedVersions] = {}
        for uid, application in applications.items():
            found = self._recorded_versions(application, config)
            if found and await self._is_in_its_project(application):
                recorded[uid] = found
        addresses = {address for found in recorded.values() for address in found}
        versions = await asyncio.to_thread(_latest_versions, config, addresses) if addresses else {}
        is_done = True
        for uid, found in recorded.items():
            try:
                is_done &= await self._request_refresh(applications[uid], found, versions)
            except (Conflict, NotFound):
                is_done = False
            except ServiceError as error:
                self._manager.events.warning(applications[uid], "RefreshFailed", error.message)
        return self._interval if is_done else min(self._interval, _BUSY_SECONDS)

    def _recorded_versions(self, application: Object, config: Config) -> _RecordedVersions:
        """Return the versions that an Application's objects record, for the paths that it may read."""
        found: _RecordedVersions = {}
        destination = application["destination"]
        is_here = not self._argocd.destinations.isdisjoint((destination.get("name"), destination.get("server")))
        # `check_path` takes a missing table for no limit, but the controller's own login must never be unlimited.
        has_path_rules = config.paths.projects is not None or config.paths.namespaces is not None
        if not is_here or not has_path_rules:
            return found
        for origin in self._origins(application):
            # A store without versions has nothing to compare. A secret that was missing may have been created since.
            is_comparable = origin.version is not None or not origin.found
            if is_comparable:
                with suppress(ForbiddenError):
                    reader = {"project": application["project"], "namespace": destination.get("namespace") or ""}
                    check_path(origin.path, config.paths, **reader)
                    found.setdefault(Address(origin.path, origin.requested), set()).add(origin.version)
        if len(found) > _MAX_PATHS:
            self._manager.events.warning(application, "RefreshFailed", f"its objects name over {_MAX_PATHS} paths")
            return {}
        return found

    def _origins(self, application: Object) -> Iterator[Origin]:
        for kind, namespace, name in application["rendered"]:
            if self._manager.covers(namespace) and (body := self._rendered[kind].get(namespace, name)):
                with suppress(InputError):
                    yield from read_origins(body)

    async def _is_in_its_project(self, application: Object) -> bool:
        """Whether the project that an Application names really admits the Application.

        Outside Argo CD's own namespace a tenant writes the Application, including its status, and can name any project.
        """
        home = application["metadata"]["namespace"]
        if home == self._argocd.namespace:
            return True
        try:
            project = await self._manager.client.get(ARGO_PROJECT.ref(self._argocd.namespace, application["project"]))
        except ServiceError as error:
            self._manager.events.warning(application, "RefreshFailed", error.message)
            return False
        if project is None:
            return False
        spec = project.get("spec") or {}
        allows_home = any(_matches_source_namespace(home, pattern) for pattern in spec.get("sourceNamespaces") or ())
        return allows_home and _allows_destination(spec, application["destination"].get("namespace") or "")

    async def _request_refresh(self, application: Object, recorded: _RecordedVersions, latest: _LatestVersions) -> bool:
        """Request a hard refresh if a secret has a new version. Return False if the request has to wait."""
        metadata = application["metadata"]
        requested = self._requested.get(metadata["uid"], {}) | _requested_on(application)
        for result in map(latest.get, recorded):
            if isinstance(result, KeyturnError) and not isinstance(result, NotFoundError):
                self._manager.events.warning(application, "VersionUnknown", result.message)
                break
        if not (new := _new_versions(recorded, requested, latest)):
            return True
        # A refresh under way may have read the old version, and takes the annotation off when it ends.
        if _REFRESH in annotations(application):
            return False
        kept = [(name, version) for name, version in requested.items() if name not in new]
        requested = dict([*kept, *new.items()][-_MAX_PATHS:])
        request = {
            _REFRESH: "hard",
            _REFRESH_TIME: datetime.now(UTC).isoformat().replace("+00:00", "Z"),
            _REQUESTED_FOR: msgspec.json.encode(requested).decode(),
        }
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": request}}
        await self._manager.client.patch(ref_of(application), patch, FieldManager.ARGOCD)
        self._requested[metadata["uid"]] = requested
        _REFRESHES.inc()
        self._manager.events.normal(application, "RefreshRequested", f"there is a new version of {', '.join(new)}")
        return True


def _latest_versions(config: Config, addresses: Collection[Address]) -> _LatestVersions:
    with closing(Stores(config, os.environ)) as stores:
        return query_all(stores.latest_version, addresses)


def _new_versions(recorded: _RecordedVersions, requested: dict[str, str], latest: _LatestVersions) -> dict[str, str]:
    """Return, by address, the latest versions that Argo CD has neither rendered nor been asked to render."""
    new = {}
    for address, rendered in recorded.items():
        version, name = latest[address], str(address)
        # After a request, Argo CD's cache has that version, whatever the live objects hold until they are synced.
        known = {requested[name]} if name in requested else rendered
        if isinstance(version, str) and known != {version}:
            new[name] = version
    return new


def _allows_destination(project_spec: Object, namespace: str) -> bool:
    """Whether an AppProject's destinations include a namespace. A pattern that starts with `!` excludes namespaces."""
    patterns = [str(destination.get("namespace") or "") for destination in project_spec.get("destinations") or ()]
    exclusions = [pattern[1:] for pattern in patterns if pattern.startswith("!")]
    if any(fnmatchcase(namespace, pattern) for pattern in exclusions):
        return False
    # To Argo CD, an exclusion also allows every namespace that it does not match.
    return bool(exclusions) or any(fnmatchcase(namespace, pattern) for pattern in patterns)


def _requested_on(application: Object) -> dict[str, str]:
    try:
        return msgspec.json.decode(annotations(application).get(_REQUESTED_FOR, "{}"), type=dict[str, str])
    except msgspec.DecodeError:
        return {}


def _matches_source_namespace(name: str, pattern: str) -> bool:
    """Whether a name matches as in Argo CD, where a pattern is a glob or, between slashes, a regular expression."""
    if len(pattern) < 2 or not (pattern.startswith("/") and pattern.endswith("/")):
        return fnmatchcase(name, pattern)
    compiled = go.regex(pattern[1:-1])
    return compiled is not None and compiled.search(name) is not None


def _slim_application(body: Object) -> Object:
    """Reduce an Application to what the cache must keep: its project, its destination and what it rendered."""
    spec = body.get("spec") or {}
    rendered = [
        (resource["kind"], resource.get("namespace", ""), resource.get("name", ""))
        for resource in (body.get("status") or {}).get("resources") or ()
        if (resource.get("group", ""), resource.get("kind")) in _RENDERED_KINDS and _was_rendered(resource)
    ]
    target = {"project": spec.get("project") or "default", "destination": spec.get("destination") or {}}
    return _with_only_annotations(body, _REFRESH, _REQUESTED_FOR) | target | {"rendered": rendered}


def _was_rendered(resource: Object) -> bool:
    """Whether an entry of an Application's `status.resources` came from the Application's own manifests.

    Argo CD also lists objects that only claim to be tracked. It marks those as to be pruned or as hooks, or gives
    them no sync status.
    """
    has_sync_status = resource.get("status") in ("Synced", "OutOfSync")
    return has_sync_status and not resource.get("requiresPruning") and not resource.get("hook")


def _slim_workload(body: Object) -> Object:
    return _with_only_annotations(body, ANNOTATION)


def _with_only_annotations(body: Object, *kept: str) -> Object:
    metadata = {name: body["metadata"][name] for name in ("name", "namespace", "uid", "resourceVersion")}
    kept_annotations = {name: text for name, text in annotations(body).items() if name in kept}
    return {
        "apiVersion": body["apiVersion"],
        "kind": body["kind"],
        "metadata": metadata | {"annotations": kept_annotations},
    }
