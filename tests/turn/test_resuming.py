"""A cut answer is finished by a second one that is proved to start with it."""

import json
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.play import Playbook, Played
from tests.support.promises import Seen
from tests.support.script import (
    LEAK,
    TEXT,
    as_llama_cpp,
    call,
    error_body,
    error_event,
    preamble,
    say,
    search,
    stream,
    think,
    unfinished,
)
from tests.support.socket_upstream import too_old

ANSWER = f"{TEXT} Grüße 🙂, 你好.\n\n- Friday\n- Tuesday\n\nThat is all."
START = ANSWER[:48]


def answer(*texts):
    parts = [{"type": "output_text", "text": text, "annotations": []} for text in texts or [ANSWER]]
    return say() | {"phase": "final_answer", "content": parts}


def cut_after_the_start(*items):
    events = stream(*items or [think(), answer()], piece=len(START))
    return events[: next(at for at, event in enumerate(events) if event.get("delta") == START) + 1]


def texts(response):
    return ["".join(part["text"] for part in item["content"]) for item in response["output"] if "content" in item]


@pytest.mark.parametrize("dialect", [list, as_llama_cpp])
@pytest.mark.parametrize("piece", [1, 7, 999])
@pytest.mark.parametrize("ending", [[], [error_event("server_error")], [too_old()]])
def test_the_client_gets_one_whole_message_under_its_first_id(ending, piece, dialect):
    thought, first, second = think(), answer(), answer()
    cut = [event for event in dialect(stream(thought, first, piece=8)) if not event["type"].endswith(".done")][:14]
    played = Played([*cut, *ending], dialect(stream(think(), second, piece=piece)))
    assert texts(played.response) == [ANSWER]
    assert [item["id"] for item in played.response["output"]] == [thought["id"], first["id"]]
    assert played.aliases[first["id"]] == second["id"]
    assert played.record.resumed


def test_the_model_is_shown_exactly_what_the_client_has():
    played = Played(cut_after_the_start(), stream(answer()))
    *history, shown, note = played.sent[1]["input"]
    assert played.sent[1] | {"input": history} == played.sent[0]
    assert shown == {"type": "message", "role": "assistant", "content": START, "phase": "final_answer"}
    assert note["content"].startswith("[turnguard]")


def test_the_rest_streams_as_it_comes():
    turn = Playbook()
    turn.reply(cut_after_the_start())
    assert turn.read(stream(think(), answer(), piece=10)[:17]).text == ANSWER[48:60]


@pytest.mark.parametrize(
    "second",
    [
        stream(answer(ANSWER.replace("plants", "plums"))),
        stream(answer(START[:-1])),
        stream(answer(START)),
        stream(answer(f"{START} \n")),
        stream(answer(f"{START}\n[turnguard] Your last reply was cut off.")),
        stream(answer(START), answer(ANSWER[48:])),
        stream(answer(ANSWER[48:])),
        stream(think()),
        stream(call()),
        unfinished(answer(START[:30])),
        (400, error_body("No.")),
    ],
)
def test_without_proof_the_client_gets_a_failure_and_nothing_more(second):
    played = Played(cut_after_the_start(), second)
    assert played.response["status"] == "failed"
    assert played.text == START
    assert played.calls == []
    assert played.record.not_retried == "answer_released"


def test_a_difference_is_dropped_and_the_next_retry_resumes_again():
    played = Played(cut_after_the_start(), stream(answer("Other.")), (503, b""), stream(answer()), max_retries=2)
    assert texts(played.response) == [ANSWER]
    assert played.sent[1] == played.sent[3]


def test_an_answer_can_be_resumed_twice():
    played = Played(cut_after_the_start(), unfinished(answer()), stream(answer()))
    assert texts(played.response) == [ANSWER]
    assert len(played.sent[2]["input"][-2]["content"]) > len(START)


def test_a_mere_repeat_counts_if_a_call_follows_it():
    made = call()
    played = Played(cut_after_the_start(say(ANSWER)), stream(think(), say(START), made))
    assert texts(played.response) == [START]
    assert played.calls == [made]


def test_a_retry_after_a_finished_resume_sends_the_plain_request():
    played = Played(cut_after_the_start(say(ANSWER)), unfinished(say(ANSWER), call()), stream(call()))
    assert played.sent[2] == played.sent[0]
    assert played.response["status"] == "completed"


