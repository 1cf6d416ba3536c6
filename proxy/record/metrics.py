"""Prometheus metrics. Every label takes its values from a fixed set."""

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from proxy.record.record import Record
from proxy.wire.reasons import Reason

_KNOWN_REASONS = frozenset(Reason) - {Reason.PENDING}
_HELD_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()
        self.streams = Gauge("turnguard_streams_in_flight", "Streaming turns that are open.", registry=registry)
        self.unguarded = Counter(
            "turnguard_unguarded_requests", "Generations that passed unguarded.", ["kind"], registry=registry
        )
        turns = Counter("turnguard_turns", "Turns that have ended.", ["finish_reason"], registry=registry)
        # Made now, so that a rate over the first fault of a kind does not miss it.
        self._turns = {reason: turns.labels(reason) for reason in sorted(_KNOWN_REASONS | {"other"})}
        self._retries = Counter("turnguard_retries", "Attempts that were discarded.", ["cause"], registry=registry)
        self._repairs = Counter("turnguard_repairs", "Repairs made.", ["kind"], registry=registry)
        self._dropped = Counter("turnguard_dropped_calls", "Tool calls that were lost.", registry=registry)
        self._held = Histogram(
            "turnguard_held_seconds", "Time that a stream had events held.", buckets=_HELD_BUCKETS, registry=registry
        )

    def count(self, record: Record) -> None:
        self._turns.get(record.finish_reason, self._turns["other"]).inc()
        for cause in record.retried:
            self._retries.labels(cause if cause in _KNOWN_REASONS else "other").inc()
        for kind, count in record.repairs.items():
            self._repairs.labels(kind).inc(count)
        if record.dropped_calls and record.lost_a_call:
            self._dropped.inc(len(record.dropped_calls))
        if record.stream:
            self._held.observe(record.held_ms / 1000)
