from collections import Counter

import pytest

from proxy.cli.summary import Summary
from proxy.record.record import Record

ALL_CLEAR = "nothing was repaired, retried or lost"


def turn(second, finish_reason="tool_calls", **fields):
    time = f"2026-01-01T00:00:{second:02}.000Z"
    return Record(id="turn_1", time=time, finish_reason=finish_reason, **{"duration_ms": 2000} | fields)


def summary_of(*records):
    summary = Summary()
    for record in records:
        summary.add(record)
    return summary


def told(*records, **unguarded):
    return list(summary_of(*records).lines(len(records), Counter(unguarded)))


def test_the_notice_coming_back_is_no_problem():
    assert told(turn(0, repairs={"notice": 1})) == [f"1 turn; {ALL_CLEAR}"]
    assert told(turn(0, repairs={"notice": 1, "bad_id": 2})) == ["1 turn", "repaired: bad_id ×2"]


def test_unguarded_traffic_gets_no_all_clear():
    assert told(turn(0), tunnel=2) == ["1 turn", "unguarded: WebSockets to other APIs ×2"]
    assert told(turn(0, "background")) == ["1 turn", "unguarded: background turns ×1"]


@pytest.mark.parametrize(
    ("later", "ended_well"),
    [
        (turn(5), True),
        (turn(5, session="another agent"), False),
        (turn(1), False),  # it ran beside the lost one
        (turn(5, "upstream_error"), False),
    ],
)
def test_a_loss_says_only_whether_a_later_turn_ended_well(later, ended_well):
    loss = told(turn(0, "stream_cut", dropped_calls=["deploy"]), later)[-1]
    assert loss.startswith("lost: deploy (stream_cut)")
    assert ("a later turn ended well, but may not have made the call" in loss) is ended_well
    assert "recovered" not in loss


def test_a_failure_says_whether_a_later_turn_ended_well():
    lines = told(turn(0, "upstream_error"), turn(5), turn(10, "stalled"))
    assert lines == ["3 turns", "failed: stalled", "failed, before a turn that ended well: upstream_error"]


def test_a_leak_names_its_tool():
    lines = told(turn(0, "scaffolding_leak", leaked_calls=["deploy"]))
    assert lines[1:] == ["written as text: deploy", "lost: deploy (scaffolding_leak); see turnguard show turn_1"]


def test_observing_says_what_guarding_would_have_changed():
    assert told(turn(0, mode="observe", would=["notice"])) == ["1 turn observed; guarding would have changed nothing"]
    lines = told(turn(0, mode="observe", would=["orphan_call", "retry"]), turn(5, mode="observe", would=["retry"]))
    assert lines == ["2 turns observed", "guarding would have made these changes: orphan_call, retry ×2"]


def test_observed_turns_among_guarded_ones_are_counted():
    lines = told(turn(0), turn(5, mode="observe", would=["wait", "resume"]))
    assert lines == ["2 turns, 1 of them only observed", "guarding would have made these changes: wait, resume"]


def test_waits_are_told_with_their_causes():
    outlasted = turn(5, "upstream_error", waited_ms=90_000, waited_for="503", not_retried="outage")
    lines = told(turn(0, waited_ms=1500, waited_for="429"), outlasted)
    assert lines[1:3] == ["waited: 91.5 s in all, for 429, 503", "gave up waiting: 1 turn"]


def test_resuming_and_simplifying_are_told():
    lines = told(
        turn(0, resumed=True, retried=["stream_cut"]), turn(5, simplified=["respell"], repairs={"simplified": 1})
    )
    assert "resumed: 1 turn" in lines
    assert "simplified: respell" in lines


def test_a_drill_tells_of_each_fault():
    summary = summary_of(turn(5, injected="limit"), turn(0, injected="leak", retried=["scaffolding_leak"]))
    assert list(summary.drill(["leak", "limit", "leak"])) == [
        "injected leak: the turn's outcome is saved; see turnguard show turn_1",
        "injected limit: the turn's outcome is ok; see turnguard show turn_1",
        "injected leak: it never struck",
    ]


@pytest.mark.parametrize(
    ("last", "is_a_failure"),
    [
        (turn(5, "max_output_tokens", empty=True), True),
        (turn(5, "content_filter", empty=True), True),
        (turn(5, "max_output_tokens"), False),
        (turn(5, "stop", empty=True), False),
        (turn(5, "max_output_tokens", empty=True, mode="observe"), False),
        (turn(5, "stream_cut", dropped_calls=["deploy"]), True),
        (turn(5, "stream_cut", dropped_calls=["deploy"], mode="observe"), False),
    ],
)
def test_only_the_last_turn_can_make_success_a_failure(last, is_a_failure):
    earlier = turn(0, "max_output_tokens", empty=True)
    assert bool(summary_of(earlier, last).silent_failure()) is is_a_failure


@pytest.mark.parametrize(
    ("record", "line"),
    [
        (
            turn(0, suspect_calls=["save"], shortened_calls=["save"]),
            "shortened to fit the token limit: save; check that the work was finished",
        ),
        (turn(0, suspect_calls=["save"]), "suspect: save"),
        (turn(0, "no_answer"), "delivered as it came: no_answer"),
        (turn(0, resent=["500", "500"]), "resent unchanged after: 500 ×2"),
        (turn(0, failed_resumes=1, repairs={"reminder": 1}, injected="cut"), "failed to resume: 1 turn"),
        (turn(0, waited_ms=900, waited_for="503", wait_causes=["429", "503"]), "waited: 0.9 s in all, for 429, 503"),
    ],
)
def test_each_fact_has_one_line(record, line):
    assert [each for each in told(record)[1:] if each != "saved: 1 turn"] == [line]


def test_a_search_in_vain_is_not_told_as_a_simplifying():
    lines = told(turn(0, "upstream_error", simplified_in_vain=["respell"]))
    assert lines == ["1 turn", "simplified in vain: 1 turn", "failed: upstream_error"]


def test_one_setting_covers_all_that_was_refused():
    refused = [turn(0, "upstream_error", may_drop=names) for names in (["metadata"], ["my tool", "metadata"])]
    assert told(*refused)[-1].endswith(": TURNGUARD_MAY_DROP='metadata,my tool'")


def test_the_cost_stands_beside_the_turns_saved():
    metered = turn(0, retried=["no_answer"], extra_usage={"input_tokens": 900, "output_tokens": 20}, extra_ms=1000)
    unmetered = turn(5, "stream_cut", retried=["stream_cut"] * 2, unmetered_attempts=2, extra_ms=500)
    cost = "extra cost: 1.5 s, 900 input tokens and 20 output tokens; 2 attempts reported no usage"
    assert told(metered, unmetered)[2:4] == ["saved: 1 turn", cost]
