"""Waiting out an outage, on a clock that takes no time."""

from email.utils import formatdate
from types import SimpleNamespace

import pytest

from proxy.upstream.errors import Cut, Unreachable
from tests.support.play import FakeServices, Playbook, Played, pass_time
from tests.support.promises import Seen
from tests.support.script import (
    ask,
    call,
    error_body,
    error_event,
    preamble,
    real_turn,
    result,
    say,
    sse,
    stream,
    think,
    unfinished,
)
from tests.support.socket_upstream import error_frame

BUSY = (503, error_body("Overloaded.", "server_is_overloaded"))
LOST_PARENT = (400, error_body("Previous response not found.", "previous_response_not_found"))
OPENING = stream()[:2]


def limited(words="Slow down.", code="rate_limit_exceeded", **headers):
    return 429, error_body(words, code), headers


def unreachable(*, has_answered=True):
    return Unreachable(SimpleNamespace(host="upstream", has_answered=has_answered), "refused")


@pytest.mark.parametrize(
    "outage",
    [
        BUSY,
        limited(),
        (408, b""),
        (502, b"<html>Bad gateway</html>"),
        (400, error_body("In use.", "conversation_locked")),
        [*OPENING, error_event("no_capacity")],
        [*OPENING, {"type": "response.failed", "response": OPENING[0]["response"] | {"status": "failed"}}],
        unreachable(),
    ],
)
def test_an_outage_leaves_no_trace_and_costs_no_retry(outage):
    good = stream(*real_turn())
    played = Played(outage, outage, good, max_retries=0)
    assert played.raw == sse(good)
    assert played.sent == [played.sent[0]] * 3
    assert played.record.outcome == "saved"
    assert played.record.waited_ms == pytest.approx(sum(played.delays) * 1000, abs=5)


@pytest.mark.parametrize(
    "final",
    [
        limited(code="insufficient_quota"),
        limited(code="organization_usage_limit_exceeded"),
        (429, {"error": {"type": "usage_limit_reached", "resets_at": 1}}),
        limited("Request too large for gpt-5.4 on tokens per min (TPM)."),
        limited(x_should_retry="false"),
        limited(retry_after="91"),
        (501, error_body("No.", "server_error")),
        (401, error_body("No.", "invalid_api_key")),
        LOST_PARENT,
        unreachable(has_answered=False),
    ],
)
def test_what_waiting_cannot_mend_passes_at_once(final):
    assert len(Played(final, stream(call()), fields={"previous_response_id": "resp_1"}).sent) == 1


@pytest.mark.parametrize("code", ["usage_limit_reached", "usage_not_included", "project_spend_limit_exceeded"])
def test_a_spent_limit_on_a_socket_is_final_whatever_its_type(code):
    frame = {"type": "error", "status": 429, "error": {"type": "rate_limit_exceeded", "code": code, "message": "No."}}
    assert Played([frame], stream(call()), on_socket=True).events == [frame]


@pytest.mark.parametrize(
    "asked",
    [
        limited(retry_after="20"),
        limited(retry_after_ms="20000"),
        limited("Please try again in 20s."),
        limited(date=formatdate(1_800_000_000, usegmt=True), retry_after=formatdate(1_800_000_020, usegmt=True)),
    ],
)
def test_a_stated_delay_is_kept(asked):
    (delay,) = Played(asked, stream(call())).delays
    assert 20 <= delay <= 25


def test_other_delays_double_up_to_a_cap_and_fill_the_wait():
    delays = Played(BUSY).delays
    assert delays[:7] == pytest.approx([0.5, 1, 2, 4, 8, 10, 10], rel=0.25)
    assert 55 < sum(delays) <= 60


def test_a_stated_delay_of_nothing_makes_no_flood():
    assert len(Played(limited(retry_after="0")).sent) < 25


@pytest.mark.parametrize("outage", [BUSY, limited(retry_after="2")])
def test_a_crowd_does_not_come_back_in_one_instant(outage):
    delays = [Played(outage, stream(call())).delays[0] for _ in range(40)]
    assert max(delays) - min(delays) > 0.1


def test_an_outage_that_outlasts_the_wait_gives_upstreams_own_error():
    played = Played(BUSY)
    assert played.status == 503
    assert played.body == BUSY[1]
    assert played.record.not_retried == "outage"
    assert played.record.waited_for == "503 server_is_overloaded"


@pytest.fixture
def worn_out():
    """A proxy that has waited out a whole outage in vain."""
    services = FakeServices()
    Played(BUSY, services=services, fields={"input": "The first request."})
    return services


def test_an_outage_is_waited_for_once(worn_out):
    retrying = {"x-stainless-retry-count": "1", "traceparent": "another"}
    assert len(Played(BUSY, services=worn_out, headers=retrying).sent) == 1


@pytest.mark.parametrize("other", [{"headers": {"authorization": "Bearer other"}}, {"fields": {"model": "other"}}])
def test_its_clock_belongs_to_one_key_and_model(worn_out, other):
    assert Played(BUSY, stream(call()), services=worn_out, **other).record.outcome == "saved"


