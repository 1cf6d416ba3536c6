"""Reasoning, references, and the items of an attempt that died, which upstream never stored."""

import pytest

from proxy.repair.cache import RepairCache
from tests.repair.healing import (
    Healing,
    duplicate,
    first,
    good_turn,
    no_id,
    preamble,
    reference,
    stranded,
    undecryptable,
    unknown,
    unled,
)
from tests.support.script import ask, call, result, say, search, think


def by_reference(items):
    return [no_id(item) if "call_id" in item else reference(item) if "id" in item else item for item in items]


def lost(items, say=unknown):
    ids = {item["id"] for item in items}
    return first(lambda item, at: item.get("id") in ids and say(item))


def session(attempts, make_dead):
    """Turns that each begin with a dead attempt. Gives all the items, the dead ones and the good ones."""
    everything, dead, good = [], [], []
    for _ in range(attempts):
        died, (asked, *turn) = make_dead(), good_turn()
        everything += [asked, *died, *turn]
        dead += died
        good += [asked, *turn]
    return everything, dead, good


@pytest.mark.parametrize(
    "make_dead",
    [lambda: [think(), preamble()], lambda: [think(), search()], lambda: [think()], lambda: [preamble(), search()]],
)
def test_references_to_dead_attempts_are_dropped_and_nothing_else(make_dead):
    everything, dead, good = session(6, make_dead)
    healing = Healing(*by_reference(everything))
    assert healing.uploads_until_accepted(lost(dead))
    assert healing.items == by_reference(good)


@pytest.mark.parametrize("store", [True, False])
def test_closed_reasoning_of_many_dead_attempts_goes_in_two_steps(store):
    everything, dead, good = session(20, lambda: [think(encrypted_content=None)])
    healing = Healing(*everything, store=store)
    assert healing.uploads_until_accepted(lost(dead)) == 3
    assert healing.items == good


def test_stranded_reasoning_of_dead_attempts_costs_no_good_reasoning():
    everything, dead, good = session(5, lambda: [think()])
    healing = Healing(*everything)
    assert healing.uploads_until_accepted(lost(dead, stranded)) == 6
    assert healing.items == good


def test_dead_attempts_before_answers_without_reasoning_cost_no_good_reasoning():
    dead, turns = [think(), think(), think()], [by_reference(good_turn()) for _ in range(2)]
    calls = [call() for _ in dead]
    middle = [item for died, made in zip(dead, calls, strict=True) for item in (died, made, result(made))]
    healing = Healing(*turns[0], *by_reference(middle), *turns[1])
    assert healing.uploads_until_accepted(lost(dead)) == 4
    assert healing.items[-9:] == turns[1]


def test_more_dead_attempts_than_rounds_are_finished_by_the_next_try():
    everything, dead, good = session(40, lambda: [preamble()])
    cache = RepairCache()
    assert Healing(*by_reference(everything), cache=cache).uploads_until_accepted(lost(dead)) is None
    again = Healing(*by_reference(everything), cache=cache)
    assert again.uploads_until_accepted(lost(dead)) == 9
    assert again.items == by_reference(good)


@pytest.mark.parametrize("following", [[], [ask()], [think(), ask()], [result(call())]])
def test_a_lost_answer_is_not_dropped(following):
    answer = say()
    assert Healing(ask(), reference(answer), *following).after(unknown(answer)) is None


def test_a_history_whose_reasoning_is_all_lost_costs_few_uploads():
    history = by_reference([item for _ in range(30) for item in (ask(), think(), search(), think(), say())])
    healing = Healing(*history)
    assert healing.uploads_until_accepted(lost([item for item in history if item.get("id", "").startswith("rs_")])) <= 5


def test_plainly_stranded_reasoning_widens_to_its_like_only():
    alone, turn = [think() for _ in range(9)], good_turn()
    healing = Healing(*[item for each in alone for item in (each, ask())], *turn)
    assert healing.uploads_until_accepted(lost(alone, stranded)) == 3
    assert healing.items[9:] == turn


@pytest.mark.parametrize("item", [search(), reference(search()), reference(say())])
def test_an_item_that_needs_its_id_is_given_a_reference_to_its_reasoning(item):
    assert Healing(ask(), item).after(unled(item, "rs_1")) == [ask(), reference({"id": "rs_1"}), item]


def test_a_hosted_call_whose_reasoning_is_lost_is_quoted_and_stays_so():
    cache, searched = RepairCache(), search() | {"action": {"query": "rain"}}

    def refuse(items):
        return unknown(items[0]) if items[0].get("id") == "rs_1" else searched in items and unled(searched, "rs_1")

    healing = Healing(searched, ask(), cache=cache)
    assert healing.uploads_until_accepted(refuse) == 4
    assert "rain" in healing.items[0]["content"]
    assert Healing(searched, ask(), cache=cache).items == healing.items


