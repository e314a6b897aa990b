"""What the user has allowed or asked for in one run."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from keyturn.consumers import on_change
from keyturn.kube.kinds.registry import typed_kind
from keyturn.kube.kinds.workload import Workload
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.refs import Ref


@dataclass(frozen=True, slots=True)
class Options:
    adopt: bool = False
    prune: bool = False
    probe: bool = False
    # "refresh" takes a workload that declares nothing to reread its mounted files.
    mounts: str = "restart"
    restart: bool = True
    evict: bool = False
    allow_downtime: bool = False
    # Patterns of workloads: NAME, KIND/NAME or NAMESPACE/KIND/NAME.
    only: tuple[str, ...] = ()
    skip: tuple[str, ...] = ()
    # What to say of a workload that those leave out, where it was not the user who set them.
    why_left_out: str = "left out by --only or --skip"
    max_rollouts: int = 4
    timeout: float = 900
    # The field manager whose keys count as one's own.
    manager: FieldManager = FieldManager.APPLY

    @property
    def is_bounded(self) -> bool:
        return not self.restart or bool(self.only or self.skip)

    def rereads(self, workload: Workload) -> bool:
        return on_change(workload) == "refresh" or (on_change(workload) == "auto" and self.mounts == "refresh")

    def leaves_out(self, workload: Ref) -> bool:
        if any(matches(pattern, workload) for pattern in self.skip):
            return True
        return bool(self.only) and not any(matches(pattern, workload) for pattern in self.only)


def matches(pattern: str, ref: Ref) -> bool:
    namespace, kind, name = ["*", "*", *pattern.lower().split("/", 2)][-3:]
    pairs = ((ref.namespace, namespace), (ref.kind.lower(), typed_kind(kind)), (ref.name, name))
    return all(fnmatchcase(text, wanted) for text, wanted in pairs)