def test_a_success_resets_the_clock(worn_out):
    Played(stream(call()), services=worn_out)
    assert Played(BUSY, stream(call()), services=worn_out).record.outcome == "saved"


def test_a_long_quiet_resets_the_clock(worn_out):
    pass_time(301)
    assert Played(BUSY, stream(call()), services=worn_out).record.outcome == "saved"


def test_other_turns_successes_do_not_make_one_turn_wait_for_ever():
    services = FakeServices()
    turn = Playbook(services=services)
    for _ in range(30):
        if not turn.finish:
            turn.reply(BUSY)
            Played(stream(call()), services=services)
    assert turn.record.not_retried == "outage"


def test_waiting_can_be_turned_off():
    assert len(Played(BUSY, stream(call()), max_wait_seconds=0).sent) == 1


@pytest.mark.parametrize(
    ("outage", "requests"),
    [
        (limited(), 2),
        (BUSY, 2),
        (unreachable(), 2),
        ((400, error_body("In use.", "conversation_locked")), 2),
        ((500, b""), 1),
        ((504, b""), 1),
        ([*OPENING, error_frame("Slow down.", "rate_limit_exceeded", 429)], 1),
    ],
)
def test_a_turn_with_effects_goes_again_only_if_it_was_turned_away(outage, requests):
    assert len(Played(outage, stream(call()), fields={"conversation": "conv_1"}).sent) == requests


@pytest.mark.parametrize("name", ["x-stainless-read-timeout", "x-stainless-timeout"])
def test_the_client_gets_the_real_error_before_its_own_timeout(name):
    played = Played(BUSY, headers={name: "10"})
    assert played.status == 503
    assert 7000 < played.record.duration_ms < 10_000


@pytest.mark.parametrize(("age", "requests"), [(30, 2), (61, 1)])
def test_a_parent_that_was_just_stored_is_waited_for(age, requests):
    services = FakeServices()
    fields = {"previous_response_id": Played(stream(call()), services=services).response["id"]}
    pass_time(age)
    assert len(Played(LOST_PARENT, stream(call()), services=services, fields=fields).sent) == requests


def test_such_a_parent_is_known_by_the_id_that_the_client_was_shown():
    services = FakeServices()
    spliced = Played(unfinished(preamble(), call()), stream(*real_turn()), services=services)
    fields = {"previous_response_id": spliced.response["id"]}
    assert len(Played(LOST_PARENT, stream(call()), services=services, fields=fields).sent) == 2


@pytest.mark.parametrize("on_socket", [False, True])
def test_an_error_event_that_blames_the_history_is_no_outage(on_socket):
    refusal = [*OPENING, error_event("server_error", "Jinja template: roles must alternate.")]
    assert Played(refusal, on_socket=on_socket).record.waited_ms == 0


def test_headers_stay_held_while_nothing_has_left():
    turn = Playbook()
    turn.reply([*OPENING, error_event("slow_down", "Try again in 58s.")])
    assert turn.wait(57).raw == b""


def test_heartbeats_go_on_once_something_has():
    turn, made = Playbook(), call()
    turn.reply(unfinished(preamble(), call()))
    turn.reply(limited(retry_after="58"))
    assert turn.wait(57).types == ["response.in_progress"]
    turn.reply(stream(made))
    assert Seen(turn.raw).response["output"][-1] == made


@pytest.mark.parametrize(
    ("end_it", "reason"),
    [
        (Playbook.hang_up, "client_closed"),
        (Playbook.interrupt, "upstream_error"),
        (lambda turn: turn.services.draining.set(), "upstream_error"),
    ],
    ids=["hang-up", "interrupt", "shutdown"],
)
def test_these_end_the_wait(end_it, reason):
    turn = Playbook()
    turn.reply(limited(retry_after="60"))
    end_it(turn)
    turn.wait(1)
    assert turn.record.finish_reason == reason
    turn.wait(100)
    assert len(turn.sent) == 1


def test_the_wait_is_announced_as_it_begins():
    turn = Playbook()
    turn.reply(BUSY)
    assert turn.services.recorder.notes == [("wait", "503 server_is_overloaded")]


def test_a_500_that_blames_the_history_is_no_outage():
    played = Played(
        (500, error_body("Jinja template: roles must alternate.")), fields={"input": [ask(), *real_turn()[:2], ask()]}
    )
    assert played.record.waited_ms == 0
    assert played.status == 500


def test_nor_does_it_hide_the_first_refusal_when_it_answers_a_simplified_request():
    refused = (400, error_body("Cannot read this input."))
    fields = {"input": [ask(), *real_turn()[:2], ask()]}
    later = (500, error_body("Jinja template: roles must alternate."))
    assert Played(refused, refused, refused, later, fields=fields).status == 400


def test_a_gateways_page_is_an_outage_whatever_words_it_has():
    page = (502, b'<html><meta content="text/html"><input role="search">Bad gateway</html>')
    played = Played(page, stream(call()), fields={"input": [ask(), *real_turn()[:2], ask()]})
    assert played.sent[1] == played.sent[0]