def test_many_hosted_calls_without_reasoning_cost_few_uploads():
    def refuse(items):
        pairs = zip([{}, *items], items, strict=False)
        alone = [item for before, item in pairs if item["type"] == "web_search_call" and "id" not in before]
        return alone and unled(alone[0], "rs" + alone[0]["id"][2:])

    assert Healing(*[item for _ in range(40) for item in (ask(), search())]).uploads_until_accepted(refuse) == 5


def test_many_twins_held_upstream_cost_few_uploads_and_only_named_ones_are_dropped():
    held, new = [say(str(n)) for n in range(40)], ask() | {"id": "msg_new"}
    healing = Healing(*held, new, conversation="c")
    assert healing.uploads_until_accepted(lost(held, duplicate)) == 5
    assert healing.items == [*map(no_id, held[4:]), ask()]


def test_a_lost_reference_does_not_take_a_whole_item_with_its_id_along():
    said, made = preamble(), call()
    assert Healing(reference(said), said, made, result(made)).after(unknown(said)) == [said, made, result(made)]


def test_dead_attempts_before_second_preambles_cost_no_good_reasoning():
    dead, turn = [think() for _ in range(3)], by_reference(good_turn())
    healing = Healing(*by_reference([item for each in dead for item in (ask(), each, preamble(), say())]), *turn)
    assert healing.uploads_until_accepted(lost(dead)) == 4
    assert healing.items[-9:] == turn


@pytest.mark.parametrize(("attempts", "uploads", "is_kept"), [(8, 9, True), (40, 10, False)])
def test_reasoning_that_only_looks_dead_is_kept_until_there_are_many_that_are(attempts, uploads, is_kept):
    everything, dead, good = session(attempts, lambda: [think()])
    searching = by_reference([ask(), think(), search(), think(), say()])
    healing = Healing(*by_reference(everything), *searching)
    assert healing.uploads_until_accepted(lost(dead)) == uploads
    assert healing.items[: len(good)] == by_reference(good)
    assert (searching[1] in healing.items) == is_kept


def test_ids_are_kept_while_some_reasoning_is_good():
    bare, turn = [think(encrypted_content=None) for _ in range(3)], good_turn()
    healing = Healing(*[item for each in bare for item in (each, ask())], *turn)
    assert healing.uploads_until_accepted(lost(bare)) == 3
    assert healing.items[3:] == turn


def test_a_reference_to_reasoning_before_a_call_without_id_is_not_taken_for_stranded():
    alone, made = [think(), think()], call()
    turn = by_reference([think(), made, result(made)])
    healing = Healing(alone[0], ask(), alone[1], ask(), *turn)
    assert healing.uploads_until_accepted(lost(alone, stranded)) == 3
    assert healing.items[2:] == turn


def test_reasoning_that_is_there_is_not_referred_to_a_second_time():
    cache, said, thought = RepairCache(), reference(say()), reference(think())
    assert Healing(thought, ask(), said).after(unled(said, thought["id"])) is None
    healing = Healing(said, cache=cache)
    healing.after(unled(said, thought["id"]))
    healing.pending.accepted()
    assert not Healing(thought, said, cache=cache).pending.changed


def test_the_reasoning_of_another_provider_costs_none_of_this_ones():
    foreign = [think(encrypted_content=f"Eq{n}") for n in range(40)]
    own = [ask(), think(encrypted_content="gAAAAB"), say()]
    healing = Healing(*own, *(item for each in foreign for item in (ask(), each)), *own[:1], think(), say())
    assert healing.uploads_until_accepted(lost(foreign, undecryptable)) == 3
    assert [item["encrypted_content"] for item in healing.items if item["type"] == "reasoning"] == ["gAAAAB", "sealed"]


def test_encrypted_content_that_is_named_by_its_ends_costs_no_other():
    stale, good = think(encrypted_content="gAAAAB1Zg=="), think(encrypted_content="gAAAAB2Yw==")
    items = Healing(stale, ask(), good).after("The encrypted content gAAA...Zg== could not be verified.")
    assert items == [ask(), good]


def test_a_call_that_a_rule_quotes_keeps_its_reasoning_until_upstream_objects():
    thought, made = think(), call()
    healing = Healing(thought, made, result(made), tools=[])
    assert healing.after("toolConfig must be defined")[0] == thought
    assert thought not in healing.after(stranded(thought))
