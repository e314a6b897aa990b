"""Who a container's process runs as, and whether that user can read a file."""

from typing import Any, NamedTuple

from keyturn.kube.objects import Object


class User(NamedTuple):
    """None stands for what the image decides."""

    uid: int | None
    gid: int | None
    # fsGroup and supplementalGroups.
    groups: frozenset[int]
    non_root: bool
    # Whether root keeps the capability that passes over a file's mode.
    overrides_modes: bool

    def can_read(self, mode: int, owner: int, group: int) -> bool | None:
        """None if it depends on the image's user or group."""
        # -1 is some user other than the owner.
        uids = {self.uid} if self.uid is not None else {0, owner, -1} - ({0} if self.non_root else set())
        member = {True} if group == self.gid or group in self.groups else {False} if self.gid is not None else {0, 1}
        answers = {
            (uid == 0 and self.overrides_modes) or bool(mode & (0o400 if uid == owner else 0o040 if inside else 0o004))
            for uid in uids
            for inside in member
        }
        return answers.pop() if len(answers) == 1 else None


def user_of(container: Object, pod_spec: Object) -> User:
    own, shared = container.get("securityContext") or {}, pod_spec.get("securityContext") or {}
    uid, gid, non_root = (_setting(name, container, pod_spec) for name in ("runAsUser", "runAsGroup", "runAsNonRoot"))
    listed = (shared.get("fsGroup"), *(shared.get("supplementalGroups") or ()))
    groups = frozenset(group for group in listed if group is not None)
    dropped, added = (
        {str(name).upper() for name in (own.get("capabilities") or {}).get(verb) or ()} for verb in ("drop", "add")
    )
    keeps = "DAC_OVERRIDE" not in dropped and ("ALL" not in dropped or "DAC_OVERRIDE" in added)
    return User(uid, gid, groups, bool(non_root), keeps or "DAC_READ_SEARCH" in added or bool(own.get("privileged")))


def _setting(name: str, container: Object, pod_spec: Object) -> Any:
    own = (container.get("securityContext") or {}).get(name)
    return (pod_spec.get("securityContext") or {}).get(name) if own is None else own


def common_uid(pod_spec: Object) -> int | None:
    """The user that all of a Pod's containers are told to run as, if there is one."""
    containers = (*(pod_spec.get("initContainers") or ()), *(pod_spec.get("containers") or ()))
    uids = {_setting("runAsUser", container, pod_spec) for container in containers}
    return uids.pop() if len(uids) == 1 else None
