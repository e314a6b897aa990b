"""Who reads a Secret or ConfigMap, and what a container gets. The results are data, which `report` prints.

An `ExplainContext` comes from an input (`context`) or from the cluster (`live`). From it, `keys` explains an object,
`workload` explains a workload or Pod, and `map` draws the way from store to container. `readers` lists the containers
that read each key. Every value passes through `redact`, which withholds secrets unless the user asked to see them.

Other packages import these modules directly, so that explaining an input does not load the cluster's client.
"""

__all__ = ["context", "keys", "live", "map", "readers", "redact", "workload"]
