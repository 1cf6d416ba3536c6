"""Good streams, damaged at random."""

import random

import pytest

from proxy.wire import events
from tests.support import script
from tests.wire.shape.damage import DAMAGES, SERVERS, damaged, items, no_numbers
from tests.wire.shape.strict import Shaped, follow, new_shaper, read, said


def good_stream(chance):
    makers = [script.think, script.preamble, script.say, script.call, script.custom_call, script.call]
    turn = [maker() for maker in chance.choices(makers, k=chance.randint(1, 5))]
    return turn, script.stream(*turn, piece=chance.choice([9, 30, 200]))


def seals(stream):
    ended = [event for event in stream if event["type"] != "response.output_item.added"]
    return {(item["id"], item["encrypted_content"]) for item in items(ended) if "encrypted_content" in item}


def cases(seed):
    chance = random.Random(seed)
    for _ in range(100):
        turn, stream = good_stream(chance)
        damages = chance.sample([*DAMAGES, no_numbers], chance.randint(1, 3))
        names = {damage.__name__ for damage in damages}
        # With no opening, no end, and no steady id or index, nothing says where one item stops and the next starts.
        if "no_item_openings" in names and "new_ids_each_time" in names and names & {"no_closings", "closings_last"}:
            continue
        yield turn, damaged(stream, *damages), names


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_stream_comes_out_well_formed_and_says_the_same(seed):
    for turn, stream, names in cases(seed):
        shaped = Shaped(stream)
        assert list(map(said, follow(shaped.events))) == list(map(said, turn)), names
        assert seals(shaped.events) <= seals(stream), names


def test_a_second_pass_changes_nothing():
    for _, stream, names in cases(4):
        once = Shaped(stream).bytes
        assert Shaped([once]).bytes == once, names


def test_it_makes_no_difference_how_the_events_fall_into_reads():
    for _, stream, names in cases(5):
        shaper = new_shaper()
        shaped = [each for event in read(stream) for each in shaper.feed([event])]
        assert b"".join(map(events.to_sse, shaped)) == Shaped(stream).bytes, names


def test_a_stream_that_breaks_off_has_no_more_ends_of_items_than_upstream_sent():
    chance = random.Random(6)
    for _, stream, names in cases(6):
        head = stream[: chance.randrange(len(stream))]
        sent = [event for event in head if event["type"] == "response.output_item.done"]
        assert len(Shaped(head).items) == len(sent), names


def test_a_good_stream_keeps_its_bytes():
    chance = random.Random(7)
    for _ in range(50):
        stream = damaged(good_stream(chance)[1], *chance.choice([[], [no_numbers]]))
        shaped = Shaped(stream)
        assert shaped.bytes == script.sse(stream)
        assert shaped.defects == []


@pytest.mark.parametrize("server", SERVERS)
def test_a_real_turn_of_each_server_comes_out_well_formed(server):
    turn = script.real_turn()
    shaped = Shaped(damaged(script.stream(*turn), *SERVERS[server]))
    assert list(map(said, follow(shaped.events))) == list(map(said, turn))
