"""However the bytes are split and wherever the stream is cut: one response, one terminal event, no half call."""

from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from tests.support.play import Played
from tests.support.script import (
    LEAK,
    TEXT,
    call,
    custom_call,
    cut_call,
    say,
    search,
    sse,
    stream,
    think,
    whole,
)
from tests.wire.shape.damage import SERVERS, bare_opening, damaged, no_closings, no_item_openings, no_status

HEALTHY = [
    think,
    say,
    call,
    custom_call,
    search,
    lambda: say(" "),
    lambda: say("Yes."),
    lambda: say("`to=functions.a`"),
]
FAULTY = [cut_call, lambda: call("{"), lambda: say(LEAK), lambda: say(f"{TEXT}\n{LEAK}")]
healthy_items = st.lists(st.sampled_from(HEALTHY), max_size=5).map(lambda makers: [make() for make in makers])
any_items = st.lists(st.sampled_from(HEALTHY + FAULTY), max_size=5).map(lambda makers: [make() for make in makers])
settings = st.fixed_dictionaries(
    {"hold": st.sampled_from(["head", "all"]), "reasoning": st.sampled_from(["hold", "live"])}
)
dialects = st.sampled_from([[], *SERVERS.values(), [no_item_openings], [bare_opening, no_closings], [no_status]]).map(
    lambda damages: lambda events: damaged(events, *damages)
)
limits = st.sampled_from([None, None, "max_output_tokens"])
pieces = st.integers(1, 60)


def split(data, draw):
    cuts = draw(st.sets(st.integers(0, len(data)), max_size=12))
    return [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]


@given(
    healthy_items.filter(lambda items: any(item["type"] != "reasoning" for item in items)),
    pieces,
    settings,
    st.data(),
)
def test_a_healthy_stream_passes_byte_for_byte(items, piece, settings, data):
    sent = sse(stream(*items, piece=piece))
    played = Played(split(sent, data.draw), [], **settings)
    assert played.raw == sent
    assert played.retried == []


@given(
    st.lists(st.tuples(any_items, limits, st.booleans()), min_size=1, max_size=3), pieces, dialects, settings, st.data()
)
def test_any_turn_keeps_the_promises(attempts, piece, dialect, settings, data):
    fields = {"store": data.draw(st.booleans())}
    sent = []
    for items, cut_by, breaks_off in attempts:
        events = dialect(stream(*items, piece=piece, cut_by=cut_by))
        end = data.draw(st.integers(len(sse(events[:1])), len(sse(events)))) if breaks_off else None
        sent.append(split(sse(events)[:end], data.draw))
    played = Played(*sent, fields=fields, **settings)

    assert played.response
    assert "to=functions.save_note" not in played.raw.decode()
    ended_with = played.record.upstream_response_id or played.record.response_id
    last = next((at for at, pieces in enumerate(sent) if ended_with and ended_with.encode() in b"".join(pieces)), -1)
    last_attempt = attempts[last][0]
    arrived = b"".join(sent[last]).rpartition(b"\n\n")[0].decode()
    made = [item["call_id"] for item in last_attempt if "call_id" in item and item["call_id"] in arrived]
    assert {item["call_id"] for item in played.calls} <= set(made), "a call of another attempt"
    if played.response["status"] != "failed" and made:
        assert len(played.calls) + len(played.dropped) == len(made), "a silent loss"


@given(any_items, limits, pieces)
def test_a_reply_in_one_piece_gets_the_verdict_of_its_stream(items, cut_by, piece):
    played = Played(stream(*items, piece=piece, cut_by=cut_by))
    at_once = Played(whole(*items, cut_by=cut_by))
    assert at_once.reason == played.reason
    assert bool(at_once.problem) == bool(played.problem)