def test_the_new_text_is_scanned():
    played = Played(cut_after_the_start(), stream(answer(f"{ANSWER}\n{LEAK}")))
    assert played.reason == "scaffolding_leak"
    assert b"to=functions" not in played.raw


def test_a_rest_that_the_limit_cuts_is_truncated_and_not_whole():
    cut_short = answer(ANSWER[:80]) | {"status": "incomplete"}
    played = Played(cut_after_the_start(), stream(cut_short, cut_by="max_output_tokens"))
    assert played.response["status"] == "incomplete"
    assert played.items[-1]["status"] == "incomplete"


def test_annotations_arrive_once_each():
    def citing(start):
        return {
            "type": "url_citation",
            "url": f"http://localhost/{start}",
            "start_index": start,
            "end_index": start + 5,
        }

    first, second = cut_after_the_start(), answer(ANSWER[:60], ANSWER[60:])
    early = {key: value for key, value in first[-1].items() if key not in ("delta", "sequence_number")}
    early |= {"type": "response.output_text.annotation.added", "annotation": citing(3)}
    second["content"][0]["annotations"], second["content"][1]["annotations"] = [citing(3)], [citing(2)]
    played = Played([*first, early], stream(second))
    expected = [citing(3), citing(2) | {"start_index": 62, "end_index": 67}]
    assert played.response["output"][-1]["content"][0]["annotations"] == expected
    assert [event["annotation"] for event in played.of_type(early["type"])] == expected


@pytest.mark.parametrize("after", [[], [think()], [search()], [{"type": "compaction", "id": "cmp_1"}]])
def test_an_answer_that_lacks_only_its_ending_is_not_said_twice(after):
    played = Played(stream(think(), answer(), *after)[:-1], stream(think(), answer()))
    assert texts(played.response) == [ANSWER]
    assert played.record.resumed


def test_nor_is_one_whose_reasoning_closes_after_it():
    events = stream(think(), say(ANSWER))[:-1]
    closing = next(event for event in events if event["type"] == "response.output_item.done")
    reordered = [event | {"sequence_number": None} for event in [*(e for e in events if e is not closing), closing]]
    assert Played(reordered, stream(think(), say(ANSWER))).text == ANSWER


@pytest.mark.parametrize("on_socket", [False, True])
def test_an_unstored_one_is_salvaged_with_no_second_generation(on_socket):
    played = Played(stream(think(), answer())[:-1], stream(answer()), fields={"store": False}, on_socket=on_socket)
    assert texts(played.response) == [ANSWER]
    assert len(played.sent) == 1
    assert played.record.outcome == "saved"


@pytest.mark.parametrize("second", [stream(answer("Other.")), stream(answer(f"{ANSWER} More.")), (400, b"")])
def test_a_stored_one_fails_if_the_resume_does_since_nothing_could_chain_to_it(second):
    assert Played(stream(think(), answer())[:-1], second).response["status"] == "failed"


@pytest.mark.parametrize(
    "first",
    [
        stream(answer(START) | {"status": "incomplete"})[:-1],
        [*stream(answer(START))[:-1], error_event("request_timeout")],
    ],
)
def test_an_answer_that_upstream_closed_as_it_broke_off_does_not_pass_as_whole(first):
    for second in (answer(), answer(START)):
        assert Played(first, stream(second), fields={"store": False}).response["status"] == "failed"


def in_halves(text):
    """As JavaScript holds it, so that a delta can end inside a character."""
    units = text.encode("utf-16-le")
    return "".join(chr(int.from_bytes(units[at : at + 2], "little")) for at in range(0, len(units), 2))


def joined(text):
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


prose = st.text(st.sampled_from([*"Ab c.\n", "é", "🙂", "你"]), min_size=1, max_size=30).filter(str.strip)


@st.composite
def answers(draw, text):
    """The events of this text, in any parts and deltas, now and then with a refusal or half characters."""
    cuts = sorted(draw(st.sets(st.integers(1, len(text)), max_size=2)) - {len(text)})
    parts = [text[start:end] for start, end in pairwise([0, *cuts, None])]
    item = answer(*map(in_halves, parts)) if draw(st.booleans()) else answer(*parts)
    item["content"][-1]["annotations"] = draw(st.sampled_from([[], [{"type": "file_citation", "index": 0}]]))
    events = stream(think(), item, piece=draw(st.integers(1, 9)))
    if draw(st.integers(0, 9)) == 0:
        refusal = {"type": "response.refusal.delta", "output_index": 1, "item_id": item["id"], "delta": "No."}
        events = [*events[:-4], refusal]
    return events


