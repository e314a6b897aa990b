"""Who a container's process runs as, and whether that user can read a file."""

import stat
from typing import Any, NamedTuple

from keyturn.kube.objects import Object

# Stands for any user but root and a file's owner.
_ANOTHER_USER = -1


class User(NamedTuple):
    """The user of a container's process. An id is None if the manifest leaves it to the image."""

    uid: int | None
    gid: int | None
    # fsGroup and supplementalGroups.
    groups: frozenset[int]
    non_root: bool
    # Whether root keeps the capability that passes over a file's mode.
    overrides_modes: bool

    def can_read(self, mode: int, owner: int, group: int) -> bool | None:
        """Whether the user can read a file. Return None if that depends on the image's user or group."""
        image_uids = {0, owner, _ANOTHER_USER} - ({0} if self.non_root else set())
        uids = image_uids if self.uid is None else {self.uid}
        if group == self.gid or group in self.groups:
            memberships = {True}
        else:
            memberships = {True, False} if self.gid is None else {False}

        def may_read(uid: int, is_member: bool) -> bool:
            read_bit = stat.S_IRUSR if uid == owner else stat.S_IRGRP if is_member else stat.S_IROTH
            return (uid == 0 and self.overrides_modes) or bool(mode & read_bit)

        answers = {may_read(uid, is_member) for uid in uids for is_member in memberships}
        return answers.pop() if len(answers) == 1 else None


def user_of(container: Object, pod_spec: Object) -> User:
    """Return the user of a container, from its security context and its Pod's."""
    own, shared = container.get("securityContext") or {}, pod_spec.get("securityContext") or {}
    uid, gid, non_root = (_setting(name, container, pod_spec) for name in ("runAsUser", "runAsGroup", "runAsNonRoot"))
    listed = (shared.get("fsGroup"), *(shared.get("supplementalGroups") or ()))
    groups = frozenset(group for group in listed if group is not None)
    dropped, added = (
        {str(name).upper() for name in (own.get("capabilities") or {}).get(verb) or ()} for verb in ("drop", "add")
    )
    keeps_dac_override = "DAC_OVERRIDE" not in dropped and ("ALL" not in dropped or "DAC_OVERRIDE" in added)
    overrides_modes = keeps_dac_override or "DAC_READ_SEARCH" in added or bool(own.get("privileged"))
    return User(uid, gid, groups, bool(non_root), overrides_modes)


def _setting(name: str, container: Object, pod_spec: Object) -> Any:
    own = (container.get("securityContext") or {}).get(name)
    return (pod_spec.get("securityContext") or {}).get(name) if own is None else own


def common_uid(pod_spec: Object) -> int | None:
    """Return the user that all of a Pod's containers are told to run as, if there is one."""
    containers = (*(pod_spec.get("initContainers") or ()), *(pod_spec.get("containers") or ()))
    uids = {_setting("runAsUser", container, pod_spec) for container in containers}
    return uids.pop() if len(uids) == 1 else None
