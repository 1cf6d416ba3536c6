"""Responses that leave the agent nothing to run: a cut call, an unknown tool, no answer, another family's syntax."""

import pytest

from tests.support.play import Played
from tests.support.script import (
    TEXT,
    TOOLS,
    as_llama_cpp,
    ask,
    call,
    custom_call,
    cut_call,
    error_body,
    error_event,
    preamble,
    say,
    sse,
    stream,
    think,
    unfinished,
    whole,
)

HERMES = '<tool_call>\n{"name": "save_note", "arguments": {"text": "Friday"}}\n</tool_call>'
REFUSED = (400, error_body("No."))


def out_of_tokens(*items):
    return stream(*items, cut_by="max_output_tokens")


@pytest.mark.parametrize("form", [stream, whole])
@pytest.mark.parametrize(("given", "history"), [([ask("Hi.")], [ask("Hi.")]), ("Hi.", [ask("Hi.")]), ("", [])])
def test_the_model_is_told_of_a_cut_call_in_one_last_message(form, given, history):
    made, fields = call(), {"max_output_tokens": 50, "input": given}
    played = Played(
        form(think(), call(), cut_call(name="deploy"), cut_by="max_output_tokens"), form(made), fields=fields
    )
    note = played.sent[1]["input"][-1]
    assert played.sent[1] == played.sent[0] | {"input": [*history, ask(note["content"])]}
    assert note["content"].startswith("[turnguard]")
    assert "deploy" in note["content"]
    assert (played.body or played.response)["output"] == [made]


@pytest.mark.parametrize("dialect", [list, as_llama_cpp])
@pytest.mark.parametrize("later", [[cut_call()], [think()]], ids=["cut-again", "cut-before-the-call"])
def test_a_limit_that_lasts_fails_for_good_after_three_notes(later, dialect):
    played = Played(dialect(out_of_tokens(think(), preamble(), cut_call())), dialect(out_of_tokens(*later)))
    assert len({sent["input"][-1]["content"] for sent in played.sent[1:]}) == 3
    assert len(played.sent) == 4
    assert played.response["error"]["code"] == "invalid_prompt"
    assert "save_note" in played.response["error"]["message"]
    assert played.record.outcome == "lost"


def test_telling_of_a_cut_leaves_the_retry_and_the_note_stays_for_it():
    played = Played(out_of_tokens(cut_call()), unfinished(call()), stream(call()), max_retries=1)
    assert played.retried == ["max_output_tokens", "stream_cut"]
    assert played.sent[2] == played.sent[1]


@pytest.mark.parametrize("options", [{"max_retries": 0}, {"fields": {"conversation": "conv_1"}}])
def test_a_cut_call_that_cannot_be_retried_fails(options):
    played = Played(out_of_tokens(think(), cut_call()), stream(call()), **options)
    assert len(played.sent) == 1
    assert played.problem.code == "invalid_prompt"


@pytest.mark.parametrize("later", [REFUSED, out_of_tokens(cut_call()), unfinished(call())])
def test_whole_calls_let_the_agent_go_on_if_nothing_better_comes(later):
    kept = call()
    played = Played(out_of_tokens(think(), kept, cut_call()), later)
    assert played.response["status"] == "incomplete"
    assert played.calls == [kept]


@pytest.mark.parametrize("refusal", [REFUSED, [error_event("invalid_prompt")]])
def test_a_note_that_upstream_refuses_ends_the_turn_as_a_cut(refusal):
    played = Played(out_of_tokens(preamble(), cut_call()), refusal)
    assert played.reason == "max_output_tokens"
    assert played.dropped == ["save_note"]


@pytest.mark.parametrize(
    ("cut_by", "options"), [("content_filter", {}), ("max_output_tokens", {"on_cut_call": "notice"})]
)
def test_a_content_filter_and_the_notice_setting_end_in_the_notice(cut_by, options):
    played = Played(stream(cut_call(), cut_by=cut_by), stream(call()), **options)
    assert len(played.sent) == 1
    assert played.text.startswith("[turnguard]")


@pytest.mark.parametrize("items", [[think()], []])
def test_a_response_with_no_answer_gets_one_more_try_and_is_then_delivered(items):
    second = stream(*items)
    played = Played(stream(*items), second, max_retries=5)
    assert len(played.sent) == 2
    assert played.raw == sse(second)
    assert played.record.outcome == "suspect"


