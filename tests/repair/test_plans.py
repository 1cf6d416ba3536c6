"""What a search has found is trusted only as far as later turns confirm it."""

import json

import pytest

from proxy.repair.cache import FAILURE_TTL_SECONDS, TTL_SECONDS, RepairCache
from tests.repair.healing import RESENDS, Healing, either, good_turn, has, mended, refuses, stranded
from tests.support.script import ask, custom_call, result, think

RULES = {"type": "message", "role": "developer", "content": "Be brief."}
STALE, PATCH = think(encrypted_content="stale"), custom_call()
HISTORY = [RULES, *good_turn(), ask(), STALE, PATCH, result(PATCH), ask()]
NOT_ISSUED = "reasoning `encrypted_content` was not issued to this caller"

no_developer = refuses(has(role="developer"), "Unexpected message role.")
no_stale_reasoning = refuses(has(encrypted_content="stale"), NOT_ISSUED)


def takes_all(body):
    return None


def by_chance(message, times):
    errors = iter([message] * times)
    return lambda body: next(errors, None)


class Session:
    def __init__(self, history=HISTORY):
        self.now = 0
        self.cache = RepairCache(timer=lambda: self.now)
        self.history = list(history)

    def turn(self, rule, *more):
        self.history += more
        healing = Healing(*self.history, cache=self.cache)
        healing.went_on = healing.goes_on(rule)
        healing.requests = len(healing.sent) + healing.resends
        return healing

    def confirm(self, rule):
        self.turn(rule)
        return self.turn(rule, *good_turn())


def test_the_second_turn_goes_unchanged_and_then_gets_the_same_plan_at_once():
    session = Session()
    first = session.turn(no_developer)
    second = session.turn(no_developer, *good_turn())
    assert first.resends == RESENDS
    assert second.sent[0]["input"] == session.history
    assert second.requests == 2
    assert second.items[: len(first.items)] == first.items


def test_the_third_turn_costs_one_request():
    session = Session()
    second = session.confirm(no_developer)
    third = session.turn(no_developer, *good_turn())
    assert third.requests == 1
    assert third.pending.simplified == second.pending.simplified == ["other_spelling"]
    assert third.pending.repairs == {"simplified": 1}


def test_new_items_that_upstream_takes_stay_as_they_are():
    session, new = Session(), good_turn()
    session.confirm(no_stale_reasoning)
    assert session.turn(no_stale_reasoning, *new).items[-len(new) :] == new


def test_new_items_are_reached_once_they_are_refused_too():
    session = Session()
    session.turn(no_developer)
    second = session.turn(no_developer, RULES, ask())
    assert second.sent[1]["input"][-2] == RULES
    assert second.requests == 3
    assert session.turn(no_developer, RULES, ask()).requests == 1


def test_a_plan_that_deletes_nothing_reaches_new_items_at_the_first_error_of_a_later_turn():
    session = Session()
    session.confirm(no_developer)
    assert session.turn(no_developer, RULES, ask()).requests == 2


def test_a_chance_error_in_the_words_of_a_confirmed_plan_costs_new_items_nothing():
    session, new = Session(), good_turn()
    session.confirm(refuses(has(type="reasoning", encrypted_content="stale"), NOT_ISSUED))
    assert session.turn(by_chance(NOT_ISSUED, 1), *new).items[-len(new) :] == new


def test_a_plan_that_deletes_reaches_new_items_of_a_later_turn_once_the_error_has_repeated():
    session, rule = Session(), refuses(has(type="reasoning"))
    session.turn(rule)
    session.turn(rule, ask())
    assert session.turn(rule, *good_turn()).requests == 2 + RESENDS
    assert session.turn(rule, *good_turn()).requests == 1


def test_a_plan_is_forgotten_when_the_unchanged_turn_is_accepted():
    session = Session()
    assert session.turn(by_chance(NOT_ISSUED, RESENDS + 1)).pending.simplified
    assert not session.turn(takes_all, ask()).pending.changed
    assert not session.turn(by_chance(NOT_ISSUED, 1), ask()).pending.changed


