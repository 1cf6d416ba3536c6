"""Prometheus metrics. No client or upstream can make the number of series grow without bound."""

from collections.abc import Callable, Iterable
from functools import cache

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, disable_created_metrics

from proxy.record.record import OUTCOMES, TOKEN_KINDS, Record
from proxy.record.story import UNGUARDED
from proxy.wire.reasons import Reason

MOST_LABELS = 100
OTHER_LABELS = "(other)"
_KNOWN_REASONS = frozenset(Reason) - {Reason.PENDING}
_BATCH_RECORDS = 32
_HTTP_STATUSES = range(100, 600)
_TURN_BUCKETS = (0.25, 1, 2.5, 5, 10, 30, 60, 120, 300, 600)
_HELD_BUCKETS = (0.01, 0.05, 0.25, 1, 5, 30, 120, 600)
_WAITED_BUCKETS = (1, 5, 15, 30, 60, 120, 600)

disable_created_metrics()  # type: ignore[no-untyped-call]


class _Registry(CollectorRegistry):
    def __init__(self, catch_up: Callable[[], None]) -> None:
        super().__init__()
        self._catch_up = catch_up

    def collect(self) -> Iterable[Metric]:
        self._catch_up()
        return super().collect()


class Metrics:
    """Turns are counted in batches, which takes a fraction of the CPU. A scrape first counts any that are left."""

    def __init__(self) -> None:
        self.registry = _Registry(self._count_batch)
        self._batch: list[Record] = []
        self._turns = self._family("turns", "Turns that have ended.", "finish_reason", known=_KNOWN_REASONS | {"other"})
        self._outcomes = self._family("outcomes", "Turns that have ended, by outcome.", "outcome", known=OUTCOMES)
        self._by_label = self._family(
            "label_outcomes", "Turns that have ended, by label and outcome.", "label", "outcome"
        )
        self._labels: set[str] = set()
        self._injected = self._family("injected_turns", "Turns that met an injected fault.", "fault", "outcome")
        self._tokens = self._family("tokens", "Tokens that upstream reported.", "kind", known=TOKEN_KINDS)
        self._upstream_errors = self._family(
            "upstream_errors", "Requests to upstream that failed.", "upstream", "status"
        )
        self._retries = self._family("retries", "Attempts that were discarded.", "cause")
        self._resumes = self._counter("resumes", "Turns whose answer was resumed.")
        self._repairs = self._family("repairs", "Repairs made.", "kind")
        self._would = self._family(
            "would", "Observed turns that guarding would have changed.", "action", known=["retry", "drop"]
        )
        self._dropped = self._counter("dropped_calls", "Tool calls that were lost.")
        self._extra_tokens = self._family("extra_tokens", "Tokens of discarded attempts.", "kind", known=TOKEN_KINDS)
        self._extra_seconds = self._counter("extra_seconds", "Time spent on discarded attempts and on waiting.")
        self._unmetered = self._counter("unmetered_attempts", "Discarded attempts that reported no tokens.")
        self._took = self._histogram("turn_seconds", "Time that a turn took.", _TURN_BUCKETS)
        self._held = self._histogram("held_seconds", "Time that a stream had events held.", _HELD_BUCKETS)
        self._waited = self._histogram("waited_seconds", "Time that a turn waited for an outage.", _WAITED_BUCKETS)
        self.streams = self._gauge("streams_in_flight", "Streaming turns that are open.")
        self.waiting_turns = self._gauge("waiting_turns", "Turns that wait for an outage.")
        self.unguarded = self._family(
            "unguarded_requests", "Generations that passed unguarded.", "kind", known=UNGUARDED
        )
        self.ledger_failures = self._family(
            "ledger_failures", "Uses of the ledger that failed.", "operation", known=["write", "prune", "map", "lookup"]
        )
        self.waiting_records = self._gauge("ledger_waiting_records", "Records that are not in the ledger yet.")
        self.unwritten_records = self._counter(
            "ledger_dropped_records", "Records given up because too many were waiting."
        )

    def count(self, record: Record) -> None:
        self._batch.append(record)
        if len(self._batch) >= _BATCH_RECORDS:
            self._count_batch()

    def count_upstream_error(self, record: Record, status: int | str) -> None:
        if not record.injected:
            self._upstream_errors(record.upstream or "", _known_status(status)).inc()

    def _count_batch(self) -> None:
        batch = self._batch
        self._batch = []
        for record in batch:
            self._count_turn(record)

    def _count_turn(self, record: Record) -> None:
        """A turn with an injected fault is counted apart, so that a drill raises no alert. Its tokens are real."""
        outcome = record.outcome
        for kind, count in record.tokens().items():
            if count:
                self._tokens(kind).inc(count)
        if record.injected:
            self._injected(record.injected, outcome).inc()
            return
        self._turns(_known(record.finish_reason)).inc()
        self._outcomes(outcome).inc()
        if record.label:
            self._by_label(self._admitted(record.label), outcome).inc()
        self._took.observe(record.duration_ms / 1000)
        if record.stream:
            self._held.observe(record.held_ms / 1000)
        for cause in record.retried:
            self._retries(_known(cause)).inc()
        for kind, count in record.repairs.items():
            self._repairs(kind).inc(count)
        for action in record.would:
            self._would(action).inc()
        if record.resumed:
            self._resumes.inc()
        if record.waited:
            self._waited.observe(record.waited_ms / 1000)
        if outcome == "lost":
            self._dropped.inc(len(record.lost_calls))
        if record.has_extra_cost:
            self._count_cost(record)

    def _count_cost(self, record: Record) -> None:
        for kind, count in record.extra_tokens().items():
            self._extra_tokens(kind).inc(count)
        self._extra_seconds.inc(record.extra_ms / 1000)
        self._unmetered.inc(record.unmetered_attempts)

    def _admitted(self, label: str) -> str:
        """The first labels have series of their own, and all later ones share one."""
        if label not in self._labels and len(self._labels) >= MOST_LABELS:
            label = OTHER_LABELS
        if label not in self._labels:
            self._labels.add(label)
            for outcome in OUTCOMES:
                self._by_label(label, outcome)
        return label

    def _family(self, name: str, meaning: str, *labels: str, known: Iterable[str] = ()) -> Callable[..., Counter]:
        """Returns what gives the series for some label values. It is cached, since `labels` is slow for every turn."""
        series = cache(Counter(f"turnguard_{name}", meaning, labels, registry=self.registry).labels)
        for value in sorted(known):  # these start at zero, so that a rate does not miss the first of a kind
            series(value)
        return series

    def _counter(self, name: str, meaning: str) -> Counter:
        return Counter(f"turnguard_{name}", meaning, registry=self.registry)

    def _histogram(self, name: str, meaning: str, buckets: tuple[float, ...]) -> Histogram:
        return Histogram(f"turnguard_{name}", meaning, buckets=buckets, registry=self.registry)

    def _gauge(self, name: str, meaning: str) -> Gauge:
        return Gauge(f"turnguard_{name}", meaning, registry=self.registry)


def _known_status(status: int | str) -> str:
    """On a socket the status is a number in a frame, where upstream may write any number."""
    return "other" if isinstance(status, int) and status not in _HTTP_STATUSES else str(status)


def _known(reason: str) -> str:
    return reason if reason in _KNOWN_REASONS else "other"
