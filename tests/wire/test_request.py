import json

import pytest

from proxy.wire.request import Request, read_body, write_body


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
    assert Request(b'{"input":[1],"tools":[2,{"type":"mcp"}]}').tools == [{"type": "mcp", "name": None}]


def test_a_long_body_is_read_alike_whichever_input_comes_first():
    fields = {"metadata": {"input": "a" * 2_000_000}, "input": [{"tools": [{"name": "read"}]}], "stream": True}
    request = Request(json.dumps(fields).encode())
    assert request.stream
    assert request.tools == [{"type": None, "name": "read"}]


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
