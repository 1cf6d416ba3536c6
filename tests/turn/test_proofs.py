"""A retry stands only if it shows that it worked. Otherwise the turn ends with the attempt before it."""

import json

import pytest

from tests.support.play import FakeServices, Playbook, Played
from tests.support.script import (
    LEAK,
    TEXT,
    ask,
    call,
    cut_call,
    error_body,
    error_event,
    preamble,
    real_turn,
    result,
    say,
    search,
    sse,
    stream,
    think,
    unfinished,
    whole,
)
from tests.turn.test_resuming import ANSWER, START, answer, cut_after_the_start, texts

BOAST = "I have saved the whole list, and nothing is left to do."
HERMES = '<tool_call>\n{"name": "save_note", "arguments": {"text": "Friday"}}\n</tool_call>'
JSON_ANSWER = {"text": {"format": {"type": "json_object"}}}


def out_of_tokens(*items):
    return stream(*items, cut_by="max_output_tokens")


def a_cut_call():
    return out_of_tokens(think(), cut_call(name="deploy"))


NO_CALL = {
    "a-boast": stream(think(), say(BOAST)),
    "an-empty-message": stream(say("")),
    "a-search-and-a-boast": stream(search(), say(BOAST)),
    "a-boast-that-breaks-off": unfinished(say(BOAST)),
    "an-error": [*unfinished(call()), error_event("invalid_prompt")],
    "a-filter": stream(cut_call(), cut_by="content_filter"),
}


@pytest.mark.parametrize("later", NO_CALL)
def test_a_told_model_that_makes_no_call_leaves_the_cut_as_loud_as_it_was(later):
    played = Played(a_cut_call(), NO_CALL[later])
    assert played.response["error"]["code"] == "invalid_prompt"
    assert played.text == ""
    assert played.dropped == ["deploy"]
    assert played.record.outcome == "lost"


def test_the_same_holds_for_a_reply_in_one_piece():
    assert Played(whole(cut_call(), cut_by="max_output_tokens"), whole(say(BOAST))).status == 400


def test_a_whole_call_that_is_salvaged_from_the_retry_proves_it():
    made = call(name="deploy")
    assert Played(a_cut_call(), unfinished(think(), made, cut_call()), fields={"store": False}).calls == [made]


def test_a_boast_too_large_to_hold_is_not_delivered_either():
    played = Played(a_cut_call(), stream(say(BOAST * 20)), max_held_bytes=3000)
    assert played.response["status"] == "failed"


def test_a_call_that_upstream_waits_for_is_not_held_for_the_proof():
    turn, awaited = Playbook(), call(**{"async": True})
    turn.reply(a_cut_call())
    assert turn.read(stream(preamble(), awaited)[:-1]).calls == [awaited]


def test_the_whole_calls_of_a_later_try_beat_the_first_failure():
    kept = call()
    assert Played(a_cut_call(), out_of_tokens(kept, cut_call()), stream(say(BOAST))).calls == [kept]


def test_a_boast_after_a_retry_of_no_answer_is_not_delivered():
    played = Played(stream(think()), a_cut_call(), stream(say(BOAST)))
    assert BOAST not in played.text
    assert played.dropped == ["deploy"]


def test_a_note_speaks_of_one_reply():
    notes = [sent["input"][-1]["content"] for sent in Played(a_cut_call(), a_cut_call()).sent[1:]]
    assert ["next reply only" in note for note in notes] == [True] * 3


@pytest.mark.parametrize(
    ("names", "shortened"), [(["save_note", "deploy"], ["deploy"]), (["save_note"], ["save_note"])]
)
def test_a_shortened_call_is_suspect(names, shortened):
    record = Played(a_cut_call(), stream(*(call(name=name) for name in names))).record
    assert record.suspect_calls == shortened
    assert record.outcome == "suspect"


def test_a_call_that_an_earlier_note_named_is_shortened_too():
    played = Played(a_cut_call(), out_of_tokens(cut_call()), stream(call(name="deploy"), call()))
    assert played.record.suspect_calls == ["deploy", "save_note"]


