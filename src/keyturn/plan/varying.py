"""Keys that a chart renders differently each time: random passwords, salted hashes and times.

Writing them anew at each run would restart their readers for nothing, so the cluster's own value is kept.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from keyturn.errors import InputError
from keyturn.kube.live_object import LiveObject
from keyturn.kube.managed_fields import FieldManager
from keyturn.kube.refs import Ref
from keyturn.plan.desired import Desired
from keyturn.values import Value


def keep_varying_keys(desired: Sequence[Desired], objects: Mapping[Ref, LiveObject | None]) -> list[Desired]:
    """Return the objects with each varying key as it stands in the cluster, where that is as good as the new one."""
    _refuse_mismatched_keys([wanted for wanted in desired if wanted.document.varying], objects)
    return [
        _with_live_keys(wanted, live) if wanted.document.varying and (live := objects.get(wanted.ref)) else wanted
        for wanted in desired
    ]


def _with_live_keys(wanted: Desired, live: LiveObject) -> Desired:
    data, before = dict(wanted.contents.data), live.contents.data
    times: dict[str, Value] = {}
    for key, varying in wanted.document.varying.items():
        if key not in data or key not in before:
            continue
        if varying.cause == "clock":
            times[key] = data[key]
        if varying.cause == "random" and any(
            owner.name != FieldManager.APPLY for owner in live.key_owners.get(key, ())
        ):
            # To send even its present value would share its ownership, and Helm's next write would conflict.
            del data[key]
        else:
            data[key] = varying.merged([before[key]]) if varying.merged else before[key]
    if any(before.get(key) != value for key, value in data.items()):
        # Such a time says when the other keys last changed.
        data |= times
    return replace(wanted, contents=replace(wanted.contents, data=data))


def _refuse_mismatched_keys(desired: Sequence[Desired], objects: Mapping[Ref, LiveObject | None]) -> None:
    """Raise InputError if keys that the chart makes up together are partly there and partly missing.

    A new certificate, for example, would not be signed by the authority that is kept.
    """
    kept: dict[object, str] = {}
    new: dict[object, tuple[Desired, str]] = {}
    for wanted in desired:
        live = objects.get(wanted.ref)
        for key, varying in wanted.document.varying.items():
            if live and key in live.contents.data:
                kept |= dict.fromkeys(varying.ties, f"key {key} of {wanted.ref}")
            else:
                new |= dict.fromkeys(varying.ties, (wanted, key))
    for tie, (wanted, key) in new.items():
        if tie in kept:
            raise InputError(
                f"key {key} of {wanted.ref} is missing, and the chart makes it up together with {kept[tie]}, which "
                "exists, so the two might not match; run `helm upgrade` first, or set them in the values",
                wanted.document.location,
            )
