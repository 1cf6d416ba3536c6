import re
import shlex
import subprocess

import pytest

from proxy.record.advice import may_drop_setting, remedies
from proxy.record.causes import CAUSES, cause_of, in_words
from proxy.record.record import Record
from proxy.record.story import ending, particulars, story, summary
from proxy.record.words import NOT_RETRIED, REPAIRS, SIMPLIFICATIONS, STREAM_DEFECTS
from proxy.settings import PREFIX, Settings
from proxy.wire.reasons import NotRetried, Reason
from proxy.wire.shape.defects import Defect


@pytest.mark.parametrize(
    ("status", "code", "param", "cause"),
    [
        (404, None, None, "wrong_upstream"),
        (404, "not_found_error", None, "wrong_upstream"),
        (405, None, None, "wrong_upstream"),
        (308, None, None, "wrong_upstream"),
        (502, "unreadable_reply", None, "wrong_upstream"),
        (502, "upstream_unreachable", None, "unreachable"),
        (503, None, None, "outage"),
        (500, "a_new_code", None, "outage"),
        (200, "server_is_overloaded", None, "outage"),
        (200, None, None, "outage"),
        (429, None, None, "rate_limit"),
        (200, "rate_limit_exceeded", None, "rate_limit"),
        (429, "insufficient_quota", None, "quota"),
        (401, "invalid_api_key", None, "key_refused"),
        (403, None, None, "key_refused"),
        (404, "model_not_found", None, "request_refused"),
        (404, "invalid_request_error", "input", "request_refused"),
        (400, "invalid_value", "tools[0]", "request_refused"),
        (200, "invalid_prompt", None, "request_refused"),
        (200, "context_length_exceeded", "input", "context_overflow"),
    ],
)
def test_upstreams_errors_are_told_apart(status, code, param, cause):
    record = Record(finish_reason="upstream_error", status=status, error_code=code, error_param=param)
    assert cause_of(record) == cause
    assert CAUSES[cause].remedy in remedies(record)[0].text
    assert all(fact in " ".join(story(record)) and fact in summary(record) for fact in (code, param) if fact)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({}, None),
        ({"repairs": {"notice": 1}}, None),
        ({"would": ["notice"]}, None),
        ({"finish_reason": "steered", "dropped_calls": ["a"]}, None),
        ({"finish_reason": "refused", "error_code": "proxy_busy"}, "proxy_busy"),
        ({"finish_reason": "client_closed"}, "abandoned"),
        ({"finish_reason": "a_new_limit"}, "incomplete"),
        ({"finish_reason": "stream_cut", "salvaged": True}, "stream_cut"),
        ({"retried": ["upstream_error"]}, "outage"),
        ({"retried": ["max_output_tokens"], "repairs": {"bad_id": 1}}, "max_output_tokens"),
        ({"would": ["orphan_call"]}, "damaged_request"),
        ({"would": ["orphan_call"], "finish_reason": "upstream_error", "status": 400}, "damaged_request"),
        ({"repairs": {"empty_output": 1, "notice": 1}}, "empty_output"),
        ({"waited_ms": 900, "waited_for": "429 rate_limit_exceeded"}, "rate_limit"),
        ({"waited_ms": 0, "waited_for": "503"}, "outage"),
        ({"waited_ms": 900, "waited_for": "upstream_unreachable"}, "unreachable"),
        ({"waited_ms": 900, "waited_for": "400 conversation_locked"}, "not_ready"),
        ({"waited_ms": 900, "waited_for": "404 previous_response_not_found"}, "not_ready"),
        ({"waited_ms": 900, "waited_for": "429", "finish_reason": "client_closed"}, "rate_limit"),
        ({"retried": ["stream_cut"], "resumed": True}, "stream_cut"),
        ({"repairs": {"repeated_call": 1}}, "repeated_call"),
        ({"retried": ["no_answer"]}, "no_answer"),
        ({"repairs": {"stream_shape": 1, "reminder": 1}, "would": ["stream_shape"]}, None),
        ({"resent": ["500 server_error"]}, "outage"),
        ({"resent": ["400 tool_use_failed"]}, "chance_error"),
        ({"resent": ["400"], "repairs": {"simplified": 1}, "simplified": ["respell"]}, "simplified"),
        ({"repairs": {"bad_tool": 1}}, "parameter_mended"),
        ({"suspect_calls": ["a"], "shortened_calls": ["a"]}, "shortened_call"),
        ({"finish_reason": "upstream_error", "status": 400, "may_drop": ["metadata"]}, "needs_may_drop"),
        ({"finish_reason": "unknown_tool"}, "unknown_tool"),
        ({"repairs": {"simplified": 1}, "simplified": ["respell"]}, "simplified"),
        ({"would": ["simplified"], "finish_reason": "upstream_error", "status": 422}, "simplified"),
    ],
)
def test_a_problem_has_one_cause(fields, cause):
    assert cause_of(Record(**{"finish_reason": "stop"} | fields)) == cause


