import json

import pytest

from proxy.wire.body import read_body, write_body
from proxy.wire.request import Request


@pytest.mark.parametrize(
    "odd",
    [
        '"input":[[1]]',
        '"input":[1e400,{"type":{}}]',
        '"input":{"role":"user"}',
        '"input":7',
        '"tools":[[1],1e400]',
        '"tools":{"type":"mcp"}',
        '"text":[],"model":1,"max_output_tokens":1e400',
        '"input":"\\ud83d"',
    ],
)
def test_an_odd_field_hides_no_other(odd):
    request = Request(b'{%s,"conversation":{"id":"c"},"store":false}' % odd.encode())
    assert request.readable
    assert request.conversation_id == "c"
    assert request.stored is False


def test_an_odd_input_hides_no_tool():
    assert Request(b'{"input":[1],"tools":[2,{"type":"mcp"}]}').has_effects


def test_a_long_body_is_read_alike_whichever_input_comes_first():
    fields = {"metadata": {"input": "a" * 2_000_000}, "input": [{"tools": [{"name": "read"}]}], "stream": True}
    request = Request(json.dumps(fields).encode())
    assert request.stream
    assert request.tool_names == {"read"}


def test_items_are_written_back_as_the_bytes_that_came():
    items = b'{ "a" : "\\u00e9" },{"b":1.50}'
    assert write_body(read_body(b'{"input": [%s], "z": null}' % items)) == b'{"z":null,"input":[%s]}' % items


@pytest.mark.parametrize("body", [b'{"input":"a"}', b'{"input":null}', b'{"input":[]}', b"{}"])
def test_an_input_without_items_is_kept_as_it_is(body):
    assert write_body(read_body(body)) == body


@pytest.mark.parametrize("shift", range(7))
def test_lone_surrogates_come_back_from_anywhere_in_a_long_item(shift):
    body = b'{"input":[{"a":"%s%s"}]}' % (b"a" * (262_100 + shift), b"\\ud83d" * 20)
    assert write_body(read_body(body)) == body


def read(*items, **fields):
    return Request(json.dumps({"input": items, **fields}).encode())


def update(**fields):
    return {"type": "configuration_update", **fields}


def test_an_update_declares_the_tools_that_it_defines():
    request = read(update(tools={"add": [{"definition": {"type": "mcp"}}], "replace": [{"definition": {"name": "a"}}]}))
    assert request.tool_names == {"a"}
    assert request.has_effects


@pytest.mark.parametrize(("name", "is_unseen"), [("declared", False), ("other", True), (None, True)])
def test_an_update_that_refers_to_an_undeclared_tool_shows_unseen_history(name, is_unseen):
    request = read(update(tools={"add": [{"reference": {"name": name}}]}), tools=[{"name": "declared"}])
    assert request.has_unseen_history == is_unseen


@pytest.mark.parametrize(
    "fields", [{"previous_response_id": "r"}, {"conversation": "c"}, {"prompt": {"id": "p"}}, {"input": [{"id": "a"}]}]
)
def test_what_hides_history(fields):
    assert read(**fields).has_unseen_history
    assert not read({"role": "user", "content": "Hello."}).has_unseen_history


def test_the_latest_update_of_the_format_counts():
    as_json, as_text = ({"format": {"type": kind}} for kind in ("json_schema", "text"))
    assert read(update(text=as_json)).asks_for_json
    assert not read(update(text=as_text), update(tools={}), text=as_json).asks_for_json


def test_a_prewarm_generates_nothing():
    assert not read(prompt_cache_options={"prewarm": True}).generates


@pytest.mark.parametrize(
    ("tool", "acts"),
    [
        ({"type": "code_interpreter"}, True),
        ({"type": "shell", "environment": {"type": "container_auto"}}, True),
        ({"type": "yet_unknown"}, True),
        ({"type": "shell", "environment": {"type": "local"}}, False),
        ({"type": "web_search_preview"}, False),
        ({"type": "function"}, False),
    ],
)
def test_which_hosted_tools_can_act(tool, acts):
    assert read(tools=[tool]).has_acting_hosted_tool == acts


def test_called_names_are_those_of_calls_alone():
    made = {"type": "function_call", "name": "a", "namespace": "b"}
    assert read(made, {"role": "user", "name": "c"}).called_names == {"a", "b"}