def test_a_success_resets_the_clock_as_soon_as_it_has_begun(worn_out):
    Playbook(services=worn_out).read(unfinished(preamble()))
    assert Played(BUSY, stream(call()), services=worn_out).record.outcome == "saved"


def test_a_delay_that_never_fitted_does_not_start_the_clock():
    services = FakeServices()
    Played(limited(retry_after="3600"), services=services)
    pass_time(100)
    assert Played(BUSY, stream(call()), services=services).record.outcome == "saved"


def test_a_connection_that_is_dropped_during_an_outage_is_part_of_it():
    dropped = Cut("the connection failed before a reply came")
    assert Played(BUSY, dropped, dropped, stream(call()), max_retries=0).record.outcome == "saved"


def test_a_request_gets_no_second_wait_though_a_neighbour_has_succeeded():
    services = FakeServices()
    Played(BUSY, services=services)
    Played(stream(call()), services=services, fields={"input": "A neighbour's."})
    assert len(Played(BUSY, services=services).sent) == 1


def test_it_gets_another_after_five_minutes():
    services = FakeServices()
    Played(BUSY, services=services)
    pass_time(301)
    assert Played(BUSY, stream(call()), services=services).record.outcome == "saved"


def test_a_wait_that_has_helped_is_not_held_against_the_same_request():
    services = FakeServices()
    Played(BUSY, stream(call()), services=services)
    assert Played(BUSY, stream(call()), services=services).record.outcome == "saved"


def test_a_client_that_hung_up_during_the_wait_gets_the_error_on_its_retry():
    services = FakeServices()
    turn = Playbook(services=services)
    turn.reply(limited(retry_after="20"))
    turn.hang_up()
    assert Played(limited(), stream(call()), services=services).status == 429


def test_the_wait_counts_upstreams_time():
    turn = Playbook()
    while not turn.finish:
        turn.until_sent()
        turn.wait(9)
        turn.reply(BUSY)
        Played(stream(call()), services=turn.services, fields={"input": "A neighbour's."})
    assert turn.sent_at[-1] - turn.sent_at[0] <= 9 + 60.01


def test_two_outages_in_one_turn_share_its_wait():
    played = Played(limited(retry_after="40"), unfinished(call()), limited(retry_after="40"), stream(call()))
    assert played.record.not_retried == "outage"


def test_one_status_does_not_use_up_the_wait_of_another(worn_out):
    assert Played(limited(), stream(call()), services=worn_out).record.outcome == "saved"


def test_an_outage_that_goes_on_is_not_forgotten(worn_out):
    for number in range(3):
        pass_time(200)
        played = Played(BUSY, services=worn_out, fields={"input": f"Request {number}."})
    assert len(played.sent) == 1


def test_observing_starts_no_clock():
    services = FakeServices()
    Played(BUSY, services=services, headers={"x-turnguard-mode": "observe"})
    pass_time(100)
    assert Played(BUSY, stream(call()), services=services).record.outcome == "saved"


def test_a_first_stated_delay_of_the_whole_wait_fits():
    assert Played(limited(retry_after="60"), stream(call())).delays == [60]


@pytest.mark.parametrize(("agent", "most"), [("Python/3.12 aiohttp/3.13.2", 5), ("codex_cli_rs/0.177.4", 61)])
def test_livekits_socket_hears_of_an_outage_before_its_fallback_is_due(agent, most):
    played = Played([error_frame("Busy.", status=503)], on_socket=True, headers={"user-agent": agent})
    assert most * 0.6 < played.record.duration_ms / 1000 < most


def test_each_cause_of_a_wait_is_recorded_once():
    causes = Played(limited(), BUSY, limited(), stream(call())).record.wait_causes
    assert causes == ["429 rate_limit_exceeded", "503 server_is_overloaded"]


def after_a_stored_turn(services, **fields):
    """A request that refers to that turn's reasoning, and the error of an upstream that cannot find it."""
    thought, made = think(), call()
    Played(stream(thought, made, **fields), services=services)
    history = [ask(), {"type": "item_reference", "id": thought["id"]}, made, result(made)]
    return {"input": history}, (404, error_body(f"Item with id '{thought['id']}' not found."))


def seconds_until_dropped(services, **fields):
    request, missing = after_a_stored_turn(services, **fields)
    turn = Playbook(request, services=services)
    while turn.sent[-1] == turn.sent[0]:
        turn.reply(missing)
        turn.until_sent()
    turn.reply(stream(say()))
    return turn.sent_at[-1] - turn.sent_at[0]


def test_an_item_that_was_just_stored_is_waited_for():
    services = FakeServices()
    request, missing = after_a_stored_turn(services)
    played = Played(missing, missing, stream(say()), services=services, fields=request)
    assert played.sent == [played.sent[0]] * 3


def test_a_server_that_loses_every_item_is_waited_for_only_once():
    services = FakeServices()
    assert seconds_until_dropped(services) > 50
    assert seconds_until_dropped(services) < 1


def test_an_item_of_a_response_that_says_it_was_not_stored_is_not_waited_for():
    assert seconds_until_dropped(FakeServices(), store=False) < 1
