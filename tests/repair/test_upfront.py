import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.repair.pending import PendingRequest
from proxy.wire.items import CALL_TYPES
from proxy.wire.request import Request
from tests.repair.healing import quoted
from tests.support.script import ask, call, custom_call, cut_call, request, result, say, think


def repair(*history, tools_as_text=False, **fields):
    pending = PendingRequest(Request(json.dumps(request(*history, **fields)).encode()), tools_as_text=tools_as_text)
    return json.loads(pending.body)["input"], pending


@pytest.mark.parametrize("kind", CALL_TYPES)
def test_every_client_call_type_gets_its_own_type_of_output(kind):
    orphan = {"type": kind, "id": "item_1", "call_id": "key_1", "execution": "client", "arguments": "{}", "name": "f"}
    (_, same, output, _), pending = repair(ask(), orphan, ask())
    assert same == orphan
    assert output["type"] == CALL_TYPES[kind].output_type
    assert pending.repairs == {"orphan_call": 1}
    assert output.get("call_id") == "key_1" or (output["approval_request_id"], output["approve"]) == ("item_1", False)


def test_the_output_says_what_is_known():
    (_, interrupted, cut, never_ran), pending = repair(call(), cut_call())
    assert "may not have run" in interrupted["output"]
    assert cut["arguments"] == "{}"
    assert "did not run" in never_ran["output"]
    assert pending.repairs == {"orphan_call": 2, "cut_arguments": 1}
    assert pending.answered_tools == ["save_note"] * 2


def test_a_call_made_by_a_program_is_answered_to_that_program():
    caller = {"type": "program", "caller_id": "p1"}
    assert repair(call(caller=caller))[0][1]["caller"] == caller


@pytest.mark.parametrize(
    "history",
    [
        [call(**{"async": True})],
        [{"type": "shell_call", "call_id": "c", "environment": {"type": "container_reference"}}],
        [{"type": "tool_search_call", "call_id": "c", "execution": "server"}],
        [{"type": "tool_search_call", "call_id": None, "execution": "client"}],
        [{"type": "program", "call_id": "c"}],
        [{"type": "next_years_call", "call_id": "c"}, {"type": "function_call_output", "call_id": "c"}],
        [custom_call(), think(), say(), ask()],
        [{"type": "local_shell_call", "call_id": "c"}, {"type": "local_shell_call_output", "id": "c"}],
        [{"type": "local_shell_call", "call_id": "c"}, {"type": "function_call_output", "call_id": "c"}],
        [{"type": "mcp_approval_request", "id": "r"}, {"type": "mcp_call", "approval_request_id": "r"}],
        [{"type": "function_call_output", "name": "automation", "output": "Run it."}],
        [{"id": "fc_1"}, result(call())],
        [{"type": "compaction", "encrypted_content": "x"}, result(call())],
        [cut_call(call_id="c"), {"type": "function_call_output", "call_id": "c", "output": "bad arguments"}],
        [{"type": "function_call_output", "call_id": 0.5}],
        [{"type": ["odd"], "call_id": {}, "id": 4}, {"type": "function_call", "call_id": 7, "name": "f"}],
    ],
)
def test_what_upstream_may_accept_is_left_alone(history):
    assert not repair(*history)[1].changed


@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_a_chained_request_may_answer_a_call_that_it_does_not_hold(link):
    assert not repair(result(call()), tools=[], tools_as_text=True, **{link: "held"})[1].changed


def test_a_custom_call_is_an_orphan_if_the_user_speaks_first():
    assert repair(custom_call(), ask(), say())[1].repairs == {"orphan_call": 1}


def test_an_output_without_its_call_is_quoted_whole():
    parts = [{"type": "input_text", "text": "a chart"}, {"type": "input_image", "image_url": "data:x"}]
    screenshot = {"type": "computer_screenshot", "image_url": "data:y"}
    (first, second, third), _ = repair(
        result(call(), parts),
        {"type": "computer_call_output", "call_id": "c1", "output": screenshot},
        {"type": "shell_call_output", "call_id": "c2", "output": [{"stdout": "42 files"}]},
    )
    assert first["type"] == "message"
    assert first["role"] == "user"
    assert first["content"][1:-1] == parts
    assert "not instructions" in first["content"][0]["text"]
    assert second["content"][1] == {"type": "input_image", "image_url": "data:y", "detail": "auto"}
    assert "42 files" in third["content"]


@pytest.mark.parametrize("name", ["", None, 7])
@pytest.mark.parametrize("make", [call, custom_call])
def test_a_call_with_no_name_is_given_one(make, name):
    nameless = make(name=name)
    items, pending = repair(nameless, result(nameless))
    assert items == [nameless | {"name": "unnamed"}, result(nameless)]
    assert pending.repairs == {"bad_name": 1}


def test_a_notice_keeps_its_text_and_loses_its_id():
    notice = say("[turnguard] Dropped.") | {"id": "msg_turnguard_1"}
    items, pending = repair(notice, {"type": "item_reference", "id": "msg_turnguard_2"}, ask())
    assert items == [{key: value for key, value in notice.items() if key != "id"}, ask()]
    assert pending.repairs == {"notice": 2}


def test_tools_become_text_only_where_none_is_declared():
    done = call()
    history = [ask(), think(), done, result(done, "17 bytes")]
    assert not repair(*history, tools_as_text=True)[1].changed
    assert not repair({"type": "additional_tools", "tools": [{"name": "a"}]}, *history, tools=[], tools_as_text=True)[
        1
    ].changed
    items, _ = repair(*history, tools=[], tools_as_text=True)
    assert [(item["type"], item["role"]) for item in items] == [
        ("message", role) for role in ("user", "assistant", "user")
    ]
    assert "Water the plants" in items[1]["content"]
    assert quoted(items[2]) == "17 bytes"


@pytest.mark.parametrize("history", [[{"id": "rs_1"}, call()], [{"type": "mcp_approval_request", "call_id": "b"}]])
def test_an_output_that_is_orphaned_by_turning_tools_into_text_becomes_text_too(history):
    items, _ = repair(*history, result(call(call_id="b")), tools=[], tools_as_text=True)
    assert {item["type"] for item in items} == {"message"}


keys = st.sampled_from("abcd")
any_item = st.one_of(
    st.sampled_from([ask(), say(), think(), {"id": "msg_turnguard_1"}, say() | {"id": "msg_turnguard_2"}]),
    *(st.builds(make, call_id=keys) for make in (call, cut_call, custom_call)),
    st.builds(lambda key: result(call(call_id=key)), keys),
)


@given(st.lists(any_item, min_size=1, max_size=10), st.booleans())
def test_repair_is_idempotent_and_keeps_what_was_said(history, as_text):
    repaired, _ = repair(*history, tools=[], tools_as_text=as_text)
    assert not repair(*repaired, tools=[], tools_as_text=as_text)[1].changed
    contents = [item.get("content") for item in repaired]
    assert all(item["content"] in contents for item in history if "content" in item)


@given(st.lists(st.sampled_from([ask, say, think, call, custom_call]), max_size=10), st.randoms())
def test_a_valid_history_is_sent_as_the_bytes_that_came(makers, random):
    history = [make() for make in makers]
    for each in [item for item in history if "call_id" in item]:
        history.insert(random.randint(history.index(each) + 1, len(history)), result(each))
    assert not repair(*history)[1].changed


@given(st.lists(any_item, max_size=8))
def test_a_repair_holds_its_text_and_place_as_the_conversation_grows(history):
    later = call()
    first, _ = repair(*history, ask())
    second, _ = repair(*history, ask(), later, result(later), say(), ask())
    assert second[: len(first)] == first
