"""The webhook's Prometheus metrics. Labels come from the policies and never from a request, so they are few."""

from collections.abc import Iterable
from typing import Any

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector

from keyturn.mounted import Reloadable
from keyturn.policy.results import RuleResult

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)


class WebhookMetrics:
    """The metrics of one server, in a registry of their own."""

    def __init__(self, reloadables: Iterable[Reloadable[Any]]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        common: dict[str, Any] = {"namespace": "keyturn_webhook", "registry": self.registry}
        self._requests = Histogram(
            "request_seconds", "Time to answer a request.", ["stage", "outcome"], buckets=_SECONDS, **common
        )
        self._results = Counter("rule_results", "Verdicts of rules.", ["policy", "rule", "result"], **common)
        outdated = Gauge("reload_failing", "1 while changed files cannot be loaded.", ["files"], **common)
        for reloadable in reloadables:
            outdated.labels(reloadable.name).set_function(reloadable.is_failing)

    def observe(self, stage: str, outcome: str, seconds: float, results: Iterable[RuleResult] = ()) -> None:
        """Count one request, and the result of each rule that matched it."""
        self._requests.labels(stage, outcome).observe(seconds)
        for result in results:
            self._results.labels(result.policy, result.rule, result.status).inc()
