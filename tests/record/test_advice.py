import pytest

from proxy.record.advice import ADVICE, cause_of, remedies
from proxy.record.record import Record
from proxy.record.story import NOT_RETRIED, REASONS, story, summary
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
    assert (cause_of(record), ADVICE[cause].remedy in remedies(record)[0]) == (cause, True)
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
        assert (REASONS[reason] in " ".join(story(record)), bool(remedies(record))) == (True, record.is_problem)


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
