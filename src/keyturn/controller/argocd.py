"""Asking Argo CD for a hard refresh when a secret that an Application rendered has a new version.

Whoever may edit an object can forge its record and its tracking id. So the owner is the Application in whose status
Argo CD lists the object as rendered, and a path is looked up only if the administrator's rules give it to that owner.
"""

import asyncio
import os
from collections.abc import Collection, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from fnmatch import fnmatchcase

import msgspec
from prometheus_client import Counter

from keyturn import go
from keyturn.cluster.cache import Watched
from keyturn.cluster.errors import Conflict, NotFound
from keyturn.config import Config, load_config
from keyturn.controller.framework.manager import CONFIG_MAPS, SECRETS, Feature, Manager
from keyturn.errors import InputError, KeyturnError, ServiceError
from keyturn.kube.kinds.registry import KINDS
from keyturn.kube.kinds.rolling import RollingWorkload
from keyturn.kube.kinds.workload import Listing
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.metadata import annotations
from keyturn.kube.objects import Object
from keyturn.kube.refs import ref_of
from keyturn.kube.resources import ARGO_APPLICATION, ARGO_PROJECT, CONFIG_MAP, SECRET
from keyturn.render.provenance import ANNOTATION, Origin, read_origins
from keyturn.stores.registry import Stores
from keyturn.stores.rules import ForbiddenError, check_path
from keyturn.stores.store import Address, NotFoundError, Secret, read_all
from keyturn.stores.vault import VaultStore
from keyturn.stores.vault.versions import latest_version

REFRESH = "argocd.argoproj.io/refresh"
# From Argo CD 3.6, it keeps a request that is made during a refresh from being dropped.
REFRESH_TIME = "argocd.argoproj.io/refresh-timestamp"
# The version of each path that a refresh was last asked for.
REQUESTED = "keyturn.dev/refresh-requested-for"
REQUESTS = Counter("keyturn_argocd_refreshes", "Hard refreshes that were asked of Argo CD")

# The workloads that people render. Pods, ReplicaSets and Jobs are mostly made by these, and are too many to watch.
_WORKLOADS = [
    kind.resource
    for kind in KINDS
    if kind.listing is Listing.ALWAYS and (issubclass(kind, RollingWorkload) or kind.intermediate)
]
_KINDS = {(resource.group, resource.kind) for resource in (SECRET, CONFIG_MAP, *_WORKLOADS)}
_MAX_PATHS = 500
_BUSY_SECONDS = 5


@dataclass(frozen=True, slots=True)
class Installation:
    namespace: str
    # Other namespaces with Applications; "*" for all.
    others: frozenset[str]
    # Its names and URLs for this cluster.
    destinations: frozenset[str]


def hard_refresh(argocd: Installation, interval: float) -> Feature:
    return lambda manager: _Refresher(manager, argocd, interval).install()