@pytest.mark.parametrize("reason", sorted(set(Reason) - {Reason.PENDING}))
def test_every_ending_has_words_and_every_problem_has_advice(reason):
    for fields in (
        {},
        {"dropped_calls": ["a"], "output_released": True},
        {"retried": [reason]},
        {"suspect_calls": ["a"]},
    ):
        record = Record(finish_reason=reason, **fields)
        assert ending(record) in " ".join(story(record))
        assert (in_words(reason) == in_words("a_new_limit")) == (reason == Reason.INCOMPLETE)
        assert bool(remedies(record)) == record.is_problem


@pytest.mark.parametrize("why", NotRetried)
def test_the_story_says_why_there_was_no_retry(why):
    told = story(Record(finish_reason="stream_cut", not_retried=why, salvaged=True))
    assert f"It was not retried: {NOT_RETRIED[why].why} ({why})." in told
    assert any("salvaged" in sentence for sentence in told)


def test_an_observed_turn_says_what_guarding_would_have_changed():
    record = Record(finish_reason="stream_cut", mode="observe", would=["orphan_call", "retry"])
    assert summary(record) == "guarding would have repaired a call with no output, generated the response again"
    assert story(record)[-2:] == [
        "Guarding would have repaired a call with no output (orphan_call).",
        "Guarding would have generated the response again (retry).",
    ]


def told(**fields):
    record = Record(**{"finish_reason": "stop"} | fields)
    return " ".join([*story(record), *map(" ".join, remedies(record))])


@pytest.mark.parametrize("why", [NotRetried.LASTING, NotRetried.OUTAGE])
@pytest.mark.parametrize(("status", "code"), [(429, "rate_limit_exceeded"), (500, None), (502, "upstream_unreachable")])
def test_a_passing_error_is_never_called_hopeless(why, status, code):
    assert "would not mend" not in told(finish_reason="upstream_error", status=status, error_code=code, not_retried=why)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"waited_ms": 2500, "waited_for": "503"}, "It waited 2.5 s for upstream to recover from 503."),
        ({"waited_ms": 2500, "waited_for": "503", "wait_causes": ["429", "503"]}, "from 429, then 503."),
        ({"resent": ["500", "500"]}, "sent again unchanged, twice, after: 500 ×2."),
        ({"finish_reason": "stream_cut", "failed_resumes": 1}, "resume its answer, and once that did not help"),
        ({"repairs": {"stream_shape": 1}, "filled_in": ["indexes"]}, "indexes were missing"),
        ({"resumed": True, "retried": ["stream_cut"]}, "The answer was resumed"),
        ({"injected": "leak", "retried": ["scaffolding_leak"]}, "injected the fault leak"),
        ({"finish_reason": "max_output_tokens", "empty": True}, "no text and no call"),
        ({"finish_reason": "no_answer", "retried": ["no_answer"]}, "delivered as it came"),
        ({"finish_reason": "scaffolding_leak", "not_retried": "lasting"}, "delivered as it came"),
        ({"simplified": ["respell", "drop_reasoning"]}, "lost hidden reasoning"),
        ({"mode": "observe", "would": ["wait"]}, "would have waited"),
        ({"mode": "observe", "would": ["resume"]}, "finish its answer"),
        ({"mode": "observe", "dropped_calls": ["deploy"]}, "reached the client cut off or broken: deploy"),
        ({"finish_reason": "upstream_error", "status": 400, "not_retried": "lasting"}, "would not mend"),
        ({"finish_reason": "stalled", "retried": ["stalled"] * 2, "not_retried": "budget"}, "TURNGUARD_MAX_RETRIES=3"),
    ],
)
def test_each_fact_is_told(fields, words):
    assert words in told(**fields)


@pytest.mark.parametrize("step", SIMPLIFICATIONS)
def test_a_simplified_request_names_its_step_and_its_cost(step):
    change, loss = SIMPLIFICATIONS[step]
    assert f"by {change} ({step}). The model lost {loss}." in told(simplified=[step], repairs={"simplified": 1})


def test_more_retries_are_not_advised_for_a_call_that_the_limit_keeps_cutting():
    cut = "max_output_tokens"
    assert "MAX_RETRIES" not in told(finish_reason=cut, retried=[cut] * 3, dropped_calls=["a"], not_retried="budget")


def test_an_observed_request_is_not_said_to_have_been_simplified():
    assert "was simplified" not in told(mode="observe", would=["simplified"], simplified=["respell"])


