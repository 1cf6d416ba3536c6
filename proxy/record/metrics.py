"""Prometheus metrics. Every label takes its values from a fixed set, so none comes from a client or upstream."""

from collections import defaultdict
from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric
from prometheus_client.core import CounterMetricFamily
from prometheus_client.registry import Collector

from proxy.record.record import OUTCOMES, TOKEN_KINDS, Record
from proxy.record.story import UNGUARDED
from proxy.wire.reasons import Reason

_KNOWN_REASONS = frozenset(Reason) - {Reason.PENDING}
_HELD_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)


class _Counts(Collector):
    """A counter with one label. It is only used on the event loop, and so saves every turn the cost of locks."""

    def __init__(self, name: str, meaning: str, label: str, known: Iterable[str] = ()) -> None:
        self._name, self._meaning, self._label = name, meaning, label
        # These start at zero, so that a rate over the first of a kind does not miss it.
        self.of = defaultdict(int, dict.fromkeys(sorted(known), 0))

    def collect(self) -> Iterable[Metric]:
        family = CounterMetricFamily(self._name, self._meaning, labels=[self._label])
        for value, count in self.of.items():
            family.add_metric([value], count)
        return [family]


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()

        def counts(name: str, meaning: str, label: str, known: Iterable[str] = ()) -> defaultdict[str, int]:
            registry.register(collector := _Counts(f"turnguard_{name}", meaning, label, known))
            return collector.of

        self._turns = counts("turns", "Turns that have ended.", "finish_reason", _KNOWN_REASONS | {"other"})
        self._outcomes = counts("outcomes", "Turns that have ended, by outcome.", "outcome", OUTCOMES)
        self._tokens = counts("tokens", "Tokens that upstream reported.", "kind", TOKEN_KINDS)
        self._retries = counts("retries", "Attempts that were discarded.", "cause")
        self._repairs = counts("repairs", "Repairs made.", "kind")
        self._would = counts("would", "Observed turns that guarding would have changed.", "action", ["retry", "drop"])
        self.unguarded = counts("unguarded_requests", "Generations that passed unguarded.", "kind", UNGUARDED)
        self.ledger_failures = counts(
            "ledger_failures", "Uses of the ledger that failed.", "operation", ["write", "prune", "map", "lookup"]
        )
        self._dropped = Counter("turnguard_dropped_calls", "Tool calls that were lost.", registry=registry)
        self._held = Histogram(
            "turnguard_held_seconds", "Time that a stream had events held.", buckets=_HELD_BUCKETS, registry=registry
        )
        self.streams = Gauge("turnguard_streams_in_flight", "Streaming turns that are open.", registry=registry)
        self.waiting_records = Gauge(
            "turnguard_ledger_waiting_records", "Records that are not in the ledger yet.", registry=registry
        )
        self.unwritten_records = Counter(
            "turnguard_ledger_dropped_records", "Records given up because too many were waiting.", registry=registry
        )

    def count(self, record: Record) -> None:
        self._turns[_known(record.finish_reason)] += 1
        self._outcomes[record.outcome] += 1
        for kind, count in record.tokens().items():
            self._tokens[kind] += count
        for cause in record.retried:
            self._retries[_known(cause)] += 1
        for kind, count in record.repairs.items():
            self._repairs[kind] += count
        for action in record.would:
            self._would[action] += 1
        if record.dropped_calls and record.lost_a_call:
            self._dropped.inc(len(record.dropped_calls))
        if record.stream:
            self._held.observe(record.held_ms / 1000)


def _known(reason: str) -> str:
    return reason if reason in _KNOWN_REASONS else "other"
