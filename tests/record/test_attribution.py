import json

import pytest

from proxy.record.attribution import attribute
from proxy.record.record import Record
from proxy.wire.request import Request

TRACE = "4bf92f3577b34da6a3ce929d0e0e4736"


def attributed(headers=(), default_label=None, **body):
    record = Record()
    sent = [(name.encode(), value.encode()) for name, value in headers]
    attribute(record, sent, Request(json.dumps(body).encode()), default_label)
    return record


def test_the_session_is_the_first_that_is_named():
    headers = [(name, name) for name in ("x-session-id", "session_id", "session-id", "x-turnguard-session")]
    body = {"conversation": {"id": "conv_1"}, "prompt_cache_key": "key"}
    sessions = [attributed(headers[:count], **body).session for count in range(5)]
    assert sessions == ["conv_1", *(name for name, _ in headers)]


def test_a_cache_key_groups_turns_without_being_kept():
    one, same, other = (attributed(prompt_cache_key=key).session for key in ("ann@x.test", "ann@x.test", "bo@x.test"))
    assert one == same
    assert one != other
    assert "ann" not in one
    assert attributed().session is None


def test_a_label_is_the_headers_or_the_default_and_is_bounded_text():
    assert attributed([("x-turnguard-label", "é" * 999)], "default").label == "é" * 200
    assert b'"label":"caf?"' in attributed([("x-turnguard-label", "")], "caf\udce9").json()


@pytest.mark.parametrize(
    ("traceparent", "trace_id"),
    [(f"00-{TRACE}-00f067aa0ba902b7-01", TRACE), (f"00-{'0' * 32}-00f067aa0ba902b7-01", None), (TRACE, None)],
)
def test_only_a_valid_traceparent_names_a_trace(traceparent, trace_id):
    assert attributed([("traceparent", traceparent)]).trace_id == trace_id
