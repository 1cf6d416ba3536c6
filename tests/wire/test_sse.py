from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from proxy.wire import events, sse


@given(
    st.lists(
        st.lists(st.sampled_from([b"event: a", b"data: \xe2\x80\xa8", b": hi"]), min_size=1, max_size=3), max_size=5
    ),
    st.sampled_from([b"\n", b"\r\n", b"\r"]),
    st.sets(st.integers(0, 120)),
)
def test_frames_do_not_depend_on_where_the_bytes_are_split(blocks, line_end, cuts):
    frames = [line_end.join([*lines, b"", b""]) for lines in blocks]
    data, framer = b"".join(frames) + b"rest", sse.Framer()
    chunks = [data[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    assert [frame for chunk in chunks for frame in framer.feed(chunk)] == frames
    assert framer.pending == b"rest"


@pytest.mark.parametrize(
    "frame",
    [
        b'event: x\ndata: {"type":"x","delta":"hi"}\n\n',
        b'data:{"type":"x","delta":"hi"}\r\n\r\n',
        b'\xef\xbb\xbfdata: {"type":"x","delta":"hi"}\n\n',
        b'data: {"type":"x",\ndata: "delta":"hi"}\n\n',
        b'data: {"type":"x","delta":"hi"}\nid: 7\n\n',
        b'event: x\ndata: {"delta":"hi"}\n\n',
        b': data: {"type":"y"}\ndata: {"type":"x","delta":"hi","half":"\\ud83d"}\n\n',
    ],
)
def test_an_event_is_read_in_every_dialect(frame):
    event = events.from_sse(frame)
    assert event.type == "x"
    assert event.delta == "hi"
    assert event.frame == frame


@pytest.mark.parametrize(
    ("frame", "kind"),
    [
        (b": ping\n\n", events.COMMENT),
        (b"data: [DONE]\n\n", events.DONE_MARKER),
        (b"data: not json\n\n", events.UNREADABLE),
        (b"data: " + b"[" * 50_000 + b"\n\n", events.UNREADABLE),
        (b'data: {"error":{"message":"no"}}\n\n', events.ERROR),
    ],
    ids=range(5),
)
def test_other_frames_are_told_apart(frame, kind):
    assert events.from_sse(frame).type == kind


def test_a_rewrite_keeps_other_values():
    event = events.from_sse(b'data: {"type":"x","output_index":2,"p":[1e400,NaN,-Infinity],"s":"NaN \\udc00"}\n\n')
    expected = b'event: x\ndata: {"type":"x","output_index":1,"p":[1e400,NaN,-Infinity],"s":"NaN \\udc00"}\n\n'
    assert events.to_sse(events.rewrite(event, output_index=1)) == expected


@pytest.mark.parametrize(
    "odd",
    [
        b'"output_index":1.0',
        b'"output_index":"1"',
        b'"output_index":1,"logprob":-Infinity',
        b'"output_index":1,"text":"\xe2\x82"',
        b'"output_index":1,"item":[],"response":"x","item_id":7,"content_index":{},"sequence_number":NaN',
    ],
)
def test_one_odd_field_does_not_hide_an_event(odd):
    event = events.from_sse(b'data: {"type":"x",%s,"delta":"hi"}\n\n' % odd)
    assert event.type == "x"
    assert event.output_index == 1
    assert event.delta == "hi"