def test_a_call_beside_one_that_was_cut_again_is_not_called_shortened():
    assert Played(a_cut_call(), out_of_tokens(call(), cut_call(name="deploy"))).record.suspect_calls == []


def test_the_output_of_a_shortened_call_alone_reminds_the_model():
    services, other, shortened = FakeServices(), call(), call(name="deploy")
    Played(a_cut_call(), stream(other, shortened), services=services)
    history = [ask(), other, shortened, result(other), result(shortened)]
    (sent,) = Played(stream(say()), services=services, fields={"input": history}).sent
    assert ["[turnguard]" in item["output"] for item in sent["input"][-2:]] == [False, True]


def test_a_whole_call_from_before_the_note_is_not_suspect():
    assert Played(out_of_tokens(call(), cut_call()), stream(say(BOAST))).record.suspect_calls == []


@pytest.mark.parametrize(
    "nothing", [stream(say("")), stream(think(), say(" \n")), out_of_tokens(think()), stream(search())]
)
@pytest.mark.parametrize(
    ("first", "reason"),
    [
        (unfinished(think(), call()), "stream_cut"),
        (stream(think(), call("{")), "malformed_call"),
        (stream(say(LEAK)), "scaffolding_leak"),
        (stream(call(), say(LEAK)), "scaffolding_leak"),
    ],
)
def test_a_retry_that_brings_nothing_reports_the_first_fault(first, reason, nothing):
    played = Played(first, nothing)
    assert played.response["status"] == "failed"
    assert played.reason == reason
    assert played.record.outcome == "lost"


@pytest.mark.parametrize("kind", ["image_generation_call", "compaction"])
def test_an_image_or_a_compaction_is_something(kind):
    assert Played(unfinished(think()), stream({"type": kind, "id": "item_1"})).record.outcome == "saved"


def test_a_retry_with_no_answer_and_then_a_failure_is_still_loud():
    assert Played(unfinished(call()), stream(think()), (401, error_body("No."))).response["status"] == "failed"


def test_a_retry_that_fails_gives_way_to_the_whole_call_before_a_malformed_one():
    kept = call()
    assert Played(stream(kept, call("{")), unfinished(think())).calls == [kept]


def test_a_retry_that_the_client_has_interrupted_needs_no_proof():
    assert Played(unfinished(call()), stream(think(), cut_by="interrupted")).reason == "interrupted"


def test_half_an_answer_is_not_followed_by_the_silence_before_it():
    assert Played(stream(think()), unfinished(say())).response["status"] == "failed"


def test_an_unknown_tool_gets_the_same_request_again():
    good = stream(*real_turn())
    played = Played(stream(think(), call(name="post")), good)
    assert played.sent[1] == played.sent[0]
    assert played.raw == sse(good)


@pytest.mark.parametrize("later", [stream(say()), stream(call(name="post")), stream(call(), call(name="mail"))])
def test_the_first_response_is_delivered_unless_the_second_calls_only_declared_tools(later):
    first = stream(think(), call(name="post"))
    played = Played(first, later, max_retries=5)
    assert played.raw == sse(first)
    assert len(played.sent) == 2


@pytest.mark.parametrize(
    "later",
    [
        unfinished(call(), call()),
        stream(call(), call("{")),
        stream(call(), say(LEAK)),
        out_of_tokens(call(), cut_call()),
    ],
    ids=["broken-off", "malformed", "leaked", "cut"],
)
def test_a_resend_that_loses_a_call_does_not_replace_a_response_that_lost_none(later):
    first = stream(think(), call(name="post"))
    assert Played(first, later).raw == sse(first)


@pytest.mark.parametrize(
    "fields",
    [
        {"previous_response_id": "resp_1"},
        {"input": [{"type": "item_reference", "id": "msg_1"}]},
        {"input": [ask(), earlier := call(name="post"), result(earlier)]},
    ],
)
def test_a_name_that_the_client_may_know_is_not_judged(fields):
    assert Played(stream(call(name="post")), stream(call()), fields=fields).record.outcome == "ok"


