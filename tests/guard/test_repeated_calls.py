"""No call is delivered twice, and none that could not be answered."""

import pytest

from tests.support.play import Playbook, Played
from tests.support.script import ARGUMENTS, call, preamble, stream, think, whole

FORMS = [stream, whole]


def calls_in(played):
    return [item for item in (played.body or played.response)["output"] if "call_id" in item]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("arguments", [(ARGUMENTS, ARGUMENTS), (ARGUMENTS, ""), (ARGUMENTS, "{}"), ("{}", ARGUMENTS)])
def test_a_copy_is_dropped(form, arguments):
    copies, last = [call(each, call_id="call_1") for each in arguments], call()
    played = Played(form(think(), preamble(), *copies, last), form(call()))
    assert [(each["call_id"], each["arguments"]) for each in calls_in(played)] == [
        ("call_1", ARGUMENTS),
        (last["call_id"], ARGUMENTS),
    ]
    assert played.record.repairs == {"repeated_call": 1}
    assert played.dropped == []


def test_a_call_that_is_listed_twice_or_ended_twice_is_delivered_once():
    made = call()
    *events, done, last = stream(made, output=[made, made])
    assert calls_in(Played([*events, done, done, last])) == [made]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    "bad", [call('{"other":1}', call_id="call_1"), call(name="deploy", call_id="call_1"), call(name="")]
)
def test_a_second_call_under_one_id_or_one_with_no_name_is_malformed(form, bad):
    first = call(call_id="call_1")
    assert Played(form(think(), first, bad), form(call())).retried == ["malformed_call"]
    played = Played(form(think(), first, bad))
    assert calls_in(played) == [first]
    assert played.record.outcome == "lost"


def test_a_multi_agent_turn_gets_each_call_as_soon_as_it_is_whole():
    made = call()
    assert Playbook({"multi_agent": {"enabled": True}}).read(stream(think(), made)[:-1]).calls == [made]
