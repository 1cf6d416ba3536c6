"""An error has to repeat before the request is changed, and one gate stands before every resend."""

import pytest

from proxy.upstream.errors import Cut
from tests.support.play import FakeServices, Playbook, Played
from tests.support.script import (
    TOOLS,
    ask,
    call,
    cut_call,
    error_body,
    error_event,
    real_turn,
    result,
    say,
    stream,
    think,
    unfinished,
    whole,
)

HISTORY = [{"type": "message", "role": "developer", "content": "Never deploy."}, ask(), *real_turn()[:2], ask()]
VAGUE = (400, error_body("Invalid input: something is not right."))
BARE = (404, b"")
BARE_400 = (400, {"detail": "Bad Request"})
BAD_OUTPUT = (400, error_body("Failed to call a function. Please adjust your prompt.", "tool_use_failed"))
MAIL = {"type": "mcp", "server_label": "mail"}
CODE = {"type": "code_interpreter", "container": "cntr_1"}


def played(*replies, **fields):
    return Played(*replies, max_retries=1, fields={"input": HISTORY} | fields)


@pytest.mark.parametrize("error", [VAGUE, BAD_OUTPUT, (500, error_body("Template error in messages."))])
def test_an_error_that_may_be_chance_gets_the_same_request_twice_more(error):
    turn = played(error, error, stream(*real_turn()))
    assert turn.sent == [turn.sent[0]] * 3
    assert turn.delays == [0.5, 1]
    assert turn.record.outcome == "saved"
    assert turn.retried == []


def test_the_search_begins_when_it_has_come_three_times_and_has_no_pauses():
    turn = played(VAGUE)
    assert turn.sent[3] != turn.sent[0]
    assert set(turn.delays[2:]) == {0}


def test_a_search_in_vain_gives_the_first_error_and_claims_no_step():
    turn = played(VAGUE, VAGUE, VAGUE, (400, error_body("Invalid input: the proxy has made it worse.")))
    assert turn.body == VAGUE[1]
    assert turn.record.simplified == []
    assert turn.record.repairs == {}
    assert turn.record.simplified_in_vain


def test_a_simplified_request_that_gets_nothing_is_no_cure():
    assert played(VAGUE, VAGUE, VAGUE, stream(say(""))).status == 400


def test_a_history_that_upstream_has_taken_is_not_searched():
    turn = played(unfinished(call()), VAGUE)
    assert turn.sent == [turn.sent[0]] * 4


def test_an_error_about_the_models_output_gets_only_the_resends():
    turn = played(BAD_OUTPUT)
    assert turn.sent == [turn.sent[0]] * 3
    assert turn.record.unmetered_attempts == 2


def test_what_it_echoes_is_not_taken_for_a_lost_parent():
    services = FakeServices()
    parent = Played(stream(call()), services=services).response["id"]
    echo = (500, {"error": "error parsing tool call: raw='see the previous response'"})
    assert Played(echo, services=services, fields={"previous_response_id": parent}).delays == [0.5, 1]


def test_it_gets_none_if_retries_are_off():
    assert len(Played(BAD_OUTPUT, stream(call()), max_retries=0).sent) == 1


def test_an_empty_response_does_not_hide_it():
    assert played(BAD_OUTPUT, stream(say(""))).status == 400


def test_after_an_item_it_uses_the_retry():
    late = [*unfinished(think()), error_event("tool_use_failed", "Failed to call a function.")]
    assert played(late, stream(call())).retried == ["upstream_error"]


@pytest.mark.parametrize(("has_answered", "requests"), [(True, 3), (False, 1)])
def test_a_bare_404_is_resent_only_on_a_route_that_has_answered(has_answered, requests):
    services = FakeServices()
    if has_answered:
        Played(stream(call()), services=services)
    assert len(Played(BARE, services=services).sent) == requests


def test_a_session_that_a_bare_400_has_wedged_is_mended_by_a_proxy_that_has_just_started():
    turn = played(BARE_400, BARE_400, BARE_400, stream(call()))
    assert [sent == turn.sent[0] for sent in turn.sent] == [True, True, True, False]


def test_a_bare_400_does_not_end_a_search_that_has_begun():
    assert played(VAGUE, VAGUE, VAGUE, BARE_400, stream(call())).status == 200


def test_nothing_is_resent_that_upstream_says_not_to():
    assert len(played((*BAD_OUTPUT, {"x_should_retry": "false"})).sent) == 1


def test_no_resend_outlasts_the_clients_timeout():
    assert Played(BAD_OUTPUT, max_retries=1, headers={"x-stainless-read-timeout": "1"}).delays == [0.5]


def test_resends_are_bounded_in_the_whole_turn():
    round_of_errors = [BAD_OUTPUT, BAD_OUTPUT, unfinished(call())]
    assert len(Played(*round_of_errors * 4, max_retries=9).record.resent) == 6


@pytest.mark.parametrize(
    ("error", "is_sent_again"),
    [
        (VAGUE, True),
        ([error_event("invalid_request_error", "Invalid input: something is not right.")], True),
        (BAD_OUTPUT, False),
        ((500, error_body("Template error in messages.")), False),
        ([*stream()[:2], error_event("invalid_request_error", "Invalid input: something is not right.")], False),
        ([error_event("internal_error", "Internal error.")], False),
    ],
)
def test_a_turn_with_effects_goes_again_only_if_it_was_turned_away(error, is_sent_again):
    assert (len(played(error, stream(call()), tools=[*TOOLS, MAIL]).sent) > 1) == is_sent_again


@pytest.mark.parametrize(
    ("first", "is_streamed", "requests"),
    [
        ((504, b""), False, 1),
        (Cut("the connection broke"), False, 1),
        (whole(status="failed", error={"code": "server_error"}), False, 1),
        ((429, b""), False, 2),
        (whole(call("{")), False, 2),
        ((504, b""), True, 2),
    ],
)
def test_a_hosted_tool_that_can_act_is_an_effect_where_it_may_have_run_unseen(first, is_streamed, requests):
    assert len(played(first, whole(call()), tools=[*TOOLS, CODE], stream=is_streamed).sent) == requests


def slow(*replies, seconds=11):
    turn = Playbook()
    for reply in replies:
        turn.until_sent()
        turn.wait(seconds)
        turn.reply(reply)
    turn.wait(2)
    return turn


@pytest.mark.parametrize("error", [(408, b""), (500, b""), (504, b""), [*stream()[:2], error_event("server_error")]])
def test_a_slow_failure_may_have_been_billed_and_uses_the_retry(error):
    turn = slow(error, error)
    assert len(turn.sent) == 2
    assert turn.record.not_retried == "budget"
    assert turn.record.unmetered_attempts == 1


@pytest.mark.parametrize(
    ("error", "seconds"), [((503, b""), 11), ((504, b""), 9), ([error_event("server_is_overloaded")], 11)]
)
def test_any_other_is_waited_for_at_no_cost(error, seconds):
    assert len(slow(error, error, seconds=seconds).sent) == 3


def test_only_a_request_that_must_not_come_from_a_cache_is_a_new_generation():
    turn = Playbook({"input": [ask(), made := call(), result(made)]})
    for reply in [(503, b""), VAGUE, unfinished(call()), stream(cut_call(), cut_by="max_output_tokens")]:
        turn.reply(reply)
    assert turn.generations == [0, 0, 0, 1, 2]


def test_a_warm_up_is_not_waited_for():
    assert len(Played((503, b""), stream(), fields={"generate": False}).sent) == 1
