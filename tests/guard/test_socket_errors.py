"""Upstream's own error on a socket passes as it came, or with what clients need of it."""

from tests.support.play import Played
from tests.support.script import error_event


def passed(frame):
    return Played([frame], on_socket=True)


def test_an_error_with_all_that_clients_need_keeps_its_bytes():
    frame = b'data: {"type": "error", "status": 418, "error": {"code": "teapot"}}\n\n'
    assert passed(frame).raw.endswith(frame)


def test_an_error_with_no_status_gets_one():
    error = error_event("invalid_prompt")
    assert passed(error).events == [error | {"status": 400}]


def test_a_flat_error_gets_the_nested_form_too():
    (event,) = passed({"type": "error", "message": "No."}).events
    assert event["error"]["message"] == "No."
    assert event["error"]["code"] == "server_error"
    assert event["status"] == 502


def test_a_lost_parent_gets_a_code_only_if_it_has_none():
    for code, wanted in ((None, "previous_response_not_found"), ("gone", "gone")):
        (event,) = passed(error_event(code, "Previous response not found.")).events
        assert event["error"]["code"] == wanted