@pytest.mark.parametrize("later", [REFUSED, (503, b""), unfinished(preamble(), call()), out_of_tokens(cut_call())])
@pytest.mark.parametrize("items", [[think(), call(name="write_note")], [think()]])
def test_that_try_never_turns_it_into_a_failure(items, later):
    played = Played(stream(*items), later)
    assert played.response["status"] == "completed"
    assert all(item in played.response["output"] for item in items)


@pytest.mark.parametrize(
    ("fields", "item"),
    [
        ({"prompt": {"id": "pmpt_1"}}, call(name="lookup")),
        ({"previous_response_id": "resp_1", "tools": [*TOOLS, {"type": "tool_search"}]}, call(name="lookup")),
        ({"previous_response_id": "resp_1", "tools": []}, call(name="lookup")),
        ({"tools": [{"type": "namespace", "name": "crm", "tools": TOOLS}]}, call(namespace="crm")),
        ({"tools": [{"type": "x_search"}]}, custom_call(name="x_keyword_search")),
        ({}, call(namespace="save_note")),
        ({}, say("")),
    ],
)
def test_these_are_healthy(fields, item):
    assert Played(stream(think(), item), stream(call()), fields=fields).record.outcome == "ok"


@pytest.mark.parametrize("before", ["", f"{TEXT}\n"])
@pytest.mark.parametrize("piece", [1, 7, 999])
def test_another_familys_syntax_is_generated_again_from_its_marker(before, piece):
    made = call()
    played = Played(stream(say(before + HERMES), piece=piece, model="qwen"), stream(made), fields={"model": "qwen"})
    assert played.response["output"][-1] == made
    assert played.text == before
    assert played.record.leaked_calls == ["save_note"]


@pytest.mark.parametrize("dialect", [list, as_llama_cpp])
@pytest.mark.parametrize("piece", [1, 7, 999])
@pytest.mark.parametrize("text", [HERMES, f"{HERMES}\n{TEXT * 3}"])
def test_if_it_comes_back_it_is_delivered_as_it_came_and_recorded_as_lost(text, piece, dialect):
    events = dialect(stream(think(), say(text), piece=piece, model="qwen"))
    played = Played(events, events, max_retries=5, fields={"model": "qwen"})
    assert len(played.sent) == 2
    assert played.text == text
    assert dialect is as_llama_cpp or played.raw == sse(events)
    assert played.record.outcome == "lost"


def test_in_a_reply_in_one_piece_too():
    reply = whole(say(HERMES))
    played = Played(reply, reply)
    assert played.retried == ["scaffolding_leak"]
    assert played.body == reply


@pytest.mark.parametrize(
    "options",
    [{"leak_models": ()}, {"fields": {"tools": []}}, {"fields": {"text": {"format": {"type": "json_object"}}}}],
)
def test_when_other_families_are_not_looked_for(options):
    assert Played(stream(say(HERMES)), stream(call()), **options).record.outcome == "ok"


def test_a_call_that_was_lost_in_that_try_is_named_in_the_notice():
    played = Played(stream(think()), unfinished(think(), call(name="deploy")))
    assert played.text.endswith("was cut off, so these tool calls were dropped and did not run: deploy.")
    assert played.record.outcome == "lost"


@pytest.mark.parametrize("first", [out_of_tokens(cut_call()), unfinished(call())])
def test_a_retry_with_no_answer_does_not_make_a_fault_quiet(first):
    assert Played(first, stream(think())).response["status"] == "failed"


@pytest.mark.parametrize("later", [stream(think()), out_of_tokens(think())])
@pytest.mark.parametrize(("bad", "cut_by"), [(call(name="missing"), None), (cut_call(), "max_output_tokens")])
def test_a_retry_that_leaves_nothing_gives_way_to_the_whole_calls_before_it(bad, cut_by, later):
    kept = call()
    assert Played(stream(think(), kept, bad, cut_by=cut_by), later).calls[0] == kept


def test_a_search_that_xai_ran_itself_is_not_salvaged_as_a_call():
    searched = unfinished(custom_call(name="x_keyword_search"), think())
    assert Played(searched, fields={"tools": [{"type": "x_search"}]}).response["status"] == "failed"


@pytest.mark.parametrize("cut_by", [None, "max_output_tokens"])
def test_calls_that_are_closed_together_when_the_response_breaks_off_are_all_suspected(cut_by):
    events = as_llama_cpp(stream(call("{}"), call("{}"), cut_by=cut_by))
    assert Played(events if cut_by else [*events[:-1], error_event("request_timeout")]).calls == []
