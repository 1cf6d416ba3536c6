"""A wedged session, through a running proxy."""

from tests.repair.healing import NOT_AN_IMAGE, first, good_turn, image
from tests.support.script import TEXT, ask, error_body, say, stream, think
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
    assert (proxy.turn(*history).text, len(upstream.received)) == (TEXT, 3)
    again = proxy.turn(*history, think(status=None), say(), ask())
    assert (again.text, len(upstream.received)) == (TEXT, 4)
    assert again.told("repairs") == "bad_media=1, unknown_field=2"
    assert upstream.received[3].json["input"][: len(history)] == upstream.received[2].json["input"]
