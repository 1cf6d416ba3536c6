"""Real turns with faults, many at once, on both transports. The long run: `SOAK_TURNS=30000 pytest -s -k soak`."""

import asyncio
import gc
import json
import os
import random
import re
from collections import Counter
from contextlib import suppress

import httpx
import psutil
import pytest
from websockets.asyncio.client import connect

from tests.support.promises import TERMINAL, Seen
from tests.support.running import COUNTING, count_in, wait_for
from tests.support.script import (
    LEAK,
    TEXT,
    ask,
    call,
    cut_call,
    error_body,
    error_event,
    failed_event,
    preamble,
    request,
    say,
    sse,
    stream,
    think,
    whole,
)
from tests.support.socket_client import SocketAnswer
from tests.support.socket_upstream import Close, SocketUpstream, error_frame
from tests.support.upstream import HANG, RESET, Upstream, plain

TURNS = int(os.environ.get("SOAK_TURNS", "500"))
AT_ONCE = 100
ROUND = min(TURNS // 2, 5000)
"""After so many turns the proxy comes to rest, and is measured."""
FAULTS = ("cut", "reset", "stall", "leak", "late-leak", "malformed", "limit", "overload", "failed", "refusal")
FAULT_WEIGHTS = (4, 4, 1, 4, 2, 2, 3, 2, 2, 2)


class Plan:
    """One turn, decided by its number. Every text and call bears the mark of its turn and its attempt."""

    def __init__(self, number, on_socket):
        self.number, self.on_socket, self.chance, self.sent = number, on_socket, random.Random(number), []
        self.streams, self.orphan = on_socket or self.chance.random() < 0.8, self.chance.random() < 0.1
        self.stored = self.chance.random() < 0.5
        self.hangs_up_after = self.chance.uniform(0, 0.2) if self.chance.random() < 0.05 else None
        self.headers = self.chance.choice([{}, {}, {"x-turnguard-hold": "all"}, {"x-stainless-read-timeout": "0.1"}])
        self.faults = [self._fault() if self.chance.random() < 0.4 else None for _ in range(2)]

    def _fault(self):
        return self.chance.choices(FAULTS, FAULT_WEIGHTS)[0]

    def request(self):
        history = [ask(), *([call()] if self.orphan else [])]
        return request(*history, model=f"gpt-5-{self.number}", stream=self.streams, store=self.stored)

    def reply(self):
        fault, mark = self.faults[len(self.sent)], f"mark-{self.number}-{len(self.sent)}"
        healthy = [think(), preamble(f"{mark} {TEXT}"), call(json.dumps({"text": mark})), call(json.dumps([mark]))]
        bad = {"leak": say(LEAK), "late-leak": say(f"{TEXT}\n{LEAK}"), "malformed": call("{"), "limit": cut_call()}
        items = [item for item in healthy if self.chance.random() < 0.8] + ([bad[fault]] if fault in bad else [])
        cut_by = "max_output_tokens" if fault == "limit" else None
        events = stream(*items, cut_by=cut_by, piece=self.chance.randint(4, 40))
        data = sse(events) if self.streams else json.dumps(whole(*items, cut_by=cut_by)).encode()
        self.sent.append((data, None if fault == "refusal" else items))
        if fault == "refusal":
            return [error_frame("No.")] if self.on_socket else plain(error_body("Busy."), 503)
        if not self.streams:
            reply = plain(data)
            reply.steps = {"reset": [data[:99], RESET], "stall": [data[:99], HANG]}.get(fault, [data])
            return reply
        some = events[: self.chance.randint(2, len(events) - 1)]
        steps = {
            "cut": [*some, Close(1011)] if self.on_socket else [sse(some)[:-9]],
            "reset": [*some, RESET],
            "stall": [*some, HANG],
            "overload": [*some, error_event("server_is_overloaded", "Try again in 20ms.")],
            "failed": [*some, failed_event(events, "invalid_prompt")],
        }.get(fault, events)
        return [*steps[:3], self.chance.choice([0, 0.08]), *steps[3:]]

    def check(self, status, seen, record):
        data, _ = self.sent[-1]
        assert {int(number) for number in re.findall(rb'"mark-(\d+)-', seen.raw)} <= {self.number}, "another's bytes"
        assert b"to=functions" not in seen.raw
        assert (record["attempts"], record["repairs"]) == (len(self.sent), {"orphan_call": 1} if self.orphan else {})
        response = json.loads(seen.raw) if status == 200 and not self.streams else {"status": "failed"}
        if self.on_socket and seen.types[-1] == "error":
            assert seen.failure
        elif status == 200 and self.streams:
            response = seen.response
        assert seen.records == ([record] if status == 200 and self.streams else [])
        if self.faults[len(self.sent) - 1] is None:
            assert record["finish_reason"] in ("stop", "tool_calls")
            if len(self.sent) == 1 and "x-stainless-read-timeout" not in self.headers:
                assert (sse(seen.events) if self.on_socket else seen.bytes) == data
        elif record["outcome"] in ("failed", "lost"):
            assert record["not_retried"], "the task was lost with no reason given"
        if response["status"] != "failed":
            delivered = [item for item in response["output"] if "call_id" in item]
            made = [[item for item in items if "call_id" in item] for _, items in self.sent if items is not None]
            (source, *_) = [calls for calls in reversed(made) if all(item in calls for item in delivered)]
            assert all(json.loads(item["arguments"]) for item in delivered)
            if not record["salvaged"] and source:
                assert len(delivered) + len(record["dropped_calls"]) == len(source), "a call was lost in silence"


async def over_http(proxy, plans, replies):
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as session:
        for plan in plans:
            raw = b""
            with suppress(*[TimeoutError] if plan.hangs_up_after else []):
                options = {"json": plan.request(), "headers": plan.headers}
                async with (
                    asyncio.timeout(plan.hangs_up_after or 60),
                    session.stream("POST", f"{proxy.url}/responses", **options) as response,
                ):
                    with suppress(httpx.RemoteProtocolError):
                        async for chunk in response.aiter_raw():
                            raw += chunk
                replies[plan.number] = response.status_code, Seen(raw)


async def over_a_socket(proxy, plans, replies):
    """Turn after turn on one socket, and a new one after hanging up."""
    url, headers = f"ws://127.0.0.1:{proxy.port}/v1/responses", {"x-turnguard-record": "frame"}
    socket = await connect(url, additional_headers=headers, proxy=None, max_queue=None)
    for plan in plans:
        await socket.send(json.dumps({"type": "response.create", **plan.request()}))
        try:
            async with asyncio.timeout(plan.hangs_up_after or 60):
                frames = [await socket.recv()]
                while json.loads(frames[-1])["type"] not in (*TERMINAL, "error"):
                    frames.append(await socket.recv())
            replies[plan.number] = 200, SocketAnswer(frames)
        except TimeoutError:
            assert plan.hangs_up_after
            await socket.close()
            socket = await connect(url, additional_headers=headers, proxy=None, max_queue=None)
    await socket.close()


async def send_all(client, proxy, plans):
    replies, waiting = {}, iter(plans)
    await asyncio.gather(*(client(proxy, waiting, replies) for _ in range(AT_ONCE)))
    return replies


@pytest.mark.parametrize(("server", "client"), [(Upstream, over_http), (SocketUpstream, over_a_socket)])
def test_soak(start_proxy, server, client):
    upstream, on_socket = server(), server is SocketUpstream
    proxy = start_proxy(upstream=upstream.url, idle_seconds=3, launcher=COUNTING)
    process, plans = psutil.Process(proxy.process.pid), [Plan(number, on_socket) for number in range(TURNS)]
    upstream.answer = lambda received: plans[int((received if on_socket else received.json)["model"][6:])].reply()

    def tasks():
        return count_in(proxy, "tasks")

    level, replies, memory = (tasks(), len(process.net_connections())), {}, []
    for first in range(0, TURNS, ROUND):
        replies |= asyncio.run(send_all(client, proxy, plans[first : first + ROUND]))
        gc.freeze()  # a collection that walked all replies so far would stall upstream, which is in this process
        wait_for(lambda: tasks() <= level[0] + 1)  # sse-starlette keeps one task from its first stream on
        # Idle connections to upstream are kept for the next turn, so upstream closes them first.
        wait_for(lambda: (on_socket or upstream.close_connections(), len(process.net_connections()) <= level[1])[1])
        memory.append(process.memory_info().rss // 100_000 / 10)
    gc.unfreeze()
    upstream.close()

    proxy.records()
    listed = proxy.command("log", "--json", "--limit", str(2 * TURNS)).stdout.splitlines()
    records = [record for record in map(json.loads, listed) if record["model"]]
    by_turn = {int(record["model"][6:]): record for record in records}
    assert len(by_turn) == len(records), "a turn has two records"
    assert {plan.number for plan in plans if plan.sent} <= set(by_turn), "a turn has no record"
    for number, (status, seen) in replies.items():
        plans[number].check(status, seen, by_turn[number])
    print(len(replies), "replies;", Counter(record["outcome"] for record in records), "MB after each round:", memory)
    assert memory[-1] - memory[0] < 10
