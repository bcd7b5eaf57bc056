"""What a kernel counts, for Prometheus. Each kernel has its own registry."""

from collections.abc import Mapping

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ..core.records import TurnRecord

_COMMIT_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_CALL_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        name = "turn_kernel_{}".format
        self._turns = Counter(name("turns"), "Turns that ended.", ["status"], registry=registry)
        self._tokens = Counter(name("tokens"), "Tokens of turns that ended.", ["kind"], registry=registry)
        self._unfinished = Gauge(name("unfinished_turns"), "Turns by state.", ["state"], registry=registry)
        self.restarts = Counter(name("restarts"), "Attempts after a crash or a shutdown.", registry=registry)
        self.wakes = Counter(name("wakes"), "Attempts that woke a dormant turn.", registry=registry)
        self.commits = Histogram(
            name("commit_seconds"), "Time to store a commit.", buckets=_COMMIT_SECONDS, registry=registry
        )
        self.calls = Histogram(
            name("call_seconds"), "Time that a tool ran.", ["tool"], buckets=_CALL_SECONDS, registry=registry
        )

    def turn_ended(self, record: TurnRecord) -> None:
        self._turns.labels(record.status).inc()
        if usage := record.usage:
            self._tokens.labels("input").inc(usage.input_tokens or 0)
            self._tokens.labels("output").inc(usage.output_tokens or 0)
            self._tokens.labels("cached").inc(usage.cached_tokens or 0)

    def text(self, unfinished: Mapping[str, int]) -> str:
        for state, count in unfinished.items():
            self._unfinished.labels(state).set(count)
        return generate_latest(self._registry).decode()
