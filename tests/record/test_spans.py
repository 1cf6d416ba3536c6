"""Spans, as an OTLP receiver on loopback gets them."""

import signal
import sys

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from proxy.record.tracing import spans_if_asked_for
from tests.support.running import KEY
from tests.support.script import ask, call, error_body, request, say, stream, think, unfinished
from tests.support.upstream import HANG, Reply, Upstream, plain

TRACE, PARENT = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


@pytest.fixture
def collector():
    server = Upstream()
    server.answer = lambda received: Reply([])
    yield server
    server.close()


@pytest.fixture
def traced(start_proxy, collector):
    return start_proxy(environment={"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{collector.port}"})


def stop(proxy):
    proxy.process.send_signal(signal.SIGTERM)
    assert proxy.process.wait(20) == 0


def values(attributes):
    def plainly(value):
        kind = value.WhichOneof("value")
        return list(map(plainly, value.array_value.values)) if kind == "array_value" else getattr(value, kind)

    return {attribute.key: plainly(attribute.value) for attribute in attributes}


def spans_of(collector):
    for received in collector.received:
        for group in ExportTraceServiceRequest.FromString(received.body).resource_spans:
            assert values(group.resource.attributes)["service.name"] == "turnguard"
            yield from (span for scope in group.scope_spans for span in scope.spans)


def test_a_turn_is_a_child_span_with_its_heals_and_retries_and_no_content(traced, upstream, collector):
    refusal = plain(error_body("Unsupported parameter: 'temperature'", param="temperature"), 400)
    upstream.will_send(refusal, unfinished(think(), call()), stream(think(), say(), call(), call()))
    traceparent = f"00-{TRACE}-{PARENT}-01"
    answer = traced.turn(
        ask("a private prompt"), temperature=1, headers={"traceparent": traceparent, "session-id": "s1"}
    )
    stop(traced)
    (span,) = spans_of(collector)
    assert span.name == "chat gpt-5.4"
    assert span.trace_id.hex() == TRACE
    assert span.parent_span_id.hex() == PARENT
    assert [(event.name, *values(event.attributes).values()) for event in span.events] == [
        ("turnguard.heal", "unsupported_parameter"),
        ("turnguard.retry", "stream_cut"),
    ]
    expected = {
        "gen_ai.operation.name": "chat",
        "gen_ai.request.model": request()["model"],
        "gen_ai.conversation.id": "s1",
        "gen_ai.response.id": answer.response["id"],
        "gen_ai.response.finish_reasons": ["tool_calls"],
        "gen_ai.usage.input_tokens": 20,
        "gen_ai.usage.output_tokens": 9,
        "server.address": "127.0.0.1",
        "server.port": upstream.port,
        "turnguard.id": answer.told("id"),
        "turnguard.outcome": "saved",
    }
    assert {name: values(span.attributes).get(name) for name in expected} == expected
    assert not [secret for secret in (KEY, "private prompt", "plants") if secret.encode() in collector.received[0].body]
    assert upstream.received[-1].header("traceparent") == [traceparent]


def test_a_failed_turn_is_an_error(traced, upstream, collector):
    upstream.will_send(plain(error_body("No.", "invalid_api_key"), 401))
    traced.turn()
    stop(traced)
    (span,) = spans_of(collector)
    assert span.status.code == span.status.STATUS_CODE_ERROR
    assert values(span.attributes)["error.type"] == "invalid_api_key"


def test_a_silent_collector_holds_up_neither_turns_nor_the_end(traced, upstream, collector):
    collector.answer = lambda received: Reply([HANG], status=None)
    upstream.will_send(stream(say()))
    assert traced.turn().record["outcome"] == "ok"
    stop(traced)
    assert len(list(spans_of(collector))) == 1


@pytest.mark.parametrize(
    ("variables", "warning"),
    [
        ({"OTEL_SDK_DISABLED": "True"}, None),
        ({"OTEL_TRACES_EXPORTER": "none"}, None),
        ({"OTEL_EXPORTER_OTLP_ENDPOINT": ""}, None),
        ({"OTEL_EXPORTER_OTLP_PROTOCOL": "grpc"}, "must be http/protobuf"),
        ({}, "turnguard[otel]"),
    ],
)
def test_spans_are_off_when_they_should_be_and_say_why(monkeypatch, caplog, variables, warning):
    monkeypatch.setitem(sys.modules, "proxy.record.spans", None)
    for name, value in ({"OTEL_EXPORTER_OTLP_ENDPOINT": "http://127.0.0.1:1"} | variables).items():
        monkeypatch.setenv(name, value)
    assert spans_if_asked_for() is None
    assert [warning in message for message in caplog.messages] == ([True] if warning else [])