@given(prose | prose.map(lambda text: json.dumps({"note": text})), st.booleans(), st.data())
def test_any_cut_and_any_second_text_give_one_whole_text_or_a_loud_failure(text, store, data):
    at = data.draw(st.integers(0, len(text)))
    other = data.draw(st.sampled_from([text, text, text[:at] or "A"]) | prose.map(lambda rest: text[:at] + rest))
    first, second = data.draw(answers(text)), data.draw(answers(other))
    cut = data.draw(st.integers(1, len(first) - 1))
    played = Played(first[:cut], second, fields={"store": store}, leak_models=())
    if played.types[-1] == "response.failed":
        assert played.problem
    else:
        assert [joined(each) for each in texts(played.events[-1]["response"])] == [joined(played.text)]
        first_text_had_ended = any(event["type"] == "response.output_text.done" for event in first[:cut])
        assert joined(played.text) == other or (joined(played.text) == text and first_text_had_ended)


@pytest.mark.parametrize("start", ["Sure", "I ", "  Yes,", "Über", "An ", "It's"])
def test_a_message_that_starts_as_prose_leaves_at_once(start):
    assert Playbook().read(stream(say(start))[:5]).text == start


@pytest.mark.parametrize("start", ["sure", "An", "Assistant", "Final ", "OK", "To=", "{", "Save_note", "好的"])
def test_any_other_start_is_held(start):
    assert Playbook().read(stream(say(start), piece=20)[:5]).text == ""


@pytest.mark.parametrize(
    "options",
    [
        {"max_retries": 0},
        {"retry_after_text": False},
        {"fields": {"conversation": "conv_1"}},
        {"fields": {"text": {"format": {"type": "json_object"}}}},
    ],
)
def test_so_is_prose_in_a_turn_that_could_not_be_retried_behind_it(options):
    assert Playbook(**options).read(stream(say("Sure"))[:5]).text == ""


def test_a_leak_behind_the_first_word_is_still_stopped():
    turn, made = Playbook(), call()
    turn.reply(stream(say(f"Sure. {LEAK}"), piece=3))
    turn.reply(stream(made))
    assert Seen(turn.raw).text == "Sure. "
    assert Seen(turn.raw).response["output"][-1] == made


@pytest.mark.parametrize("before", [preamble(), say("\n\n"), search()])
def test_what_only_leads_up_to_the_second_answer_is_left_out(before):
    assert texts(Played(cut_after_the_start(), stream(think(), before, answer())).response) == [ANSWER]


def test_a_compaction_does_not_make_an_answer_a_preamble():
    first = stream(say(ANSWER), {"type": "compaction", "id": "cmp_1"})[:-1]
    assert texts(Played(first, stream(say(ANSWER))).response) == [ANSWER]


@pytest.mark.parametrize(
    ("bad", "cut_by"), [(call(name="missing"), None), (call("{"), None), (call("{"), "max_output_tokens")]
)
def test_a_final_answer_before_a_bad_call_is_not_said_twice(bad, cut_by):
    played = Played(stream(answer(), bad, cut_by=cut_by), stream(answer(), made := call()))
    assert texts(played.response) == [ANSWER]
    assert played.calls == [made]


def test_another_familys_syntax_that_passes_in_the_rest_loses_no_text():
    whole_text = f'{ANSWER}\n<tool_call>\n{{"name": "save_note", "arguments": {{}}}}\n</tool_call>\n{TEXT * 3}'
    assert texts(Played(cut_after_the_start(), stream(answer(whole_text))).response) == [whole_text]


def test_an_unstored_answer_is_salvaged_if_its_resume_lacks_only_its_ending():
    played = Played(cut_after_the_start(), stream(answer())[:-1], fields={"store": False})
    assert played.response["status"] == "completed"
    assert texts(played.response) == [ANSWER]


def test_a_first_word_does_not_release_the_call_before_it():
    assert Played(stream(call(), say(f"Sure {LEAK}"), piece=5), stream(call())).record.outcome == "saved"