def test_a_leak_is_not_called_a_server_error():
    record = Record(finish_reason="scaffolding_leak", error_code="server_error", status=502)
    assert "server_error" not in " ".join([summary(record), *story(record)])


def test_every_setting_in_advice_can_be_pasted():
    records = [Record(finish_reason="stalled", not_retried=why, mode="observe", would=["drop"]) for why in NotRetried]
    advice = [*CAUSES.values(), *(remedy for record in records for remedy in remedies(record))]
    assignments = {each.setting for each in advice if each.setting}
    assert len(assignments) > 10
    for assignment in assignments:
        [word] = shlex.split(assignment)
        name, value = word.removeprefix(PREFIX).lower().split("=")
        assert name in Settings.model_fields
        Settings(**{name: value})


def test_may_drop_is_given_once_and_ready_to_paste():
    said = told(finish_reason="upstream_error", status=400, may_drop=["metadata", "web_search"])
    assert re.findall(r"TURNGUARD_\S+", said) == ["TURNGUARD_MAY_DROP=metadata,web_search"]


def test_no_name_in_may_drop_can_act_on_a_shell():
    names = ["$(echo run)", "it's `echo run`; echo run", "a b"]
    setting = may_drop_setting([*names, "line\nbreak", "com,ma"])
    assert subprocess.check_output(["sh", "-c", f'{setting}; printf %s "$TURNGUARD_MAY_DROP"'], text=True) == ",".join(
        names
    )


@pytest.mark.parametrize("why", [NotRetried.OUTAGE, NotRetried.LASTING, NotRetried.BUDGET])
def test_a_request_that_keeps_getting_a_server_error_is_not_called_innocent(why):
    said = told(finish_reason="upstream_error", status=500, not_retried=why)
    assert "If only one keeps failing, upstream cannot handle something in it" in said


def test_a_shortened_call_is_not_said_to_hold_a_leak():
    record = Record(finish_reason="tool_calls", suspect_calls=["save"], shortened_calls=["save"])
    said = " ".join([summary(record), *story(record), *remedies(record)[0]])
    assert "may do only part of the work: save" in said
    assert "leak" not in said


def test_a_call_with_leaked_syntax_is_told_beside_a_shortened_one():
    record = Record(finish_reason="tool_calls", suspect_calls=["save", "edit"], shortened_calls=["save"])
    assert summary(record) == "shortened: save; suspect: edit"


@pytest.mark.parametrize(
    ("reason", "last"),
    [
        ("tool_calls", "The retry made a real call in place of that text, and the call was delivered."),
        ("stop", "The retry gave a plain answer, which was delivered. It made no call."),
    ],
)
def test_a_leak_that_was_retried_ends_with_what_was_delivered(reason, last):
    assert story(Record(finish_reason=reason, retried=["scaffolding_leak"], leaked_calls=["deploy"]))[-1] == last


@pytest.mark.parametrize("field", ["simplified_in_vain", "simplified"], ids=["now", "release 0.3"])
def test_steps_that_were_refused_are_not_shown_as_in_effect(field):
    record = Record(finish_reason="upstream_error", status=400, **{field: ["drop_reasoning"]})
    assert summary(record) == "tried simpler forms in vain; error: HTTP 400"
    assert story(record)[0].endswith("did not help, and none is in effect. The proxy tried dropping reasoning.")


def test_a_row_holds_none_of_the_proxys_codes():
    records = [
        *(Record(finish_reason=reason, retried=[reason]) for reason in Reason if reason != Reason.PENDING),
        *(Record(finish_reason="stalled", not_retried=why) for why in NotRetried),
        *(Record(finish_reason="stop", repairs={kind: 1}, would=[kind]) for kind in REPAIRS),
        Record(finish_reason="stop", simplified=list(SIMPLIFICATIONS), waited_for="429 rate_limit_exceeded"),
    ]
    rows = [f"{summary(record)} {ending(record)}" for record in records]
    assert [row for row in rows if re.search(r"_|budget|lasting", row)] == []


def test_a_drill_gets_no_advice_about_its_fault():
    assert "provider" not in told(finish_reason="upstream_error", status=503, injected="outage")


def test_a_turn_says_what_its_recovery_cost():
    record = Record(extra_usage={"input_tokens": 1200, "output_tokens": 7}, unmetered_attempts=1, extra_ms=2500)
    assert (
        particulars(record)["Extra cost"]
        == "2.5 s, 1,200 input tokens and 7 output tokens; 1 attempt reported no usage"
    )
    assert "Extra cost" not in particulars(Record())


def test_a_resume_that_is_under_way_is_not_called_failed():
    record = Record(failed_resumes=1)
    assert "resume" not in " ".join([summary(record), *story(record)])


def test_every_defect_of_a_stream_has_words():
    assert set(STREAM_DEFECTS) == set(Defect)
