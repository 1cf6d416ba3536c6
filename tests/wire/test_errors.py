import json
import time

import pytest

from proxy.upstream.headers import as_mapping
from proxy.wire.errors import ApiError


def error(status, message="", code=None, headers=None, **fields):
    body = json.dumps({"error": {"message": message, "code": code, **fields}}, ensure_ascii=False).encode()
    return ApiError.from_http(status, body, headers or {})


@pytest.mark.parametrize(
    "lasting",
    [
        error(429, code="billing_not_active"),
        error(429, code="budget_exceeded", headers={"retry-after": "5"}),
        error(429, code="insufficient_balance"),
        error(429, "This team has used all its credits."),
        error(429, "You have reached your spending limit."),
        error(429, "Your prepaid credits are depleted."),
        error(429, "Your credit balance is too low."),
        error(429, "You're out of credits.", headers={"x-ratelimit-reset": "5"}),
        error(429, "No credits remaining."),
        error(429, "The account is suspended."),
        error(429, "余额不足"),
        error(429, "Limit exceeded: requests-per-day. Pay to get 60 per minute."),
        error(429, "Monthly token quota exceeded."),
        error(429, "Provider returned an error", metadata={"raw": '{"message": "Daily limit reached"}'}),
        error(402),
        error(500, "The model requires more system memory (20 GiB) than is available"),
        error(500, "CUDA error: out of memory"),
        error(500, "Insufficient balance"),
        ApiError.from_event({"error": {"code": "rate_limit_exceeded", "message": "Weekly limit reached."}}),
    ],
    ids=lambda each: each.message or each.code,
)
def test_what_waiting_cannot_mend_lasts(lasting):
    assert lasting.is_lasting
    assert not lasting.is_outage


@pytest.mark.parametrize(
    "passing",
    [
        error(429, "Rate limit reached. Add a payment method at https://example.com/billing, or buy credits."),
        error(429, "Rate limit exceeded for your subscription. Add credits to raise it."),
        error(429, "Your subscription has exceeded its rate limit."),
        error(429, "Limit exceeded: requests-per-min. Credits raise the daily limit too."),
        error(429, "You exceeded your current quota: RequestsPerMinute."),
        error(429, "You exceeded your current quota. Please retry in 3.5s."),
        error(429, "Limit on tokens per day reached. Try again in 4s."),
        error(429, "Limit exceeded: requests-per-day.", headers={"x-ratelimit-reset": "5"}),
        error(429, "Resource exhausted (check quota)."),
        error(429, "Rate limit exceeded for accounts with no credit card."),
        error(504, "Time budget exceeded."),
        error(498),
        error(402, "Insufficient credits for now.", headers={"retry-after": "1"}),
        error(503, "The retry budget is exhausted, and the load balancer has no backend."),
        error(503, "Out of memory for the cache."),
        error(500, "error parsing tool call: raw='Insufficient funds, out of memory'"),
        ApiError.from_event({"error": {"code": "vector_store_timeout"}}),
    ],
    ids=lambda each: each.message or each.code,
)
def test_what_waiting_can_mend_is_an_outage(passing):
    assert passing.is_outage
    assert not passing.is_lasting


NOON = "Fri, 01 Jan 2027 12:00:00 GMT"
NOON_IN_SECONDS = 1798804800


@pytest.mark.parametrize(
    ("status", "headers", "delay"),
    [
        (503, {"Retry-After": "3"}, 3),
        (503, {"retry-after": "3", "retry-after-ms": "250"}, 0.25),
        (503, {"retry-after": "Fri, 01 Jan 2027 12:00:07 GMT", "date": NOON}, 7),
        (503, {"retry-after": "Fri, 01 Jan 99999 12:00:07 GMT"}, None),
        (429, {"x-ratelimit-reset": "9"}, 9),
        (429, {"x-ratelimit-reset": str(NOON_IN_SECONDS + 9), "date": NOON}, 9),
        (429, {"x-ratelimit-reset": f"{NOON_IN_SECONDS + 9}000", "date": NOON}, 9),
        (429, {"x-ratelimit-reset": "900", "retry-after": "2"}, 2),
        (429, {"x-ratelimit-reset": "900", "x-ratelimit-remaining": "4"}, None),
        (500, {"x-ratelimit-reset": "900"}, None),
    ],
)
def test_the_delay_is_read_from_headers(status, headers, delay):
    assert error(status, headers=headers).delay == delay


@pytest.mark.parametrize(
    ("words", "delay"),
    [
        ("Retry after 20 milliseconds", 0.02),
        ("It resets in 2 minutes, 5 seconds.", 125),
        ("Retry in 1 month", 2_592_000),
    ],
)
def test_the_delay_is_read_from_words(words, delay):
    assert error(429, words).delay == delay


def test_a_reset_is_read_from_the_body():
    headers = {"X-RateLimit-Reset": int(time.time() + 3600) * 1000}
    assert 3500 < error(429, headers=as_mapping([]), metadata={"headers": headers}).delay <= 3601


def test_an_error_that_forbids_a_retry_will_not_pass():
    forbidding = error(503, code="server_error", headers={"x-should-retry": "false"})
    assert forbidding.forbids_retry
    assert not forbidding.is_outage
    assert not forbidding.is_transient


def test_a_request_was_turned_away_only_if_the_status_says_so():
    statuses = [400, 402, 408, 429, 498, 499, 500, 502, 503, 504]
    assert [status for status in statuses if error(status).was_turned_away] == [400, 402, 429, 498, 503]
    assert not ApiError.from_event({"error": {"code": "invalid_prompt"}}).was_turned_away
    assert ApiError.from_event({"error": {"code": "conversation_locked"}}).was_turned_away


@pytest.mark.parametrize(
    ("message", "may_turn_up"),
    [
        ("Previous response with id 'resp_1' not found.", True),
        ("Unknown previous_response_id.", True),
        ("This server does not support 'previous_response_id'.", False),
        ("Unknown parameter: previous_response_id", False),
    ],
)
def test_a_parent_may_turn_up_only_on_a_server_that_has_chains(message, may_turn_up):
    assert error(400, message).parent_may_turn_up == may_turn_up
