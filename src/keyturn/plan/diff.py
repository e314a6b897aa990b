"""What writing one object would change, and whether it may be written."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import StrEnum

from keyturn.history import BYTES_PER_KEY, Change, succeed
from keyturn.kube.data import Contents
from keyturn.kube.live_object import LiveObject
from keyturn.kube.metadata import annotations
from keyturn.kube.refs import Ref
from keyturn.kube.well_known import LAST_APPLIED, RECORD
from keyturn.plan.desired import Desired
from keyturn.plan.options import Options
from keyturn.plan.ownership import other_owner
from keyturn.render import provenance
from keyturn.values import Value

_MAX_DATA_BYTES = 1 << 20
# The API server allows 256 KiB for all annotations; the rest is for the record's times.
_MAX_ANNOTATION_BYTES = 240 << 10
_REQUIRED_KEYS = {
    "kubernetes.io/tls": ("tls.crt", "tls.key"),
    "kubernetes.io/dockerconfigjson": (".dockerconfigjson",),
    "kubernetes.io/dockercfg": (".dockercfg",),
    "kubernetes.io/ssh-auth": ("ssh-privatekey",),
}


class Verb(StrEnum):
    CREATE = "create"
    UPDATE = "update"
    DELETE = "delete"
    NONE = "unchanged"


@dataclass(slots=True)
class Diff:
    desired: Desired
    live: LiveObject | None
    verb: Verb = Verb.NONE
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    # Keyturn's keys that the input no longer has. They stay, for want of --prune.
    unpruned: list[str] = field(default_factory=list)
    # Others' keys that the input does not have. They always stay.
    foreign: list[str] = field(default_factory=list)
    # Keys to take from their other owners.
    adopted: list[str] = field(default_factory=list)
    metadata: bool = False
    strips_last_applied: bool = False
    refusals: list[str] = field(default_factory=list)

    @property
    def ref(self) -> Ref:
        return self.desired.ref

    @property
    def keys(self) -> list[str]:
        """The keys whose readers will notice."""
        return [*self.added, *self.changed, *self.removed]

    @property
    def after(self) -> Contents | None:
        if self.desired.absent:
            return None
        wanted = self.desired.contents
        if not self.live or not (staying := {*self.unpruned, *self.foreign}):
            return wanted
        before = self.live.contents
        return Contents(
            {**wanted.data, **{key: before.data[key] for key in staying}}, wanted.binary | before.binary & staying
        )

    def history_after(
        self, before: dict[str, Change], change: Change, fingerprint_key: Value | None
    ) -> dict[str, Change]:
        """Each key's last change, once this is written as `change`."""
        after = before | dict.fromkeys(self.keys, change)
        if self.live:
            after |= dict.fromkeys(self.added, replace(change, added=True))
            for key in self.changed:
                value = self.desired.contents.data[key]
                after[key] = succeed(self.live, key, value, before.get(key), change, fingerprint_key)
        return after

    @property
    def type(self) -> str:
        """An input that names no type means the one that the Secret has."""
        return str(self.desired.document.body.get("type") or (self.live and self.live.body.get("type")) or "Opaque")


def diff(desired: Desired, live: LiveObject | None, options: Options) -> Diff:
    found = Diff(desired, live)
    if live is None:
        if not desired.absent:
            found.verb, found.added = Verb.CREATE, list(desired.contents.data)
    elif desired.absent:
        found.verb, found.removed = Verb.DELETE, list(live.contents.data)
    else:
        _compare(found, live, options)
    if found.verb is not Verb.NONE:
        found.refusals.extend(_objections(found, options.manager))
    return found


def _compare(found: Diff, live: LiveObject, options: Options) -> None:
    wanted, before = found.desired.contents, live.contents
    contested: dict[str, list[str]] = {}
    for key, value in wanted.data.items():
        if key not in before.data:
            found.added.append(key)
            continue
        others = _other_owners(live, key, options.manager)
        if value != before.data[key] or (key in wanted.binary) != (key in before.binary):
            found.changed.append(key)
            contested[f"key {key}"] = others
        if others and options.adopt:
            found.adopted.append(key)
    for key in before.data:
        if key not in wanted.data:
            own = found.removed if options.prune else found.unpruned
            (found.foreign if _other_owners(live, key, options.manager) else own).append(key)
    _compare_metadata(found, live, contested, options.manager)
    found.strips_last_applied = (
        options.adopt and live.ref.kind != "Namespace" and LAST_APPLIED in annotations(live.body)
    )
    if found.keys or found.metadata or found.adopted or found.strips_last_applied:
        found.verb = Verb.UPDATE
    if not options.adopt and not other_owner(live, options.manager):
        for what, others in contested.items():
            if others:
                found.refusals.append(f"{what} is owned by {', '.join(others)}; --adopt takes it over")


def _compare_metadata(found: Diff, live: LiveObject, contested: dict[str, list[str]], writer: str) -> None:
    desired = found.desired
    for section, wanted in (("labels", desired.labels), ("annotations", desired.annotations)):
        before = live.metadata.get(section) or {}
        for name, text in wanted.items():
            # A new version in the store that changes no value is no reason to write.
            is_idle = name == provenance.ANNOTATION and provenance.names_same_secrets(live.body, desired.document.body)
            if before.get(name) != text and not is_idle:
                found.metadata = True
                owners = live.metadata_owners(section, name)
                contested[f"{section[:-1]} {name}"] = [owner.name for owner in owners if owner.name != writer]
        own = {
            name for manager in live.managers if manager.name == writer for name in manager.owned("metadata", section)
        }
        found.metadata |= bool((before.keys() if live.offline else own) - wanted.keys() - {RECORD, LAST_APPLIED})
    for name, entries in desired.lists.items():
        found.metadata |= any(entry not in (live.metadata.get(name) or ()) for entry in entries)
    body = desired.document.body
    found.metadata |= body.get("immutable") not in (None, live.immutable)
    found.metadata |= found.type != (live.body.get("type") or "Opaque")


def _other_owners(live: LiveObject, key: str, writer: str) -> list[str]:
    if live.offline:
        return []
    owners = [owner.name for owner in live.key_owners.get(key, ())] or ["an unknown writer"]
    return sorted({name for name in owners if name != writer})


def _objections(found: Diff, writer: str) -> Iterator[str]:
    live, after = found.live, found.after
    if live and not live.offline:
        if source := other_owner(live, writer):
            yield f"{source} would revert this; change it at that source, then run `keyturn refresh {live.ref}`"
        if live.metadata.get("deletionTimestamp") and after:
            yield "it is being deleted; run again when it is gone"
    if after is None:
        return
    if live and found.type != (live.body.get("type") or "Opaque"):
        yield "a Secret's type cannot change; give it a new name, or delete the old one first"
    if live and live.immutable and (found.keys or found.desired.document.body.get("immutable") is False):
        yield (
            "it is immutable; give the new contents a new name and point the workloads at that"
            " (under the old name, nodes would keep serving the old bytes even after a delete)"
        )
    if missing := [key for key in _REQUIRED_KEYS.get(found.type, ()) if key not in after.data]:
        yield f"a Secret of type {found.type} needs key {' and '.join(missing)}"
    if sum(map(len, after.data.values())) > _MAX_DATA_BYTES:
        yield "its data is over Kubernetes' limit of 1 MiB"
    noted = sum(len(name) + len(text) for name, text in found.desired.annotations.items())
    if noted + sum(len(key) + BYTES_PER_KEY for key in after.data) > _MAX_ANNOTATION_BYTES:
        yield "its annotations and the record of its keys would pass Kubernetes' limit of 256 KiB; split it"
