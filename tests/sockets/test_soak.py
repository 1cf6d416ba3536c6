"""Mixed turns and faults, many at once. `SOAK_TURNS=20000 pytest -s tests/sockets/test_soak.py` is the long run."""

import asyncio
import json
import os
import random
import re
import signal
import sys
from collections import Counter
from contextlib import suppress

import httpx
import psutil

from proxy.record.ledger import Ledger
from tests.support.promises import Seen
from tests.support.running import wait_for
from tests.support.script import (
    LEAK,
    TEXT,
    ask,
    call,
    cut_call,
    error_body,
    error_event,
    failed_event,
    request,
    say,
    sse,
    stream,
    think,
    whole,
)
from tests.support.upstream import HANG, RESET, plain

TURNS = int(os.environ.get("SOAK_TURNS", "600"))
AT_ONCE = 100
FAULTS = ("cut", "reset", "stall", "leak", "late-leak", "malformed", "limit", "overload", "failed", "http-error")
FAULT_WEIGHTS = (4, 4, 1, 4, 2, 2, 3, 2, 2, 2)
# Starts the proxy so that SIGUSR1 makes it log how many tasks it has.
COUNTING_TASKS = """
import asyncio, runpy, signal, sys
signal.signal(signal.SIGUSR1, lambda *_: print("tasks", len(asyncio.all_tasks()), file=sys.stderr))
sys.argv = ["turnguard", "serve"]
runpy.run_module("proxy", run_name="__main__")
"""


class Plan:
    """One turn, decided by its number. Every id and text bears the mark of its turn and its attempt."""

    def __init__(self, number):
        self.number, self.chance, self.sent = number, random.Random(number), []
        self.streams, self.orphan = self.chance.random() < 0.8, self.chance.random() < 0.1
        self.hangs_up_after = self.chance.uniform(0, 0.2) if self.chance.random() < 0.05 else None
        self.headers = self.chance.choice([{}, {}, {"x-turnguard-hold": "all"}, {"x-stainless-read-timeout": "0.1"}])
        self.faults = [
            self.chance.choices(FAULTS, FAULT_WEIGHTS)[0] if self.chance.random() < 0.4 else None for _ in "12"
        ]

    def request(self):
        history = [ask(), *([call()] if self.orphan else [])]
        return request(*history, model=f"gpt-5-{self.number}", stream=self.streams)

    def reply(self):
        fault, mark = self.faults[len(self.sent)], f"mark-{self.number}-{len(self.sent)}"
        healthy = [think(), say(f"{mark} {TEXT}"), call(json.dumps({"text": mark})), call(json.dumps([mark]))]
        bad = {"leak": say(LEAK), "late-leak": say(f"{TEXT}\n{LEAK}"), "malformed": call("{"), "limit": cut_call()}
        items = [item for item in healthy if self.chance.random() < 0.5] + ([bad[fault]] if fault in bad else [])
        cut_by = "max_output_tokens" if fault == "limit" else None
        events = stream(*items, cut_by=cut_by, piece=self.chance.randint(4, 40))
        data = sse(events) if self.streams else json.dumps(whole(*items, cut_by=cut_by)).encode()
        self.sent.append((data, items))
        if fault == "http-error":
            return plain(error_body("Busy."), 503)
        if not self.streams:
            reply = plain(data)
            reply.steps = {"reset": [data[:99], RESET], "stall": [data[:99], HANG]}.get(fault, [data])
            return reply
        some = events[: self.chance.randint(2, len(events) - 1)]
        steps = {
            "cut": [sse(some)[:-9]],
            "reset": [*some, RESET],
            "stall": [*some, HANG],
            "overload": [*some, error_event("server_is_overloaded", "Try again in 20ms.")],
            "failed": [*some, failed_event(events, "invalid_prompt")],
        }.get(fault, events)
        return [*steps[:3], self.chance.choice([0, 0.08]), *steps[3:]]

    def check(self, status, raw, record):
        data, items = self.sent[-1]
        marks = set(re.findall(rb'(?:"|\\")(mark-\d+-\d)', raw))
        assert marks <= {b"mark-%d-%d" % (self.number, len(self.sent) - 1)}, "bytes of another turn or attempt"
        assert b"to=functions" not in raw
        assert (record.attempts, record.status) == (len(self.sent), status)
        assert record.repairs == ({"orphan_call": 1} if self.orphan else {})
        seen = Seen(raw)
        if status == 200 and self.streams:
            assert seen.response
            assert seen.records == [json.loads(record.json())]
        fault = self.faults[len(self.sent) - 1]
        if fault is None:
            assert record.finish_reason in ("stop", "tool_calls")
            if "x-stainless-read-timeout" not in self.headers or not self.streams:
                assert (seen.bytes if self.streams else raw) == data
        if status == 200 and (not self.streams or seen.response["status"] != "failed"):
            output = seen.items if self.streams else json.loads(raw)["output"]
            made, delivered = ([item for item in each if "call_id" in item] for each in (items, output))
            assert len(delivered) + len(record.dropped_calls) == len(made), "a call was lost in silence"
            assert all(item in made and json.loads(item["arguments"]) for item in delivered)


async def send_all(url, plans):
    async def send(session, plan):
        raw = b""
        try:
            async with asyncio.timeout(plan.hangs_up_after or 60):
                async with session.stream("POST", url, json=plan.request(), headers=plan.headers) as response:
                    with suppress(httpx.RemoteProtocolError):
                        async for chunk in response.aiter_raw():
                            raw += chunk
        except TimeoutError:
            assert plan.hangs_up_after
        else:
            replies[plan.number] = response.status_code, raw

    async def client():
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=None) as session:
            for plan in waiting:
                await send(session, plan)

    replies, waiting = {}, iter(plans)
    await asyncio.gather(*(client() for _ in range(AT_ONCE)))
    return replies


def test_soak(start_proxy, upstream):
    proxy = start_proxy(idle_seconds=3, launcher=[sys.executable, "-c", COUNTING_TASKS])
    process, plans = psutil.Process(proxy.process.pid), [Plan(number) for number in range(TURNS)]
    upstream.histories = None
    upstream.answer = lambda received: plans[int(received.json["model"][6:])].reply()

    def tasks():
        logged = len(proxy.log)
        process.send_signal(signal.SIGUSR1)
        return int(wait_for(lambda: re.search(r"tasks (\d+)", proxy.log[logged:]))[1])

    def sockets():
        """Idle connections to upstream are kept for the next turn, so the upstream closes them first."""
        upstream.close_connections()
        return len(process.net_connections())

    level, replies, memory = (tasks(), sockets()), {}, []
    for half in (plans[: TURNS // 2], plans[TURNS // 2 :]):
        replies |= asyncio.run(send_all(f"{proxy.url}/responses", half))
        # sse-starlette keeps one task from its first stream on.
        wait_for(lambda: tasks() <= level[0] + 1)
        wait_for(lambda: sockets() <= level[1])
        memory.append(process.memory_info().rss / 1e6)

    proxy.records()
    records = [record for _, record in Ledger(proxy.folder / "turns.db").turns(limit=-1) if record.model]
    by_turn = {int(record.model[6:]): record for record in records}
    assert len(by_turn) == len(records), "a turn has two records"
    assert {plan.number for plan in plans if plan.sent} <= set(by_turn), "a turn has no record"
    for number, (status, raw) in replies.items():
        plans[number].check(status, raw, by_turn[number])
    print(len(replies), "replies;", Counter(record.finish_reason for record in records), "MB at half and end:", memory)
    assert memory[1] - memory[0] < 10
