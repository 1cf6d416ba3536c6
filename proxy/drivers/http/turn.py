"""The HTTP driver: from a request to the head and the bytes of its reply."""

import asyncio
from collections.abc import AsyncIterable
from contextlib import suppress

from msgspec.structs import replace

from proxy.drivers.beginning import begin, new_record, record_refusal, requested_hold
from proxy.drivers.conductor import Conductor
from proxy.drivers.http.request_body import RequestBody
from proxy.drivers.http.transport import HttpTransport
from proxy.drivers.memory import MemoryShare
from proxy.drivers.parts import DropConnection, Refused, Reply, ReplyHead, RequestHead
from proxy.drivers.services import Services
from proxy.guard.policy import Policy
from proxy.record.record import Record
from proxy.turn.signals import Emit, Finish
from proxy.upstream.headers import Headers, header, with_retry_advice, without, without_own
from proxy.wire import sse
from proxy.wire.errors import ApiError
from proxy.wire.events import Event, to_sse

_LEAST_SILENCE_SECONDS = 0.05


async def http_turn(services: Services, request: RequestHead, pieces: AsyncIterable[bytes]) -> Reply:
    record, started_at = new_record(services, "http"), asyncio.get_running_loop().time()
    with MemoryShare(services.memory) as share:
        try:
            hold = requested_hold(request.headers)
            body = await RequestBody.read(services, request, pieces, share)
        except BaseException as error:
            record_refusal(services, record, request.headers, error, started_at)
            if not isinstance(error, Refused):
                raise
            yield ReplyHead.of(error.problem, record.headers())
            return
        max_silence = _max_silence(services, request.headers)
        policy = Policy.of(services.settings, body.pending.request, hold=hold, max_silence=max_silence)
        turn = begin(services, policy, body.pending, record, request.headers, started_at)
        transport = HttpTransport(services, body, policy)
        with Conductor(services, turn, transport, body.pending, record, share) as conductor:
            head_has_left = False
            while type(action := await conductor.advance()) is Emit:
                if not head_has_left:
                    head = transport.head_for()
                    assert head
                    head_has_left, record.status = True, head.status
                    yield _with_record(head, record)
                if action.events:
                    yield _framed(action.events)
                if flow := conductor.flow:
                    async for deltas in transport.through(flow, conductor.alarm):
                        yield deltas
            assert isinstance(action, Finish)
            if not head_has_left:
                yield (head := _head_at_the_end(action, transport.head_for(action), record))
                if head.body is not None:
                    return
            if action.events:
                yield _framed(action.events) if action.untouched else _framed_with_record(action.events, record)
            if action.problem:
                raise DropConnection
            rest = transport.untouched_rest() if action.untouched else transport.after_ending(action.trailing)
            async for piece in rest:
                yield piece


def _head_at_the_end(finish: Finish, upstreams: ReplyHead | None, record: Record) -> ReplyHead:
    if finish.problem and not finish.events:
        head = ReplyHead.of(finish.problem, without(upstreams.headers, (b"content-type",)) if upstreams else [])
    else:
        assert upstreams
        head = replace(upstreams, body=finish.body)
    if head.status == 429 and head.body:
        head = replace(head, headers=with_retry_advice(head.headers, ApiError.from_http(429, bytes(head.body))))
    return _with_record(head, record)


def _with_record(head: ReplyHead, record: Record) -> ReplyHead:
    """This proxy's headers take the place of any from another one further on."""
    return replace(head, headers=without_own(head.headers) + record.headers())


def _framed(events: list[Event]) -> bytes:
    return b"".join(map(to_sse, events))


def _framed_with_record(events: list[Event], record: Record) -> bytes:
    return _framed(events[:-1]) + sse.comment(b"turnguard " + record.json()) + to_sse(events[-1])


def _max_silence(services: Services, headers: Headers) -> float:
    silence = services.settings.max_silence_seconds
    with suppress(ValueError):
        if (timeout := float(header(headers, b"x-stainless-read-timeout") or 0)) > 0:
            return min(silence, max(timeout / 2, _LEAST_SILENCE_SECONDS))
    return silence
