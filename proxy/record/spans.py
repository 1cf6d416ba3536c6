"""Each turn as an OpenTelemetry span, made from its record and so with no content. It needs the extra `otel`."""

import asyncio
import threading
from typing import Any

from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import OTELResourceDetector, Resource
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from proxy.record.record import Record

_LAST_EXPORT_SECONDS = 2
_OWN_FIELDS = (
    *("id", "outcome", "mode", "transport", "label", "attempts", "upstream_requests", "held_ms"),
    *("retried", "not_retried", "salvaged", "would", "dropped_calls", "leaked_calls", "suspect_calls"),
    *("upstream_request_id", "waited_ms", "waited_for", "resumed", "simplified", "injected", "empty"),
    *("resent", "failed_resumes", "simplified_in_vain", "shortened_calls", "extra_ms", "unmetered_attempts"),
)
_OF_EVERY_TURN = {"gen_ai.operation.name": "chat", "gen_ai.provider.name": "openai", "openai.api.type": "responses"}
_TOKEN_ATTRIBUTES = {
    "input": "gen_ai.usage.input_tokens",
    "output": "gen_ai.usage.output_tokens",
    "cached": "gen_ai.usage.cache_read.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
}


class Spans:
    def __init__(self) -> None:
        resource = Resource.create({"service.name": "turnguard"}).merge(OTELResourceDetector().detect())
        self._provider = TracerProvider(resource=resource, shutdown_on_exit=False)
        self._provider.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
        self._tracer = self._provider.get_tracer("turnguard")
        self._open: dict[str, Span] = {}

    def begin(self, record: Record, traceparent: str = "") -> None:
        parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent})
        name = f"chat {record.model}" if record.model else "chat"
        self._open[record.id] = self._tracer.start_span(name, parent, SpanKind.CLIENT, _OF_EVERY_TURN)

    def note(self, record: Record, kind: str, name: str) -> None:
        if span := self._open.get(record.id):
            span.add_event(f"turnguard.{kind}", {"turnguard.repair" if kind == "heal" else "turnguard.cause": name})

    def end(self, record: Record) -> None:
        if record.id not in self._open:
            self.begin(record)
        span = self._open.pop(record.id)
        span.set_attributes({name: value for name, value in _attributes(record).items() if value not in (None, [])})
        if record.outcome in ("lost", "failed"):
            span.set_attribute("error.type", record.error_code or str(record.finish_reason))
            span.set_status(StatusCode.ERROR, record.outcome)
        span.end()

    async def close(self) -> None:
        """Send what is left, unless the collector keeps the process waiting."""
        # The SDK's shutdown has no deadline of ours. Unlike an executor's thread, a daemon does not delay the exit.
        sending = threading.Thread(target=self._provider.shutdown, daemon=True)
        sending.start()
        await asyncio.to_thread(sending.join, _LAST_EXPORT_SECONDS)


def _attributes(record: Record) -> dict[str, Any]:
    host, _, port = (record.upstream or "").rpartition(":")
    return {
        "server.address": host.strip("[]") or None,
        "server.port": int(port) if port.isdecimal() else None,
        "gen_ai.request.model": record.model,
        "gen_ai.request.stream": record.stream,
        "gen_ai.conversation.id": record.session,
        "gen_ai.response.id": record.response_id,
        "gen_ai.response.finish_reasons": [record.finish_reason],
        **{_TOKEN_ATTRIBUTES[kind]: count for kind, count in record.tokens().items()},
        "http.response.status_code": record.status,
        "user_agent.original": record.client,
        "turnguard.repairs": list(record.repairs),
        **{f"turnguard.{field}": getattr(record, field) for field in _OWN_FIELDS},
    }