def test_errors_that_never_repeat_leave_no_plan_to_confirm():
    session, errors = Session(), iter(["Invalid item", "Invalid role", NOT_ISSUED])
    assert session.turn(lambda body: next(errors, None)).pending.simplified
    assert not session.turn(by_chance(NOT_ISSUED, 1), ask()).pending.changed


def test_another_error_confirms_nothing():
    session = Session()
    session.turn(no_developer)
    assert not session.turn(by_chance(NOT_ISSUED, 1), ask()).pending.changed


def test_a_plan_that_no_longer_cures_its_error_is_taken_back_before_the_search():
    session = Session()
    session.turn(refuses(has(role="developer")))
    second = session.turn(refuses(has(type="custom_tool_call")), ask())
    assert second.pending.simplified == ["quote_items"]
    assert second.items[0] == RULES


def test_what_a_rule_did_on_top_of_a_plan_waits_for_the_plan():
    def needs_its_follower(body):
        return STALE in body["input"] and PATCH not in body["input"] and stranded(STALE)

    session, rule = Session(), either(refuses(has(type="custom_tool_call")), needs_its_follower)
    first = session.turn(rule)
    second = session.turn(rule, ask())
    assert second.sent[0]["input"] == session.history
    assert second.requests == 2
    assert session.turn(rule).items == second.items == [*first.items, ask()]


def test_two_plans_of_one_session_are_both_kept():
    session = Session()
    session.confirm(no_developer)
    session.confirm(both := either(no_developer, no_stale_reasoning))
    assert session.turn(both, ask()).requests == 1


def test_a_plan_is_for_its_own_session_and_for_an_hour():
    session = Session()
    session.confirm(no_developer)
    assert not Healing(RULES, ask("Another session."), cache=session.cache).pending.changed
    session.now = TTL_SECONDS - 1
    assert session.turn(no_developer).requests == 1
    session.now = TTL_SECONDS + 1
    assert session.turn(no_developer).sent[0]["input"] == session.history


@pytest.mark.parametrize("by", ["previous_response_id", "conversation"])
def test_a_turn_that_chains_confirms_the_plan(by):
    cache, requests = RepairCache(), []
    for number in range(4):
        link = {"conversation": "conv_1"} if by == "conversation" else {by: f"resp_{number - 1}"}
        healing = mended([RULES, ask(f"Turn {number}.")], no_developer, cache=cache, **link)
        healing.pending.answered_as(f"resp_{number}")
        requests.append(len(healing.sent) + healing.resends)
    assert requests == [2 + RESENDS, 2, 1, 1]


def test_a_plan_outlives_the_replay_of_a_sockets_chain():
    cache = RepairCache()
    first = mended([RULES, ask()], no_developer, cache=cache)
    first.pending.answered_as("resp_1")
    second = Healing(RULES, ask(), cache=cache, previous_response_id="resp_1")
    assert second.after("Unexpected message role.")
    second.pending.prepend(json.dumps(first.items).encode()[1:-1], "")
    assert second.items == first.items * 2


def test_an_error_that_no_step_cured_passes_at_once_for_a_while_in_that_session():
    session = Session()
    assert session.turn(lambda body: "Invalid input (req_1)").requests > 1
    assert session.turn(lambda body: "Invalid input (req_2)", ask()).requests == 1
    assert session.turn(lambda body: "Invalid item").requests > 1
    session.now = FAILURE_TTL_SECONDS + 1
    assert session.turn(lambda body: "Invalid input (req_3)").requests > 1


def test_an_acceptance_shows_that_such_an_error_does_pass():
    session = Session()
    session.turn(lambda body: "Invalid input")
    session.turn(takes_all, ask())
    assert session.turn(by_chance("Invalid input", 1), ask()).went_on
