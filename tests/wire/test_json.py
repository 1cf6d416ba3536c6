import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.wire.body import read_body, write_body
from proxy.wire.codec import is_json
from proxy.wire.errors import ApiError
from proxy.wire.items import is_surely_whole, is_whole, tool_name
from proxy.wire.request import Request
from tests.support.script import call, custom_call, error_body

awkward_text = st.lists(st.sampled_from(["\\", "u", "d83d", "\ud83d", "\ude00", '"', "é", "\ufdd0"])).map("".join)
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | awkward_text,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(awkward_text, inner, max_size=3),
    max_leaves=8,
)


@given(values, values)
def test_a_body_that_is_read_and_written_keeps_every_value(in_an_item, at_the_top):
    body = json.dumps({"input": [{"field": in_an_item}], "other": at_the_top}).encode()
    assert json.loads(write_body(read_body(body))) == json.loads(body)


def test_numbers_keep_their_spelling():
    body = b'{"a":1e400,"b":0.10000000000000000001,"c":1180591620717411303424,"input":[{"d":1.50}]}'
    assert write_body(read_body(body)) == body


@pytest.mark.parametrize("body", [b"", b"[1]", b"\xff", b'{"input":[1]}', b'{"input":{}}', b"[" * 9999])
def test_a_body_that_the_api_would_not_take_is_not_opened(body):
    assert read_body(body) is None
    assert Request(body).outline == []


def test_tools_are_found_wherever_they_are_declared():
    inner = {"type": "namespace", "name": "files", "tools": [{"type": "function", "name": "read"}]}
    history = [
        {"type": "additional_tools", "tools": [inner]},
        {"type": "configuration_update", "tools": {"add": [{"definition": {"type": "custom", "name": "exec"}}]}},
    ]
    request = Request(json.dumps({"tools": [{"type": "mcp", "name": "mail"}], "input": history}).encode())
    assert {tool["name"] for tool in request.tools} == {"mail", "files", "read", "exec"}


@pytest.mark.parametrize(
    ("text", "valid"), [('{"a":"\\ud83d"}', True), ("[1e400]", True), ('{"a":', False), ("", False)]
)
def test_is_json(text, valid):
    assert is_json(text) is valid


@pytest.mark.parametrize(
    ("item", "whole", "surely_whole"),
    [
        (call(), True, True),
        (call(status="in_progress"), True, False),
        (call(status=None), True, False),
        (call(status="incomplete"), False, False),
        (call('{"a":'), False, False),
        (call(""), True, False),
        (call("", status=None), False, False),
        (call("{ }"), True, False),
        (call({"a": 1}), True, True),
        (custom_call("not json"), True, True),
        (custom_call(""), True, False),
        ({"type": "shell_call", "status": "completed", "action": {}}, True, True),
    ],
)
def test_wholeness(item, whole, surely_whole):
    assert is_whole(item) == whole
    assert is_surely_whole(item) == surely_whole


@pytest.mark.parametrize("rest", ['{"text":"private"}', '(text="private")', " private", "\nprivate", "=private", "[1]"])
def test_a_garbled_name_does_not_carry_arguments_into_the_record(rest):
    assert tool_name(call(name="save_note" + rest)) == "save_note"


@pytest.mark.parametrize(
    ("error", "transient", "lasting"),
    [
        ({"code": "too_many_requests"}, True, False),
        ({"code": "no_capacity", "type": "invalid_request_error"}, True, False),
        ({"code": 429}, True, False),
        ({"code": "503"}, True, False),
        ({"code": "internal", "type": "server_error"}, True, False),
        ({"code": "invalid_value", "message": "Timeout while downloading it."}, True, False),
        ({"code": "context_length_exceeded", "type": "server_error"}, False, True),
        ({"code": 429, "type": "insufficient_quota"}, False, True),
        ({"code": "new", "type": "invalid_request_error"}, False, True),
        ({"code": "new"}, False, False),
    ],
)
def test_whether_an_error_will_pass(error, transient, lasting):
    read = ApiError.from_event({"type": "error", "error": error})
    assert read.is_transient == transient
    assert read.is_lasting == lasting


@pytest.mark.parametrize(
    ("message", "delay"),
    [("Please try again in 1.5s.", 1.5), ("try again in 250ms", 0.25), ("Try again in 1m3s", 63), ("Busy.", None)],
)
def test_a_stated_delay_is_read(message, delay):
    assert ApiError.from_event(error_body(message)).delay == delay


def test_an_error_with_only_a_type_has_that_as_its_code():
    assert ApiError.from_event({"type": "error", "error": {"type": "server_error", "code": None}}).is_transient
    assert ApiError.from_event({"type": "error", "message": "flat"}).code == ""
