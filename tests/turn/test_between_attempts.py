"""What a turn carries from one attempt to the next, and leaves for the next turn."""

from unittest.mock import patch

import pytest

from proxy.guard.resumption import NOTE
from proxy.turn.memory import MemoryShare
from proxy.upstream.errors import Cut
from tests.support.play import FakeServices, Playbook, Played
from tests.support.script import (
    ask,
    call,
    cut_call,
    error_body,
    preamble,
    result,
    say,
    stream,
    think,
    unfinished,
    whole,
)
from tests.support.socket_upstream import error_frame, too_old
from tests.turn.test_resuming import answer, cut_after_the_start

DEVELOPER = {"type": "message", "role": "developer", "content": "Never deploy."}
WRONG_ROLE = (400, error_body("Unexpected message role."))


def answer_unless_from_a_developer(turn, response):
    while not turn.finish:
        turn.until_sent()
        is_refused = any(item.get("role") == "developer" for item in turn.sent[-1]["input"])
        turn.reply(WRONG_ROLE if is_refused else response)
    return turn


def test_a_reply_that_is_not_judged_proves_a_simplified_request():
    turn = Playbook({"input": [DEVELOPER, ask()], "background": True, "stream": False})
    assert answer_unless_from_a_developer(turn, whole(status="queued")).record.status == 200


def test_a_turn_that_chains_to_a_simplified_one_confirms_its_plan_with_no_resend():
    services, first = FakeServices(), stream(say())
    answer_unless_from_a_developer(Playbook({"input": [DEVELOPER, ask()]}, services=services), first)
    chained = {"input": [DEVELOPER, ask("More.")], "previous_response_id": first[0]["response"]["id"]}
    assert answer_unless_from_a_developer(Playbook(chained, services=services), stream(say())).record.resent == []


def test_a_call_that_only_looks_whole_is_no_proof():
    cut = stream(cut_call(), cut_by="max_output_tokens")
    assert Played(cut, stream(call("{}"), cut_by="content_filter")).response["status"] == "failed"


def test_the_held_calls_of_an_attempt_that_can_only_fail_are_freed():
    turn = Playbook()
    with patch.object(MemoryShare, "resize", autospec=True, side_effect=MemoryShare.resize) as counted:
        turn.read(unfinished(call("x" * 1_000_000), piece=100_000))
        before = counted.call_args.args[1]
        turn.fail()
        turn.read(stream(call())[:2])
    assert counted.call_args.args[1] < before / 10


def test_an_audio_buffer_is_not_sent_to_a_new_socket():
    heard = {"role": "user", "content": [{"type": "content_part_buffer_reference", "buffer_id": "buf_1"}]}
    fields = {"type": "response.create", "input": [heard]}
    assert Played([too_old()], stream(call()), fields=fields, on_socket=True).record.not_retried == "effects"


@pytest.mark.parametrize(("seconds", "requests"), [(1, 3), (11, 2)])
def test_a_connection_that_drops_late_in_an_outage_may_have_been_billed(seconds, requests):
    turn = Playbook(max_retries=0)
    turn.reply((503, b""))
    turn.until_sent()
    turn.wait(seconds)
    turn.fail(Cut("the connection failed before a reply came"))
    turn.wait(2)
    assert len(turn.sent) == requests


def test_a_clients_timeout_does_not_end_a_wait_in_which_it_gets_heartbeats():
    replies = unfinished(preamble(), call()), (429, b"", {"retry_after": "20"}), stream(call())
    assert Played(*replies, headers={"x-stainless-read-timeout": "10"}).record.outcome == "saved"


def test_text_that_awaits_a_proof_stays_held_past_the_limit_on_holding():
    cut = stream(cut_call(), cut_by="max_output_tokens")
    assert Played(cut, stream(say("All is saved. " * 100)), max_held_bytes=3000).text == ""


def test_a_tool_that_the_response_itself_has_loaded_is_known():
    loaded = {"type": "tool_search_output", "id": "tso_1", "tools": [{"type": "function", "name": "post"}]}
    assert Played(stream(loaded, call(name="post")), stream(call())).record.outcome == "ok"


def test_a_hosted_mcp_tool_that_an_earlier_turn_of_the_chain_declared_is_an_effect():
    services = FakeServices()
    fields = {"input": [{"type": "additional_tools", "tools": [{"type": "mcp"}]}, ask()]}
    for _ in range(2):
        fields = {"previous_response_id": Played(stream(say()), services=services, fields=fields).response["id"]}
    assert Played((504, b""), stream(say()), services=services, fields=fields).record.not_retried == "effects"


def test_livekits_caller_is_not_kept_waiting_behind_a_preamble_either():
    busy, livekit = [error_frame("Busy.", status=503)], {"user-agent": "Python/3.12 aiohttp/3.13.2"}
    assert Played(unfinished(preamble(), call()), busy, on_socket=True, headers=livekit).record.duration_ms < 5000


def test_an_echo_of_a_resumes_note_is_not_delivered_in_a_second_message():
    assert "Your last" not in Played(cut_after_the_start(), stream(answer(), say(NOTE))).text


def test_an_item_whose_id_the_proxy_made_up_is_not_waited_for():
    services, made = FakeServices(), call()
    nameless = {name: value for name, value in think().items() if name != "id"}
    minted = Played(stream(nameless, made), services=services).items[0]["id"]
    history = [ask(), {"type": "item_reference", "id": minted}, made, result(made)]
    missing = (404, error_body(f"Item with id '{minted}' not found."))
    assert Played(missing, stream(say()), services=services, fields={"input": history}).record.waited_ms == 0
