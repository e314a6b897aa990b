"""The KIND/NAME that is asked about."""

from collections.abc import Collection

from keyturn.errors import InputError, did_you_mean
from keyturn.kube.kinds.registry import KINDS, typed_kind
from keyturn.kube.refs import Ref, is_name
from keyturn.kube.resources import CONFIG_MAP, SECRET

_KINDS = {each.kind.lower(): each for each in (SECRET, CONFIG_MAP, *(kind.resource for kind in KINDS))}


def parse(typed: str) -> Ref:
    """Its namespace is left empty."""
    kind, _, name = typed.partition("/")
    if typed_kind(kind) not in _KINDS or not is_name(name):
        kinds = ", ".join(_KINDS)
        raise InputError(f"name what to explain as KIND/NAME, before any INPUT; KIND is one of {kinds}")
    return _KINDS[typed_kind(kind)].ref("", name)


def find(subject: Ref, present: Collection[Ref], *, any_namespace: bool) -> Ref:
    """`any_namespace` accepts the only object of that name, wherever the input puts it."""
    if subject in present:
        return subject
    elsewhere = sorted(ref for ref in present if (ref.kind, ref.name) == (subject.kind, subject.name))
    if len(elsewhere) == 1 and any_namespace:
        return elsewhere[0]
    if elsewhere:
        namespaces = ", ".join(ref.namespace for ref in elsewhere)
        raise InputError(f"the input has {subject} in {namespaces}, not in {subject.namespace}; choose with -n")
    hint = did_you_mean(str(subject), map(str, present), cutoff=0.7)
    raise InputError(f"the input has no {subject}{hint}")
