"""No session is worse off guarded than alone. The long run: `SESSIONS=5000 pytest tests/sessions`."""

import json
import os
import random
import re

import pytest

from tests.sessions.agent import CLIENT_TRIES, STORMY_TURNS, Agent
from tests.sessions.world import ANSWER, BOAST, World
from tests.support import play

SESSIONS = int(os.environ.get("SESSIONS", "150"))

# The bounds in docs/guards.md, on the default settings.
MOST_REQUESTS = 85
MOST_GENERATIONS = 5
WAIT_SECONDS = 60
OTHER_PAUSES_SECONDS = 15


@pytest.fixture(scope="module")
def sessions():
    """Each is played twice. Upstream's first move in a turn is the same both times, unless it is a refusal."""
    random.seed(0)
    played = [[Agent(World(seed), is_guarded=each) for each in (False, True)] for seed in range(SESSIONS)]
    play.cancel_open_turns()
    return played


def first_tries(sessions):
    for alone, guarded in sessions:
        for turn, (tries_alone, tries_guarded) in enumerate(zip(alone.turns, guarded.turns, strict=True)):
            yield (guarded.world.seed, turn), guarded.wants_call[turn], tries_alone[0], tries_guarded[0]


def guarded_tries(sessions):
    for _, agent in sessions:
        for turn, tries in enumerate(agent.turns):
            yield from (((agent.world.seed, turn), agent, each) for each in tries)


def check(cases):
    """Each case is a seed and a turn, and whether the rule held there."""
    cases = list(cases)
    assert len(cases) >= 10, "too few sessions came to the point"
    assert [place for place, has_held in cases if not has_held] == []


def test_a_lost_call_stays_loud_unless_a_call_is_delivered(sessions):
    check(
        (place, guarded.is_loud or bool(guarded.calls))
        for place, wants_call, alone, guarded in first_tries(sessions)
        if wants_call and alone.is_loud and guarded.moves[0].fault in ("limit", "cut", "malformed")
    )


def test_a_cut_answer_stays_loud_unless_it_is_delivered_whole(sessions):
    check(
        (place, guarded.is_loud or guarded.texts == [ANSWER])
        for place, wants_call, alone, guarded in first_tries(sessions)
        if not wants_call and alone.is_loud and guarded.moves[0].fault == "cut"
    )


def test_a_claim_that_the_work_is_done_is_never_delivered(sessions):
    check((place, each.is_loud or BOAST not in each.texts) for place, _, each in guarded_tries(sessions))


def test_the_proxys_own_words_are_never_delivered_as_the_models(sessions):
    own_words = re.compile(r"\[Earlier call|token limit cut|last reply was cut")
    check(
        (place, not own_words.search("".join(each.texts)))
        for place, _, each in guarded_tries(sessions)
        if not each.is_loud and each.sent[-1] != each.body
    )


def test_a_turn_that_works_alone_works_guarded(sessions):
    check(
        (place, not guarded.is_loud and len(guarded.sent) == 1)
        for place, _, alone, guarded in first_tries(sessions)
        if not alone.is_loud and guarded.moves[0].fault is None
    )


def test_a_call_of_an_unknown_tool_is_not_traded_for_less(sessions):
    check(
        (place, not guarded.is_loud and bool(guarded.calls))
        for place, _, _, guarded in first_tries(sessions)
        if guarded.moves[0].fault == "unknown_tool"
    )


def without_routine(body):
    """The reminder of a shortened call is added on purpose, and the id of a notice is taken away."""
    return re.sub(r'\\n\[turnguard\][^"]*|"id": "msg_turnguard_\w+", ', "", json.dumps(body, sort_keys=True))


def test_chance_errors_leave_no_repair_behind(sessions):
    check(
        (place, [without_routine(sent) for sent in each.sent] == [without_routine(each.body)])
        for place, agent, each in guarded_tries(sessions)
        if place[1] >= STORMY_TURNS and agent.world.error_rate and not agent.world.dislike
    )


def test_a_real_refusal_is_mended_and_soon_costs_no_request(sessions):
    def has_had_time_to_learn(agent):
        """One turn finds the repair, a second confirms it, and a third shows that new items need it too."""
        earlier = [tries[-1] for tries in agent.turns[:-1]]
        return sum(not each.is_loud and each.sent[-1] != each.body for each in earlier) >= 3

    last_turns = [(agent, agent.turns[-1][0]) for _, agent in sessions if agent.world.dislike]
    check((agent.world.seed, not last.is_loud) for agent, last in last_turns if agent.world.temper != "imitates")
    check(
        (agent.world.seed, len(last.sent) == 1)
        for agent, last in last_turns
        if agent.world.temper != "imitates" and not agent.world.error_rate and has_had_time_to_learn(agent)
    )


def test_nothing_with_effects_is_run_twice(sessions):
    def is_unseen(agent, move):
        """A reply in one piece that has come shows that its hosted tool did not run."""
        return move.has_run and (agent.is_streamed or not isinstance(move.reply, dict))

    check(
        (place, not any(is_unseen(agent, move) for move in each.moves[:-1]))
        for place, agent, each in guarded_tries(sessions)
        if agent.has_effects
    )


def test_requests_stay_within_their_bound(sessions):
    check((place, len(each.sent) <= MOST_REQUESTS) for place, _, each in guarded_tries(sessions))


def test_generations_and_slow_failures_stay_within_their_bound(sessions):
    def count_billed(moves):
        """Only a cut by the token limit is told of at no cost to MAX_RETRIES."""
        return sum(move.fault not in ("error", "limit") or move.seconds > 10 for move in moves)

    check((place, count_billed(each.moves) <= 2) for place, _, each in guarded_tries(sessions))
    check(
        (place, sum(move.fault != "error" for move in each.moves) <= MOST_GENERATIONS)
        for place, _, each in guarded_tries(sessions)
    )


def test_a_request_gets_one_wait_however_often_its_client_sends_it(sessions):
    check(
        (agent.world.seed, sum(each.seconds_paused for each in tries) <= WAIT_SECONDS + OTHER_PAUSES_SECONDS)
        for _, agent in sessions
        for tries in agent.turns
        if len(tries) == CLIENT_TRIES
    )
