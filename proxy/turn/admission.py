"""How a request becomes a turn, on either transport."""

import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial

from msgspec.structs import replace

from proxy.guard.policy import Policy
from proxy.record.attribution import attribute
from proxy.record.record import Record, bounded
from proxy.repair.pending import PendingRequest
from proxy.turn.client import Client, Finish, Transport
from proxy.turn.report import Report
from proxy.turn.services import Services
from proxy.turn.turn import Turn
from proxy.upstream.headers import Headers, account_of, header
from proxy.upstream.interface import RequestHead
from proxy.wire.errors import Problem, Refused
from proxy.wire.reasons import Reason
from proxy.wire.request import Request

_CHOICES = {"mode": ("guard", "observe"), "hold": ("head", "all")}
_STATING_A_TIMEOUT = (b"x-stainless-read-timeout", b"x-stainless-timeout")


def is_generation(head: RequestHead) -> bool:
    """`/responses/compact` and `/responses/input_tokens` have a history to repair, but no response to judge."""
    return not head.path.rstrip("/").endswith(("/compact", "/input_tokens"))


def chosen(name: str, services: Services, headers: Headers) -> str:
    """A setting that a request may override with a header. Raises `Refused` for a value that is not known."""
    value = header(headers, b"x-turnguard-" + name.encode()).strip().lower() or getattr(services.settings, name)
    if value not in _CHOICES[name]:
        allowed = " or ".join(map(repr, _CHOICES[name]))
        raise Refused(Problem(400, "invalid_header", f"Turnguard: x-turnguard-{name} must be {allowed}."))
    return value


@asynccontextmanager
async def reported(
    services: Services, headers: Headers, client: Client, transport: str, *, is_kept: bool = True
) -> AsyncIterator[Report]:
    """However the block is left, the turn gets its record. If it raises `Refused`, the client is told why."""
    record = Record(mode=services.settings.mode, transport=transport)
    report = Report(record, services.recorder if is_kept else None, client)
    attribute(record, headers, None, services.settings.label)
    try:
        yield report
    except Refused as refused:
        record.finish_reason, record.error_code = Reason.REFUSED, refused.problem.code
        await report.finish(Finish(problem=refused.problem))
    except BaseException as error:
        if record.finish_reason == Reason.PENDING:
            record.finish_reason = Reason.PROXY_ERROR if isinstance(error, Exception) else Reason.CLIENT_CLOSED
        raise
    finally:
        report.hand_in()


async def admit(services: Services, head: RequestHead, request: Request, report: Report, transport: Transport) -> Turn:
    settings, record, size = services.settings, report.record, len(request.body)
    record.mode, account = chosen("mode", services, head.headers), account_of(head.headers, head.query)
    on_socket, is_observed = record.transport == "websocket", record.mode == "observe"
    policy = Policy(
        settings,
        request,
        on_socket=on_socket,
        # A warm-up generates nothing to judge. It is repaired, and then passes as an observed turn does.
        is_observing=is_observed or (on_socket and not request.generates),
        is_generation=is_generation(head),
        hold_all=chosen("hold", services, head.headers) == "all",
        client_timeout=math.inf if on_socket else _stated_timeout(head.headers),
    )
    record.model, record.stream = bounded(request.model), request.stream or on_socket
    attribute(record, head.headers, request, settings.label)

    prepare = partial(
        PendingRequest,
        request,
        tools_as_text=settings.tools_as_text,
        cache=services.repairs,
        account=account,
        is_rehearsal=is_observed,
    )
    pending = await services.work_on(size, prepare)
    parent, known = request.previous_response_id, transport.real_ids
    mapped = {parent: known[parent]} if parent in known else {}
    unknown = [*request.referenced_messages, *([parent] if parent and not (mapped or transport.chain) else [])]
    if mapped := mapped | (await services.recorder.real_ids(unknown) if unknown else {}):
        await services.work_on(size, pending.map_ids, mapped)

    if report.recorder:
        report.recorder.open(record, header(head.headers, b"traceparent") if record.trace_id else "")
    if not policy.has_effects:
        faulty = services.faults.wrap(transport.upstream, request, partial(setattr, record, "injected"))
        transport = replace(transport, upstream=faulty)
    return Turn(services, policy, pending, report, transport, account)


def _stated_timeout(headers: Headers) -> float:
    stated = [math.inf]
    for name in _STATING_A_TIMEOUT:
        with suppress(ValueError):
            stated.append(float(header(headers, name) or 0))
    return min(seconds for seconds in stated if seconds > 0)
