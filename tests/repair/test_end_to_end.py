"""A wedged session, through a running proxy."""

from tests.repair.healing import NOT_AN_IMAGE, first, good_turn, image
from tests.support.script import TEXT, ask, custom_call, error_body, result, say, stream, think
from tests.support.upstream import plain


@first
def fault_in(item, at):
    if item["type"] == "reasoning" and "status" in item:
        return f"Unknown parameter: 'input[{at}].status'."
    return item.get("content") == [image(b"<svg/>")] and NOT_AN_IMAGE


def test_a_healed_session_costs_one_request_a_turn_with_the_same_prefix(proxy, upstream):
    def answer(received):
        words = fault_in(received.json["input"])
        return plain(error_body(words), 400) if words else upstream.answer_like_openai(received)

    upstream.answer = answer
    upstream.will_send(stream(say()), stream(say()))
    history = [*good_turn(), ask([image(b"<svg/>")]), think(status=None), say(), ask()]
    assert proxy.turn(*history).text == TEXT
    assert len(upstream.received) == 3
    again = proxy.turn(*history, think(status=None), say(), ask())
    assert again.text == TEXT
    assert len(upstream.received) == 4
    assert again.told("repairs") == "bad_media=1, unknown_field=2"
    assert upstream.received[3].json["input"][: len(history)] == upstream.received[2].json["input"]


def test_a_server_that_takes_only_plain_items_answers_and_the_third_turn_costs_one_request(proxy, upstream):
    def answer(received):
        is_plain = all(item["type"] != "custom_tool_call" for item in received.json["input"])
        return upstream.answer_like_openai(received) if is_plain else plain(error_body("Invalid input"), 400)

    upstream.answer = answer
    upstream.will_send(stream(say()), stream(say()), stream(say()))
    history = [*good_turn(), ask(), patch := custom_call(), result(patch), ask()]
    assert proxy.turn(*history).text == TEXT
    said = say()
    assert proxy.turn(*history, said, ask()).text == TEXT
    spent = len(upstream.received)
    again = proxy.turn(*history, said, ask(), say(), ask())
    assert len(upstream.received) == spent + 1
    assert again.told("repairs") == "simplified=1"
    assert "quote_items" in again.record["simplified"]


def test_the_client_gets_the_error_about_its_own_request_if_no_step_helps(proxy, upstream):
    upstream.answer = lambda received: plain(error_body(f"Invalid input, try {len(upstream.received)}"), 400)
    reply = proxy.turn(*good_turn(), ask())
    own_tries = [number for number, each in enumerate(upstream.received, 1) if each.json == upstream.received[0].json]
    assert len(upstream.received) > len(own_tries)
    assert reply.json in [error_body(f"Invalid input, try {number}") for number in own_tries]
