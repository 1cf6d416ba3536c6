"""What a turn carries from one attempt to the next, and leaves for the next turn."""

from unittest.mock import patch

import pytest

from proxy.turn.memory import MemoryShare
from proxy.upstream.errors import Cut
from tests.support.play import FakeServices, Playbook, Played
from tests.support.script import ask, call, cut_call, error_body, preamble, say, stream, unfinished, whole
from tests.support.socket_upstream import too_old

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
