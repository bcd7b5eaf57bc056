"""What a kernel counts, for Prometheus. Each kernel has its own registry."""

from collections.abc import Mapping
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, generate_latest

from ..core.records import TurnRecord

_COMMIT_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.1, 0.5, 2.5, 10)
_CALL_SECONDS = (0.01, 0.05, 0.25, 1, 2.5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        registry = self._registry = CollectorRegistry()
        name = "turn_kernel_{}".format
        # Finding a label's series costs more than counting in it.
        self._turns = cache(Counter(name("turns"), "Turns that ended.", ["status"], registry=registry).labels)
        self._tokens = cache(Counter(name("tokens"), "Tokens used.", ["kind"], registry=registry).labels)
        self._unfinished = Gauge(name("unfinished_turns"), "Turns by state.", ["state"], registry=registry)
        self.restarts = Counter(name("restarts"), "Attempts after a crash or a shutdown.", registry=registry)
        self.wakes = Counter(name("wakes"), "Attempts that woke a dormant turn.", registry=registry)
        self.commits = Histogram(
            name("commit_seconds"), "Time to store a commit.", buckets=_COMMIT_SECONDS, registry=registry
        )
        calls = Histogram(
            name("call_seconds"), "Time that a tool ran.", ["tool"], buckets=_CALL_SECONDS, registry=registry
        )
        self._calls = cache(calls.labels)

    def call_ended(self, tool: str, seconds: float) -> None:
        self._calls(tool).observe(seconds)

    def turn_ended(self, record: TurnRecord) -> None:
        self._turns(record.status).inc()
        if usage := record.usage:
            self._tokens("input").inc(usage.input_tokens or 0)
            self._tokens("output").inc(usage.output_tokens or 0)
            self._tokens("cached").inc(usage.cached_tokens or 0)

    def text(self, unfinished: Mapping[str, int]) -> str:
        for state, count in unfinished.items():
            self._unfinished.labels(state).set(count)
        return generate_latest(self._registry).decode()
