"""Prometheus metrics. No client or upstream can make the number of series grow without bound."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, disable_created_metrics

from proxy.record.record import OUTCOMES, TOKEN_KINDS, Record
from proxy.record.story import UNGUARDED
from proxy.wire.reasons import Reason

MOST_LABELS = 100
OTHER_LABELS = "(other)"
_KNOWN_REASONS = frozenset(Reason) - {Reason.PENDING}
_HTTP_STATUSES = range(100, 600)
_HELD_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
_WAITED_BUCKETS = (1, 5, 15, 30, 60, 120, 600)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self) -> None:
        registry = self.registry = CollectorRegistry()

        def counter(name: str, meaning: str, *labels: str, known: Iterable[str] = ()) -> Counter:
            made = Counter(f"turnguard_{name}", meaning, labels, registry=registry)
            # These start at zero, so that a rate does not miss the first of a kind.
            for value in sorted(known):
                made.labels(value)
            return made

        self._turns = counter("turns", "Turns that have ended.", "finish_reason", known=_KNOWN_REASONS | {"other"})
        self._outcomes = counter("outcomes", "Turns that have ended, by outcome.", "outcome", known=OUTCOMES)
        self._by_label = counter("label_outcomes", "Turns that have ended, by label and outcome.", "label", "outcome")
        self._labels: set[str] = set()
        self._injected = counter("injected_turns", "Turns that met an injected fault.", "fault", "outcome")
        self._tokens = counter("tokens", "Tokens that upstream reported.", "kind", known=TOKEN_KINDS)
        self._upstream_errors = counter("upstream_errors", "Requests to upstream that failed.", "upstream", "status")
        self._retries = counter("retries", "Attempts that were discarded.", "cause")
        self._resumes = counter("resumes", "Turns whose answer was resumed.")
        self._repairs = counter("repairs", "Repairs made.", "kind")
        self._would = counter(
            "would", "Observed turns that guarding would have changed.", "action", known=["retry", "drop"]
        )
        self._dropped = counter("dropped_calls", "Tool calls that were lost.")
        self._held = Histogram(
            "turnguard_held_seconds", "Time that a stream had events held.", buckets=_HELD_BUCKETS, registry=registry
        )
        self._waited = Histogram(
            "turnguard_waited_seconds",
            "Time that a turn waited for an outage.",
            buckets=_WAITED_BUCKETS,
            registry=registry,
        )
        self.streams = Gauge("turnguard_streams_in_flight", "Streaming turns that are open.", registry=registry)
        self.waiting_turns = Gauge("turnguard_waiting_turns", "Turns that wait for an outage.", registry=registry)
        self.unguarded = counter("unguarded_requests", "Generations that passed unguarded.", "kind", known=UNGUARDED)
        self.ledger_failures = counter(
            "ledger_failures", "Uses of the ledger that failed.", "operation", known=["write", "prune", "map", "lookup"]
        )
        self.waiting_records = Gauge(
            "turnguard_ledger_waiting_records", "Records that are not in the ledger yet.", registry=registry
        )
        self.unwritten_records = counter("ledger_dropped_records", "Records given up because too many were waiting.")

    def count(self, record: Record) -> None:
        """A turn with an injected fault is counted apart, so that a drill raises no alert. Its tokens are real."""
        outcome = record.outcome
        for kind, count in record.tokens().items():
            self._tokens.labels(kind).inc(count)
        if record.injected:
            self._injected.labels(record.injected, outcome).inc()
            return
        self._turns.labels(_known(record.finish_reason)).inc()
        self._outcomes.labels(outcome).inc()
        if record.label:
            self._by_label.labels(self._admitted(record.label), outcome).inc()
        for cause in record.retried:
            self._retries.labels(_known(cause)).inc()
        for kind, count in record.repairs.items():
            self._repairs.labels(kind).inc(count)
        for action in record.would:
            self._would.labels(action).inc()
        if record.resumed:
            self._resumes.inc()
        if record.waited:
            self._waited.observe(record.waited_ms / 1000)
        if outcome == "lost":
            self._dropped.inc(len(record.dropped_calls))
        if record.stream:
            self._held.observe(record.held_ms / 1000)

    def count_upstream_error(self, record: Record, status: int | str) -> None:
        if not record.injected:
            self._upstream_errors.labels(record.upstream or "", _known_status(status)).inc()

    def _admitted(self, label: str) -> str:
        """The first labels have series of their own, and all later ones share one."""
        if label not in self._labels and len(self._labels) >= MOST_LABELS:
            label = OTHER_LABELS
        if label not in self._labels:
            self._labels.add(label)
            for outcome in OUTCOMES:
                self._by_label.labels(label, outcome)
        return label


def _known_status(status: int | str) -> str:
    """On a socket the status is a number in a frame, where upstream may write any number."""
    return "other" if isinstance(status, int) and status not in _HTTP_STATUSES else str(status)


def _known(reason: str) -> str:
    return reason if reason in _KNOWN_REASONS else "other"
