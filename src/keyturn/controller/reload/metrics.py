"""Reloading's Prometheus metrics."""

from prometheus_client import Counter, Gauge, Histogram

DELIVERIES = Counter("keyturn_deliveries", "Refreshes and rollouts that have ended", ["action", "result"])
DELIVERY_TIME = Histogram(
    "keyturn_delivery_seconds",
    "From a change until a workload has it in every container",
    ["action"],
    buckets=(1, 2.5, 5, 10, 20, 30, 60, 120, 300, 900, 3600, 21600, 86400),
)
ROLLOUTS = Gauge("keyturn_rollouts", "Rollouts that are running, waiting for a turn, or failed", ["state"])
