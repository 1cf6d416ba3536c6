"""The feed of records: by itself, and over a real socket."""

import asyncio
import json
import signal
import socket

import pytest

from proxy.record import feed
from proxy.record.feed import Feed
from proxy.record.record import Record
from proxy.record.selection import EVERY_TURN
from tests.support.script import call, preamble, stream, think, unfinished


def read_all(records):
    async def read():
        return [record async for record in records]

    return asyncio.run(asyncio.wait_for(read(), 10))


def test_a_reader_that_falls_behind_is_ended_with_no_gap_and_the_others_go_on(monkeypatch):
    monkeypatch.setattr(feed, "MOST_UNREAD", 3)
    turns, records = Feed(), [Record(finish_reason="stop") for _ in range(5)]
    with turns.reading(EVERY_TURN) as slow:
        turns.add(records[0])
        turns.add(records[1])
        with turns.reading(EVERY_TURN) as later:
            for record in records[2:]:
                turns.add(record)
            assert read_all(slow) == records[:3]
            turns.close()
            assert read_all(later) == records[2:]


def test_a_reader_that_comes_during_a_shutdown_is_ended_at_once():
    turns = Feed()
    turns.close()
    with turns.reading(EVERY_TURN) as records:
        assert read_all(records) == []


def test_the_feed_gives_the_selected_records_as_their_turns_end(proxy, upstream):
    turn = (think(), preamble(), call(), call())
    upstream.will_send(stream(*turn), unfinished(*turn), stream(*turn), unfinished(*turn), stream(*turn))
    with proxy.client.stream("GET", "/_turnguard/events?problems=true&label=mine") as events:
        proxy.turn(headers={"x-turnguard-label": "mine"})
        proxy.turn()
        saved = proxy.turn(headers={"x-turnguard-label": "mine"})
        line = next(events.iter_lines())
    assert json.loads(line.removeprefix("data: ")) == proxy.record_of(saved)


def test_the_feed_has_the_access_rules_and_the_checks_of_the_list(proxy):
    assert proxy.client.get("/_turnguard/events", headers={"host": "elsewhere.example"}).status_code == 403
    assert proxy.client.get("/_turnguard/events?outcome=fine").status_code == 400


@pytest.mark.parametrize("reads", [True, False], ids=["reading", "stalled"])
def test_an_open_feed_holds_up_neither_turns_nor_a_shutdown(start_proxy, upstream, reads):
    proxy = start_proxy(shutdown_grace_seconds=600)
    calls = [call(name=f"{number:0200}") for number in range(64)]
    upstream.answer = lambda received: stream(*calls, cut_by="content_filter", piece=1000)[:-1]
    with socket.socket() as reader:
        reader.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1024)
        reader.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 128)  # keeps the kernel's buffer for it small
        reader.connect(("127.0.0.1", proxy.port))
        reader.sendall(b"GET /_turnguard/events HTTP/1.1\r\nhost: localhost\r\n\r\n")
        assert reader.recv(12) == b"HTTP/1.1 200"
        for _ in range(0 if reads else 12):
            proxy.turn()
        proxy.process.send_signal(signal.SIGTERM)
        assert proxy.process.wait(20) == 0