@pytest.mark.parametrize("form", [stream, whole])
@pytest.mark.parametrize(
    ("earlier", "outcome"),
    [(say(HERMES), "ok"), (ask(HERMES), "saved"), (say('[TOOL_CALLS]save_note[ARGS]{"text": "a"}'), "saved")],
    ids=["the-same-syntax", "from-the-user", "another-syntax"],
)
def test_a_syntax_is_not_judged_if_the_client_lives_with_it(earlier, outcome, form):
    fields = {"input": [ask(), earlier, ask()], "model": "qwen"}
    assert Played(form(say(f"{TEXT}\n{HERMES}")), form(call()), fields=fields).record.outcome == outcome


def test_an_imitated_quote_is_never_delivered():
    fields = {"input": [ask(), made := call(), result(made)], "tools": [], "model": "local"}
    quote = Played(stream(say()), fields=fields, tools_as_text=True).sent[0]["input"][1]["content"]
    played = Played(stream(say(quote), model="local"), fields=fields, tools_as_text=True)
    assert played.response["status"] == "failed"
    assert played.text == ""


def test_the_proxys_syntax_passes_if_the_model_was_not_shown_it():
    assert Played(stream(say("[turnguard] It is done.")), stream(call())).record.outcome == "ok"


@pytest.mark.parametrize("piece", [1, 5, 999])
@pytest.mark.parametrize(
    "added",
    [
        ".",
        " …\n",
        "\n\nYour last reply was cut off.",
        " write it again",
        " [turnguard]",
        " Your last rep",
        "\nWRITE IT AGAIN FROM ITS FIRST CHARACTER",
    ],
)
def test_a_resume_that_adds_no_word_of_its_own_fails(added, piece):
    played = Played(cut_after_the_start(), stream(answer(START + added), piece=piece))
    assert played.response["status"] == "failed"
    assert played.text == START
    assert played.record.failed_resumes == 1


@pytest.mark.parametrize("piece", [1, 5, 999])
def test_an_echo_behind_a_real_addition_is_not_delivered(piece):
    played = Played(cut_after_the_start(), stream(answer(f"{ANSWER} Your last reply was cut off."), piece=piece))
    assert played.response["status"] == "failed"
    assert "Your" not in played.text


@pytest.mark.parametrize("added", ["y", " it was cut, and then it was off.", "7"])
def test_words_that_the_note_has_too_are_no_echo(added):
    played = Played(cut_after_the_start(), stream(answer(START + added), piece=1))
    assert texts(played.response) == [START + added]
    assert played.record.failed_resumes == 0


@pytest.mark.parametrize(("rest", "status"), [('"}', "completed"), (" and more", "failed")])
@pytest.mark.parametrize("calls", [[], [call()]], ids=["alone", "before-a-call"])
def test_resumed_json_has_to_parse(rest, status, calls):
    text = json.dumps({"note": TEXT * 2})
    first = stream(answer(text), piece=60)[:5]
    assert Played(first, stream(answer(text[:60] + rest), *calls), fields=JSON_ANSWER).response["status"] == status


def test_a_call_does_not_excuse_an_echo():
    assert Played(cut_after_the_start(), stream(answer(f"{START} Write it again."), call())).text == START


def test_a_message_of_which_the_client_has_no_text_is_finished_from_the_plain_request():
    played = Played(stream(answer(), piece=len("Of course. The plants need water twice a"))[:5], stream(answer()))
    assert played.sent[1] == played.sent[0]
    assert texts(played.response) == [ANSWER]


def test_resumed_text_keeps_its_logprobs():
    def scored(event):
        return event | {"logprobs": [{"token": event["delta"], "logprob": -1}]} if "delta" in event else event

    played = Played(cut_after_the_start(answer()), [scored(event) for event in stream(answer(), piece=4)])
    deltas = played.of_type("response.output_text.delta")[1:]
    assert "".join(each["token"] for delta in deltas for each in delta["logprobs"]) == ANSWER[len(START) :]


@pytest.mark.parametrize("first", [stream(call(name="post")), stream(think())])
def test_a_response_that_could_be_delivered_is_not_kept_back_for_a_whole_outage(first):
    played = Played(first, (503, b""))
    assert played.raw == sse(first)
    assert 1 < sum(played.delays) <= 3
