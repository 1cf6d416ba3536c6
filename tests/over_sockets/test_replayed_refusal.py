"""A replayed chain is a history that upstream has not seen, though it took the turn's own items a moment ago."""

from tests.over_sockets.test_chains import continuing
from tests.support.script import TEXT, ask, call, say, stream, think, unfinished
from tests.support.socket_upstream import Close, error_frame


def test_a_replayed_chain_that_upstream_refuses_is_simplified(client, upstream):
    def answer(create):
        if "previous_response_id" in create:
            return [*unfinished(call()), Close(1011)]
        if any(item.get("type") == "reasoning" for item in create["input"]):
            return [error_frame("Invalid input: this server cannot read reasoning.")]
        return stream(think(), say())

    upstream.answer = answer
    first = client.turn(ask("Plan the garden."), store=False)
    assert client.turn(**continuing(first, ask("Go on."))).text == TEXT
