"""Real turns with faults, many at once, on both transports.

The long run: `SOAK_TURNS=30000 pytest -s -m slow tests/test_soak.py`.
"""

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
    result,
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
FAULT_WEIGHTS = {
    "cut": 5,
    "reset": 4,
    "stall": 1,
    "leak": 3,
    "late-leak": 2,
    "malformed": 2,
    "limit": 3,
    "overload": 2,
    "failed": 2,
    "refusal": 1,
    "outage": 3,
    "no-answer": 2,
}
MOST_NOTES = 3


class Plan:
    """One turn, decided by its number. Every text and call bears the mark of its turn and its attempt."""

    def __init__(self, number, on_socket):
        self.number, self.on_socket, self.chance = number, on_socket, random.Random(number)
        self.streams, self.orphan = on_socket or self.chance.random() < 0.8, self.chance.random() < 0.1
        self.stored, self.answers = self.chance.random() < 0.4, self.chance.random() < 0.4
        self.repeats = self.chance.random() < 0.8  # whether the model writes a cut answer again when it is asked to
        self.hangs_up_after = self.chance.uniform(0, 0.2) if self.chance.random() < 0.05 else None
        self.headers = self.chance.choice([{}, {}, {"x-turnguard-hold": "all"}, {"x-stainless-read-timeout": "0.1"}])
        self.faults = [self._fault() if self.chance.random() < 0.4 else None for _ in range(2)]
        if self.faults[0] in ("limit", "outage", "no-answer") and self.chance.random() < 0.5:
            self.faults = self.faults[:1] * self.chance.randint(2, MOST_NOTES + 1)
        self.question = ask(f"mark-{number}-question")
        self.parent, self.parent_response = None, None
        self.histories, self.sent = [], []

    def _fault(self):
        return self.chance.choices(list(FAULT_WEIGHTS), FAULT_WEIGHTS.values())[0]

    def fault_of(self, attempt):
        return self.faults[attempt] if attempt < len(self.faults) else None

    def follow(self, parent, seen):
        """An unstored turn continues the one before it, which lives only in upstream's socket."""
        if not (self.stored or parent.stored or parent.orphan) and seen.types[-1] == "response.completed":
            self.parent, self.parent_response = parent, seen.events[-1]["response"]

    def request(self):
        history, chain = [self.question, *([call()] if self.orphan else [])], {}
        if self.parent:
            history = [*map(result, calls_in(self.parent_response["output"])), *history]
            chain = {"previous_response_id": self.parent_response["id"]}
        return request(*history, model=f"gpt-5-{self.number}", stream=self.streams, store=self.stored, **chain)

    def _items(self, fault):
        mark = f"mark-{self.number}-{len(self.sent)}"
        if fault == "no-answer":
            return [think()]
        if self.answers:
            answer = say(f"Noted as mark-{self.number}-answer. {TEXT}" if self.repeats else f"{mark} {TEXT}")
            healthy = [think(), answer | {"phase": "final_answer"}]
        else:
            some = [think(), preamble(f"{mark} {TEXT}"), call(json.dumps({"text": mark}))]
            healthy = [*(item for item in some if self.chance.random() < 0.8), call(json.dumps([mark]))]
        bad = {"leak": say(LEAK), "late-leak": say(f"{TEXT}\n{LEAK}"), "malformed": call("{"), "limit": cut_call()}
        return [*healthy, bad[fault]] if fault in bad else healthy

    def reply(self, history):
        fault = self.fault_of(len(self.sent))
        items, cut_by = self._items(fault), "max_output_tokens" if fault == "limit" else None
        events = stream(*items, cut_by=cut_by, piece=self.chance.randint(4, 40))
        data = sse(events) if self.streams else json.dumps(whole(*items, cut_by=cut_by)).encode()
        self.histories.append(history)
        self.sent.append((data, items))
        if fault in ("refusal", "outage"):
            words, status = ("Busy. Try again in 20ms.", 503) if fault == "outage" else ("No.", 403)
            return [error_frame(words, status=status)] if self.on_socket else plain(error_body(words), status)
        if not self.streams:
            reply = plain(data)
            reply.steps = {"reset": [data[:99], RESET], "stall": [data[:99], HANG]}.get(fault, [data])
            return reply
        some = events[: self.chance.randint(len(events) // 2 if self.answers else 2, len(events) - 1)]
        steps = {
            "cut": [*some, Close(1011)] if self.on_socket else [sse(some)[:-9]],
            "reset": [*some, RESET],
            "stall": [*some, HANG],
            "overload": [*some, error_event("server_is_overloaded", "Try again in 20ms.")],
            "failed": [*some, failed_event(events, "invalid_prompt")],
        }.get(fault, events)
        return [*steps[:3], self.chance.choice([0, 0.08]), *steps[3:]]

    def check(self, status, seen, record):
        assert {int(number) for number in re.findall(rb"mark-(\d+)-", seen.raw)} <= {self.number}, "another's bytes"
        assert b"to=functions" not in seen.raw
        assert seen.records == ([record] if status == 200 and self.streams else [])
        if not self.has_stalled_by_chance(record):
            self._check_requests(record)
            self._check_outcome(seen, record)
        if self.on_socket and seen.types[-1] == "error":
            assert seen.failure
        elif status == 200:
            response = seen.response if self.streams else json.loads(seen.raw)
            if response["status"] != "failed":
                self._check_output(response["output"], record)

    def has_stalled_by_chance(self, record):
        """The idle limit is short, so a busy machine or a pause of the proxy can exceed it. The plan is then void."""
        stalls = [*record["retried"], record["finish_reason"]].count("stalled")
        return stalls > self.faults[: len(self.sent)].count("stall")

    def _check_requests(self, record):
        if not self.parent:  # upstream may refuse a chained request for what became of its parent
            assert record["upstream_requests"] == len(self.sent)
            assert record["repairs"] == ({"orphan_call": 1} if self.orphan else {})
        for history in self.histories:
            questions = [item for item in history if str(item.get("content")).endswith("-question")]
            assert questions == self._questions(), "the chain is not whole"

    def _questions(self):
        return [*(self.parent._questions() if self.parent else []), self.question]

    def _check_outcome(self, seen, record):
        attempts = len(self.sent)
        last_fault, is_hurried = self.fault_of(attempts - 1), "x-stainless-read-timeout" in self.headers
        # A repeat that adds nothing is no proof, so an answer that was cut behind its last word may fail.
        is_resumable = self.repeats and not seen.text.endswith(TEXT)
        was_told_of_a_cut = "max_output_tokens" in record["retried"]
        if was_told_of_a_cut and self.answers:
            assert record["outcome"] == "lost", "an answer has taken the place of a cut call"
        elif last_fault is None and (attempts == 1 or is_resumable or not self.answers):
            assert record["finish_reason"] in ("stop", "tool_calls")
        elif record["outcome"] in ("failed", "lost"):
            assert record["not_retried"], "the task was lost with no reason given"
        if last_fault is None and record["upstream_requests"] == 1 and not is_hurried:
            assert (sse(seen.events) if self.on_socket else seen.bytes) == self.sent[0][0]
        if last_fault == "outage":
            assert is_hurried, "an outage was not waited for"
        if set(self.faults) == {"no-answer"}:
            assert attempts == 2
        if set(self.faults) == {"limit"} and not self.answers:
            assert attempts == min(len(self.faults), MOST_NOTES) + 1

    def _check_output(self, output, record):
        delivered = calls_in(output)
        made = [calls_in(items) for _, items in self.sent]
        sources = [calls for calls in made if all(item in calls for item in delivered)]
        assert sources, "the calls are not those of one response"
        assert all(json.loads(item["arguments"]) for item in delivered)
        if not record["salvaged"] and record["finish_reason"] != "no_answer":  # there, calls of a cut retry are named
            accounted_for = len(delivered) + len(record["dropped_calls"])
            assert accounted_for in map(len, sources), "a call was lost in silence"
        if record["resumed"]:
            written = [texts_in(items)[:1] for _, items in self.sent]
            assert texts_in(output)[:1] in written, "the model never wrote this answer"


def calls_in(items):
    return [item for item in items if "call_id" in item]


def texts_in(items):
    return [part["text"] for item in items if item["type"] == "message" for part in item["content"]]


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
    latest = None
    for plan in plans:
        if latest:
            plan.follow(latest, replies[latest.number][1])
        await socket.send(json.dumps({"type": "response.create", **plan.request()}))
        try:
            async with asyncio.timeout(plan.hangs_up_after or 60):
                frames = [await socket.recv()]
                while json.loads(frames[-1])["type"] not in (*TERMINAL, "error"):
                    frames.append(await socket.recv())
            replies[plan.number] = 200, SocketAnswer(frames)
            latest = plan
        except TimeoutError:
            assert plan.hangs_up_after
            latest = None
            await socket.close()
            socket = await connect(url, additional_headers=headers, proxy=None, max_queue=None)
    await socket.close()


async def send_all(client, proxy, plans):
    replies, waiting = {}, iter(plans)
    await asyncio.gather(*(client(proxy, waiting, replies) for _ in range(AT_ONCE)))
    return replies


@pytest.mark.slow
@pytest.mark.parametrize(("server", "client"), [(Upstream, over_http), (SocketUpstream, over_a_socket)])
def test_soak(start_proxy, server, client):
    upstream, on_socket = server(), server is SocketUpstream
    proxy = start_proxy(upstream=upstream.url, idle_seconds=3, launcher=COUNTING)
    process, plans = psutil.Process(proxy.process.pid), [Plan(number, on_socket) for number in range(TURNS)]

    def answer(received):
        body = received if on_socket else received.json
        return plans[int(body["model"][6:])].reply(upstream.history_of(body))

    def tasks():
        return count_in(proxy, "tasks")

    upstream.answer = answer
    level, replies, memory = (tasks(), len(process.net_connections())), {}, []
    for first in range(0, TURNS, ROUND):
        replies |= asyncio.run(send_all(client, proxy, plans[first : first + ROUND]))
        gc.freeze()  # a collection that walked all replies so far would stall upstream, which is in this process
        wait_for(lambda: tasks() <= level[0])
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
    strays = [number for number in replies if plans[number].has_stalled_by_chance(by_turn[number])]
    print(len(strays), "stalled by chance")
    assert len(strays) < TURNS / 10
    assert any(record["waited_ms"] for record in records)
    assert any(record["resumed"] for record in records)
    # Caches fill, and garbage waits for the first full collection, so only the second half shows a leak.
    assert memory[-1] - memory[len(memory) // 2 - 1] < 10
