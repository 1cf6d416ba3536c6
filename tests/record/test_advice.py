import re
import shlex

import pytest

from proxy.record.advice import ADVICE, cause_of, remedies
from proxy.record.record import Record
from proxy.record.story import NOT_RETRIED, REASONS, SIMPLIFICATIONS, story, summary
from proxy.settings import PREFIX, Settings
from proxy.wire.reasons import NotRetried, Reason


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
    assert ADVICE[cause].remedy in remedies(record)[0]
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
        assert REASONS[reason] in " ".join(story(record))
        assert bool(remedies(record)) == record.is_problem


@pytest.mark.parametrize("why", NotRetried)
def test_the_story_says_why_there_was_no_retry(why):
    told = story(Record(finish_reason="stream_cut", not_retried=why, salvaged=True))
    assert f"It was not retried: {NOT_RETRIED[why]} ({why})." in told
    assert any("salvaged" in sentence for sentence in told)


def test_an_observed_turn_says_what_guarding_would_have_changed():
    record = Record(finish_reason="stream_cut", mode="observe", would=["orphan_call", "retry"])
    assert summary(record) == "guarding would: repair orphan_call, retry"
    assert story(record)[-2:] == [
        "Guarding would have made the repair orphan_call.",
        "Guarding would have generated the response again.",
    ]


def told(**fields):
    record = Record(**{"finish_reason": "stop"} | fields)
    return " ".join([*story(record), *remedies(record)])


@pytest.mark.parametrize("why", [NotRetried.LASTING, NotRetried.OUTAGE])
@pytest.mark.parametrize(("status", "code"), [(429, "rate_limit_exceeded"), (500, None), (502, "upstream_unreachable")])
def test_a_passing_error_is_never_called_hopeless(why, status, code):
    assert "would not mend" not in told(finish_reason="upstream_error", status=status, error_code=code, not_retried=why)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"waited_ms": 2500, "waited_for": "503"}, "It waited for upstream to recover: 2.5 s (503)."),
        ({"resumed": True, "retried": ["stream_cut"]}, "The answer was resumed"),
        ({"injected": "leak", "retried": ["scaffolding_leak"]}, "injected the fault leak"),
        ({"finish_reason": "max_output_tokens", "empty": True}, "no text and no call"),
        ({"finish_reason": "no_answer", "retried": ["no_answer"]}, "delivered as it came"),
        ({"finish_reason": "scaffolding_leak", "not_retried": "lasting"}, "delivered as it came"),
        ({"finish_reason": "upstream_error", "status": 400, "simplified": ["respell"]}, "upstream accepted none"),
        ({"simplified": ["respell", "drop_reasoning"]}, "lost its hidden reasoning"),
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
    assert f"({step}): {change}. The model lost {loss}." in told(simplified=[step], repairs={"simplified": 1})


def test_more_retries_are_not_advised_for_a_call_that_the_limit_keeps_cutting():
    cut = "max_output_tokens"
    assert "MAX_RETRIES" not in told(finish_reason=cut, retried=[cut] * 3, dropped_calls=["a"], not_retried="budget")


def test_an_observed_request_is_not_said_to_have_been_simplified():
    assert "Simplified" not in told(mode="observe", would=["simplified"], simplified=["respell"])


def test_a_leak_is_not_called_a_server_error():
    record = Record(finish_reason="scaffolding_leak", error_code="server_error", status=502)
    assert "server_error" not in " ".join([summary(record), *story(record)])


def test_every_setting_in_advice_can_be_pasted():
    endings = [told(finish_reason="stalled", not_retried=why, mode="observe", would=["drop"]) for why in NotRetried]
    text = " ".join([*endings, *(" ".join(advice) for advice in ADVICE.values())])
    assignments = re.findall(rf"{PREFIX}(\w+)=(\S*[^\s.,])", text)
    assert len(assignments) > 10
    for name, value in assignments:
        assert name.lower() in Settings.model_fields
        Settings(**{name.lower(): "".join(shlex.split(value))})
    assert [name for name in Settings.model_fields if re.search(rf"\b{name.upper()}\b", text)] == []
