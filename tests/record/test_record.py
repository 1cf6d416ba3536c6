import pytest
from msgspec import Raw

from proxy.record.record import Record, read_record
from proxy.record.story import story


@pytest.mark.parametrize(
    ("fields", "outcome"),
    [
        ({}, "ok"),
        ({"repairs": {"orphan_call": 1}}, "repaired"),
        ({"repairs": {"orphan_call": 1}, "retried": ["stalled"]}, "saved"),
        ({"retried": ["stalled"], "finish_reason": "client_closed", "output_released": True}, "ok"),
        ({"finish_reason": "client_closed", "dropped_calls": ["a"]}, "abandoned"),
        ({"finish_reason": "client_closed", "dropped_calls": ["a"], "output_released": True}, "lost"),
        ({"finish_reason": "steered", "dropped_calls": ["a"]}, "ok"),
        ({"finish_reason": "stream_cut", "salvaged": True}, "saved"),
        ({"finish_reason": "stream_cut", "salvaged": True, "dropped_calls": ["a"]}, "lost"),
        ({"repairs": {"notice": 3, "reminder": 1, "stream_shape": 1}}, "ok"),
        ({"resent": ["500 server_error"]}, "saved"),
        ({"suspect_calls": ["a"]}, "suspect"),
        ({"finish_reason": "a_new_limit"}, "truncated"),
        ({"retried": ["stalled"], "finish_reason": "stalled"}, "failed"),
        ({"finish_reason": "scaffolding_leak"}, "lost"),
        ({"finish_reason": "max_output_tokens", "dropped_calls": ["a"]}, "lost"),
    ],
)
def test_the_outcome_is_the_worst_that_happened(fields, outcome):
    assert Record(**{"finish_reason": "stop"} | fields).outcome == outcome


def test_usage_keeps_numbers_and_nothing_else():
    record = Record()
    for _ in range(2):
        record.add_usage(
            {"tokens": 2, "cost": Raw(b"0.25"), "odd": Raw(b"1e400"), "details": {"cached": 1, "echo": "a prompt"}}
        )
    record.add_usage({"tokens": {"a": 1}, "details": 5, "odd": 10**400})
    assert read_record(record.json()).usage == {"tokens": 4, "cost": 0.5, "details": {"cached": 2}}


def test_the_dropped_calls_header_is_bounded_and_holds_whole_names():
    header = dict(Record(dropped_calls=["é" * 20] * 500).headers())[b"x-turnguard-dropped-calls"]
    assert len(header) <= 2048
    assert set(header.split(b",")) == {b"%C3%A9" * 20}


def test_a_story_holds_no_control_characters():
    told = " ".join(story(Record(finish_reason="stream_cut", dropped_calls=["a\x1b[2J\u202e\n"])))
    assert "did not run: a\\x1b[2J\\u202e\\n." in told


@pytest.mark.parametrize(
    ("fields", "lost"),
    [
        ({"leaked_calls": ["deploy", "deploy", "edit"]}, ["deploy", "deploy", "edit"]),
        ({"leaked_calls": ["deploy", "deploy", "edit"], "dropped_calls": ["deploy"]}, ["deploy", "deploy", "edit"]),
        ({"leaked_calls": ["deploy"], "dropped_calls": ["edit"]}, ["edit", "deploy"]),
        ({}, [""]),
        ({"leaked_calls": ["deploy"], "dropped_calls": ["edit"], "finish_reason": "stream_cut"}, ["edit"]),
        ({"leaked_calls": ["deploy"], "retried": ["scaffolding_leak"], "finish_reason": "tool_calls"}, []),
    ],
)
def test_each_lost_call_is_counted_once(fields, lost):
    assert Record(**{"finish_reason": "scaffolding_leak"} | fields).lost_calls == lost
