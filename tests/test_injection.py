"""What each injected fault makes of a healthy reply, and when it strikes."""

import asyncio
import gzip
import json
from itertools import product

import pytest
from websockets import ConnectionClosedError

from proxy.settings import INJECTED_FAULTS
from proxy.upstream.errors import Cut
from proxy.upstream.faults import FaultInjector
from proxy.wire import events
from proxy.wire.request import Request
from tests.support import script
from tests.support.script import ARGUMENTS, TEXT, as_llama_cpp, call, preamble, real_turn, say, stream, think, whole
from tests.support.socket_client import SocketClient
from tests.support.socket_upstream import SocketUpstream
from tests.support.upstream import plain

HALF_ARGUMENTS = ARGUMENTS[: len(ARGUMENTS) // 2]


class Scripted:
    """An upstream and its one reply: a list of events, each in a read of its own, or a response in one piece."""

    status, headers, unfinished_bytes = 200, [(b"content-length", b"1")], 0
    seconds_since_upload = 0

    def __init__(self, reply):
        self.form = "stream" if isinstance(reply, list) else "whole"
        self._left = [script.sse([event]) for event in reply] if self.form == "stream" else [json.dumps(reply).encode()]
        self.asked = self.closed = False

    async def send(self, body, generation=0):
        self.asked = True
        return self

    async def read_events(self):
        await asyncio.sleep(0)
        if not self._left:
            raise Cut("the stream has ended")
        return [events.from_sse(self._left.pop(0))]

    async def read_bytes(self):
        return self._left.pop(0) if self._left else b""

    def close(self):
        self.closed = True


class Turn:
    def __init__(self, injector, reply, **fields):
        self.upstream, self.struck, self.events, self.body, self.was_cut = Scripted(reply), [], [], b"", False
        request = Request(json.dumps(script.request(**fields)).encode())
        self.wrapped = injector.wrap(self.upstream, request, self.struck.append)

    async def read(self):
        self.reply = await self.wrapped.send(None)
        try:
            while self.reply.form == "stream":
                self.events += [event.payload() for event in await self.reply.read_events()]
        except Cut:
            pass
        try:
            while piece := await self.reply.read_bytes():
                self.body += piece
        except Cut:
            self.was_cut = True
        return self

    def deltas(self, kind):
        return "".join(event["delta"] for event in self.events if event["type"] == f"response.{kind}.delta")


def turn(faults, reply, **fields):
    injector = FaultInjector([faults]) if isinstance(faults, str) else faults
    return asyncio.run(Turn(injector, reply, **fields).read())


servers = pytest.mark.parametrize("served", [list, as_llama_cpp])


@servers
def test_cut_call_ends_the_stream_half_way_through_the_first_call(served):
    seen = turn("cut-call", served(stream(*real_turn())))
    assert seen.deltas("output_text") == preamble()["content"][0]["text"]
    assert seen.events[-1]["delta"] == HALF_ARGUMENTS
    assert seen.was_cut
    assert seen.upstream.closed


def test_cut_call_strikes_a_call_that_has_no_deltas():
    seen = turn("cut-call", stream({"id": "ls_1", "type": "local_shell_call", "call_id": "c", "status": "completed"}))
    assert seen.events[-1]["type"] == events.ITEM_ADDED


@servers
@pytest.mark.parametrize(("text", "kept"), [("It is sunny.", 6), (TEXT * 10, 81)])
def test_cut_answer_leaves_part_of_a_short_or_a_long_answer(served, text, kept):
    seen = turn("cut-answer", served(stream(think(), say(text))))
    assert seen.deltas("output_text") == text[:kept]
    assert seen.was_cut


@servers
def test_limit_truncates_the_response_in_its_first_call(served):
    seen = turn("limit", served(stream(*real_turn())))
    response = seen.events[-1]["response"]
    assert response["incomplete_details"] == {"reason": "max_output_tokens"}
    assert response["output"][-1]["arguments"] == seen.deltas("function_call_arguments") == HALF_ARGUMENTS
    assert not seen.was_cut


@servers
def test_leak_takes_the_place_of_all_that_follows_the_reasoning(served):
    seen = turn("leak", served(stream(*real_turn())))
    assert seen.deltas("output_text").startswith('<tool_call>\n{"name": "save_note"')
    assert seen.deltas("function_call_arguments") == ""
    assert seen.events[-1]["response"]["status"] == "completed"


@pytest.mark.parametrize("fault", ["cut-call", "leak", "limit"])
def test_written_events_keep_the_numbering_and_the_lane(fault):
    healthy = [event | {"stream_id": "a"} for event in stream(*real_turn())]
    seen = turn(fault, healthy, type="response.create", stream_id="a")
    assert [event["sequence_number"] for event in seen.events] == list(range(len(seen.events)))
    assert {event["stream_id"] for event in seen.events} == {"a"}


def test_outage_is_a_503_that_never_reaches_upstream():
    seen = turn("outage", stream(say()))
    assert seen.reply.status == 503
    assert json.loads(seen.body)["error"]["code"] == "server_error"
    assert not seen.upstream.asked


def test_outage_on_a_socket_is_one_error_on_the_lane():
    (error,) = turn("outage", stream(say()), type="response.create", stream_id="a").events
    assert error.items() >= {"type": "error", "status": 503, "stream_id": "a"}.items()


@pytest.mark.parametrize("fault", ["cut-call", "cut-answer"])
def test_a_cut_breaks_off_a_reply_in_one_piece(fault):
    healthy = whole(say(), call())
    seen = turn(fault, healthy)
    assert len(seen.body) == len(json.dumps(healthy)) // 2
    assert seen.was_cut


def test_limit_in_one_piece():
    seen = turn("limit", whole(*real_turn()))
    assert json.loads(seen.body)["status"] == "incomplete"
    assert json.loads(seen.body)["output"][-1]["arguments"] == HALF_ARGUMENTS
    assert seen.reply.headers == []


def test_leak_in_one_piece():
    _, leak = json.loads(turn("leak", whole(*real_turn())).body)["output"]
    assert leak["content"][0]["text"].startswith("<tool_call>")


HOSTED = {"id": "ci_1", "type": "code_interpreter_call", "status": "completed"}


@pytest.mark.parametrize(
    ("fault", "healthy", "fields"),
    [
        ("cut-call", stream(think(), say()), {}),
        ("limit", stream(think(), say()), {}),
        ("cut-answer", stream(*real_turn()), {}),
        ("leak", stream(say()), {"tools": []}),
        ("leak", stream(say("{}")), {"text": {"format": {"type": "json_object"}}}),
        ("outage", stream(), {"generate": False}),
        ("cut-call", stream(HOSTED, call()), {}),
        ("cut-call", script.unfinished(call()), {}),
        ("cut-call", [*script.unfinished(call()), script.error_event("server_error")], {}),
    ],
)
def test_a_turn_that_the_fault_does_not_fit_is_untouched(fault, healthy, fields):
    seen = turn(fault, healthy, **fields)
    assert seen.events == healthy
    assert seen.struck == []


def test_faults_strike_once_each_in_order_and_one_to_a_turn():
    injector = FaultInjector(["cut-answer", "outage", "leak"])
    turns = [turn(injector, stream(item)) for item in (call(), say(), say(), say(), say())]
    assert [seen.struck for seen in turns] == [[], ["cut-answer"], ["outage"], ["leak"], []]
    assert turns[-1].wrapped is turns[-1].upstream


def test_a_retry_is_never_struck():
    seen = turn(FaultInjector(["outage", "outage"]), stream(say()))
    assert asyncio.run(seen.wrapped.send(None)) is seen.upstream


def test_of_concurrent_turns_one_is_struck_and_the_others_are_whole():
    injector, healthy = FaultInjector(["cut-call", "limit"]), stream(*real_turn())

    async def together():
        return await asyncio.gather(*(Turn(injector, healthy).read() for _ in range(3)))

    first, *others = asyncio.run(together())
    assert first.struck == ["cut-call"]
    assert [seen.events for seen in others] == [healthy, healthy]


def output_for(fault):
    return [think(), say()] if fault == "cut-answer" else real_turn()


def outcomes_of(fault):
    """A call that was made again after the limit may have been shortened."""
    return ("saved", "suspect") if fault == "limit" else ("saved",)


def gzipped(*items):
    return plain(gzip.compress(json.dumps(whole(*items)).encode()), headers=[("content-encoding", "gzip")])


def test_the_proxy_saves_every_struck_turn_of_any_model(start_proxy, upstream):
    forms = [stream, lambda *items: as_llama_cpp(stream(*items)), whole, gzipped]
    # An outage takes a second, and strikes before there is a reply of any form.
    cases = [*product(forms, sorted(set(INJECTED_FAULTS) - {"outage"})), (stream, "outage")]
    proxy = start_proxy(inject=",".join(fault for _, fault in cases))
    for form, fault in cases:
        upstream.answer = lambda _, form=form, fault=fault: form(*output_for(fault))
        record = proxy.record_of(proxy.turn(model="my-own", stream=form not in (whole, gzipped)))
        assert record["injected"] == fault
        assert record["outcome"] in outcomes_of(fault), record


@pytest.fixture
def socket_upstream():
    server = SocketUpstream()
    yield server
    server.close()


def test_an_unstored_chain_on_a_socket_outlasts_every_fault(start_proxy, socket_upstream):
    proxy = start_proxy(upstream=socket_upstream.url, inject=",".join(INJECTED_FAULTS * 2))
    for lane in ({}, {"stream_id": "a"}):
        chain = {}
        with SocketClient(proxy) as client:
            for fault in INJECTED_FAULTS:
                socket_upstream.answer = lambda _, fault=fault: stream(*output_for(fault))
                answer = client.turn(store=False, **lane, **chain)
                assert answer.record["injected"] == fault
                assert answer.record["outcome"] in outcomes_of(fault), answer.record
                results = [*map(script.result, answer.calls), script.ask()]
                chain = {"previous_response_id": answer.response["id"], "input": results}


def test_an_observed_socket_meets_each_fault_and_is_closed_only_by_a_cut(start_proxy, socket_upstream):
    endings = {"leak": events.COMPLETED, "limit": events.INCOMPLETE, "outage": events.ERROR}
    proxy = start_proxy(upstream=socket_upstream.url, inject=",".join([*endings, "cut-answer"]), mode="observe")
    socket_upstream.answer = lambda _: stream(*real_turn())
    with SocketClient(proxy) as client:
        for fault, ending in endings.items():
            struck = client.turn()
            assert struck.types[-1] == ending
            assert struck.record["injected"] == fault
        assert len(client.turn().calls) == 2  # the last fault does not fit a turn with no answer
        socket_upstream.answer = lambda _: stream(say())
        with pytest.raises(ConnectionClosedError):
            client.turn()