class _Refresher:
    def __init__(self, manager: Manager, argocd: Installation, interval: float) -> None:
        self._manager, self._argocd, self._interval = manager, argocd, interval
        places = frozenset() if "*" in argocd.others else argocd.others | {argocd.namespace}
        self._applications = manager.cache(Watched(ARGO_APPLICATION, optional=True, slim=_slim_application), places)
        self._rendered = {watched.kind: manager.cache(watched) for watched in (SECRETS, CONFIG_MAPS)}
        for resource in _WORKLOADS:
            self._rendered[resource.kind] = manager.cache(
                Watched(resource, metadata_only=True, optional=True, slim=_slim_record)
            )
        # By uid. An ApplicationSet takes the annotation off again, unless it is told to preserve it.
        self._requested: dict[str, dict[str, str]] = {}

    def install(self) -> None:
        self._manager.reconciler("argocd", self._look, workers=1).add("versions")

    async def _look(self, _key: str) -> float:
        """One round for all Applications, so that it takes one login, and one call for each path."""
        config = await asyncio.to_thread(load_config)
        applications = {application["metadata"]["uid"]: application for application in self._applications}
        self._requested = {uid: versions for uid, versions in self._requested.items() if uid in applications}
        recorded: dict[str, dict[Address, set[str | None]]] = {}
        for uid, application in applications.items():
            found = self._recorded(application, config)
            if found and await self._is_in_its_project(application):
                recorded[uid] = found
        addresses = {address for found in recorded.values() for address in found}
        versions = await asyncio.to_thread(_versions, config, addresses) if addresses else {}
        is_settled = True
        for uid, found in recorded.items():
            try:
                is_settled &= await self._refresh(applications[uid], found, versions)
            except (Conflict, NotFound):
                is_settled = False
            except ServiceError as error:
                self._manager.events.warning(applications[uid], "RefreshFailed", error.message)
        return self._interval if is_settled else min(self._interval, _BUSY_SECONDS)

    def _recorded(self, application: Object, config: Config) -> dict[Address, set[str | None]]:
        """The paths that may be looked up for it, and the versions of each that its objects hold."""
        found: dict[Address, set[str | None]] = {}
        destination = application["destination"]
        is_here = not self._argocd.destinations.isdisjoint((destination.get("name"), destination.get("server")))
        # To `check_path`, no table means no limit.
        if not is_here or (config.paths.projects is None and config.paths.namespaces is None):
            return found
        for origin in self._origins(application):
            # A store without versions has nothing to compare.
            if origin.version is not None or not origin.found:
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
        """Outside Argo CD's namespace a tenant writes the Application, status and all, and can name any project."""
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
        spec, target = project.get("spec") or {}, application["destination"].get("namespace") or ""
        targets = [str(each.get("namespace") or "") for each in spec.get("destinations") or ()]
        denied = [pattern[1:] for pattern in targets if pattern.startswith("!")]
        is_target = (denied or any(fnmatchcase(target, each) for each in targets)) and not any(
            fnmatchcase(target, each) for each in denied
        )
        return bool(is_target) and any(_fits(home, each) for each in spec.get("sourceNamespaces") or ())

    async def _refresh(
        self,
        application: Object,
        recorded: dict[Address, set[str | None]],
        versions: dict[Address, Secret | KeyturnError],
    ) -> bool:
        """False if it needs a refresh, and cannot take the request now."""
        metadata = application["metadata"]
        requested = self._requested.get(metadata["uid"], {}) | _requested_on(application)
        due = {}
        for address, held in recorded.items():
            found, name = versions[address], str(address)
            # Once asked, Argo CD's cache has that version, whatever the live objects hold until they are synced.
            known = {requested[name]} if name in requested else held
            if isinstance(found, Secret) and found.version and known != {found.version}:
                due[name] = found.version
        failures = (versions[address] for address in recorded)
        if error := next(
            (e for e in failures if isinstance(e, KeyturnError) and not isinstance(e, NotFoundError)), None
        ):
            self._manager.events.warning(application, "VersionUnknown", error.message)
        if not due:
            return True
        # A refresh under way may have read the old version, and takes the annotation off when it ends.
        if REFRESH in annotations(application):
            return False
        kept = [(name, version) for name, version in requested.items() if name not in due]
        requested = dict([*kept, *due.items()][-_MAX_PATHS:])
        notes = {
            REFRESH: "hard",
            REFRESH_TIME: datetime.now(UTC).isoformat().replace("+00:00", "Z"),
            REQUESTED: msgspec.json.encode(requested).decode(),
        }
        patch = {"metadata": {"resourceVersion": metadata["resourceVersion"], "annotations": notes}}
        await self._manager.client.patch(ref_of(application), patch, FieldManager.ARGOCD)
        self._requested[metadata["uid"]] = requested
        REQUESTS.inc()
        self._manager.events.normal(application, "RefreshRequested", f"there is a new version of {', '.join(due)}")
        return True


class _Versions(Stores):
    """Gives secrets with a version and no keys. From Vault it reads no value, and so can make no lease."""

    def read(self, address: Address) -> Secret:
        store, inner = self.route(address)
        if not isinstance(store, VaultStore):
            return Secret({}, store.read(inner).version)
        # A version that is asked for by number stays what it is.
        return Secret({}, latest_version(store, inner.path) if inner.version in (None, "0") else None)


def _versions(config: Config, addresses: Collection[Address]) -> dict[Address, Secret | KeyturnError]:
    with closing(_Versions(config, os.environ)) as stores:
        return read_all(stores, addresses)


def _requested_on(application: Object) -> dict[str, str]:
    try:
        return msgspec.json.decode(annotations(application).get(REQUESTED, "{}"), type=dict[str, str])
    except msgspec.DecodeError:
        return {}


def _fits(name: str, pattern: str) -> bool:
    """As in Argo CD: a glob, or between slashes a regular expression."""
    if len(pattern) < 2 or not (pattern.startswith("/") and pattern.endswith("/")):
        return fnmatchcase(name, pattern)
    compiled = go.regex(pattern[1:-1])
    return compiled is not None and compiled.search(name) is not None


def _slim_application(body: Object) -> Object:
    """Argo CD also lists what only claims to be tracked: as to be pruned, as a hook, or with no sync status."""
    spec = body.get("spec") or {}
    rendered = [
        (each["kind"], each.get("namespace", ""), each.get("name", ""))
        for each in (body.get("status") or {}).get("resources") or ()
        if (each.get("group", ""), each.get("kind")) in _KINDS
        and each.get("status") in ("Synced", "OutOfSync")
        and not (each.get("requiresPruning") or each.get("hook"))
    ]
    place = {"project": spec.get("project") or "default", "destination": spec.get("destination") or {}}
    return _identity(body, REFRESH, REQUESTED) | place | {"rendered": rendered}


def _slim_record(body: Object) -> Object:
    return _identity(body, ANNOTATION)


def _identity(body: Object, *kept: str) -> Object:
    metadata = {name: body["metadata"][name] for name in ("name", "namespace", "uid", "resourceVersion")}
    notes = {name: text for name, text in annotations(body).items() if name in kept}
    return {"apiVersion": body["apiVersion"], "kind": body["kind"], "metadata": metadata | {"annotations": notes}}
