"""The controller's copy of each Pod: no more than a verdict needs, packed, and with no value that a spec spells out."""

import re
from collections.abc import Iterable

import msgspec

from keyturn.cluster.cache import Watched
from keyturn.kube.metadata import annotations, conditions, controller_of, is_terminating
from keyturn.kube.objects import Object, mapping
from keyturn.kube.pods import container_specs, container_statuses, has_finished, projections, references
from keyturn.kube.resources import POD
from keyturn.kube.well_known import NUDGE
from keyturn.verdicts import container_id

_REFERENCE = re.compile(r"\$\$|\$\([-._a-zA-Z0-9]{1,253}\)")
_IDENTITY = ("name", "namespace", "uid", "resourceVersion")
_MOUNT_FIELDS = ("name", "mountPath", "subPath", "subPathExpr")
_STATE_FIELDS = ("startedAt", "reason", "exitCode")


def unpack(slim: Object) -> Object:
    """Return a cached Pod that reads some object, as a Pod again."""
    pod: Object = msgspec.json.decode(slim["packed"])
    pod["metadata"] |= slim["metadata"]
    return pod


def _slim(pod: Object) -> Object:
    """Return a Pod's identity and the objects that it `reads`, and if there are any, the rest `packed` into bytes.

    `runs` changes whenever one of its containers starts or ends.
    """
    metadata = pod["metadata"]
    reads = tuple(() if has_finished(pod) else sorted(references(pod, metadata["namespace"])))
    runs = hash(
        (is_terminating(pod), *((container_id(each), *each.get("state", ())) for each in container_statuses(pod)))
    )
    packed = (
        msgspec.json.encode({"metadata": _metadata(pod), "spec": _spec(pod["spec"]), "status": _status(pod)})
        if reads
        else b""
    )
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": _picked(metadata, _IDENTITY),
        "reads": reads,
        "runs": runs,
        "packed": packed,
    }


PODS = Watched(POD, optional=True, slim=_slim, with_managed_fields=True)


def _metadata(pod: Object) -> Object:
    kept = _picked(pod["metadata"], ("creationTimestamp", "deletionTimestamp", "labels"))
    kept["annotations"] = {name: text for name, text in annotations(pod).items() if name != NUDGE}
    kept["ownerReferences"] = (
        [_picked(owner, ("apiVersion", "kind", "name", "controller"))] if (owner := controller_of(pod)) else []
    )
    # Of the fields that each manager owns, verdicts ask only for these two.
    kept["managedFields"] = [
        {
            **_picked(entry, ("time",)),
            "fieldsV1": {
                section: {name: {}}
                for section, name in (("f:spec", "f:nodeName"), ("f:status", "f:containerStatuses"))
                if name in mapping(entry, "fieldsV1", section)
            },
        }
        for entry in pod["metadata"].get("managedFields") or ()
    ]
    return kept


def _spec(spec: Object) -> Object:
    volumes = [volume for volume in spec.get("volumes") or () if any(projections(volume, (), ""))]
    kept = _picked(spec, ("nodeName", "enableServiceLinks")) | {"volumes": volumes}
    for container, _, (section, _) in container_specs(spec):
        mounts = [_picked(mount, _MOUNT_FIELDS) for mount in container.get("volumeMounts") or ()] if volumes else []
        # Of a literal value, all that matters is which other variables it takes in.
        variables = [
            {**entry, "value": "".join(_REFERENCE.findall(entry["value"])) or "-"} if entry.get("value") else entry
            for entry in container.get("env") or ()
        ]
        # The values that a subPathExpr is made of are not kept, so the file that it picks is unknown.
        unknown = [
            {"name": each["name"], "valueFrom": {"literal": {}}} if each.get("value") == "-" else each
            for each in variables
        ]
        fields = _picked(container, ("name", "image", "restartPolicy", "envFrom")) | {
            "env": unknown,
            "volumeMounts": mounts,
        }
        kept.setdefault(str(section), []).append(fields)
    return kept


def _status(pod: Object) -> Object:
    status = pod.get("status") or {}
    kept = _picked(status, ("phase", "startTime"))
    kept["conditions"] = [_picked(each, ("type", "status", "lastTransitionTime")) for each in conditions(pod).values()]
    # Roles come from the spec, so one list serves for all. A state's message can quote a value.
    kept["containerStatuses"] = [
        _picked(each, ("name", "containerID", "restartCount", "ready", "started"))
        | {
            part: {name: _picked(state, _STATE_FIELDS) for name, state in mapping(each, part).items()}
            for part in ("state", "lastState")
        }
        for each in container_statuses(pod)
    ]
    return kept


def _picked(holder: Object, names: Iterable[str]) -> Object:
    return {name: holder[name] for name in names if name in holder}
